//! core/v1 events, written behind a bounded queue so that they never delay or fail a reconcile.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::jiff::Timestamp;
use moka::sync::Cache;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::debug;

use super::Connection;
use crate::{
    authority::{Authority, Permit},
    metrics::METRICS,
    model::{node::NodeRef, problem::Notice},
};

/// Room for one event about each Node of a very large cluster.
const QUEUE: usize = 20_000;
/// A notice that has not been planned for this long is news again.
const MEMORY: Duration = Duration::from_hours(1);

pub struct Events {
    queue: mpsc::Sender<(NodeRef, Notice)>,
    recorded: Cache<(NodeRef, Notice), ()>,
}

impl Events {
    /// The future writes the events, and ends when the queue is dropped and empty.
    pub fn new(
        component: String,
        connection: Arc<Connection>,
        authority: Arc<Authority>,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, mut queued) = mpsc::channel::<(NodeRef, Notice)>(QUEUE);
        let write_all = async move {
            while let Some((node, notice)) = queued.recv().await {
                if let Err(error) = write(&component, &connection, &authority, &node, &notice).await {
                    debug!(node = %node.name, %error, "cannot record an event");
                    METRICS.events_dropped.inc();
                }
            }
        };
        let recorded = Cache::builder().time_to_idle(MEMORY).max_capacity(QUEUE as u64).build();
        (Self { queue, recorded }, write_all)
    }

    pub fn record(&self, node: NodeRef, notice: Notice) {
        if self.queue.try_send((node, notice)).is_err() {
            METRICS.events_dropped.inc();
        }
    }

    pub fn record_once(&self, node: NodeRef, notice: Notice) {
        self.recorded.get_with((node.clone(), notice.clone()), || {
            tracing::warn!(node = %node.name, reason = notice.reason, "{}", notice.message);
            self.record(node, notice);
        });
    }
}

async fn write(
    component: &str,
    connection: &Connection,
    authority: &Authority,
    node: &NodeRef,
    notice: &Notice,
) -> anyhow::Result<()> {
    let change = format!("record the event {} for Node {}: {}", notice.reason, node.name, notice.message);
    if authority.permit(&change)? == Permit::Pretend {
        return Ok(());
    }
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        "metadata": { "generateName": format!("{}-", format!("{:.50}", node.name).trim_end_matches('.')) },
        "involvedObject": { "apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid },
        "type": notice.severity.to_string(),
        "reason": notice.reason,
        "message": notice.message,
        "source": { "component": component },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let ready = connection.ready().await?;
    authority.permit(&change)?;
    ready.write::<IgnoredAny>(Method::POST, "/api/v1/namespaces/default/events", "application/json", &event).await?;
    Ok(())
}
