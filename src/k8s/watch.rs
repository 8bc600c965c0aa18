//! Keeping the Node cache current: one listing, then one watch at a time.

use std::{
    collections::HashSet,
    pin::pin,
    time::{Duration, Instant},
};

use futures::StreamExt;
use http::Method;
use kube::core::WatchEvent;
use tracing::{debug, warn};

use super::{ApiError, Connection, NodeCache, cache::Origin, connection::request};
use crate::{
    metrics::{METRICS, Source},
    model::{
        node::Node,
        wire::{Scope, WireNode},
    },
};

pub(super) const NODES: &str = "/api/v1/nodes";

/// The server ends each watch after this long, so one that lasts longer has gone silent.
const WATCH_LENGTH: Duration = Duration::from_secs(35);
const WATCH_DEADLINE: Duration = Duration::from_secs(40);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// One listing, for commands that look and leave.
pub async fn list_nodes(connection: &Connection, scope: &Scope, selector: &str) -> Result<Vec<Node>, ApiError> {
    let mut nodes = Vec::new();
    let keep = |node: WireNode| nodes.push(node.into_node(scope, Instant::now()));
    connection.list(NODES, &[("labelSelector", selector)], keep).await?;
    Ok(nodes)
}

pub async fn watch_nodes(connection: &Connection, cache: &NodeCache) {
    let mut version = None;
    let mut backoff = MIN_BACKOFF;
    loop {
        let began = Instant::now();
        let outcome = match &mut version {
            None => list(connection, cache).await.map(|listed| version = Some(listed)),
            Some(current) => tokio::select! {
                outcome = watch(connection, cache, current) => outcome,
                () = cache.relist.notified() => {
                    version = None;
                    continue;
                }
            },
        };
        // Only lasting success ends the backoff, or a watch that fails after each listing would list at full speed.
        if began.elapsed() > MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        let Err(error) = outcome else {
            METRICS.synced(Source::Nodes);
            continue;
        };
        match error.status() {
            Some(410) => debug!("the Node watch fell too far behind; listing again"),
            _ => warn!(%error, "cannot follow Nodes; retrying"),
        }
        // 504 is a resourceVersion from the future, after etcd was restored.
        if matches!(error.status(), Some(410 | 504)) {
            version = None;
        }
        tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        backoff = (backoff * 2).min(MAX_BACKOFF);
    }
}

/// Updates the cache in place, so that listing again does not hold every Node twice.
async fn list(connection: &Connection, cache: &NodeCache) -> Result<String, ApiError> {
    let began = Instant::now();
    let mut unlisted: HashSet<_> = cache.all().iter().map(|node| node.name.clone()).collect();
    let store = |node: WireNode| {
        unlisted.remove(&cache.store(node, Origin::List).name);
    };
    let version = connection.list(NODES, &[], store).await?;
    unlisted.iter().for_each(|name| cache.remove(name));
    cache.finish_listing(began);
    Ok(version)
}

async fn watch(connection: &Connection, cache: &NodeCache, version: &mut String) -> Result<(), ApiError> {
    let began = Instant::now();
    let seconds = WATCH_LENGTH.as_secs();
    let path =
        format!("{NODES}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
    let follow = async {
        let client = connection.ready().await?.client;
        let mut events = pin!(client.request_events::<WireNode>(request(Method::GET, &path, None)?).await?);
        while let Some(event) = events.next().await.transpose()? {
            match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                    *version = node.resource_version().into();
                    cache.store(node, Origin::Watch);
                }
                WatchEvent::Deleted(node) => {
                    *version = node.resource_version().into();
                    cache.remove(node.name());
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(ApiError::Refused(status)),
            }
        }
        Ok(())
    };
    let Ok(outcome) = tokio::time::timeout(WATCH_DEADLINE, follow).await else {
        connection.reconnect().await;
        return Err(ApiError::Silent(WATCH_DEADLINE));
    };
    // Something between us and the server may close every watch at once.
    tokio::time::sleep_until((began + MIN_BACKOFF).into()).await;
    outcome
}
