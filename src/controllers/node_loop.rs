//! The loop that most controllers run: it plans every Node that has news, and makes the writes a few at a time.
//!
//! Planning takes microseconds and never waits, so all questions for EC2 are asked together, however slow the writes.

use std::{num::NonZeroUsize, sync::Arc};

use tokio::time::Instant;
use tracing::{debug, warn};

use super::Context;
use crate::{
    k8s::{self, NodeWriter, WriteError},
    model::{ids::NodeName, node::Node, time::Now, write::PlannedWrite},
    plan::Plan,
    runtime::{
        inbox::Inbox,
        work_queue::{Priority, WorkQueue},
        workers::{self, Worker},
    },
    text::printable,
    timing,
};

/// Runs the planner `P` for every Node.
pub struct NodeLoop<'a, P> {
    name: &'static str,
    context: &'a Context,
    writer: &'a NodeWriter,
    planner: P,
}

type Queue = WorkQueue<NodeName>;

impl<'a, P: FnMut(&Node, Now) -> Plan> NodeLoop<'a, P> {
    /// Makes the loop. `name` is the label of its `workqueue_` metrics.
    pub fn new(name: &'static str, context: &'a Context, writer: &'a NodeWriter, planner: P) -> Self {
        Self { name, context, writer, planner }
    }

    pub async fn run(self, concurrency: NonZeroUsize) {
        let inbox = self.context.inbox();
        self.run_on(&inbox, concurrency).await;
    }

    /// Runs the loop on the controller's own inbox, into which it can put news of its own.
    pub async fn run_on(self, inbox: &Inbox<NodeName>, concurrency: NonZeroUsize) {
        workers::run(self.name, inbox, concurrency, self).await;
    }

    /// Plans the Node, and carries out all of the plan but its writes. Any writes are returned, with the version of the
    /// Node that they were planned on.
    fn plan(&mut self, name: &NodeName, queue: &mut Queue) -> Option<(Arc<Node>, Vec<PlannedWrite>)> {
        let Some(node) = self.context.nodes.get(name) else {
            queue.set_timer(name, None);
            queue.forget_failures(name);
            return None;
        };
        let now = self.context.now();
        let mut plan = (self.planner)(&node, now);
        if !plan.events.is_empty() {
            plan.wake_by(now.at + timing::EVENT_CHECK_PERIOD);
        }
        queue.set_timer(name, plan.wake);
        for ask in &plan.asks {
            self.context.sites.ask(ask, &node);
        }
        for event in &plan.events {
            self.writer.notify(&node, event);
        }
        if plan.writes.is_empty() {
            queue.forget_failures(name);
            return None;
        }
        Some((node, plan.writes))
    }
}

impl<'a, P: FnMut(&Node, Now) -> Plan> Worker<NodeName> for NodeLoop<'a, P> {
    type Error = (Arc<Node>, WriteError);

    fn consider(&mut self, name: &NodeName, queue: &mut Queue) -> Option<Priority> {
        let (node, writes) = self.plan(name, queue)?;
        let releases = writes.iter().any(|planned| planned.write.releases(&node));
        Some(if releases { Priority::High } else { Priority::Normal })
    }

    /// The backlog holds names and not plans, so what is written is planned on the latest facts.
    fn start(
        &mut self,
        name: &NodeName,
        queue: &mut Queue,
    ) -> Option<impl Future<Output = Result<(), Self::Error>> + use<'a, P>> {
        let (node, writes) = self.plan(name, queue)?;
        let writer = self.writer;
        Some(async move { writer.apply(node.clone(), writes).await.map_err(|error| (node, error)) })
    }

    /// Has the Node planned again at once. Only its writes wait for the backoff.
    fn fail(&mut self, name: &NodeName, (node, error): Self::Error, queue: &mut Queue) {
        queue.set_timer(name, Some(Instant::now()));
        let failures = queue.fail(name, timing::WRITE_BACKOFF, Instant::now());
        let cause = printable(&error.to_string());
        let WriteError::Api(error) = error else { return debug!(node = %name, cause, "planning again") };
        if failures.since.elapsed() >= timing::REPORT_AFTER {
            // The first wording stands. A cause that differs in each try must not make an event each time.
            self.writer.notify(&node, failures.event.get_or_insert_with(|| k8s::write_failed(&error)));
        } else if failures.count == 2 {
            warn!(node = %name, cause, "cannot write; retrying");
        } else {
            debug!(node = %name, cause, "cannot write; retrying");
        }
    }
}
