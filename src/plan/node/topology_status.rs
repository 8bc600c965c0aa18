//! What EC2's replies about a topology amount to, and when to ask again.

use tokio::time::Instant;

use super::identity::{Seen, not_running};
use crate::{
    model::{
        allowlist::Allowlist,
        instance::Instance,
        lookup::{Answer, Ask, Facts, Urgency},
        node::Node,
        problem::{Problem, Reason},
        topology::{Topology, TopologyAnswer, TopologyOutcome},
    },
    plan::{Hold, Plan},
};

/// What is known of an instance's topology.
#[derive(Debug)]
pub(super) enum TopologyStatus<'a> {
    Layers(&'a Topology),
    /// The instance runs, and has none.
    Nothing(Problem),
    /// IAM or the region rules out the call.
    Refused(Problem),
    /// The instance is not running, or is not known to have been when its answer was empty.
    NotRunning(Hold),
    Failed(Hold),
    Awaited,
}

/// How recent an answer about a topology must be, and how urgently a newer one is needed.
pub(super) struct AnswerNeed {
    /// The time before which replies are ignored.
    pub valid: Instant,
    /// The time before which a reply is used, but the question is put again.
    pub fresh: Instant,
    pub urgency: Urgency,
}

impl Plan {
    /// Interprets the facts, and asks for those that are missing or due.
    pub(super) fn topology_status<'a>(
        &mut self,
        node: &Node,
        seen: &Seen<'_>,
        facts: &'a Facts,
        allowlist: &Allowlist,
        need: &AnswerNeed,
    ) -> TopologyStatus<'a> {
        let instance = seen.instance;
        let allowlisted = allowlist.covers(&instance.instance_type);
        let answer = facts.topology.since(need.valid).filter(|answer| still_applies(answer, seen));
        let written_off = facts.type_unsupported && !allowlisted;
        // Asking again about an instance that is still not running would spend a call on a known answer.
        let is_due = answer.is_none_or(|answer| answer.at < need.fresh && instance.is_running());
        if let Some(refusal) = &facts.refusal {
            self.wake_by(refusal.until);
        } else if is_due && !written_off {
            self.asks.push(Ask::Topology(instance.id.clone(), instance.into(), need.urgency));
        }

        match (answer.map(|answer| &answer.value.outcome), &facts.refusal) {
            (Some(TopologyOutcome::Layers(topology)), _) => TopologyStatus::Layers(topology),
            (_, Some(refusal)) => TopologyStatus::Refused(Problem::from(&*refusal.error)),
            _ if written_off => TopologyStatus::Nothing(no_topology(instance)),
            (Some(TopologyOutcome::Nothing { .. }), _) if !instance.is_running() => {
                TopologyStatus::NotRunning(Hold::Passing(not_running(instance), need.valid))
            }
            // The instance may have stopped while the question waited its turn. Only seeing it running both before
            // and after makes "nothing" final.
            (Some(&TopologyOutcome::Nothing { received }), _) if allowlisted && seen.at < received => {
                self.look_up(node, facts, received);
                TopologyStatus::NotRunning(facts.instance.failure.as_ref().into())
            }
            (Some(TopologyOutcome::Nothing { .. }), _) => TopologyStatus::Nothing(no_topology(instance)),
            (Some(TopologyOutcome::Rejected(error)), _) => {
                TopologyStatus::Failed(Hold::Passing(Problem::from(&**error), need.valid))
            }
            // The failure of the call is not what holds such a Node up.
            (None, _) if facts.topology.failure.is_some() && !instance.is_running() => {
                TopologyStatus::NotRunning(Hold::Passing(not_running(instance), need.valid))
            }
            (None, _) if facts.topology.failure.is_some() => {
                TopologyStatus::Failed(facts.topology.failure.as_ref().into())
            }
            (None, _) => TopologyStatus::Awaited,
        }
    }
}

/// Whether an answer still describes the instance. A restart moves an instance, and so voids any answer. An empty
/// answer is also void if the instance has come up since, or if EC2 was not listing it steadily at the time.
fn still_applies(answer: &Answer<TopologyAnswer>, &Seen { instance, since, .. }: &Seen<'_>) -> bool {
    let TopologyAnswer { asked, outcome } = &answer.value;
    if asked.launched != instance.launched || asked.instance_type != instance.instance_type {
        return false;
    }
    let has_come_up = !asked.running && instance.is_running();
    let was_premature = has_come_up || answer.at < since;
    !(was_premature && matches!(outcome, TopologyOutcome::Nothing { .. }))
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
