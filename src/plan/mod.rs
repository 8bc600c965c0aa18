//! Every decision, as a pure function: a Node, the facts, the policy and the time go in, a [`Plan`] comes out.

pub mod lease;
pub mod lookup;
pub mod network;
pub mod node;
pub mod tagging;

use std::time::{Duration, Instant};

use crate::{
    model::{
        lookup::{Ask, Failure},
        node::Node,
        problem::{Condition, ConditionType, Event, Problem},
        time::Now,
        write::{Update, Write},
    },
    timing,
};

/// What to do about one Node.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// In order. The first that fails ends the attempt.
    pub writes: Vec<Write>,
    /// The Node is planned again when an answer, or a new kind of failure, arrives.
    pub asks: Vec<Ask>,
    /// Events. Each is recorded once however often it is planned, and renewed for as long as it is.
    pub events: Vec<Event>,
    /// When to plan again even if nothing happens.
    pub wake: Option<Instant>,
}

/// Why a plan cannot go further.
#[derive(Debug)]
enum Hold {
    /// An answer is on its way.
    Waiting,
    /// It may pass by itself, so it is reported only once it has outlasted our patience.
    Passing(Problem, Instant),
    Lasting(Problem),
}

impl From<Option<&Failure>> for Hold {
    fn from(failure: Option<&Failure>) -> Self {
        failure.map_or(Self::Waiting, |failure| Self::Passing(Problem::from(&*failure.error), failure.since))
    }
}

impl Plan {
    pub fn wake_by(&mut self, at: Instant) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    /// Wakes at the next slot of `period`, and returns the start of the current one.
    fn every(&mut self, period: Duration, now: Now) -> Instant {
        let slot = now.slot(now.at, period);
        self.wake_by(slot + period);
        slot
    }

    fn update(&mut self, update: Update) {
        if update != Update::default() {
            self.writes.push(Write::Update(update));
        }
    }

    /// While merely waiting, an earlier report stands: taking it down for each retry would make it flap.
    fn report(&mut self, node: &Node, kind: ConditionType, hold: Hold, now: Now) {
        match hold {
            Hold::Waiting => {}
            Hold::Passing(_, since) if now.since(since) < timing::REPORT_AFTER => {
                self.wake_by(since + timing::REPORT_AFTER)
            }
            Hold::Passing(Problem { reason, message }, _) | Hold::Lasting(Problem { reason, message }) => {
                self.set_condition(node, Condition { kind, holds: true, reason: reason.to_string(), message });
            }
        }
    }

    fn set_condition(&mut self, node: &Node, condition: Condition) {
        if node.condition(condition.kind) == Some(&condition) {
            self.events.extend(condition.event());
        } else {
            self.writes.push(Write::SetCondition(condition));
        }
    }

    fn clear_condition(&mut self, node: &Node, kind: ConditionType) {
        if node.condition(kind).is_some() {
            self.writes.push(Write::ClearCondition(kind));
        }
    }
}
