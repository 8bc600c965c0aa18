//! A listing of AWS, corrected by those writes of ours that it may not show yet.
//!
//! Say that we register `i-2` at 12:00:00, and that a listing which began at 12:00:04 has only `i-1`. With a lag of
//! ten seconds the mirror holds both. A listing that begins at 12:00:10 is believed, whatever it says of `i-2`.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::schedule::ListingLag;
use crate::model::aws_error::{AwsError, ErrorKind};

/// The things of one kind that exist, or may exist, by their keys.
#[derive(Clone, Debug)]
pub struct Mirror<K, V> {
    entries: BTreeMap<K, V>,
    /// The latest write to each key that no listing is known to show.
    writes: BTreeMap<K, (WriteOutcome, Instant)>,
    in_flight: BTreeSet<K>,
    /// When the latest listing began.
    pub listed_at: Option<Instant>,
}

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Done,
    Refused,
    /// No answer came, so the write may or may not have taken effect.
    Unanswered,
}

impl WriteOutcome {
    pub fn of(error: Option<&AwsError>) -> Self {
        match error {
            None => Self::Done,
            Some(error) if error.kind() == ErrorKind::Unavailable || error.code == AwsError::UNREACHABLE => {
                Self::Unanswered
            }
            Some(_) => Self::Refused,
        }
    }
}

impl<K, V> Default for Mirror<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), writes: BTreeMap::new(), in_flight: BTreeSet::new(), listed_at: None }
    }
}

impl<K: Clone + Ord, V> Mirror<K, V> {
    /// Takes in a listing, unless it began before the last one did.
    pub fn take_listing(&mut self, mut listed: BTreeMap<K, V>, began: Instant, lag: ListingLag) {
        if self.listed_at > Some(began) {
            return;
        }
        self.writes.retain(|_, &mut (_, ended)| !lag.shows(Some(ended), began));
        for key in self.writes.keys() {
            listed.remove(key);
            listed.extend(self.entries.remove_entry(key));
        }
        self.entries = listed;
        self.listed_at = Some(began);
    }

    /// Makes the entry uncertain until [`end_write`](Self::end_write).
    pub fn begin_write(&mut self, key: K) {
        self.in_flight.insert(key);
    }

    /// Notes how a write has ended. `value` is what the write sets, or `None` if it removes the entry.
    pub fn end_write(&mut self, key: K, value: Option<V>, outcome: WriteOutcome, now: Instant) {
        self.in_flight.remove(&key);
        match (outcome, value) {
            (WriteOutcome::Refused, _) => return,
            (WriteOutcome::Unanswered, None) => None,
            (WriteOutcome::Done, None) => self.entries.remove(&key),
            (_, Some(value)) => self.entries.insert(key.clone(), value),
        };
        self.writes.insert(key, (outcome, now));
    }

    /// Notes a write that has succeeded.
    pub fn record(&mut self, key: K, value: Option<V>, now: Instant) {
        self.end_write(key, value, WriteOutcome::Done, now);
    }

    /// The entry, if it may exist.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    /// All entries that may exist.
    pub fn entries(&self) -> &BTreeMap<K, V> {
        &self.entries
    }

    pub fn surely_has(&self, key: &K) -> bool {
        let is_unanswered = matches!(self.writes.get(key), Some((WriteOutcome::Unanswered, _)));
        self.entries.contains_key(key) && !is_unanswered && !self.in_flight.contains(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// In each second there is one write with one of four fates, and then a listing that is up to the lag behind.
        #[test]
        fn the_truth_lies_between_what_is_sure_and_what_may_be(
            steps in prop::collection::vec((0..3u8, any::<bool>(), 0..4usize, 0..=4usize), 1..40),
        ) {
            use WriteOutcome::{Done, Refused, Unanswered};
            let mut now = Instant::now();
            let mut mirror = Mirror::default();
            let mut history = vec![BTreeMap::new()];
            for (key, adds, fate, behind) in steps {
                now += Duration::from_secs(1);
                let (outcome, lands) = [(Done, true), (Refused, false), (Unanswered, true), (Unanswered, false)][fate];
                let mut truth = history[history.len() - 1].clone();
                if lands {
                    _ = if adds { truth.insert(key, ()) } else { truth.remove(&key) };
                }
                history.push(truth.clone());
                mirror.end_write(key, adds.then_some(()), outcome, now);
                let listed = history[history.len().saturating_sub(behind + 1)].clone();
                mirror.take_listing(listed, now, ListingLag(Duration::from_secs(4)));
                for key in 0..3 {
                    prop_assert!(!mirror.surely_has(&key) || truth.contains_key(&key));
                    prop_assert!(!truth.contains_key(&key) || mirror.get(&key).is_some());
                }
            }
        }
    }
}
