//! Carrying out a plan's writes to a Node.

use std::sync::Arc;

use http::Method;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use tracing::{field::display, info, warn};

use super::{NODES, cache::VersionSource};
use crate::{
    clock,
    k8s::{ApiError, Connection, Events, NodeCache, WriteError, client::request::Ready},
    metrics::METRICS,
    model::{
        change::{Change, Importance},
        label::Label,
        node::Node,
        overwrite::Part,
        problem::{Event, NODE_WRITE_FAILED},
        time::{self, Now},
        write::{PlannedWrite, Write, WriteRequest},
    },
    runtime::{authority::Authority, change_log},
    text::printable,
};

/// One controller's means of changing Nodes.
pub struct NodeWriter {
    pub connection: Arc<Connection>,
    pub cache: Arc<NodeCache>,
    pub authority: Arc<Authority>,
    pub events: Events,
}

/// The event for a write that keeps failing.
pub fn write_failed(error: &ApiError) -> Event {
    let cause = printable(&error.to_string());
    Event::warning(NODE_WRITE_FAILED, format!("Cannot write to the Node: {cause}. {}", error.remedy()))
}

impl NodeWriter {
    /// Makes the writes in order. Each is guarded by the version that the one before it left.
    pub async fn apply(&self, mut node: Arc<Node>, writes: Vec<PlannedWrite>) -> Result<(), WriteError> {
        for planned in writes {
            let change = planned.write.describe(&node);
            let Some(ready) = self.connection.ready_for::<WriteError>(&change, &self.authority).await? else {
                continue;
            };
            match self.send(ready, &node, &planned.write, &change).await {
                Ok(written) => {
                    count(&planned.write, &node);
                    if planned.write.releases(&node) {
                        log_release(&written, planned.importance);
                        change_log::made(&change, Importance::Detail);
                    } else {
                        change_log::made(&change, planned.importance);
                    }
                    if let Some(event) = &planned.event {
                        self.events.record(node.reference().into(), event);
                    }
                    node = written;
                }
                Err(WriteError::Api(error)) if matches!(error.status(), Some(404 | 409)) => {
                    // The watch brings the same news, only later, so a failure here does not matter.
                    if let Ok(current) = self.connection.get(&format!("{NODES}/{}", node.name)).await {
                        self.cache.store(current, VersionSource::Reply);
                    }
                    return Err(WriteError::Outdated);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Records the event, and logs it unless the Node's conditions already say the same.
    pub fn notify(&self, node: &Node, event: &Event) {
        let is_news = self.events.record(node.reference().into(), event);
        if is_news && node.conditions.iter().all(|condition| condition.message != event.message) {
            warn!(node = %node.name, reason = event.reason, "{}", event.message);
        }
    }

    async fn send(
        &self,
        ready: Ready<'_>,
        node: &Arc<Node>,
        write: &Write,
        change: &Change,
    ) -> Result<Arc<Node>, WriteError> {
        const MERGE: &str = "application/merge-patch+json";
        let path = format!("{NODES}/{}", node.name);
        let (path, content_type, patch) = match write.request(node, clock::wall()) {
            WriteRequest::Patch(patch) => (path, MERGE, patch),
            WriteRequest::PatchStatus(patch) => (path + "/status", MERGE, patch),
            WriteRequest::PatchConditions(patch) => (path + "/status", "application/strategic-merge-patch+json", patch),
            WriteRequest::Delete(_) if !self.cache.freshness.is_current() => return Err(WriteError::StaleCache),
            WriteRequest::Delete(options) => {
                self.cache.set_deleted_because(node, change.reason.as_deref());
                let reply = ready.write::<IgnoredAny>(Method::DELETE, &path, "application/json", &options).await;
                match reply.as_ref().map_err(ApiError::status) {
                    Ok(_) => self.cache.mark_deleting(node),
                    // With no clear answer the deletion may have landed, and so may that of an earlier try.
                    Err(None | Some(500..)) => {}
                    Err(Some(_)) => self.cache.set_deleted_because(node, node.deleted_because.as_deref()),
                }
                reply?;
                return Ok(node.clone());
            }
        };
        let parts = Part::changed_by(write, node);
        self.cache.begin_write(node, &parts);
        let reply = ready.write(Method::PATCH, &path, content_type, &patch).await;
        let written = reply.map(|reply| self.cache.store(reply, VersionSource::Reply));
        self.cache.end_write(written.as_ref().unwrap_or(node), &parts);
        Ok(written?)
    }
}

/// Counts a write that `node` has just had.
fn count(write: &Write, node: &Node) {
    let age = time::between(node.created, clock::wall()).as_secs_f64();
    match write {
        Write::Update(_) if write.releases(node) => {
            METRICS.taint_removal_delay.observe(age);
            METRICS.initial_sync_delay.observe(age);
            let now = Instant::now();
            METRICS.wait.observe(node.age(Now { at: now, wall: clock::wall(), origin: now }).as_secs_f64());
        }
        Write::Update(update) if update.labels.keys().any(|label| label.is_topology()) => {
            METRICS.label_repairs.inc();
        }
        Write::Update(update)
            if update.labels.contains_key(&Label::TagMarker) && node.label(Label::TagMarker).is_none() =>
        {
            METRICS.tagging_delay.observe(age);
        }
        Write::Delete { .. } => {
            METRICS.deletions.inc();
        }
        _ => {}
    }
}

fn log_release(node: &Node, importance: Importance) {
    let instance = node.instance_id().map(display);
    let instance_type = node.label(Label::InstanceType).map(display);
    let wait = time::brief(time::between(node.created, clock::wall()));
    if importance == Importance::Warning {
        let remedy = "The Node's TopologyUnavailable condition will say why. --topology-gate=labels holds such Nodes.";
        warn!(node = %node.name, instance, instance_type, %wait, remedy, "initialized without layers");
    } else {
        let layers = node.layers().collect::<Vec<_>>().join("/");
        info!(node = %node.name, instance, instance_type, %wait, layers, "initialized");
    }
}
