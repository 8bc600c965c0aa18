//! Keeping the topology labels of a Node in service true.

use super::{
    gate::{Inquiry, Policy, TopologyStatus},
    identity::{identify, is_not_on_ec2},
    labels::{Labeller, was_resized},
};
use crate::{
    model::{
        label::Label,
        lookup::{Facts, Urgency},
        node::{Node, SHUTDOWN},
        problem::{ConditionType::TopologyUnavailable, Reason},
        time::Now,
        topology::Outcome,
    },
    plan::{Hold, Plan},
    timing,
};

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if !node.is_ours() || node.deleting || node.is_uninitialized() || is_not_on_ec2(node, facts) {
        return plan;
    }
    let seen = identify(node, facts);
    let instance_type =
        seen.as_ref().map_or_else(|_| node.label(Label::InstanceType), |seen| Some(&*seen.instance.instance_type));
    let owed_layers =
        !node.has_layers() && instance_type.is_some_and(|instance_type| policy.allowlist.covers(instance_type));

    let unsettled = node.history.unsettled;
    let lagging = !seen.as_ref().is_ok_and(|seen| seen.instance.is_running())
        || (facts.topology.answer.as_ref()).is_some_and(|answer| match answer.value.outcome {
            Outcome::Layers(_) => false,
            Outcome::Nothing { .. } => owed_layers || node.has_layers(),
            Outcome::Rejected(_) => true,
        });
    let settling_since = node.history.taint_changed.unwrap_or(unsettled).max(unsettled).max(now.origin);
    let period = if lagging && now.since(settling_since) < timing::CATCH_UP_TIME {
        (now.retry_period(settling_since) * 2).max(timing::MIN_RECHECK).min(policy.sync_period)
    } else {
        policy.sync_period
    };
    let slot = plan.every(period, now);
    plan.look_up(node, facts, slot.max(unsettled));

    let outcome = seen.and_then(|seen| {
        if seen.at < unsettled {
            return Err(facts.instance.failure.as_ref().into());
        }
        let inquiry = Inquiry {
            valid: unsettled,
            // The instance is refreshed first, so that the question goes out with its present state.
            fresh: now.slot(seen.at, period),
            urgency: if owed_layers { Urgency::Lacking } else { Urgency::Routine },
        };
        let outcome = match plan.consult(node, &seen, facts, policy, &inquiry) {
            TopologyStatus::Layers(topology) => Ok(topology),
            TopologyStatus::Absent(problem) => Err(Hold::Lasting(problem)),
            TopologyStatus::Inconclusive(hold) => Err(hold),
            TopologyStatus::Awaited => Err(Hold::Waiting),
        };
        let topology = outcome.as_ref().ok().copied();
        let mut labeller = Labeller::new(node);
        labeller.zone_id(&mut plan, seen.instance, facts, topology, now);
        labeller.topology(seen.instance, topology, &policy.extra_labels);
        // A denial says nothing about the instance.
        let has_none = matches!(&outcome, Err(Hold::Lasting(problem)) if problem.reason != Reason::Unauthorized);
        if has_none && was_resized(node, seen.instance) {
            labeller.remove_topology(&policy.extra_labels);
        }
        let update = labeller.finish(&mut plan);
        plan.update(update);
        outcome
    });
    match outcome {
        // The lifecycle controller reports on a Node that it holds after a stop.
        _ if node.has_taint(SHUTDOWN) => {}
        Err(hold) if owed_layers => plan.report(node, TopologyUnavailable, hold, now),
        _ => plan.clear_condition(node, TopologyUnavailable),
    }
    plan
}
