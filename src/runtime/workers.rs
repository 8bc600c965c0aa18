//! Working on several objects at once, where the work on each is a long sequence of calls.

use std::{collections::BTreeSet, num::NonZeroUsize};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    inbox::Inbox,
    queue_metrics::QueueMetrics,
    work_queue::{Priority, WorkQueue},
};
use crate::{timing, timing::Backoff};

/// Runs `work` for every key that comes in, and never twice at once for one key. After an `Err` it runs again by that
/// backoff, or as soon as there is news, which starts the backoff afresh. `name` is the label of the `workqueue_`
/// metrics.
pub async fn run<K: Clone + Ord>(
    name: &'static str,
    inbox: &Inbox<K>,
    concurrency: NonZeroUsize,
    priority: impl Fn(&K) -> Priority,
    work: impl AsyncFn(&K) -> Result<(), Backoff>,
) {
    let metrics = QueueMetrics::new(name);
    let mut queue = WorkQueue::<K>::default();
    let mut running = FuturesUnordered::new();
    let work = &work;
    loop {
        while running.len() < concurrency.get()
            && let Some((key, since)) = queue.dequeue()
        {
            let began = Instant::now();
            metrics.began(began - since);
            queue.set_timer(&key, None);
            queue.begin(key.clone(), began);
            running.push(async move { (work(&key).await, key, began) });
        }
        metrics.set_gauges(&queue);
        let timer = OptionFuture::from(queue.next_timer().map(|at| tokio::time::sleep_until(at)));
        let due = tokio::select! {
            biased;
            Some((outcome, key, began)) = running.next() => {
                metrics.ended(began.elapsed());
                match outcome {
                    Ok(()) => queue.forget_failures(&key),
                    Err(backoff) => {
                        metrics.retried();
                        queue.retry_later(&key, backoff, Instant::now());
                    }
                }
                BTreeSet::from_iter(queue.end(&key).then_some(key))
            }
            Some(()) = timer => queue.take_due(Instant::now()),
            keys = inbox.take() => {
                for key in &keys {
                    queue.forget_failures(key);
                }
                keys
            }
            () = tokio::time::sleep(timing::GAUGE_PERIOD), if !running.is_empty() => continue,
        };
        for key in &due {
            if !queue.defer(key) && queue.enqueue(key, priority(key), Instant::now()) {
                metrics.added();
            }
        }
    }
}
