//! Carrying out a plan's writes to a Node.

use std::sync::Arc;

use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use tracing::{debug, info, warn};

use super::cache::Origin;
use crate::{
    k8s::{ApiError, Connection, Events, NodeCache, watch::NODES},
    metrics::METRICS,
    model::{
        label::Label,
        node::Node,
        problem::Event,
        time,
        write::{Request, Write},
    },
    runtime::authority::{Authority, NotLeader, Permit},
    text::printable,
};

pub struct NodeWriter {
    pub connection: Arc<Connection>,
    pub cache: Arc<NodeCache>,
    pub authority: Arc<Authority>,
    pub events: Events,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The Node changed or went after the plan was made. Plan again.
    #[error("the Node has changed")]
    Outdated,
    #[error("nothing is deleted until the Nodes have been listed again")]
    StaleCache,
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// The event for a write that keeps failing.
pub fn write_failed(error: &ApiError) -> Event {
    let cause = printable(&error.to_string());
    Event::warning("NodeWriteFailed", format!("Cannot write to the Node: {cause}. {}", error.remedy()))
}

impl NodeWriter {
    /// Each write is guarded by the version that the one before it left.
    pub async fn apply(&self, mut node: Arc<Node>, writes: Vec<Write>) -> Result<(), WriteError> {
        for write in writes {
            if self.authority.permit(format_args!("for Node {}, {write}", node.name))? == Permit::Pretend {
                continue;
            }
            match self.send(&node, &write).await {
                Ok(written) => {
                    self.announce(&node, &write);
                    node = written;
                }
                Err(WriteError::Api(error)) if matches!(error.status(), Some(404 | 409)) => {
                    // The watch brings the same news, only later, so a failure here does not matter.
                    if let Ok(current) = self.connection.get(&format!("{NODES}/{}", node.name)).await {
                        self.cache.store(current, Origin::Reply);
                    }
                    return Err(WriteError::Outdated);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Records the event as an event, and logs it unless the Node's conditions already say the same.
    pub fn notify(&self, node: &Node, event: &Event) {
        let is_news = self.events.record(node.reference(), event);
        if is_news && node.conditions.iter().all(|condition| condition.message != event.message) {
            warn!(node = %node.name, reason = event.reason, "{}", event.message);
        }
    }

    async fn send(&self, node: &Arc<Node>, write: &Write) -> Result<Arc<Node>, WriteError> {
        const MERGE: &str = "application/merge-patch+json";
        let path = format!("{NODES}/{}", node.name);
        let ready = self.connection.ready().await?;
        // The rate limit or a new token may have taken longer than the Lease lasts.
        self.authority.permit(write)?;
        let (path, content_type, patch) = match write.request(node, Timestamp::now()) {
            Request::Patch(patch) => (path, MERGE, patch),
            Request::PatchStatus(patch) => (path + "/status", MERGE, patch),
            Request::PatchConditions(patch) => (path + "/status", "application/strategic-merge-patch+json", patch),
            Request::Delete(_) if !self.cache.freshness.is_current() => return Err(WriteError::StaleCache),
            Request::Delete(options) => {
                ready.write::<IgnoredAny>(Method::DELETE, &path, "application/json", &options).await?;
                self.cache.mark_deleting(node);
                return Ok(node.clone());
            }
        };
        Ok(self.cache.store(ready.write(Method::PATCH, &path, content_type, &patch).await?, Origin::Reply))
    }

    /// Logs and counts a write that `node` has just had, and records the event that goes with it.
    fn announce(&self, node: &Node, write: &Write) {
        let age = time::between(node.created, Timestamp::now()).as_secs_f64();
        match write {
            _ if write.releases(node) => {
                info!(node = %node.name, "initialized");
                debug!(node = %node.name, "did {write}");
                METRICS.taint_removal_delay.observe(age);
                METRICS.initial_sync_delay.observe(age);
                return;
            }
            Write::Addresses(_) if node.is_uninitialized() => {
                return debug!(node = %node.name, "did {}", printable(&write.to_string()));
            }
            Write::Update(update) if update.labels.keys().any(|label| label.is_topology()) => {
                METRICS.label_repairs.inc();
            }
            Write::Update(update)
                if update.labels.contains_key(&Label::TagMarker) && node.label(Label::TagMarker).is_none() =>
            {
                METRICS.tagging_delay.observe(age);
            }
            Write::Delete { why } => {
                METRICS.deletions.inc();
                self.events
                    .record(node.reference(), &Event::normal("DeletingNode", format!("Deleting the Node: {why}.")));
            }
            Write::SetCondition(condition) => {
                if let Some(event) = condition.event() {
                    self.events.record(node.reference(), &event);
                }
            }
            _ => {}
        }
        info!(node = %node.name, "did {}", printable(&write.to_string()));
    }
}
