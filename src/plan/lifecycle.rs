//! Deleting the Node of an instance that is gone, and tainting that of one that is stopped.

use std::time::Duration;

use super::{Plan, identity::is_stranger};
use crate::model::{
    instance::State,
    lookup::{Facts, Finding},
    node::{Node, OUT_OF_SERVICE, SHUTDOWN, Taint},
    problem::Notice,
    time::{self, Now},
    write::{Update, Write},
};

pub const DELETION_WITHHELD: &str = "DeletionWithheld";
/// Marks the out-of-service taint as ours. One that an operator set is theirs to remove.
const OUT_OF_SERVICE_VALUE: &str = "instance-stopped";

#[derive(Clone, Debug)]
pub struct Policy {
    pub monitor_period: Duration,
    pub missing_grace: Duration,
    pub out_of_service_taint: bool,
}

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if node.query().is_none() || node.deleting || is_stranger(node, facts) {
        return plan;
    }
    if node.ready {
        let is_ours = |taint: &Taint| {
            taint.key == SHUTDOWN
                || (taint.key == OUT_OF_SERVICE && taint.value.as_deref() == Some(OUT_OF_SERVICE_VALUE))
        };
        if node.provider.is_some() || node.is_uninitialized() || facts.instance.found().is_some() {
            set_taints(&mut plan, node, node.taints.iter().filter(|taint| !is_ours(taint)).cloned().collect());
        }
        return plan;
    }

    // Only what EC2 has said since the Node stopped being Ready counts against it.
    let unready_since = node.history.readiness_changed;
    let slot = plan.every(policy.monitor_period, now);
    if slot >= unready_since {
        plan.look_up(node, facts, slot);
    }
    let Some(answer) = facts.instance.since(unready_since).filter(|_| facts.rival.is_none()) else { return plan };
    match &answer.value {
        Finding::Found { instance, .. } if instance.state == State::Terminated => {
            plan.writes.push(Write::Delete { why: format!("instance {} is terminated", instance.id) });
        }
        Finding::Found { instance, .. } if instance.state == State::Stopped => {
            set_taints(&mut plan, node, stopped_taints(node, policy, now));
        }
        &Finding::Missing { since, witnessed } if node.provider.is_some() || node.is_uninitialized() => {
            let missing_for = answer.at.saturating_duration_since(since.max(unready_since));
            let grace = time::brief(policy.missing_grace);
            if missing_for < policy.missing_grace || answer.at == since {
                // A first miss never counts, whatever the grace period: no witness is called for it.
            } else if witnessed {
                plan.writes.push(Write::Delete { why: format!("EC2 has not known its instance for {grace}") });
            } else {
                plan.notices.push(Notice::warning(
                    DELETION_WITHHELD,
                    "EC2 knows neither this Node's instance nor any other Node's, so nothing is deleted. \
                     Check that the controller's credentials are for the cluster's account.",
                ));
            }
        }
        _ => {}
    }
    plan
}

fn stopped_taints(node: &Node, policy: &Policy, now: Now) -> Vec<Taint> {
    let mut taints = node.taints.clone();
    if !node.has_taint(SHUTDOWN) {
        taints.push(Taint { key: SHUTDOWN.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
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
