//! The loop that most controllers are: plan every Node that has news, and make the writes a few at a time.
//!
//! Planning takes microseconds and never waits, so all questions for EC2 are asked together, however slow the writes.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::Context;
use crate::{
    k8s::{self, NodeWriter, WriteError},
    model::{ids::NodeName, node::Node, time::Now, write::PlannedWrite},
    plan::Plan,
    runtime::{
        inbox::Inbox,
        queue_metrics::QueueMetrics,
        work_queue::{Priority, WorkQueue},
    },
    text::printable,
    timing,
};

/// How many Nodes are planned before other tasks get a turn, so that a large fleet delays no probe and no renewal of
/// the Lease. It is several times what one call to EC2 takes, so calls are still full.
const NODES_PER_TURN: usize = 500;

/// Runs the planner `P` for every Node.
pub struct NodeLoop<'a, P> {
    context: &'a Context,
    writer: &'a NodeWriter,
    planner: P,
    queue: WorkQueue<NodeName>,
    metrics: QueueMetrics,
}

/// The writes for one version of a Node.
struct Work {
    node: Arc<Node>,
    writes: Vec<PlannedWrite>,
}

impl<'a, P: FnMut(&Node, Now) -> Plan> NodeLoop<'a, P> {
    /// Makes the loop. `name` is the label of its `workqueue_` metrics.
    pub fn new(name: &'static str, context: &'a Context, writer: &'a NodeWriter, planner: P) -> Self {
        Self { context, writer, planner, queue: WorkQueue::default(), metrics: QueueMetrics::new(name) }
    }

    pub async fn run(self, concurrency: NonZeroUsize) {
        let inbox = self.context.inbox();
        self.run_on(&inbox, concurrency).await;
    }

    /// Runs the loop on the controller's own inbox, into which it can put news of its own.
    pub async fn run_on(mut self, inbox: &Inbox<NodeName>, concurrency: NonZeroUsize) {
        let writer = self.writer;
        let mut writing = FuturesUnordered::new();
        loop {
            while writing.len() < concurrency.get()
                && let Some(Work { node, writes }) = self.next_to_write()
            {
                writing.push(async move {
                    let began = Instant::now();
                    let outcome = writer.apply(node.clone(), writes).await;
                    (node, outcome, began.elapsed())
                });
            }
            self.metrics.set_gauges(&self.queue);
            let timer = OptionFuture::from(self.queue.next_timer().map(|at| tokio::time::sleep_until(at)));
            tokio::select! {
                // The writes go first, so that a flood of news cannot keep them from being sent.
                biased;
                Some((node, outcome, took)) = writing.next() => self.finish(&node, outcome, took),
                Some(()) = timer => {
                    let names = self.queue.take_due(Instant::now());
                    self.consider_all(names).await;
                }
                names = inbox.take() => self.consider_all(names).await,
                () = tokio::time::sleep(timing::GAUGE_PERIOD), if !writing.is_empty() => {}
            }
        }
    }

    /// Plans the Node and acts on all but the writes, which it returns if there are any.
    fn plan(&mut self, name: &NodeName) -> Option<Work> {
        let Some(node) = self.context.nodes.get(name) else {
            self.queue.set_timer(name, None);
            self.queue.forget_failures(name);
            return None;
        };
        let now = self.context.now();
        let mut plan = (self.planner)(&node, now);
        if !plan.events.is_empty() {
            plan.wake_by(now.at + timing::EVENT_CHECK_PERIOD);
        }
        self.queue.set_timer(name, plan.wake);
        for ask in &plan.asks {
            self.context.sites.ask(ask, &node);
        }
        for event in &plan.events {
            self.writer.notify(&node, event);
        }
        if plan.writes.is_empty() {
            self.queue.forget_failures(name);
            return None;
        }
        Some(Work { node, writes: plan.writes })
    }

    async fn consider_all(&mut self, names: BTreeSet<NodeName>) {
        for (count, name) in (1..).zip(&names) {
            self.consider(name);
            if count % NODES_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    fn consider(&mut self, name: &NodeName) {
        if self.queue.defer(name) {
            return;
        }
        let Some(Work { node, writes }) = self.plan(name) else { return };
        let releases = writes.iter().any(|planned| planned.write.releases(&node));
        let priority = if releases { Priority::High } else { Priority::Normal };
        if self.queue.enqueue(name, priority, Instant::now()) {
            self.metrics.added();
        }
    }

    /// The backlog holds names and not plans, so what is written is planned on the latest facts.
    fn next_to_write(&mut self) -> Option<Work> {
        loop {
            let (name, since) = self.queue.dequeue()?;
            if let Some(work) = self.plan(&name) {
                self.metrics.began(since.elapsed());
                self.queue.begin(name, Instant::now());
                return Some(work);
            }
        }
    }

    fn finish(&mut self, node: &Node, outcome: Result<(), WriteError>, took: Duration) {
        self.metrics.ended(took);
        let had_news = self.queue.end(&node.name);
        match &outcome {
            Ok(()) => self.queue.forget_failures(&node.name),
            Err(error) => self.report_failure(node, error),
        }
        if had_news || outcome.is_err() {
            self.consider(&node.name);
        }
    }

    fn report_failure(&mut self, node: &Node, error: &WriteError) {
        self.metrics.retried();
        let failures = self.queue.fail(&node.name, timing::WRITE_BACKOFF, Instant::now());
        let cause = printable(&error.to_string());
        let WriteError::Api(error) = error else {
            debug!(node = %node.name, cause, "planning again");
            return;
        };
        if failures.since.elapsed() >= timing::REPORT_AFTER {
            // The first wording stands. A cause that differs in each try must not make an event each time.
            self.writer.notify(node, failures.event.get_or_insert_with(|| k8s::write_failed(error)));
        } else if failures.count == 2 {
            warn!(node = %node.name, cause, "cannot write; retrying");
        } else {
            debug!(node = %node.name, cause, "cannot write; retrying");
        }
    }
}
