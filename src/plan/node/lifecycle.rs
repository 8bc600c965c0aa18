//! Deleting the Node of an instance that is gone, and tainting that of one that is stopped.

use std::time::Duration;

use super::{gate, identity::is_not_on_ec2, restart};
use crate::{
    model::{
        instance::{Instance, State},
        lookup::{Absence, Facts, Finding},
        node::{Node, OUT_OF_SERVICE, SHUTDOWN, Taint},
        problem::{ConditionType::TopologyUnavailable, DELETING_NODE, DELETION_WITHHELD, Event},
        time::{self, Now},
        write::{PlannedWrite, Update, Write},
    },
    plan::Plan,
};

/// Marks the out-of-service taint as ours. One that an operator set is theirs to remove.
const OUT_OF_SERVICE_VALUE: &str = "instance-stopped";

#[derive(Clone, Debug)]
pub struct Policy {
    pub monitor_period: Duration,
    pub missing_grace: Duration,
    pub out_of_service_taint: bool,
    /// What a Node must pass again after a stop and start. There is none unless the topology controller runs.
    pub gate: Option<gate::Policy>,
}

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if node.query().is_none() || node.deleting || is_not_on_ec2(node, facts) {
        return plan;
    }
    let should_have_instance = node.provider.is_some() || node.is_uninitialized();
    if node.ready {
        if should_have_instance || facts.instance.found().is_some() {
            return_to_service(&mut plan, node, facts, policy, now);
        }
        return plan;
    }

    // Only what EC2 has said since the kubelet's last change of state counts against the Node.
    let unready_since = node.history.readiness_changed;
    let slot = plan.every(policy.monitor_period, now);
    if slot >= unready_since {
        plan.look_up(node, facts, slot);
    }
    if facts.rival.is_some() {
        return plan;
    }
    let Some(answer) = facts.instance.since(unready_since) else { return plan };
    match &answer.value {
        Finding::Found { instance, .. } => match instance.state {
            State::Terminated => delete(&mut plan, terminated(instance)),
            State::Stopped => set_taints(&mut plan, node, stopped_taints(node, policy, now)),
            State::Stopping | State::ShuttingDown => {
                set_taints(&mut plan, node, with_shutdown(without_out_of_service(node)));
            }
            State::Running if node.kubelet_reports(now.wall) => return_to_service(&mut plan, node, facts, policy, now),
            State::Running | State::Pending => set_taints(&mut plan, node, without_out_of_service(node)),
            State::Unknown => {}
        },
        // While checks fail, the last miss is old news.
        Finding::Missing(absence) if should_have_instance && facts.instance.failure.is_none() => {
            let missing_for = absence.length(unready_since, answer.at);
            // A first miss never counts, whatever the grace period: no witness is called for it.
            if missing_for >= policy.missing_grace && answer.at > absence.since {
                delete_if_proven(&mut plan, node, absence, policy, now);
            }
        }
        Finding::Missing(_) | Finding::Doubtful(_) => {}
    }
    plan
}

fn delete(plan: &mut Plan, why: String) {
    let event = Event::normal(DELETING_NODE, format!("Deleting the Node: {why}."));
    plan.writes.push(PlannedWrite { event: Some(event), ..Write::Delete { why }.into() });
}

fn terminated(Instance { id, state_reason, .. }: &Instance) -> String {
    match state_reason {
        Some(reason) => format!("instance {id} is terminated ({reason})"),
        None => format!("instance {id} is terminated"),
    }
}

fn delete_if_proven(plan: &mut Plan, node: &Node, absence: &Absence, policy: &Policy, now: Now) {
    let doubt = if node.kubelet_reports(now.wall) {
        "EC2 does not know this Node's instance, but its kubelet reports, so it is not deleted. \
         If it runs in another account, add a [Site] or exclude it with --node-selector."
    } else if !absence.witnessed {
        "EC2 knows neither this Node's instance nor any other Node's, so nothing is deleted. \
         Check that the controller's credentials are for the cluster's account."
    } else {
        let instance = node.instance_id().map_or("its instance".into(), |id| format!("instance {id}"));
        let why = format!("EC2 has not known {instance} for {}", time::brief(policy.missing_grace));
        delete(plan, why);
        return;
    };
    plan.events.push(Event::warning(DELETION_WITHHELD, doubt));
}

/// For a Node whose machine is up.
fn return_to_service(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) {
    let mut taints = without_out_of_service(node);
    let passed = match &policy.gate {
        // An uninitialized Node has the gate before it anyway.
        Some(gate) if node.has_taint(SHUTDOWN) && !node.is_uninitialized() => {
            restart::pass_gate_again(plan, node, facts, gate, now)
        }
        _ => Ok(Update::default()),
    };
    match passed {
        Ok(labels) => {
            taints.retain(|taint| taint.key != SHUTDOWN);
            plan.update(Update { taints: (taints != node.taints).then_some(taints), ..labels });
        }
        Err(hold) => {
            set_taints(plan, node, taints);
            plan.report(node, TopologyUnavailable, hold, now);
        }
    }
}

fn without_out_of_service(node: &Node) -> Vec<Taint> {
    let is_ours = |taint: &Taint| taint.key == OUT_OF_SERVICE && taint.value.as_deref() == Some(OUT_OF_SERVICE_VALUE);
    node.taints.iter().filter(|taint| !is_ours(taint)).cloned().collect()
}

fn with_shutdown(mut taints: Vec<Taint>) -> Vec<Taint> {
    if taints.iter().all(|taint| taint.key != SHUTDOWN) {
        taints.push(Taint { key: SHUTDOWN.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
    taints
}

fn stopped_taints(node: &Node, policy: &Policy, now: Now) -> Vec<Taint> {
    let mut taints = with_shutdown(node.taints.clone());
    if policy.out_of_service_taint && !node.has_taint(OUT_OF_SERVICE) {
        taints.push(Taint {
            key: OUT_OF_SERVICE.into(),
            value: Some(OUT_OF_SERVICE_VALUE.into()),
            effect: "NoExecute".into(),
            time_added: Some(format!("{:.0}", now.wall)),
        });
    }
    taints
}

fn set_taints(plan: &mut Plan, node: &Node, taints: Vec<Taint>) {
    plan.update(Update { taints: (taints != node.taints).then_some(taints), ..Update::default() });
}
