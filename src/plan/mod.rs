//! Every decision, with no I/O and no clock. For most, a Node, the facts, the policy and the time go in, and a [`Plan`]
//! comes out.

pub mod lease;
pub mod lookup;
pub mod network;
pub mod node;
pub mod pod;
pub mod tagging;

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    model::{
        change::Importance,
        lookup::{Ask, LookupFailure},
        node::Node,
        overwrite::Part,
        problem::{Condition, ConditionType, Event, Problem, Reason, Status},
        time::Now,
        write::{PlannedWrite, Update, Write},
    },
    timing,
};

/// What to do about one Node.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The writes, in order. The first that fails ends the attempt.
    pub writes: Vec<PlannedWrite>,
    /// The questions for AWS. The Node is planned again when an answer, or a new kind of failure, arrives.
    pub asks: Vec<Ask>,
    /// The events that hold now. Each is recorded once however often it is planned, and renewed for as long as it stays
    /// planned.
    pub events: Vec<Event>,
    /// When to plan again even if nothing happens.
    pub wake: Option<Instant>,
}

/// Why a plan cannot go further.
#[derive(Debug)]
enum Hold {
    /// An answer is on its way.
    Waiting,
    /// A problem that may pass by itself, and when it began. It is reported only once it has lasted for a while.
    Passing(Problem, Instant),
    /// A problem that will not pass by itself. It is reported at once.
    Lasting(Problem),
}

impl From<Option<&LookupFailure>> for Hold {
    fn from(failure: Option<&LookupFailure>) -> Self {
        match failure {
            Some(failure) => Self::Passing(Problem::from(&*failure.error), failure.since),
            None => Self::Waiting,
        }
    }
}

impl Plan {
    pub fn wake_by(&mut self, at: Instant) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    /// Wakes at the next slot of `period`, and returns the start of the current one.
    pub fn every(&mut self, period: Duration, now: Now) -> Instant {
        let slot = now.slot(now.at, period);
        self.wake_by(slot + period);
        slot
    }

    /// Adds all that `other` plans. If both plans have an update, the two become one write.
    pub fn merge(&mut self, other: Self) {
        for planned in other.writes {
            let own_update = self.writes.iter_mut().find_map(|own| match &mut own.write {
                Write::Update(update) => Some(update),
                _ => None,
            });
            match (own_update, planned) {
                (Some(own), PlannedWrite { write: Write::Update(update), event: None, .. }) => own.merge(update),
                (_, planned) => self.writes.push(planned),
            }
        }
        self.asks.extend(other.asks);
        self.events.extend(other.events);
        self.wake = self.wake.into_iter().chain(other.wake).min();
    }

    fn write(&mut self, write: Write) {
        self.writes.push(write.into());
    }

    fn update(&mut self, update: Update) {
        if update != Update::default() {
            self.write(Write::Update(update));
        }
    }

    /// Plans the condition that says why the Node is held up. While it is merely waiting, an earlier report stands:
    /// taking that down for each retry would make it flap.
    fn report(&mut self, node: &Node, kind: ConditionType, hold: Hold, now: Now) {
        // Another install may see another cause. Its word stands until we have had the time to ask again.
        let contested_until = node.overwrites.of(Part::Report).map(|at| at + timing::MAX_RETRY_PERIOD);
        if let Some(until) = contested_until.filter(|&until| now.at < until) {
            return self.wake_by(until);
        }
        match hold {
            Hold::Waiting => {}
            Hold::Passing(_, since) if now.since(since) < timing::REPORT_AFTER => {
                self.wake_by(since + timing::REPORT_AFTER)
            }
            Hold::Passing(Problem { reason, message }, _) | Hold::Lasting(Problem { reason, message }) => {
                self.set_problem(node, kind, reason.into(), message);
            }
        }
    }

    /// Sets a condition that says what is wrong, with a Warning event for as long as it holds.
    fn set_problem(&mut self, node: &Node, kind: ConditionType, reason: &str, message: String) {
        let event = Event::warning(reason, &message);
        let condition = Condition::new(kind, Status::True, reason, message);
        if node.has_condition(&condition) {
            self.events.push(event);
        } else {
            let importance = importance_of(&condition);
            self.writes.push(PlannedWrite { write: Write::SetCondition(condition), event: Some(event), importance });
        }
    }

    fn clear_condition(&mut self, node: &Node, kind: ConditionType) {
        if let Some(condition) = node.condition(kind) {
            let importance = importance_of(condition);
            self.writes.push(PlannedWrite { write: Write::ClearCondition(kind), event: None, importance });
        }
    }
}

/// How loudly a condition is logged. Throttling hits all Nodes of a scale-up alike, and the log sums those up.
fn importance_of(condition: &Condition) -> Importance {
    if condition.reason == Reason::Throttled.to_string() { Importance::Detail } else { Importance::Normal }
}
