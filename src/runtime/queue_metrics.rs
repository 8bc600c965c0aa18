//! The `workqueue_` metrics of one work queue.

use std::time::Duration;

use tokio::time::Instant;

use super::work_queue::WorkQueue;
use crate::metrics::METRICS;

/// The `workqueue_` metrics of one queue.
pub struct QueueMetrics {
    labels: [(&'static str, &'static str); 1],
}

impl QueueMetrics {
    pub fn new(name: &'static str) -> Self {
        let labels = [("name", name)];
        METRICS.queue_adds.get_or_create_owned(&labels);
        METRICS.queue_retries.get_or_create_owned(&labels);
        Self { labels }
    }

    pub fn added(&self) {
        METRICS.queue_adds.get_or_create(&self.labels).inc();
    }

    pub fn began(&self, waited: Duration) {
        METRICS.queue_duration.get_or_create(&self.labels).observe(waited.as_secs_f64());
    }

    pub fn ended(&self, took: Duration) {
        METRICS.work_duration.get_or_create(&self.labels).observe(took.as_secs_f64());
    }

    pub fn retried(&self) {
        METRICS.queue_retries.get_or_create(&self.labels).inc();
    }

    pub fn set_gauges<K: Clone + Ord>(&self, queue: &WorkQueue<K>) {
        let durations = queue.in_progress(Instant::now());
        let longest = durations.iter().max().copied().unwrap_or_default();
        let total: Duration = durations.iter().sum();
        METRICS.longest_work.get_or_create(&self.labels).set(longest.as_secs_f64());
        METRICS.unfinished_work.get_or_create(&self.labels).set(total.as_secs_f64());
        METRICS.queue_depth.get_or_create(&self.labels).set(queue.depth().try_into().unwrap_or(i64::MAX));
    }
}
