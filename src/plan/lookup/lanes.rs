//! Which open questions go into the next call, so that those which keep failing hold up no others.
//!
//! EC2 fails a call as a whole, even if only one instance in it is denied or slow. So a failed batch moves to a lane of
//! its own, where batches halve with each failure and double with each success. That frees the others in a few calls,
//! and after a general outage it is soon back at full size. The lanes take turns, and only their own failures pause
//! them.
//!
//! Say that IAM denies one of eight instances. The call for all eight fails, and they become suspects. The calls for
//! four, two and one then free seven of them. The eighth fails alone and becomes a culprit. A Node that joins meanwhile
//! is asked about in a fresh call.

use std::{collections::BTreeMap, time::Duration};

use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::spacing::Purpose;
use crate::{
    model::{
        aws_error::{AwsError, ErrorKind},
        lookup::Urgency,
    },
    timing,
};

/// How a question has fared so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Lane {
    /// No call with the question has failed.
    Fresh,
    /// The question was in a call that failed.
    Suspect,
    /// The question has failed again, in a call of its own.
    Culprit,
}

/// The open questions of one look-up queue, by their keys.
pub struct Lanes<K> {
    positions: BTreeMap<K, Position>,
    /// The queue of each [`Lane`], in its order.
    queues: [Queue<K>; 3],
    /// The counter that numbers questions as they join a queue, and calls as they are made.
    sequence: u64,
}

/// Where one question stands.
#[derive(Clone, Copy)]
struct Position {
    lane: Lane,
    urgency: Urgency,
    sequence: u64,
    in_flight: bool,
}

/// The questions of one lane, and how that lane has fared.
struct Queue<K> {
    waiting: BTreeMap<(Option<Urgency>, u64), K>,
    in_flight: usize,
    batch_limit: usize,
    last_batch: usize,
    /// The sequence number of the lane's latest call.
    last_call: u64,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl Position {
    /// The question's place in its lane: by urgency, and then first come, first served. Culprits only take turns, or an
    /// urgent one would starve the rest.
    fn order(&self) -> (Option<Urgency>, u64) {
        ((self.lane != Lane::Culprit).then_some(self.urgency), self.sequence)
    }
}

impl<K> Default for Lanes<K> {
    fn default() -> Self {
        let queue = |_| Queue {
            waiting: BTreeMap::new(),
            in_flight: 0,
            batch_limit: usize::MAX,
            last_batch: 0,
            last_call: 0,
            pause: Duration::ZERO,
            paused_until: None,
        };
        Self { positions: BTreeMap::new(), queues: std::array::from_fn(queue), sequence: 0 }
    }
}

impl<K: Clone + Ord> Lanes<K> {
    /// Adds a question to `lane`. A question that is open already stays in its lane, and can only become more urgent.
    pub fn add(&mut self, key: K, urgency: Urgency, lane: Lane) {
        let position = match self.remove(&key) {
            Some(position) => Position { urgency: urgency.min(position.urgency), ..position },
            None => Position { lane, urgency, sequence: self.next_number(), in_flight: false },
        };
        self.insert(key, position);
    }

    pub fn cancel(&mut self, key: &K) {
        self.remove(key);
    }

    pub fn is_in_flight(&self, key: &K) -> bool {
        self.positions.get(key).is_some_and(|position| position.in_flight)
    }

    /// How many questions could go into calls now.
    pub fn ready(&self, now: Instant) -> usize {
        Lane::iter().filter(|&lane| self.is_open(lane, now)).map(|lane| self.queue(lane).waiting.len()).sum()
    }

    /// What the next call would be for, if there is anything to ask now.
    pub fn purpose(&self, now: Instant) -> Option<Purpose> {
        let (_, urgency) = self.next_lane(now)?;
        Some(if urgency == Urgency::Routine { Purpose::Routine } else { Purpose::Urgent })
    }

    /// How many questions of the next call come before its first routine one, up to `most`.
    pub fn urgent_front(&self, most: usize, now: Instant) -> usize {
        let Some((lane, _)) = self.next_lane(now) else { return 0 };
        let is_urgent = |key: &&K| self.positions.get(key).is_some_and(|position| position.urgency != Urgency::Routine);
        self.queue(lane).waiting.values().take(most).take_while(is_urgent).count()
    }

    /// When the next pause ends.
    pub fn next_opening(&self, now: Instant) -> Option<Instant> {
        self.queues.iter().filter_map(|queue| queue.paused_until).filter(|&until| now < until).min()
    }

    /// Up to `most` of the most urgent fresh questions, if the next call is the fresh lane's.
    pub fn fresh_front(&self, most: usize, now: Instant) -> Vec<&K> {
        let Some((Lane::Fresh, urgency)) = self.next_lane(now) else { return Vec::new() };
        self.queue(Lane::Fresh).waiting.range(..=(Some(urgency), u64::MAX)).take(most).map(|(_, key)| key).collect()
    }

    /// Takes the questions for the next call, all from one lane.
    pub fn take(&mut self, most: usize, now: Instant) -> Vec<K> {
        let Some((lane, _)) = self.next_lane(now) else { return Vec::new() };
        let call = self.next_number();
        let queue = self.queue_mut(lane);
        let batch: Vec<K> = queue.waiting.values().take(most.min(queue.batch_limit)).cloned().collect();
        queue.last_batch = batch.len();
        queue.last_call = call;
        for key in &batch {
            self.set_in_flight(key, true);
        }
        batch
    }

    /// Closes a question that has been answered, and lets its lane's batches grow.
    pub fn succeed(&mut self, key: &K) {
        let Some(Position { lane, in_flight: true, .. }) = self.remove(key) else { return };
        let queue = self.queue_mut(lane);
        queue.batch_limit = queue.batch_limit.max(2 * queue.last_batch);
        // Any answer shows that an outage is over, but only a culprit's says anything about the other culprits.
        for resumed in [lane, Lane::Suspect] {
            let queue = self.queue_mut(resumed);
            queue.pause = Duration::ZERO;
            queue.paused_until = None;
        }
    }

    /// Puts the questions of a failed call back, in the lane that the failure calls for.
    pub fn fail(&mut self, keys: &[K], error: &AwsError, now: Instant) {
        let failed: Vec<&K> = keys.iter().filter(|key| self.is_in_flight(key)).collect();
        if error.is_about_every_call() {
            // The pacer slows all calls down, and the batch is not to blame.
            for key in failed {
                self.set_in_flight(key, false);
            }
            return;
        }
        let Some(from) = failed.first().and_then(|key| self.positions.get(key)).map(|position| position.lane) else {
            return;
        };
        // A zone's outage is met by asking zone by zone. Smaller batches would only make the turns longer.
        let splits = !error.is_an_outage();
        let to = match from {
            Lane::Suspect if splits && failed.len() == 1 => Lane::Culprit,
            Lane::Fresh | Lane::Suspect => Lane::Suspect,
            Lane::Culprit => Lane::Culprit,
        };
        let queue = self.queue_mut(to);
        queue.batch_limit = if splits { failed.len().div_ceil(2) } else { queue.batch_limit.max(failed.len()) };
        if from != Lane::Fresh {
            // A refusal is quick and cheap, so suspects are sorted out at a steady pace however many are refused.
            let grows = from == Lane::Culprit || error.kind() == ErrorKind::Unavailable;
            let queue = self.queue_mut(from);
            queue.pause = if grows { timing::CALL_BACKOFF.next(queue.pause) } else { timing::CALL_BACKOFF.first };
            queue.paused_until = Some(now + queue.pause);
        }
        for key in failed {
            if let Some(Position { urgency, .. }) = self.remove(key) {
                self.add(key.clone(), urgency, to);
            }
        }
    }

    /// The lane with the most urgent first question, and among equals the one that has waited longest for a call.
    fn next_lane(&self, now: Instant) -> Option<(Lane, Urgency)> {
        let front = |lane| Some((lane, self.positions.get(self.queue(lane).waiting.values().next()?)?.urgency));
        let open = Lane::iter().filter(|&lane| self.is_open(lane, now));
        open.filter_map(front).min_by_key(|&(lane, urgency)| (urgency, self.queue(lane).last_call))
    }

    /// Whether the lane may make a call now. A lane of retries has one call out at a time, so that calls which hang
    /// leave room for fresh questions.
    fn is_open(&self, lane: Lane, now: Instant) -> bool {
        let queue = self.queue(lane);
        lane == Lane::Fresh || (queue.in_flight == 0 && queue.paused_until.is_none_or(|until| until <= now))
    }

    fn set_in_flight(&mut self, key: &K, in_flight: bool) {
        if let Some(position) = self.remove(key) {
            self.insert(key.clone(), Position { in_flight, ..position });
        }
    }

    fn insert(&mut self, key: K, position: Position) {
        let queue = self.queue_mut(position.lane);
        if position.in_flight {
            queue.in_flight += 1;
        } else {
            queue.waiting.insert(position.order(), key.clone());
        }
        self.positions.insert(key, position);
    }

    fn remove(&mut self, key: &K) -> Option<Position> {
        let position = self.positions.remove(key)?;
        let queue = self.queue_mut(position.lane);
        if position.in_flight {
            queue.in_flight -= 1;
        } else {
            queue.waiting.remove(&position.order());
        }
        Some(position)
    }

    fn next_number(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn queue(&self, lane: Lane) -> &Queue<K> {
        &self.queues[lane as usize]
    }

    fn queue_mut(&mut self, lane: Lane) -> &mut Queue<K> {
        &mut self.queues[lane as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::action::Action;

    fn error(code: &str) -> AwsError {
        AwsError::new(Action::CreateTags, code, "")
    }

    fn lanes(keys: impl Iterator<Item = usize>, urgency: Urgency) -> Lanes<usize> {
        let mut lanes = Lanes::default();
        for key in keys {
            lanes.add(key, urgency, Lane::Fresh);
        }
        lanes
    }

    /// Makes the next call of up to 100 in simulated time, and returns its batch.
    fn call(
        lanes: &mut Lanes<usize>,
        now: &mut Instant,
        fault: impl Fn(&[usize]) -> Option<&'static str>,
    ) -> Vec<usize> {
        while lanes.ready(*now) == 0 {
            *now = lanes.next_opening(*now).unwrap();
        }
        let batch = lanes.take(100, *now);
        match fault(&batch) {
            Some(code) => lanes.fail(&batch, &error(code), *now),
            None => batch.iter().for_each(|key| lanes.succeed(key)),
        }
        batch
    }

    #[test]
    fn the_urgent_go_first_and_a_throttled_batch_keeps_its_place() {
        let mut lanes = lanes(0..3, Urgency::Routine);
        let now = Instant::now();
        lanes.add(2, Urgency::Blocking, Lane::Fresh);
        let batch = lanes.take(2, now);
        lanes.fail(&batch, &error("RequestLimitExceeded"), now);
        assert_eq!([batch, lanes.take(9, now)], [vec![2, 0], vec![2, 0, 1]]);
    }

    #[test]
    fn a_blocked_suspect_goes_alone_but_before_routine_checks() {
        let mut lanes = lanes(0..3, Urgency::Routine);
        let now = Instant::now();
        lanes.add(9, Urgency::Blocking, Lane::Suspect);
        assert_eq!([lanes.take(9, now), lanes.take(9, now)], [vec![9], vec![0, 1, 2]]);
    }

    #[test]
    fn a_fresh_question_never_waits_for_those_that_keep_failing() {
        for code in ["Unavailable", "Timeout", "UnauthorizedOperation", "NeverHeardOfIt"] {
            let mut lanes = lanes(0..500, Urgency::Blocking);
            let mut now = Instant::now();
            for _ in 0..50 {
                call(&mut lanes, &mut now, |_| Some(code));
            }
            lanes.add(999, Urgency::Blocking, Lane::Fresh);
            assert_eq!(lanes.take(100, now), [999], "{code}");
        }
    }

    #[test]
    fn a_long_outage_is_tried_seldom_and_costs_few_calls_once_it_is_over() {
        let mut lanes = lanes(0..1000, Urgency::Blocking);
        let start = Instant::now();
        let mut now = start;
        for _ in 0..160 {
            call(&mut lanes, &mut now, |_| Some("InternalError"));
        }
        assert!(now - start > Duration::from_mins(9));
        let mut calls = 0;
        while !lanes.positions.is_empty() {
            call(&mut lanes, &mut now, |_| None);
            calls += 1;
        }
        assert!(calls <= 25, "{calls} calls, where 10 would be the least");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_innocent_are_answered_in_few_calls_and_the_guilty_are_all_tried_again(
            guilty in prop::collection::btree_set(0..300usize, 1..5),
            code in prop::sample::select(vec!["UnauthorizedOperation", "Timeout", "InternalError"]),
        ) {
            let mut lanes = lanes(0..300, Urgency::Lacking);
            let mut now = Instant::now();
            let fault = |batch: &[usize]| batch.iter().any(|key| guilty.contains(key)).then_some(code);
            for _ in 0..30 * guilty.len() {
                call(&mut lanes, &mut now, fault);
            }
            prop_assert_eq!(&lanes.positions.keys().copied().collect::<BTreeSet<_>>(), &guilty);

            let tried: BTreeSet<_> = (0..2 * guilty.len()).flat_map(|_| call(&mut lanes, &mut now, fault)).collect();
            prop_assert_eq!(&tried, &guilty);
        }
    }
}
