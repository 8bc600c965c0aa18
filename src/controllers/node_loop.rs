//! The loop that most controllers are: plan every Node that has news, and make the writes a few at a time.
//!
//! Planning takes microseconds and never waits, so all questions for EC2 are asked together, however slow the writes.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc, time::Instant};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tracing::{debug, warn};

use super::Context;
use crate::{
    k8s::{self, NodeWriter, WriteError},
    metrics::METRICS,
    model::{ids::NodeName, node::Node, time::Now, write::Write},
    plan::Plan,
    runtime::{
        inbox::Inbox,
        work_queue::{Priority, WorkQueue},
    },
    text::printable,
    timing,
};

pub struct NodeLoop<'a, P> {
    context: &'a Context,
    writer: &'a NodeWriter,
    /// The label of its `workqueue_` metrics.
    queue: [(&'static str, &'static str); 1],
    planner: P,
    schedule: WorkQueue,
}

impl<'a, P: FnMut(&Node, Now) -> Plan> NodeLoop<'a, P> {
    pub fn new(queue: &'static str, context: &'a Context, writer: &'a NodeWriter, planner: P) -> Self {
        Self { context, writer, queue: [("name", queue)], planner, schedule: WorkQueue::default() }
    }

    pub async fn run(self, concurrency: NonZeroUsize) {
        let inbox = self.context.inbox();
        self.run_on(&inbox, concurrency).await;
    }

    /// For a controller that has news of its own to put in the inbox.
    pub async fn run_on(mut self, inbox: &Inbox<NodeName>, concurrency: NonZeroUsize) {
        let writer = self.writer;
        let mut writing = FuturesUnordered::new();
        METRICS.queue_adds.get_or_create_owned(&self.queue);
        METRICS.queue_retries.get_or_create_owned(&self.queue);
        loop {
            while writing.len() < concurrency.get()
                && let Some((node, writes)) = self.next_to_write()
            {
                writing.push(async move { (Instant::now(), writer.apply(node.clone(), writes).await, node) });
            }
            self.set_gauges();
            let timer = OptionFuture::from(self.schedule.next_timer().map(|at| tokio::time::sleep_until(at.into())));
            let names = tokio::select! {
                names = inbox.take() => names,
                Some(()) = timer => self.schedule.take_due(Instant::now()),
                Some((began, outcome, node)) = writing.next() => self.finish(&node, outcome, began),
                () = tokio::time::sleep(timing::GAUGE_PERIOD), if !writing.is_empty() => continue,
            };
            names.iter().for_each(|name| self.consider(name));
        }
    }

    fn set_gauges(&self) {
        let seconds = self.schedule.in_progress(Instant::now()).map(|taken| taken.as_secs_f64());
        METRICS.longest_work.get_or_create(&self.queue).set(seconds.clone().fold(0.0, f64::max));
        METRICS.unfinished_work.get_or_create(&self.queue).set(seconds.fold(0.0, |sum, each| sum + each));
        METRICS.queue_depth.get_or_create(&self.queue).set(self.schedule.depth().try_into().unwrap_or(i64::MAX));
    }

    /// Plans the Node and acts on all but the writes, which it returns if there are any.
    fn plan(&mut self, name: &NodeName) -> Option<(Arc<Node>, Vec<Write>)> {
        let node = self.context.nodes.get(name);
        let now = self.context.now();
        let mut plan = node.as_ref().map(|node| (self.planner)(node, now)).unwrap_or_default();
        if !plan.events.is_empty() {
            plan.wake_by(now.at + timing::EVENT_CHECK_PERIOD);
        }
        self.schedule.set_timer(name, plan.wake);
        if plan.writes.is_empty() {
            self.schedule.settle(name);
        }
        let node = node?;
        plan.asks.into_iter().for_each(|ask| self.context.site.ask(ask, node.reference()));
        plan.events.iter().for_each(|event| self.writer.notify(&node, event));
        (!plan.writes.is_empty()).then_some((node, plan.writes))
    }

    fn consider(&mut self, name: &NodeName) {
        if !self.schedule.defer(name)
            && let Some((node, writes)) = self.plan(name)
        {
            let priority =
                if writes.iter().any(|write| write.releases(&node)) { Priority::Release } else { Priority::Other };
            if self.schedule.enqueue(name, priority, Instant::now()) {
                METRICS.queue_adds.get_or_create(&self.queue).inc();
            }
        }
    }

    /// The backlog holds names and not plans, so what is written is planned on the latest facts.
    fn next_to_write(&mut self) -> Option<(Arc<Node>, Vec<Write>)> {
        loop {
            let (name, since) = self.schedule.dequeue()?;
            if let Some(work) = self.plan(&name) {
                METRICS.queue_duration.get_or_create(&self.queue).observe(since.elapsed().as_secs_f64());
                self.schedule.begin(name, Instant::now());
                return Some(work);
            }
        }
    }

    /// Returns the Node's name if it is to be planned again.
    fn finish(&mut self, node: &Node, outcome: Result<(), WriteError>, began: Instant) -> BTreeSet<NodeName> {
        METRICS.work_duration.get_or_create(&self.queue).observe(began.elapsed().as_secs_f64());
        let news = self.schedule.end(&node.name);
        match &outcome {
            Ok(()) => self.schedule.settle(&node.name),
            Err(error) => self.retry(node, error),
        }
        (news || outcome.is_err()).then(|| node.name.clone()).into_iter().collect()
    }

    fn retry(&mut self, node: &Node, error: &WriteError) {
        METRICS.queue_retries.get_or_create(&self.queue).inc();
        let failures = self.schedule.fail(&node.name, Instant::now());
        let cause = printable(&error.to_string());
        let WriteError::Api(error) = error else {
            return debug!(node = %node.name, cause, "planning again");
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
