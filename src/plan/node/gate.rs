//! The topology gate: what EC2's replies amount to, and whether a Node may go into service on them.

use std::time::{Duration, Instant};

use super::identity::{Seen, not_running};
use crate::{
    model::{
        allowlist::Allowlist,
        instance::Instance,
        lookup::{Answer, Ask, Facts, Urgency},
        node::Node,
        problem::{Problem, Reason},
        time::Now,
        topology::{Outcome, Topology, TopologyAnswer},
    },
    plan::{Hold, Plan},
    timing,
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub allowlist: Allowlist,
    pub gate: Gate,
    pub wait_timeout: Option<Duration>,
    pub sync_period: Duration,
    pub extra_labels: Vec<ExtraLabel>,
}

impl Policy {
    /// Whether a Node of this type, having waited so far, must go on waiting for EC2.
    pub(super) fn holds(&self, instance_type: &str, wait: Wait) -> bool {
        self.gate != Gate::None
            && self.allowlist.covers(instance_type)
            && self.wait_timeout.is_none_or(|limit| wait.length < limit)
    }
}

/// A Node's time at the gate.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// When we saw it begin. Earlier answers do not count.
    pub since: Instant,
    /// This may include time before we started.
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Gate {
    /// Until EC2 has answered definitively, with layers or without
    Definitive,
    /// Until the Node has layers
    Labels,
    /// No longer than any other Node
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ExtraLabel {
    CapacityBlock,
    PlacementGroup,
}

/// What is known of an instance's topology.
#[derive(Debug)]
pub(super) enum TopologyStatus<'a> {
    Layers(&'a Topology),
    /// EC2 has said definitively that it has none to give.
    Absent(Problem),
    /// EC2 has replied or failed in a way that proves nothing.
    Inconclusive(Hold),
    Awaited,
}

/// What the caller wants of [`Plan::consult`].
pub(super) struct Inquiry {
    /// Older replies are ignored.
    pub valid: Instant,
    /// Older replies are used, but the question is put again.
    pub fresh: Instant,
    pub urgency: Urgency,
}

impl Plan {
    /// Interprets the facts, and asks for those that are missing or due.
    pub(super) fn consult<'a>(
        &mut self,
        node: &Node,
        seen: &Seen<'_>,
        facts: &'a Facts,
        policy: &Policy,
        inquiry: &Inquiry,
    ) -> TopologyStatus<'a> {
        let instance = seen.instance;
        let allowlisted = policy.allowlist.covers(&instance.instance_type);
        let answer = facts.topology.since(inquiry.valid).filter(|answer| still_applies(answer, seen));
        let written_off = facts.type_unsupported && !allowlisted;
        // Asking again about an instance that is still not running would spend a call on a known answer.
        let is_due = |answer: &Answer<TopologyAnswer>| answer.at < inquiry.fresh && instance.is_running();
        if let Some(refusal) = &facts.refusal {
            self.wake_by(refusal.until);
        } else if !written_off && answer.is_none_or(is_due) {
            self.asks.push(Ask::Topology(instance.id.clone(), instance.into(), inquiry.urgency));
        }

        match (answer.map(|answer| &answer.value.outcome), &facts.refusal) {
            (Some(Outcome::Layers(topology)), _) => TopologyStatus::Layers(topology),
            (_, Some(refusal)) => TopologyStatus::Absent(Problem::from(&*refusal.error)),
            _ if written_off => TopologyStatus::Absent(no_topology(instance)),
            (Some(Outcome::Nothing { .. }), _) if !instance.is_running() => {
                TopologyStatus::Inconclusive(Hold::Passing(not_running(instance), inquiry.valid))
            }
            // The instance may have stopped while the question waited its turn. Only seeing it running both before
            // and after makes "nothing" final.
            (Some(&Outcome::Nothing { received }), _) if allowlisted && seen.at < received => {
                self.look_up(node, facts, received);
                TopologyStatus::Inconclusive(facts.instance.failure.as_ref().into())
            }
            (Some(Outcome::Nothing { .. }), _) => TopologyStatus::Absent(no_topology(instance)),
            (Some(Outcome::Rejected(error)), _) => {
                TopologyStatus::Inconclusive(Hold::Passing(Problem::from(&**error), inquiry.valid))
            }
            (None, _) if facts.topology.failure.is_some() => {
                TopologyStatus::Inconclusive(facts.topology.failure.as_ref().into())
            }
            (None, _) => TopologyStatus::Awaited,
        }
    }

    /// Lets a Node pass, with its topology if there is one, or holds it.
    pub(super) fn pass_gate<'a>(
        &mut self,
        node: &Node,
        seen: &Seen<'_>,
        facts: &'a Facts,
        policy: &Policy,
        wait: Wait,
        now: Now,
    ) -> Result<Option<&'a Topology>, Hold> {
        let gated = policy.holds(&seen.instance.instance_type, wait);
        let retry_period = now.retry_period(wait.since);
        let retry_slot = now.slot(now.at, retry_period);
        // Only a outcome that can never release the Node is asked for again.
        let will_do = |answer: &Answer<TopologyAnswer>| match answer.value.outcome {
            Outcome::Layers(_) => true,
            Outcome::Nothing { .. } => policy.gate != Gate::Labels,
            Outcome::Rejected(_) => false,
        };
        let insist = gated && facts.topology.answer.as_ref().is_some_and(|answer| !will_do(answer));
        let inquiry = Inquiry {
            valid: wait.since,
            fresh: if insist { retry_slot } else { wait.since },
            urgency: if gated { Urgency::Blocking } else { Urgency::Lacking },
        };
        let hold = match (self.consult(node, seen, facts, policy, &inquiry), gated) {
            (TopologyStatus::Layers(topology), _) => return Ok(Some(topology)),
            (TopologyStatus::Absent(problem), true) if policy.gate == Gate::Labels => Hold::Lasting(problem),
            (TopologyStatus::Inconclusive(hold), true) => hold,
            (TopologyStatus::Awaited, true) => Hold::Waiting,
            (TopologyStatus::Awaited, false) => return self.wait_briefly(wait.since, now).map(|()| None),
            (TopologyStatus::Absent(_) | TopologyStatus::Inconclusive(_), _) => return Ok(None),
        };
        if insist || !seen.instance.is_running() {
            let slot = self.every(retry_period, now);
            self.look_up(node, facts, slot);
        }
        self.wake_at_timeout(policy, wait, now);
        Err(hold)
    }

    pub(super) fn wake_at_timeout(&mut self, policy: &Policy, wait: Wait, now: Now) {
        if let Some(limit) = policy.wait_timeout {
            self.wake_by(now.at + limit.saturating_sub(wait.length));
        }
    }

    pub(super) fn wait_briefly(&mut self, from: Instant, now: Now) -> Result<(), Hold> {
        let deadline = from.max(now.origin) + timing::UNGATED_WAIT;
        if now.at >= deadline {
            return Ok(());
        }
        self.wake_by(deadline);
        Err(Hold::Waiting)
    }
}

/// A restart moves an instance. And "nothing" is void if the instance has come up since, or if EC2 was not listing it
/// steadily at the time.
fn still_applies(answer: &Answer<TopologyAnswer>, &Seen { instance, since, .. }: &Seen<'_>) -> bool {
    let TopologyAnswer { asked, outcome } = &answer.value;
    let premature = (!asked.running && instance.is_running()) || answer.at < since;
    asked.launched == instance.launched
        && asked.instance_type == instance.instance_type
        && !(premature && matches!(outcome, Outcome::Nothing { .. }))
}

fn no_topology(Instance { id, instance_type, .. }: &Instance) -> Problem {
    Problem::new(
        Reason::NoTopology,
        format!(
            "EC2 reports no topology for the running instance {id}. \
             If {instance_type} has none, take it out of --topology-instance-types."
        ),
    )
}
