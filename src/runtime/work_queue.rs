//! One controller's bookkeeping: which objects to look at when, and which to work on next.
//!
//! No object is worked on twice at once, and one that keeps failing backs off without holding up the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{model::problem::Event, timing::Backoff};

/// Which work goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Work that overtakes all other, such as the write that puts a Node into service.
    High,
    Normal,
}

/// The order of the backlog: by priority, then first come, first served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    priority: Priority,
    since: Instant,
}

/// The timers, the backlog and the failures of the objects with keys `K`.
pub struct WorkQueue<K> {
    timers: Sorted<K, Instant>,
    backlog: Sorted<K, QueueKey>,
    in_progress: BTreeMap<K, InProgress>,
    failures: BTreeMap<K, Failures>,
}

struct InProgress {
    began: Instant,
    /// Whether the object has changed meanwhile.
    has_news: bool,
}

/// A run of failures for one object.
pub struct Failures {
    pub count: u32,
    pub since: Instant,
    /// The event that has reported the failures, once one has.
    pub event: Option<Event>,
    not_before: Instant,
    delay: Duration,
}

impl<K: Clone + Ord> Default for WorkQueue<K> {
    fn default() -> Self {
        Self { timers: Sorted::new(), backlog: Sorted::new(), in_progress: BTreeMap::new(), failures: BTreeMap::new() }
    }
}

impl<K: Clone + Ord> WorkQueue<K> {
    /// Replaces the object's timer.
    pub fn set_timer(&mut self, key: &K, at: Option<Instant>) {
        match at {
            Some(at) => self.timers.insert(key, at),
            None => self.timers.remove(key),
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first()
    }

    pub fn take_due(&mut self, now: Instant) -> BTreeSet<K> {
        let mut due = BTreeSet::new();
        while self.timers.first().is_some_and(|at| at <= now)
            && let Some((key, _)) = self.timers.pop_first()
        {
            due.insert(key);
        }
        due
    }

    /// Whether the object is being worked on. If so, [`end`](Self::end) says that it has had news.
    pub fn defer(&mut self, key: &K) -> bool {
        let Some(work) = self.in_progress.get_mut(key) else { return false };
        work.has_news = true;
        true
    }

    /// Queues the object, or sets its timer if it is backing off. Returns whether it is new in the queue.
    pub fn enqueue(&mut self, key: &K, priority: Priority, now: Instant) -> bool {
        if let Some(&Failures { not_before, .. }) = self.failures.get(key)
            && now < not_before
        {
            self.set_timer(key, Some(not_before));
            return false;
        }
        let queued_since = self.backlog.get(key).map(|queued| queued.since);
        self.backlog.insert(key, QueueKey { priority, since: queued_since.unwrap_or(now) });
        queued_since.is_none()
    }

    /// The next object to work on, and since when it has been waiting.
    pub fn dequeue(&mut self) -> Option<(K, Instant)> {
        self.backlog.pop_first().map(|(key, queued)| (key, queued.since))
    }

    pub fn depth(&self) -> usize {
        self.backlog.by_key.len()
    }

    pub fn begin(&mut self, key: K, now: Instant) {
        self.in_progress.insert(key, InProgress { began: now, has_news: false });
    }

    /// How long each piece of work in progress has taken so far.
    pub fn in_progress(&self, now: Instant) -> impl Iterator<Item = Duration> {
        self.in_progress.values().map(move |work| now.saturating_duration_since(work.began))
    }

    /// Ends the work on the object, and returns whether there was news of it meanwhile.
    pub fn end(&mut self, key: &K) -> bool {
        self.in_progress.remove(key).is_some_and(|work| work.has_news)
    }

    /// Counts a failure. The first is retried at once.
    pub fn fail(&mut self, key: &K, backoff: Backoff, now: Instant) -> &mut Failures {
        let failures = self.failures_of(key, now);
        if failures.count > 0 {
            failures.delay = backoff.next(failures.delay);
            failures.not_before = now + failures.delay;
        }
        failures.count = failures.count.saturating_add(1);
        failures
    }

    /// Counts a failure, and sets the object's timer by the backoff. News of the object does not wait for that.
    pub fn retry_later(&mut self, key: &K, backoff: Backoff, now: Instant) {
        let failures = self.failures_of(key, now);
        failures.delay = backoff.next(failures.delay);
        let at = now + failures.delay;
        self.set_timer(key, Some(at));
    }

    fn failures_of(&mut self, key: &K, now: Instant) -> &mut Failures {
        let none_yet = Failures { count: 0, since: now, event: None, not_before: now, delay: Duration::ZERO };
        self.failures.entry(key.clone()).or_insert(none_yet)
    }

    pub fn forget_failures(&mut self, key: &K) {
        self.failures.remove(key);
    }
}

/// Keys with one value each, which can also be taken in the order of their values.
struct Sorted<K, V> {
    by_key: BTreeMap<K, V>,
    /// The keys of each value, with no empty set. Most keys of a large fleet share a value, since routine checks fall
    /// due together.
    by_value: BTreeMap<V, BTreeSet<K>>,
}

impl<K: Clone + Ord, V: Copy + Ord> Sorted<K, V> {
    fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_value: BTreeMap::new() }
    }

    fn get(&self, key: &K) -> Option<V> {
        self.by_key.get(key).copied()
    }

    fn insert(&mut self, key: &K, value: V) {
        if self.get(key) != Some(value) {
            self.remove(key);
            self.by_key.insert(key.clone(), value);
            self.by_value.entry(value).or_default().insert(key.clone());
        }
    }

    fn remove(&mut self, key: &K) {
        let Some(value) = self.by_key.remove(key) else { return };
        let keys = self.by_value.entry(value).or_default();
        keys.remove(key);
        if keys.is_empty() {
            self.by_value.remove(&value);
        }
    }

    fn first(&self) -> Option<V> {
        self.by_value.keys().next().copied()
    }

    fn pop_first(&mut self) -> Option<(K, V)> {
        let (&value, keys) = self.by_value.first_key_value()?;
        let key = keys.first()?.clone();
        self.remove(&key);
        Some((key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue() -> WorkQueue<char> {
        WorkQueue::default()
    }

    #[test]
    fn a_high_priority_goes_first_and_queueing_again_keeps_the_place() {
        let mut queue = queue();
        let start = Instant::now();
        let arrivals =
            [('z', Priority::Normal), ('y', Priority::Normal), ('z', Priority::Normal), ('x', Priority::High)];
        let mut were_new = Vec::new();
        for (second, (key, priority)) in (0..).zip(arrivals) {
            were_new.push(queue.enqueue(&key, priority, start + SECOND * second));
        }
        assert_eq!((were_new, queue.depth()), (vec![true, true, false, true], 3));
        let order: String = std::iter::from_fn(|| queue.dequeue()).map(|(key, _)| key).collect();
        assert_eq!(order, "xzy");
    }

    #[test]
    fn an_object_has_one_timer_which_fires_once() {
        let mut queue = queue();
        let start = Instant::now();
        for (key, at) in [('a', Some(1)), ('a', Some(5)), ('b', Some(2)), ('c', Some(2)), ('c', None)] {
            queue.set_timer(&key, at.map(|second| start + SECOND * second));
        }
        assert_eq!(queue.take_due(start + SECOND * 2), ['b'].into());
        assert_eq!(queue.next_timer(), Some(start + SECOND * 5));
    }

    #[test]
    fn news_during_the_work_is_kept_for_its_end() {
        let mut queue = queue();
        queue.begin('a', Instant::now());
        queue.begin('b', Instant::now());
        assert!(queue.defer(&'a') && !queue.defer(&'c'));
        assert!(queue.end(&'a') && !queue.end(&'b'));
        assert!(!queue.defer(&'a'));
    }

    #[test]
    fn only_the_first_failure_is_retried_at_once() {
        let mut queue = queue();
        let now = Instant::now();
        let mut delays = Vec::new();
        for _ in 0..5 {
            queue.fail(&'a', Backoff { first: SECOND, max: SECOND * 3 }, now);
            let is_queued = queue.enqueue(&'a', Priority::Normal, now) && queue.dequeue().is_some();
            delays.push(if is_queued { 0 } else { (queue.next_timer().unwrap() - now).as_secs() });
        }
        assert_eq!(delays, [0, 1, 2, 3, 3]);
        queue.forget_failures(&'a');
        assert!(queue.enqueue(&'a', Priority::Normal, now));
    }
}
