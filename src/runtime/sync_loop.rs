//! Observe, diff, apply: keeping a set of things in AWS as the cluster wants them.
//!
//! A pass reads AWS and works out the changes. Each action then has a loop of its own that makes them, so that a pass
//! waits for no change, and a change for no other action's quota.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::change_log;
use crate::{
    model::{action::Action, aws_error::AwsError, change::Change},
    plan::change_queue::{ChangeQueue, Queued},
    timing,
};

/// Calls in flight for each action.
const CONCURRENCY: usize = 8;

/// What a [`SyncLoop`] keeps in sync.
pub trait Synced {
    type Change: Queued;
    /// All in the cluster that the changes depend on.
    type Inputs: PartialEq;
    /// The right to make one call.
    type Token;
    /// Those of all its changes.
    const ACTIONS: &[Action];

    fn inputs(&self) -> Self::Inputs;

    /// Returns when the inputs may have changed.
    async fn until_news(&self);

    /// Reads what is in AWS.
    async fn observe(&self) -> Result<(), AwsError>;

    /// The changes that lead from what was observed to what the cluster wants now.
    fn diff(&self) -> Vec<Self::Change>;

    /// Whether both AWS and the cluster are known well enough to remove something.
    fn is_fresh(&self) -> bool;

    async fn token(&self, action: Action) -> Self::Token;

    /// Makes the call. After a success, `diff` must no longer ask for the change.
    async fn apply(&self, token: Self::Token, change: &Self::Change) -> Result<(), AwsError>;

    fn describe(change: &Self::Change) -> Change;
}

/// Runs the passes and makes the changes for one [`Synced`].
pub struct SyncLoop<C: Queued> {
    queue: Mutex<ChangeQueue<C>>,
    /// Wakes all who wait for a new diff.
    diffed: Notify,
    pass_wanted: Notify,
}

impl<C: Queued> Default for SyncLoop<C> {
    fn default() -> Self {
        Self { queue: Mutex::default(), diffed: Notify::new(), pass_wanted: Notify::new() }
    }
}

impl<C: Queued> SyncLoop<C> {
    /// Makes a pass every `period`, and whenever the inputs change. After a denial it waits for `denied_ttl`.
    pub async fn run<S: Synced<Change = C>>(&self, synced: &S, period: Duration, denied_ttl: Duration) {
        let change_loops = S::ACTIONS.iter().map(|&action| self.make_changes(synced, action));
        tokio::join!(self.make_passes(synced, period, denied_ttl), join_all(change_loops));
    }

    /// Says how each change has fared.
    pub fn queue(&self) -> MutexGuard<'_, ChangeQueue<C>> {
        self.queue.lock()
    }

    /// Works out the changes again, without reading AWS.
    pub fn diff_again(&self, synced: &impl Synced<Change = C>) {
        let changes = synced.diff();
        self.queue.lock().set_wanted(changes);
        self.diffed.notify_waiters();
    }

    pub async fn until_diffed(&self) {
        self.diffed.notified().await;
    }

    async fn make_passes(&self, synced: &impl Synced<Change = C>, period: Duration, denied_ttl: Duration) {
        loop {
            let inputs = synced.inputs();
            let wait = match synced.observe().await {
                Ok(()) => {
                    self.queue.lock().forget_full_containers();
                    period
                }
                Err(error) if error.is_ruled_out() => {
                    tokio::time::sleep(denied_ttl).await;
                    continue;
                }
                Err(_) => timing::SYNC_RETRY.min(period),
            };
            self.diff_again(synced);
            let inputs_changed = async {
                loop {
                    synced.until_news().await;
                    tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
                    if synced.inputs() != inputs {
                        return;
                    }
                }
            };
            let asked_for = async {
                self.pass_wanted.notified().await;
                tokio::time::sleep(timing::SYNC_RETRY).await;
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep(wait) => {}
                () = inputs_changed => {}
                () = asked_for => {}
            }
        }
    }

    async fn make_changes(&self, synced: &impl Synced<Change = C>, action: Action) {
        let mut calls = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = calls.next() => {}
                (token, change) = self.next_change(synced, action), if calls.len() < CONCURRENCY => {
                    calls.push(self.make_change(synced, token, change));
                }
            }
        }
    }

    /// The change is chosen only once there is a token for it, so that it is as fresh as it can be.
    async fn next_change<S: Synced<Change = C>>(&self, synced: &S, action: Action) -> (S::Token, C) {
        loop {
            let due = self.until_due(action).await;
            let token = synced.token(action).await;
            // Nothing in AWS has a resourceVersion to guard it, so all that a removal rests on must be fresh.
            if due.is_removal() {
                if !synced.is_fresh() {
                    self.pass_wanted.notify_one();
                    tokio::time::sleep(timing::SYNC_RETRY).await;
                    continue;
                }
                self.diff_again(synced);
            }
            if let Some(change) = self.queue.lock().take(action, Instant::now()) {
                return (token, change);
            }
        }
    }

    async fn until_due(&self, action: Action) -> C {
        loop {
            let now = Instant::now();
            let next = self.queue.lock().next(action, now).map(|(due, change)| (due, change.clone()));
            match next {
                Some((due, change)) if due <= now => return change,
                Some((due, _)) => drop(tokio::time::timeout_at(due, self.until_diffed()).await),
                None => self.until_diffed().await,
            }
        }
    }

    async fn make_change<S: Synced<Change = C>>(&self, synced: &S, token: S::Token, change: C) {
        let outcome = synced.apply(token, &change).await;
        let mut queue = self.queue.lock();
        let wants_pass = match outcome {
            Ok(()) => {
                queue.succeed(&change);
                // It has made room, or way for the right entry.
                change.is_removal()
            }
            Err(error) => {
                let failure = queue.fail(&change, error, Instant::now());
                if failure.tries == 1 {
                    change_log::failed(&S::describe(&change), &failure.error);
                }
                // AWS may not be as we think.
                !failure.error.is_for_lack_of_room()
            }
        };
        if wants_pass {
            self.pass_wanted.notify_one();
        }
        // A change of another action may have waited for this one.
        self.diffed.notify_waiters();
    }
}
