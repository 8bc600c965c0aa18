//! Leader election on a Lease that a Go replica can share. It needs only get, create and update.
//!
//! A standby also watches the Lease, where it may. The watch only says when to look: every decision rests on a read.
//!
//! Say that the leader renews at 12:00:00, and is then killed. The standby reads that renewal at once, and finds the
//! Lease unchanged at each later try. At 12:00:15 by its own clock it writes itself in as the holder. The write names
//! the version that it read, so of two standbys only one succeeds.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::{sync::Notify, time::Instant};
use tracing::{info, warn};

use super::{
    ApiError, Connection, Freshness,
    watch::{Heard, WatchStart, watch_once, watch_path},
};
use crate::{
    clock,
    metrics::METRICS,
    model::{
        ids,
        leader::{self, Leader, LeaseStatus},
    },
    plan::lease::{self, Election, SeenLease},
    runtime::authority::Authority,
    timing,
};

/// Competes for the Lease, and tells the [`Authority`] until when we may write.
pub struct Elector {
    connection: Arc<Connection>,
    election: Election,
    identity: String,
    /// What we say about ourselves on the Lease.
    introduction: Arc<Mutex<Leader>>,
    authority: Arc<Authority>,
    seen: Option<SeenLease>,
}

fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

/// Reads a Lease. The result is `None` if there is no such Lease.
pub async fn lease_status(
    connection: &Connection,
    namespace: &str,
    name: &str,
) -> Result<Option<LeaseStatus>, ApiError> {
    let lease: Option<Lease> = connection.find(&format!("{}/{name}", leases(namespace))).await?;
    Ok(lease.as_ref().map(lease::status))
}

/// Reads the Leases with these names, and leaves out a name that has no Lease.
pub async fn lease_statuses(
    connection: &Connection,
    namespace: &str,
    names: &[&str],
) -> Result<Vec<LeaseStatus>, ApiError> {
    let mut found = Vec::new();
    for name in names {
        found.extend(lease_status(connection, namespace, name).await?);
    }
    Ok(found)
}

/// Tells `changed` whenever the Lease changes.
async fn announce_changes(connection: Arc<Connection>, election: Election, changed: &Notify) -> Infallible {
    let selector = format!("metadata.name={}", election.name);
    let path = watch_path(&leases(&election.namespace), &[("fieldSelector", &selector)], WatchStart::Anywhere);
    let mut has_reported_failure = false;
    loop {
        let hear = |heard: Heard<IgnoredAny>| {
            if let Heard::Changed(_) | Heard::Deleted(_) = heard {
                changed.notify_one();
            }
        };
        let Err(error) = watch_once(&connection, &path, hear).await else { continue };
        if !std::mem::replace(&mut has_reported_failure, true) {
            info!(%error, "cannot watch the Lease, so a change of leader may take one retry period longer");
        }
        let is_denied = error.status() == Some(403);
        tokio::time::sleep(if is_denied { timing::RIGHTS_BACKOFF.max } else { timing::WATCH_BACKOFF.max }).await;
    }
}

impl Elector {
    pub fn new(
        connection: Connection,
        election: Election,
        hostname: &str,
        introduction: Arc<Mutex<Leader>>,
        authority: Arc<Authority>,
    ) -> Self {
        let identity = format!("{hostname}_{}", ids::random_uuid());
        introduction.lock().identity = identity.clone();
        let elector =
            Self { connection: Arc::new(connection), election, identity, introduction, authority, seen: None };
        elector.lead_until(None);
        elector
    }

    /// Waits to become the leader, and returns until when we may write. A replica that cannot see `nodes` does not try.
    pub async fn acquire(&mut self, nodes: &Freshness) -> Instant {
        info!(lease = self.election.name, identity = self.identity, "waiting for the Lease");
        let changed = Notify::new();
        let mut watch = pin!(announce_changes(self.connection.clone(), self.election.clone(), &changed));
        loop {
            nodes.until_current().await;
            match self.attempt().await {
                Ok(Some(until)) => {
                    info!("leading");
                    return until;
                }
                Ok(None) => {}
                Err(error) if error.status() == Some(409) => {}
                Err(error) => warn!(%error, "cannot reach the Lease"),
            }
            tokio::select! {
                biased;
                () = changed.notified() => {}
                () = tokio::time::sleep_until(self.next_try()) => {}
                never = &mut watch => match never {},
            }
        }
    }

    /// When a standby looks again: after the retry period, or just as the Lease runs out.
    fn next_try(&self) -> Instant {
        let now = Instant::now();
        let after_a_rest = now + self.election.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0);
        let expiry = self.seen.as_ref().map(SeenLease::expiry).filter(|&expiry| now < expiry);
        expiry.map_or(after_a_rest, |expiry| expiry.min(after_a_rest))
    }

    /// Renews the Lease, and returns only when it is lost.
    pub async fn hold(&mut self, mut until: Instant) -> anyhow::Error {
        let mut next_try = Instant::now() + self.election.retry_period;
        let why = loop {
            tokio::time::sleep_until(until.min(next_try)).await;
            if Instant::now() >= until {
                break "it could not be renewed in time";
            }
            next_try = Instant::now() + self.election.retry_period;
            match tokio::time::timeout_at(until, self.renew()).await {
                Ok(Ok(Some(renewed))) => until = renewed,
                Ok(Ok(None)) => break "another replica has it",
                Ok(Err(error)) => warn!(%error, "cannot renew the Lease"),
                Err(_) => {}
            }
        };
        self.lead_until(None);
        anyhow::anyhow!("lost the Lease {}/{}: {why}", self.election.namespace, self.election.name)
    }

    /// Hands the Lease over, so that a successor need not wait for it to expire.
    pub async fn release(&mut self) {
        self.lead_until(None);
        if self.seen.is_none() {
            return;
        }
        // Read again: a renewal that was cut short may have landed.
        let outcome = async {
            let ours = self.fetch().await?.filter(|lease| lease::holder(lease) == Some(&self.identity));
            let Some(mut lease) = ours else { return Ok(()) };
            self.introduce(&mut lease);
            lease.spec.get_or_insert_default().holder_identity = Some(String::new());
            self.store(&lease).await.map(|_| info!("released the Lease"))
        };
        let limit = self.election.renew_deadline;
        if let Err(error) = tokio::time::timeout(limit, outcome).await.unwrap_or(Err(ApiError::Silent(limit))) {
            warn!(%error, "cannot release the Lease; a successor waits for it to expire");
        }
    }

    /// Renews the Lease with one PUT of it as we left it. It is read first only if somebody else has changed it.
    async fn renew(&mut self) -> Result<Option<Instant>, ApiError> {
        if let Some(seen) = &self.seen {
            match self.take_or_renew(seen.lease.clone()).await {
                Err(error) if matches!(error.status(), Some(404 | 409)) => {}
                outcome => return outcome.map(Some),
            }
        }
        self.attempt().await
    }

    /// Reads the Lease, takes or renews it if it is open to us, and returns until when we may write.
    async fn attempt(&mut self) -> Result<Option<Instant>, ApiError> {
        let current = self.fetch().await?;
        self.seen = SeenLease::after_reading(self.seen.take(), current.as_ref(), Instant::now());
        if self.seen.as_ref().is_some_and(|seen| !seen.is_open_to(&self.identity, Instant::now())) {
            return Ok(None);
        }
        let metadata = ObjectMeta { name: Some(self.election.name.clone()), ..ObjectMeta::default() };
        self.take_or_renew(current.unwrap_or(Lease { metadata, spec: None })).await.map(Some)
    }

    async fn take_or_renew(&mut self, mut lease: Lease) -> Result<Instant, ApiError> {
        // The process may have been paused since it decided to.
        if self.authority.has_lapsed() {
            return Err(ApiError::Silent(self.election.renew_deadline));
        }
        if let Some(predecessor) = lease::last_leader(&lease).filter(|leader| leader.identity != self.identity) {
            self.introduction.lock().succeed(predecessor);
        }
        self.introduce(&mut lease);
        let sent = Instant::now();
        let lease = self
            .store(&lease::held_from_now_on(lease, &self.identity, self.election.lease_duration, clock::wall()))
            .await?;
        let until = lease::writable_until(&self.election, sent, Instant::now());
        self.seen = Some(SeenLease { lease, unchanged_since: Instant::now() });
        self.lead_until(Some(until));
        Ok(until)
    }

    fn introduce(&self, lease: &mut Lease) {
        let introduction = serde_json::json!(*self.introduction.lock()).to_string();
        lease.metadata.annotations.get_or_insert_default().insert(leader::ANNOTATION.into(), introduction);
    }

    fn lead_until(&self, until: Option<Instant>) {
        self.authority.lease_until(until);
        METRICS.leading.get_or_create(&vec![("name", self.election.name.clone())]).set(until.is_some().into());
    }

    fn path(&self) -> String {
        format!("{}/{}", leases(&self.election.namespace), self.election.name)
    }

    /// How long a request for the Lease may take, as in a Go replica. It leaves time for a second try on a new
    /// connection.
    fn deadline(&self) -> Duration {
        (self.election.renew_deadline / 2).max(timing::MIN_LEASE_DEADLINE)
    }

    async fn fetch(&self) -> Result<Option<Lease>, ApiError> {
        match self.connection.ready().await?.send(Method::GET, &self.path(), None, self.deadline()).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn store(&self, lease: &Lease) -> Result<Lease, ApiError> {
        let exists = lease.metadata.resource_version.is_some();
        let (method, path) =
            if exists { (Method::PUT, self.path()) } else { (Method::POST, leases(&self.election.namespace)) };
        let body = ("application/json", &serde_json::json!(lease));
        self.connection.ready().await?.send(method, &path, Some(body), self.deadline()).await
    }
}
