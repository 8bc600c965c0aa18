//! Every version of every Node that the API server has published.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::core::WatchEvent;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, api::Api, node::Node};

#[derive(Clone, Debug)]
pub struct Version {
    pub at: Instant,
    pub node: Arc<Node>,
    pub deleted: bool,
}

#[derive(Default)]
pub struct Record {
    /// In the order of publication.
    pub versions: Vec<Version>,
    /// For each name, the first version without the uninitialized taint.
    pub releases: BTreeMap<String, Version>,
    gap: Option<String>,
}

pub struct History {
    record: Arc<Mutex<Record>>,
    _watch: AbortOnDropHandle<()>,
}

impl History {
    pub fn start(api: &Api) -> Self {
        let record = Arc::<Mutex<Record>>::default();
        let version = api.get("/api/v1/nodes").unwrap()["metadata"]["resourceVersion"].clone();
        Self { _watch: AbortOnDropHandle::new(RUNTIME.spawn(watch(api.clone(), version, record.clone()))), record }
    }

    pub fn read(&self) -> MutexGuard<'_, Record> {
        let record = self.record.lock();
        assert_eq!(record.gap, None, "the history of Nodes has a gap");
        record
    }
}

/// The server drops a watcher that falls behind, so this resumes where it was.
async fn watch(api: Api, mut version: Value, record: Arc<Mutex<Record>>) {
    loop {
        let path = format!("/api/v1/nodes?watch=true&resourceVersion={}", version.as_str().unwrap());
        let Ok(events) = api.0.request_events::<Value>(http::Request::get(path).body(Vec::new()).unwrap()).await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let mut events = pin!(events);
        while let Some(Ok(event)) = events.next().await {
            let (mut node, deleted) = match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => (node, false),
                WatchEvent::Deleted(node) => (node, true),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => return record.lock().gap = Some(status.message),
            };
            version = node["metadata"]["resourceVersion"].clone();
            for (part, bulk) in [("metadata", "managedFields"), ("status", "images"), ("status", "nodeInfo")] {
                node[part][bulk] = Value::Null;
            }
            let new = Version { at: Instant::now(), node: Arc::new(Node(node)), deleted };
            let mut record = record.lock();
            if new.node.is_initialized() {
                record.releases.entry(new.node.name()).or_insert_with(|| new.clone());
            }
            record.versions.push(new);
        }
    }
}
