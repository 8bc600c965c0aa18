//! Keeping the topology labels of a Node in service true.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    gate::Policy,
    identity::{Seen, identify, is_not_on_ec2},
    labels::{Labeller, was_resized},
    topology_status::{AnswerNeed, TopologyStatus},
};
use crate::{
    model::{
        label::Label,
        lookup::{Facts, Urgency},
        node::{Node, SHUTDOWN},
        overwrite::Part,
        problem::{ConditionType::TopologyUnavailable, Reason},
        time::Now,
        topology::TopologyOutcome,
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
    let instance_type = match &seen {
        Ok(seen) => Some(&*seen.instance.instance_type),
        Err(_) => node.label(Label::InstanceType),
    };
    let is_owed_layers =
        !node.has_layers() && instance_type.is_some_and(|instance_type| policy.allowlist.covers(instance_type));
    let is_running = seen.as_ref().is_ok_and(|seen| seen.instance.is_running());
    let period = if !is_running || may_lag(node, facts, is_owed_layers) {
        catch_up_period(node, policy, now)
    } else {
        policy.sync_period
    };
    let slot = plan.every(period, now);
    plan.look_up(node, facts, slot.max(answers_count_from(node)));

    let outcome = seen.and_then(|seen| {
        let need = AnswerNeed {
            valid: answers_count_from(node),
            // The instance is refreshed first, so that the question goes out with its present state.
            fresh: now.slot(seen.at, period),
            urgency: if is_owed_layers || may_have_moved(node, facts, now) {
                Urgency::Lacking
            } else {
                Urgency::Routine
            },
        };
        relabel(&mut plan, node, &seen, facts, policy, &need, now)
    });
    match outcome {
        // The lifecycle controller reports on a Node that it holds after a stop.
        _ if node.has_taint(SHUTDOWN) => {}
        Err(hold) if is_owed_layers => plan.report(node, TopologyUnavailable, hold, now),
        _ => plan.clear_condition(node, TopologyUnavailable),
    }
    plan
}

/// Whether we have seen a reason to doubt the Node's layers, and have had no answer since. Such a Node does not wait
/// for a round of routine checks, which takes a large fleet many minutes.
fn may_have_moved(node: &Node, facts: &Facts, now: Now) -> bool {
    let doubted = answers_count_from(node);
    doubted > now.origin && facts.topology.since(doubted).is_none()
}

/// How recent an answer must be. An older one may describe another host, or be what another writer has just corrected.
fn answers_count_from(node: &Node) -> Instant {
    node.timeline.unsettled.max(node.answers_count_from(Part::Topology))
}

/// Whether the latest answer is one that EC2 may soon improve on.
fn may_lag(node: &Node, facts: &Facts, is_owed_layers: bool) -> bool {
    match facts.topology.answer.as_ref().map(|answer| &answer.value.outcome) {
        None | Some(TopologyOutcome::Layers(_)) => false,
        Some(TopologyOutcome::Nothing { .. }) => is_owed_layers || node.has_layers(),
        Some(TopologyOutcome::Rejected(_)) => true,
    }
}

/// How soon to ask again after an empty answer. It is short for a Node that has just gone into service or restarted,
/// and then grows.
fn catch_up_period(node: &Node, policy: &Policy, now: Now) -> Duration {
    let unsettled = node.timeline.unsettled;
    let since = node.timeline.taint_changed.unwrap_or(unsettled).max(unsettled).max(now.origin);
    if now.since(since) >= timing::CATCH_UP_TIME {
        return policy.sync_period;
    }
    (now.retry_period(since) * 2).max(timing::MIN_RECHECK).min(policy.sync_period)
}

/// Brings the labels in line with EC2's answer. The error says why the answer has no layers.
fn relabel(
    plan: &mut Plan,
    node: &Node,
    seen: &Seen<'_>,
    facts: &Facts,
    policy: &Policy,
    need: &AnswerNeed,
    now: Now,
) -> Result<(), Hold> {
    if seen.at < need.valid {
        return Err(facts.instance.failure.as_ref().into());
    }
    let status = plan.topology_status(node, seen, facts, &policy.allowlist, need);
    let topology = if let TopologyStatus::Layers(topology) = status { Some(topology) } else { None };
    let mut labeller = Labeller::new(node, policy);
    labeller.zone_id(plan, seen.instance, facts, topology, now);
    labeller.topology(seen.instance, topology);
    let has_none = match &status {
        TopologyStatus::Nothing(_) => true,
        // A denial says nothing about the instance.
        TopologyStatus::Refused(problem) => problem.reason != Reason::Unauthorized,
        _ => false,
    };
    if has_none && was_resized(node, seen.instance) {
        labeller.remove_topology();
    }
    let update = labeller.finish(plan);
    plan.update(update);
    match status {
        TopologyStatus::Layers(_) => Ok(()),
        TopologyStatus::Nothing(problem) | TopologyStatus::Refused(problem) => Err(Hold::Lasting(problem)),
        TopologyStatus::NotRunning(hold) | TopologyStatus::Failed(hold) => Err(hold),
        TopologyStatus::Awaited => Err(Hold::Waiting),
    }
}
