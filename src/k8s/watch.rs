//! Keeping a cache of any kind of object current: one listing, then one watch at a time.

use std::io;

use futures::{StreamExt, TryStreamExt};
use http::Method;
use http_body_util::BodyExt;
use kube::core::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tracing::{Instrument, debug, info_span, warn};

use super::{ApiError, Connection, Freshness, client::request::parse};
use crate::{
    metrics::{METRICS, SyncSource},
    timing,
};

/// What a watch fills.
pub trait WatchSink {
    /// An object as the API server sends it.
    type Wire: DeserializeOwned;
    /// The kind in the plural, for the log.
    const KIND: &str;
    const PATH: &str;
    /// The query parameters by which the API server sends only some objects of the kind.
    const SELECTORS: &[(&str, &str)] = &[];
    const SOURCE: SyncSource;

    fn resource_version(object: &Self::Wire) -> &str;

    fn freshness(&self) -> &Freshness;

    /// Notes that a listing begins. It may be given up at any point, and then begins again.
    fn begin_listing(&self);

    fn listed(&self, object: Self::Wire);

    /// Drops the objects that the listing did not have.
    fn finish_listing(&self);

    fn changed(&self, object: Self::Wire);

    fn deleted(&self, object: Self::Wire);
}

/// Keeps the `sink` current, for ever.
pub async fn follow<S: WatchSink>(connection: &Connection, sink: &S) {
    list_and_watch(connection, sink).instrument(info_span!("watch", kind = %S::KIND)).await;
}

async fn list_and_watch<S: WatchSink>(connection: &Connection, sink: &S) {
    let freshness = sink.freshness();
    let mut version = String::new();
    let mut backoff = timing::WATCH_BACKOFF.first;
    loop {
        let began = Instant::now();
        let outcome = if freshness.needs_listing() {
            list(connection, sink, &mut version).await
        } else {
            tokio::select! {
                biased;
                () = freshness.until_listing_needed() => continue,
                outcome = watch(connection, sink, &mut version) => outcome,
            }
        };
        // Only lasting success ends the backoff, or a watch that fails after each listing would list at full speed.
        if began.elapsed() > timing::WATCH_BACKOFF.max {
            backoff = timing::WATCH_BACKOFF.first;
        }
        let Err(error) = outcome else {
            METRICS.synced(S::SOURCE);
            continue;
        };
        match error.status() {
            Some(410) => debug!("the watch fell too far behind; listing again"),
            _ => warn!(cause = error.to_string(), remedy = error.remedy(), "cannot follow {}; retrying", S::KIND),
        }
        freshness.request_failed();
        // Unless the server merely turned us away, it may have been restored from a backup. A watch from the old
        // version would then be accepted, and stay silent.
        if !matches!(error.status(), Some(401 | 403 | 429)) {
            freshness.want_listing();
        }
        tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        backoff = timing::WATCH_BACKOFF.next(backoff);
    }
}

/// Updates the sink in place, so that listing again does not hold every object twice.
async fn list<S: WatchSink>(connection: &Connection, sink: &S, version: &mut String) -> Result<(), ApiError> {
    let began = Instant::now();
    sink.begin_listing();
    *version = connection.list(S::PATH, S::SELECTORS, |object| sink.listed(object)).await?;
    sink.finish_listing();
    sink.freshness().listing_finished(began);
    Ok(())
}

async fn watch<S: WatchSink>(connection: &Connection, sink: &S, version: &mut String) -> Result<(), ApiError> {
    let path = watch_path(S::PATH, S::SELECTORS, WatchStart::After(version));
    let hear = |heard: Heard<S::Wire>| match heard {
        Heard::Opened => sink.freshness().watch_opened(),
        Heard::Changed(object) => {
            *version = S::resource_version(&object).into();
            sink.changed(object);
        }
        Heard::Deleted(object) => {
            *version = S::resource_version(&object).into();
            sink.deleted(object);
        }
        Heard::Bookmark(reached) => *version = reached,
    };
    watch_once(connection, &path, hear).await
}

/// One step of a watch of objects of the type `T`.
pub(super) enum Heard<T> {
    /// The server has accepted the watch.
    Opened,
    Changed(T),
    Deleted(T),
    /// Nothing else has changed up to this version.
    Bookmark(String),
}

/// Where a watch begins.
#[derive(Clone, Copy)]
pub(super) enum WatchStart<'a> {
    /// After this version. The watch gets bookmarks, from which the next one can go on.
    After(&'a str),
    /// Wherever the server's cache is. The watch gets no bookmarks: asking for them would turn it into a streamed
    /// listing, which a server with an older etcd refuses.
    Anywhere,
}

pub(super) fn watch_path(collection: &str, selectors: &[(&str, &str)], start: WatchStart<'_>) -> String {
    let (version, wants_bookmarks) = match start {
        WatchStart::After(version) => (version, "true"),
        WatchStart::Anywhere => ("0", "false"),
    };
    let query = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("watch", "true"), ("allowWatchBookmarks", wants_bookmarks), ("resourceVersion", version)])
        .append_pair("timeoutSeconds", &timing::WATCH_LENGTH.as_secs().to_string())
        .extend_pairs(selectors)
        .finish();
    format!("{collection}?{query}")
}

/// Runs one watch, until the server ends it.
pub(super) async fn watch_once<T: DeserializeOwned>(
    connection: &Connection,
    path: &str,
    mut hear: impl FnMut(Heard<T>),
) -> Result<(), ApiError> {
    let began = Instant::now();
    let ready = connection.ready().await?;
    // kube's own stream of events ends on a broken connection just as it does on a finished watch.
    let read_events = async {
        let body = ready.open(Method::GET, path, None).await?.into_data_stream().map_err(io::Error::other);
        hear(Heard::Opened);
        let mut lines = FramedRead::new(StreamReader::new(body), LinesCodec::new());
        while let Some(line) = lines.next().await {
            hear(read_event(line.map_err(ApiError::broken)?.as_bytes())?);
        }
        Ok(())
    };
    ready.within(timing::WATCH_DEADLINE, read_events).await?;
    // Something between us and the server may close every watch at once.
    tokio::time::sleep_until(began + timing::WATCH_BACKOFF.first).await;
    Ok(())
}

fn read_event<T: DeserializeOwned>(line: &[u8]) -> Result<Heard<T>, ApiError> {
    Ok(match parse::<WatchEvent<T>>(line)? {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => Heard::Changed(object),
        WatchEvent::Deleted(object) => Heard::Deleted(object),
        WatchEvent::Bookmark(bookmark) => Heard::Bookmark(bookmark.metadata.resource_version),
        WatchEvent::Error(status) => return Err(ApiError::from_status(&status)),
    })
}
