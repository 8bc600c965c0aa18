//! Deleting the Node of an instance that is gone, and tainting that of one that is stopped.

use std::time::Duration;

use super::{gate, identity::is_not_on_ec2, restart};
use crate::{
    model::{
        instance::{Instance, State},
        lookup::{Absence, Answer, Facts, Finding},
        node::{Node, OUT_OF_SERVICE, OUT_OF_SIGHT_ANNOTATION, SHUTDOWN, Taint},
        overwrite::Part,
        problem::{ConditionType::TopologyUnavailable, DELETING_NODE, DELETION_WITHHELD, Event},
        time::{self, Now},
        write::{PlannedWrite, Update, Write},
    },
    plan::Plan,
    text, timing,
};

/// Marks the out-of-service taint as ours. One that an operator set is theirs to remove.
const OUT_OF_SERVICE_VALUE: &str = "instance-stopped";
/// How many times at least a missing instance is looked up within the grace period.
const CHECKS_PER_GRACE_PERIOD: u32 = 10;

/// The settings that deleting and tainting a Node depend on.
#[derive(Clone, Debug)]
pub struct Policy {
    pub monitor_period: Duration,
    pub missing_grace: Duration,
    /// How often the instance of a Ready Node is looked up.
    pub refresh_period: Duration,
    /// True for a preview, which shows a deletion without waiting for its grace period.
    pub looks_ahead: bool,
    pub out_of_service_taint: bool,
    /// The gate that a Node must pass again after a stop and start. There is none unless the topology controller runs.
    pub gate: Option<gate::Policy>,
}

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if node.query().is_none() || node.deleting || is_not_on_ec2(node, facts) {
        return plan;
    }
    // The record goes first, so that it stands on the Node even if a later write fails.
    plan.update(out_of_sight_record(node, facts, policy, now));
    let should_have_instance = node.provider.is_some() || node.is_uninitialized();
    if node.ready {
        if should_have_instance {
            watch_for_absence(&mut plan, node, facts, policy, now);
        }
        if should_have_instance || facts.instance.found().is_some() {
            return_to_service(&mut plan, node, facts, policy, now);
        }
        return plan;
    }

    // Only what EC2 has said since the kubelet's last change of state counts against the Node.
    let unready_since = node.timeline.readiness_changed;
    let slot = plan.every(check_period(node, facts, policy), now);
    if slot >= unready_since {
        plan.look_up(node, facts, slot);
    }
    if facts.rival.is_some() {
        return plan;
    }
    if should_have_instance {
        plan.events.extend(held_up_by_a_site(facts, policy, now));
    }
    let valid = unready_since.max(node.answers_count_from(Part::Power));
    let Some(answer) = facts.instance.since(valid) else { return plan };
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
            if (missing_for >= policy.missing_grace || policy.looks_ahead) && answer.at > absence.since {
                delete_if_proven(&mut plan, node, facts, absence, policy, now);
            }
        }
        Finding::Missing(_) | Finding::Doubtful { .. } => {}
    }
    plan
}

/// How often the instance of a Node that is not Ready is looked up.
///
/// One that EC2 keeps missing is looked up less often, except just before its grace period ends. Otherwise the repeats
/// for a large fleet that has gone would take the whole quota.
fn check_period(node: &Node, facts: &Facts, policy: &Policy) -> Duration {
    let Some(Answer { value: Finding::Missing(absence), at }) = facts.instance.answer else {
        return policy.monitor_period;
    };
    let slow_period = policy.monitor_period.max(policy.missing_grace / CHECKS_PER_GRACE_PERIOD);
    let grace_left = policy.missing_grace.saturating_sub(absence.length(node.timeline.readiness_changed, at));
    let is_about_to_end = !grace_left.is_zero() && grace_left <= slow_period;
    let is_settled = absence.is_repeated && at >= node.timeline.readiness_changed;
    if is_settled && !is_about_to_end { slow_period } else { policy.monitor_period }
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

fn delete_if_proven(plan: &mut Plan, node: &Node, facts: &Facts, absence: &Absence, policy: &Policy, now: Now) {
    let doubt = if node.kubelet_reports(now.wall) {
        "EC2 does not know this Node's instance, but its kubelet reports, so it is not deleted. \
         If it runs in another account, add a [Site] or exclude it with --node-selector."
            .into()
    } else if node.is_out_of_sight || has_outlived_its_lookups(node, facts, policy) {
        "This Node's kubelet has reported while EC2 did not know its instance, so it runs in another account and is \
         not deleted. Add a [Site] for that account, or delete the Node once the machine is gone."
            .into()
    } else if !absence.witnessed {
        let unproven = facts.sought_in.iter().find(|sought| sought.absence.is_some_and(|absence| !absence.witnessed));
        let site = unproven.map(|sought| format!(" in the site {}", sought.site)).unwrap_or_default();
        format!(
            "EC2 knows neither this Node's instance nor any other Node's{site}, so nothing is deleted. \
             Check that the controller's credentials are for the cluster's account."
        )
    } else {
        let instance = node.instance_id().map_or("its instance".into(), |id| format!("instance {id}"));
        let grace = time::brief(policy.missing_grace);
        let why = if policy.looks_ahead {
            format!("EC2 does not know {instance}, so the Node goes once that has lasted for {grace}")
        } else {
            format!("EC2 has not known {instance} for {grace}")
        };
        return delete(plan, why);
    };
    plan.events.push(Event::warning(DELETION_WITHHELD, doubt));
}

/// The event for a Node that some sites miss, while another has been failing for the whole grace period.
fn held_up_by_a_site(facts: &Facts, policy: &Policy, now: Now) -> Option<Event> {
    let failure = facts.instance.failure.as_ref().filter(|failure| now.since(failure.since) >= policy.missing_grace)?;
    let failing = failure.error.site.as_ref()?;
    let missed = facts.sought_in.iter().filter(|sought| sought.absence.is_some() && sought.site != *failing);
    let missed = Some(text::list(missed.map(|sought| &sought.site))).filter(|sites| !sites.is_empty())?;
    let message = format!(
        "This Node's instance is not in {missed}, but it is not deleted while the site {failing} cannot be asked. {}",
        failure.error.explanation()
    );
    Some(Event::warning(DELETION_WITHHELD, message))
}

/// Keeps looking up a Ready Node's instance, and more often while it is missing and that is not yet on record.
fn watch_for_absence(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) {
    let is_in_question = facts.instance.absence().is_some() && !node.is_out_of_sight;
    let period =
        if is_in_question { policy.refresh_period.min(timing::ABSENCE_RECHECK) } else { policy.refresh_period };
    let slot = plan.every(period, now);
    plan.look_up(node, facts, slot);
}

/// Whether the kubelet has reported when EC2 had missed its instance for the whole grace period. Such a machine runs
/// in another account, and its falling silent later says nothing about its instance.
fn has_outlived_its_lookups(node: &Node, facts: &Facts, policy: &Policy) -> bool {
    let Some(Answer { value: Finding::Missing(absence), at }) = facts.instance.answer else { return false };
    let Some(heartbeat) = node.timeline.heartbeat_moved.map(|moved| moved.min(at)) else { return false };
    let is_late_enough = heartbeat > absence.since && absence.length(absence.since, heartbeat) >= policy.missing_grace;
    is_late_enough && absence.witnessed && !absence.follows_termination
}

/// Puts on record that the Node is a machine which no site can see, so that this outlasts our restarts. A sighting
/// clears the record.
fn out_of_sight_record(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Update {
    let mut update = Update::default();
    if facts.instance.since(node.answers_count_from(Part::Power)).is_none() {
        return update;
    }
    if node.is_out_of_sight && facts.instance.found().is_some() && facts.rival.is_none() {
        update.annotations.insert(OUT_OF_SIGHT_ANNOTATION, None);
    } else if !node.is_out_of_sight && has_outlived_its_lookups(node, facts, policy) {
        update.annotations.insert(OUT_OF_SIGHT_ANNOTATION, Some(format!("{:.0}", now.wall)));
    }
    update
}

/// Removes the taints of a stopped instance, from a Node whose machine is up.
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

pub(super) fn is_our_out_of_service(taint: &Taint) -> bool {
    taint.key == OUT_OF_SERVICE && taint.value.as_deref() == Some(OUT_OF_SERVICE_VALUE)
}

fn without_out_of_service(node: &Node) -> Vec<Taint> {
    node.taints.iter().filter(|taint| !is_our_out_of_service(taint)).cloned().collect()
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
            time_added: Some(format!("{:.0}", now.wall).into()),
        });
    }
    taints
}

fn set_taints(plan: &mut Plan, node: &Node, taints: Vec<Taint>) {
    plan.update(Update { taints: (taints != node.taints).then_some(taints), ..Update::default() });
}
