//! core/v1 events, written behind a bounded queue so that they never delay or fail a reconcile.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http::Method;
use jiff::Timestamp;
use moka::sync::Cache;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::time::DelayQueue;
use tracing::{debug, warn};

use super::{ApiError, Connection, WriteError};
use crate::{
    clock,
    metrics::METRICS,
    model::{
        change::{Change, Verb},
        ids,
        object::ObjectRef,
        problem::Event,
    },
    runtime::authority::Authority,
    text::printable,
    timing,
};

/// How many events can wait to be posted. That is one about each Node of a very large cluster.
const QUEUE: usize = 20_000;

/// One controller's recorder of events, for objects of any kind.
pub struct Events {
    queue: mpsc::Sender<Pending>,
    /// When each event was last recorded. The cache's own clock only frees the memory.
    recorded: Cache<(ObjectRef, Event), Instant>,
}

struct Pending {
    object: ObjectRef,
    event: Event,
    /// The end of the event's name. It is the same in every try, so that a try which landed unseen makes no second
    /// event.
    id: u64,
    happened: Timestamp,
    /// When the event is given up. If it still holds then, its renewal takes its place.
    deadline: Instant,
    backoff: Duration,
}

/// Writes events in the name of one component, one at a time.
pub struct EventPoster {
    pub component: String,
    pub connection: Arc<Connection>,
    pub authority: Arc<Authority>,
}

impl Events {
    /// Makes the recorder, and the future that posts its events. The future ends when the queue is dropped.
    pub fn new(
        component: String,
        connection: Arc<Connection>,
        authority: Arc<Authority>,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(QUEUE);
        let recorded = Cache::builder().time_to_live(timing::EVENT_RENEWAL).build();
        (Self { queue, recorded }, EventPoster { component, connection, authority }.run(queued))
    }

    /// Records the event unless that was done lately. Returns whether it did.
    pub fn record(&self, object: ObjectRef, event: &Event) -> bool {
        let key = (object.clone(), event.clone());
        let is_recent = self.recorded.get(&key).is_some_and(|recorded| recorded.elapsed() < timing::EVENT_RENEWAL);
        let is_news = !is_recent && self.record_again(object, event);
        if is_news {
            self.recorded.insert(key, Instant::now());
        }
        is_news
    }

    /// Records the event even if that was done lately. Returns whether there was room in the queue.
    pub fn record_again(&self, object: ObjectRef, event: &Event) -> bool {
        if self.queue.try_send(Pending::new(object, event, fastrand::u64(..))).is_err() {
            METRICS.events_dropped.inc();
            return false;
        }
        true
    }
}

impl Pending {
    fn new(object: ObjectRef, event: &Event, id: u64) -> Self {
        Self {
            object,
            event: event.clone(),
            id,
            happened: clock::wall(),
            deadline: Instant::now() + timing::EVENT_RENEWAL,
            backoff: timing::EVENT_BACKOFF.first,
        }
    }
}

impl EventPoster {
    /// The ID under which [`post_once`](Self::post_once) posts this event.
    pub fn id_of(object: &ObjectRef, event: &Event) -> u64 {
        ids::digest(&[&object.uid, &event.reason, &event.message])
    }

    /// Posts the event under a name that follows from its words. So while the API server keeps it, a later leader or
    /// another install makes no second one.
    pub async fn post_once(&self, object: ObjectRef, event: &Event) -> Result<(), ApiError> {
        let id = Self::id_of(&object, event);
        self.post(&Pending::new(object, event, id)).await
    }

    async fn run(self, mut queued: mpsc::Receiver<Pending>) {
        let mut retries = DelayQueue::<Pending>::new();
        let mut has_warned = false;
        loop {
            let event = tokio::select! {
                // An event that keeps failing must not hold up new ones.
                biased;
                event = queued.recv() => event,
                Some(due) = retries.next() => Some(due.into_inner()),
            };
            let Some(event) = event else { return };
            let Err(error) = self.post(&event).await else {
                has_warned = false;
                continue;
            };
            let cause = printable(&error.to_string());
            if has_warned {
                debug!(object = %event.object.name, cause, "cannot record an event");
            } else {
                warn!(object = %event.object.name, cause, remedy = error.remedy(), "cannot record an event; retrying");
                has_warned = true;
            }
            if Instant::now() < event.deadline && retries.len() < QUEUE {
                let delay = event.backoff;
                retries.insert(Pending { backoff: timing::EVENT_BACKOFF.next(delay), ..event }, delay);
            } else {
                METRICS.events_dropped.inc();
            }
            tokio::time::sleep(timing::EVENT_PAUSE).await;
        }
    }

    /// Posts the event. An event that this process may not write is dropped, with no error.
    async fn post(&self, pending: &Pending) -> Result<(), ApiError> {
        let Pending { object, event, .. } = pending;
        // kubectl looks in `default` for the events of an object that has no namespace.
        let path = format!("/api/v1/namespaces/{}/events", object.namespace.as_deref().unwrap_or("default"));
        let change = Change::new(Verb::Record, "event", object.subject()).value(&event.message).reason(&event.reason);
        let ready = match self.connection.ready_for(&change, &self.authority).await {
            Ok(Some(ready)) => ready,
            Err(WriteError::Api(error)) => return Err(error),
            Ok(None) | Err(_) => return Ok(()),
        };
        match ready.write::<IgnoredAny>(Method::POST, &path, "application/json", &self.body(pending)).await {
            Err(error) if error.status() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    fn body(&self, Pending { object, event, id, happened, .. }: &Pending) -> Value {
        let stem = format!("{:.200}", object.name);
        let happened = format!("{happened:.0}");
        json!({
            "metadata": { "name": format!("{}.{id:016x}", stem.trim_end_matches(['.', '-'])) },
            "involvedObject": {
                "apiVersion": "v1",
                "kind": object.kind.to_string(),
                "namespace": object.namespace,
                "name": object.name,
                "uid": object.uid,
            },
            "type": event.severity.to_string(),
            "reason": event.reason,
            "message": event.message,
            "source": { "component": self.component },
            "firstTimestamp": happened,
            "lastTimestamp": happened,
            "count": 1,
        })
    }
}
