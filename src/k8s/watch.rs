//! Keeping the Node cache current: one listing, then one watch at a time.

use std::{collections::HashSet, io, time::Instant};

use futures::{StreamExt, TryStreamExt};
use http::Method;
use http_body_util::BodyExt;
use kube::core::WatchEvent;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tracing::{debug, warn};

use super::{ApiError, Connection, NodeCache, client::connection::parse, nodes::cache::Origin};
use crate::{
    metrics::{METRICS, Source},
    model::{node::Node, scope::Scope, wire::WireNode},
    text::printable,
    timing,
};

pub(super) const NODES: &str = "/api/v1/nodes";

/// One listing, for commands that look and leave.
pub async fn list_nodes(connection: &Connection, scope: &Scope, selector: &str) -> Result<Vec<Node>, ApiError> {
    let mut nodes = Vec::new();
    let keep = |node: WireNode| nodes.push(node.into_node(scope, Instant::now()));
    connection.list(NODES, &[("labelSelector", selector)], keep).await?;
    Ok(nodes)
}

pub async fn watch_nodes(connection: &Connection, cache: &NodeCache) {
    let mut version = String::new();
    let mut backoff = timing::WATCH_BACKOFF.first;
    loop {
        let began = Instant::now();
        let outcome = if cache.freshness.needs_listing() {
            list(connection, cache).await.map(|listed| version = listed)
        } else {
            tokio::select! {
                outcome = watch(connection, cache, &mut version) => outcome,
                () = cache.freshness.until_listing_needed() => continue,
            }
        };
        // Only lasting success ends the backoff, or a watch that fails after each listing would list at full speed.
        if began.elapsed() > timing::WATCH_BACKOFF.max {
            backoff = timing::WATCH_BACKOFF.first;
        }
        let Err(error) = outcome else {
            METRICS.synced(Source::Nodes);
            continue;
        };
        match error.status() {
            Some(410) => debug!("the Node watch fell too far behind; listing again"),
            _ => warn!(cause = printable(&error.to_string()), remedy = error.remedy(), "cannot follow Nodes; retrying"),
        }
        cache.freshness.request_failed();
        // Unless the server merely turned us away, it may have been restored from a backup. A watch from the old
        // version would then be accepted, and stay silent.
        if !matches!(error.status(), Some(401 | 403 | 429)) {
            cache.freshness.want_listing();
        }
        tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        backoff = timing::WATCH_BACKOFF.next(backoff);
    }
}

/// Updates the cache in place, so that listing again does not hold every Node twice.
async fn list(connection: &Connection, cache: &NodeCache) -> Result<String, ApiError> {
    let began = Instant::now();
    cache.begin_listing();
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
    let seconds = timing::WATCH_LENGTH.as_secs();
    let path =
        format!("{NODES}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
    let ready = connection.ready().await?;
    // Not kube's stream of events, which ends on a broken connection as it does on a finished watch.
    let follow = async {
        let body = ready.open(Method::GET, &path, None).await?.into_data_stream().map_err(io::Error::other);
        cache.freshness.watch_opened();
        let mut lines = FramedRead::new(StreamReader::new(body), LinesCodec::new());
        while let Some(line) = lines.next().await {
            match parse::<WatchEvent<WireNode>>(line.map_err(ApiError::broken)?.as_bytes())? {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                    *version = node.resource_version().into();
                    cache.store(node, Origin::Watch);
                }
                WatchEvent::Deleted(node) => {
                    *version = node.resource_version().into();
                    cache.remove(node.name());
                }
                WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(ApiError::from_status(&status)),
            }
        }
        Ok(())
    };
    ready.within(timing::WATCH_DEADLINE, follow).await?;
    // Something between us and the server may close every watch at once.
    tokio::time::sleep_until((began + timing::WATCH_BACKOFF.first).into()).await;
    Ok(())
}
