//! One controller's bookkeeping: which Nodes to plan when, and which to write to next.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use crate::{
    model::{ids::NodeName, problem::Event},
    timing,
};

/// Writes that put a Node into service overtake those that only prepare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Release,
    Other,
}

type QueueKey = (Priority, Instant, NodeName);

#[derive(Default)]
pub struct WorkQueue {
    timers: BTreeSet<(Instant, NodeName)>,
    timer_of: HashMap<NodeName, Instant>,
    backlog: BTreeSet<QueueKey>,
    place_of: HashMap<NodeName, (Priority, Instant)>,
    /// The Nodes being written to: since when, and whether there has been news for them meanwhile.
    writing: BTreeMap<NodeName, (Instant, bool)>,
    failures: HashMap<NodeName, Failures>,
}

/// A run of failed writes to one Node.
pub struct Failures {
    pub count: u32,
    pub since: Instant,
    /// How it was reported, once it has been.
    pub event: Option<Event>,
    /// The earliest time for the next write.
    not_before: Instant,
    delay: Duration,
}

impl WorkQueue {
    /// Replaces the Node's timer.
    pub fn set_timer(&mut self, name: &NodeName, at: Option<Instant>) {
        if let Some(old) = self.timer_of.remove(name) {
            self.timers.remove(&(old, name.clone()));
        }
        if let Some(at) = at {
            self.timer_of.insert(name.clone(), at);
            self.timers.insert((at, name.clone()));
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn take_due(&mut self, now: Instant) -> BTreeSet<NodeName> {
        let due: BTreeSet<_> =
            self.timers.iter().take_while(|&&(at, _)| at <= now).map(|(_, name)| name.clone()).collect();
        due.iter().for_each(|name| self.set_timer(name, None));
        due
    }

    /// Whether the Node is being written to. If so, it is planned again when that is over.
    pub fn defer(&mut self, name: &NodeName) -> bool {
        self.writing.get_mut(name).map(|(_, news)| *news = true).is_some()
    }

    /// Queues the Node for a write, or sets its timer if it is backing off. Returns whether it is new in the queue.
    pub fn enqueue(&mut self, name: &NodeName, priority: Priority, now: Instant) -> bool {
        if let Some(&Failures { not_before, .. }) = self.failures.get(name)
            && now < not_before
        {
            self.set_timer(name, Some(not_before));
            return false;
        }
        let old = self.place_of.remove(name);
        if let Some((priority, since)) = old {
            self.backlog.remove(&(priority, since, name.clone()));
        }
        let since = old.map_or(now, |(_, since)| since);
        self.place_of.insert(name.clone(), (priority, since));
        self.backlog.insert((priority, since, name.clone()));
        old.is_none()
    }

    /// The next Node to write to, and since when it has been waiting.
    pub fn dequeue(&mut self) -> Option<(NodeName, Instant)> {
        let (_, since, name) = self.backlog.pop_first()?;
        self.place_of.remove(&name);
        Some((name, since))
    }

    pub fn depth(&self) -> usize {
        self.backlog.len()
    }

    pub fn begin(&mut self, name: NodeName, now: Instant) {
        self.writing.insert(name, (now, false));
    }

    /// How long each write in progress has taken so far.
    pub fn in_progress(&self, now: Instant) -> impl Iterator<Item = Duration> + Clone {
        self.writing.values().map(move |&(began, _)| now.saturating_duration_since(began))
    }

    /// Returns whether there was news meanwhile.
    pub fn end(&mut self, name: &NodeName) -> bool {
        self.writing.remove(name).is_some_and(|(_, news)| news)
    }

    /// Counts a failure. The first is retried at once.
    pub fn fail(&mut self, name: &NodeName, now: Instant) -> &mut Failures {
        let none_yet = Failures { count: 0, since: now, event: None, not_before: now, delay: Duration::ZERO };
        let failures = self.failures.entry(name.clone()).or_insert(none_yet);
        if failures.count > 0 {
            failures.delay = timing::WRITE_BACKOFF.next(failures.delay);
            failures.not_before = now + failures.delay;
        }
        failures.count = failures.count.saturating_add(1);
        failures
    }

    pub fn settle(&mut self, name: &NodeName) {
        self.failures.remove(name);
    }
}
