//! The one loop in which every controller works on its objects: several at once, and none twice at once.
//!
//! Say that `a` and `b` have news. The [`Worker`] considers both, and finds work only for `a`, which joins the backlog.
//! When there is room, that work starts. More news of `a` meanwhile is held back, and `a` is considered again when its
//! work has ended. If the work has failed, the worker sets the timer for the next try.

use std::{collections::BTreeSet, num::NonZeroUsize};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    inbox::Inbox,
    work_queue::{Priority, WorkQueue},
};
use crate::{
    metrics::METRICS,
    timing::{self, Backoff},
};

/// How many objects are considered before other tasks get a turn, so that a large fleet delays no probe and no renewal
/// of the Lease. It is several times what one call to EC2 takes, so calls are still full.
const KEYS_PER_TURN: usize = 500;

/// What one controller does with the objects whose keys are `K`.
pub trait Worker<K> {
    type Error;

    /// Notes news of the object, even while it is being worked on.
    fn hear(&mut self, _key: &K, _queue: &mut WorkQueue<K>) {}

    /// Looks at an object that has news, or whose timer is due. Returns the priority of its work, if there is any.
    fn consider(&mut self, key: &K, queue: &mut WorkQueue<K>) -> Option<Priority>;

    /// Begins the object's work, unless there is none any more.
    fn start(
        &mut self,
        key: &K,
        queue: &mut WorkQueue<K>,
    ) -> Option<impl Future<Output = Result<(), Self::Error>> + use<Self, K>>;

    /// Sets the timer for another try.
    fn fail(&mut self, key: &K, error: Self::Error, queue: &mut WorkQueue<K>);
}

/// Runs the `worker` for ever. `name` is the label of the `workqueue_` metrics.
pub async fn run<K: Clone + Ord>(
    name: &'static str,
    inbox: &Inbox<K>,
    concurrency: NonZeroUsize,
    mut worker: impl Worker<K>,
) {
    let labels = [("name", name)];
    let adds = METRICS.queue_adds.get_or_create_owned(&labels);
    let retries = METRICS.queue_retries.get_or_create_owned(&labels);
    let mut queue = WorkQueue::<K>::default();
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < concurrency.get()
            && let Some((key, since)) = queue.dequeue()
        {
            let Some(work) = worker.start(&key, &mut queue) else { continue };
            let began = Instant::now();
            METRICS.queue_duration.get_or_create(&labels).observe((began - since).as_secs_f64());
            queue.begin(key.clone(), began);
            running.push(async move { (work.await, key, began) });
        }
        let seconds = || queue.in_progress(Instant::now()).map(|duration| duration.as_secs_f64());
        METRICS.longest_work.get_or_create(&labels).set(seconds().fold(0.0, f64::max));
        METRICS.unfinished_work.get_or_create(&labels).set(seconds().fold(0.0, |total, more| total + more));
        METRICS.queue_depth.get_or_create(&labels).set(queue.depth().try_into().unwrap_or(i64::MAX));
        let timer = OptionFuture::from(queue.next_timer().map(|at| tokio::time::sleep_until(at)));
        let due = tokio::select! {
            // The work goes first, so that a flood of news cannot keep it from being done.
            biased;
            Some((outcome, key, began)) = running.next() => {
                METRICS.work_duration.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
                match outcome {
                    Ok(()) => queue.forget_failures(&key),
                    Err(error) => {
                        retries.inc();
                        worker.fail(&key, error, &mut queue);
                    }
                }
                BTreeSet::from_iter(queue.end(&key).then_some(key))
            }
            Some(()) = timer => queue.take_due(Instant::now()),
            keys = inbox.take() => {
                keys.iter().for_each(|key| worker.hear(key, &mut queue));
                keys
            }
            () = tokio::time::sleep(timing::GAUGE_PERIOD), if !running.is_empty() => continue,
        };
        let now = Instant::now();
        for (count, key) in (1..).zip(due) {
            if !queue.defer(&key)
                && let Some(priority) = worker.consider(&key, &mut queue)
                && queue.enqueue(&key, priority, now)
            {
                adds.inc();
            }
            if count % KEYS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// A worker that does its `work` for every key that comes in. After an `Err` it tries again by that backoff, or as
/// soon as there is news, which starts the backoff afresh.
pub struct ForEachKey<'a, P, W> {
    pub priority: P,
    pub work: &'a W,
}

impl<'a, K, P, W> Worker<K> for ForEachKey<'a, P, W>
where
    K: Clone + Ord,
    P: Fn(&K) -> Priority,
    W: AsyncFn(&K) -> Result<(), Backoff>,
{
    type Error = Backoff;

    fn hear(&mut self, key: &K, queue: &mut WorkQueue<K>) {
        queue.forget_failures(key);
    }

    fn consider(&mut self, key: &K, _: &mut WorkQueue<K>) -> Option<Priority> {
        Some((self.priority)(key))
    }

    fn start(
        &mut self,
        key: &K,
        queue: &mut WorkQueue<K>,
    ) -> Option<impl Future<Output = Result<(), Backoff>> + use<'a, K, P, W>> {
        queue.set_timer(key, None);
        let (work, key) = (self.work, key.clone());
        Some(async move { work(&key).await })
    }

    fn fail(&mut self, key: &K, backoff: Backoff, queue: &mut WorkQueue<K>) {
        queue.retry_later(key, backoff, Instant::now());
    }
}
