//! What is remembered of a Service between its jobs. A new leader starts without it, and reads AWS instead.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tokio::time::Instant;

use crate::{
    controllers::Work,
    metrics::METRICS,
    model::{
        aws_error::{AwsError, ErrorKind},
        balancer::{ListingLag, Pool, Tags, classic::ClassicListener},
        ids::{InstanceId, Uid},
    },
    plan::{load_balancer::hosts::Targets, lookup::bisection::FailedBatch},
    timing,
};

#[derive(Default)]
pub struct Record {
    /// What its load balancer forwards to.
    pub pools: BTreeMap<Pool, Members>,
    /// What those were last brought in line with.
    pub targets: Targets,
    /// Whether the groups of all those let the load balancer in.
    pub is_open: bool,
    /// When its latest sync ended.
    pub synced: Option<Instant>,
    /// When the latest job ended that may have created something.
    pub worked: Option<Instant>,
    /// When something was last created for it.
    pub created: Option<Instant>,
    /// When its load balancer was, or may have been.
    pub balancer_created: Option<Instant>,
    /// Whether another job is to come, even without news.
    pub is_retrying: bool,
    pub waiting: Option<Wait>,
    /// Whether its events have told of a job, and not yet of its success.
    pub is_announced: bool,
    /// The extra tags that all its resources are known to have.
    pub tagged: Option<Tags>,
    /// Trying one of these again would close its port again.
    pub refused_listeners: BTreeMap<ClassicListener, AwsError>,
    /// When the Service had last changed, at the latest job.
    changed: Option<Instant>,
}

/// The instances that are registered with a pool.
#[derive(Default)]
pub struct Members {
    pub ids: BTreeSet<InstanceId>,
    /// Those whose last change got no answer. They are registered again if they are wanted, and deregistered if not.
    pub unsure: BTreeSet<InstanceId>,
    /// Those that it had when the groups of all targets last let the load balancer in.
    pub reachable: BTreeSet<InstanceId>,
    /// When we last changed them.
    pub changed: Option<Instant>,
}

impl Members {
    /// All that may be registered.
    pub fn possible(&self) -> BTreeSet<InstanceId> {
        &self.ids | &self.unsure
    }

    pub fn note_registration(&mut self, ids: &[InstanceId], failures: &[FailedBatch]) {
        for id in self.note_change(ids, failures) {
            self.ids.insert(id.clone());
        }
    }

    pub fn note_deregistration(&mut self, ids: &[InstanceId], failures: &[FailedBatch]) {
        for id in self.note_change(ids, failures) {
            self.ids.remove(id);
            self.reachable.remove(id);
        }
    }

    /// Returns those for which the change is known to be made.
    fn note_change<'a>(&mut self, ids: &'a [InstanceId], failures: &[FailedBatch]) -> Vec<&'a InstanceId> {
        self.changed = Some(Instant::now());
        let mut made = Vec::new();
        for id in ids {
            match failures.iter().find(|batch| batch.ids.contains(id)) {
                None => {
                    self.unsure.remove(id);
                    made.push(id);
                }
                Some(batch) if batch.error.kind() == ErrorKind::Unavailable => {
                    self.ids.remove(id);
                    self.reachable.remove(id);
                    self.unsure.insert(id.clone());
                }
                Some(_) => {}
            }
        }
        made
    }
}

/// A run of jobs that could only wait.
pub struct Wait {
    pub since: Instant,
    /// Keeps a preview from ending meanwhile.
    pub work: Option<Work>,
}

impl Record {
    /// Returns the time from which AWS must be read for the job.
    pub fn begin_job(&mut self, changed: Instant, now: Instant) -> Instant {
        if self.changed == Some(changed) {
            return now;
        }
        self.changed = Some(changed);
        self.is_announced = false;
        self.refused_listeners.clear();
        let oldest = now.checked_sub(timing::MAX_BALANCER_LISTING_AGE);
        changed.max(self.worked.max(oldest).unwrap_or(changed))
    }

    /// Takes what AWS lists for a pool, unless that may be behind what we did.
    pub fn observe_pool(&mut self, pool: Pool, listed: BTreeSet<InstanceId>, at: Instant, lag: ListingLag) {
        let members = self.pools.entry(pool).or_default();
        if lag.shows(members.changed, at) {
            members.ids = listed;
            members.unsure.clear();
        }
    }
}

/// How a Service's latest job went.
#[derive(Clone, Copy, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Ready,
    Failing,
    Deleting,
}

/// Keeps the metric of those current.
pub struct States(Mutex<BTreeMap<Uid, State>>);

impl States {
    pub fn new() -> Self {
        count(&BTreeMap::new());
        Self(Mutex::default())
    }

    pub fn set(&self, uid: &Uid, state: Option<State>) {
        let mut states = self.0.lock();
        match state {
            Some(state) => states.insert(uid.clone(), state),
            None => states.remove(uid),
        };
        count(&states);
    }
}

fn count(states: &BTreeMap<Uid, State>) {
    for state in State::iter() {
        let services = states.values().filter(|other| **other == state).count();
        METRICS.load_balancers.get_or_create(&[("state", state.into())]).set(services.try_into().unwrap_or(i64::MAX));
    }
}
