//! Leader election on a Lease that a Go replica can share. It needs only get, create and update.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::Method;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use tracing::{info, warn};

use super::{ApiError, Connection, Freshness};
use crate::{config::settings::Election, metrics::METRICS, runtime::authority::Authority, timing};

pub struct Elector {
    connection: Connection,
    election: Election,
    identity: String,
    authority: Arc<Authority>,
    seen: Option<Seen>,
}

/// The Lease as we last saw it. Expiry is judged on our own clock: the holder's may be set to anything.
struct Seen {
    lease: Lease,
    unchanged_since: Instant,
}

fn leases(election: &Election) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", election.namespace)
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// Who holds the Lease, and when they say that they last renewed it.
pub async fn holder(connection: &Connection, election: &Election) -> Result<Option<(String, Timestamp)>, ApiError> {
    let lease: Option<Lease> = connection.find(&format!("{}/{}", leases(election), election.name)).await?;
    Ok(lease.and_then(|lease| Some((holder_of(&lease)?.to_owned(), lease.spec?.renew_time?.0))))
}

impl Seen {
    fn is_open_to(&self, identity: &str, now: Instant) -> bool {
        let seconds = self.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or_default();
        let expired = now >= self.unchanged_since + Duration::from_secs(seconds.max(0).unsigned_abs().into());
        expired || holder_of(&self.lease).is_none_or(|holder| holder == identity)
    }
}

/// `lease`, renewed or taken over by `identity`.
fn claimed(mut lease: Lease, identity: &str, duration: Duration, now: Timestamp) -> Lease {
    let renewal = holder_of(&lease) == Some(identity);
    let previous = lease.spec.take();
    let transitions =
        previous.as_ref().map(|spec| spec.lease_transitions.unwrap_or(0).saturating_add((!renewal).into()));
    let previous = previous.unwrap_or_default();
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.into()),
        // Rounded up, so that nobody takes over while we still think that we lead.
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        acquire_time: previous.acquire_time.clone().filter(|_| renewal).or(Some(MicroTime(now))),
        renew_time: Some(MicroTime(now)),
        lease_transitions: transitions.or(Some(0)),
        ..previous
    });
    lease
}

/// Until when a renewal lets us write.
///
/// A Go leader rests for the retry period after a renewal, and then tries for the renew deadline, so we hold on for as
/// long. But others may count the Lease's duration from when the request was `sent`, and we stop well before that ends.
fn writable_until(election: &Election, sent: Instant, answered: Instant) -> Instant {
    let margin = (election.lease_duration - election.renew_deadline) / 5;
    (answered + election.retry_period + election.renew_deadline).min(sent + election.lease_duration - margin)
}

impl Elector {
    pub fn new(connection: Connection, election: Election, authority: Arc<Authority>) -> Self {
        let identity = format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
        let elector = Self { connection, election, identity, authority, seen: None };
        elector.lead_until(None);
        elector
    }

    /// Waits to become the leader, and returns until when we may write. A replica that cannot see `nodes` does not try.
    pub async fn acquire(&mut self, nodes: &Freshness) -> Instant {
        info!(lease = self.election.name, identity = self.identity, "waiting for the Lease");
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
            tokio::time::sleep(self.election.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        }
    }

    /// Renews the Lease, and returns only when it is lost.
    pub async fn hold(&mut self, mut until: Instant) -> anyhow::Error {
        let mut next_try = Instant::now() + self.election.retry_period;
        let why = loop {
            tokio::time::sleep_until(until.min(next_try).into()).await;
            if Instant::now() >= until {
                break "it could not be renewed in time";
            }
            next_try = Instant::now() + self.election.retry_period;
            match tokio::time::timeout_at(until.into(), self.renew()).await {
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
            let ours = self.fetch().await?.filter(|lease| holder_of(lease) == Some(&self.identity));
            let Some(mut lease) = ours else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = Some(String::new());
            self.store(&lease).await.map(|_| info!("released the Lease"))
        };
        let limit = self.election.renew_deadline;
        if let Err(error) = tokio::time::timeout(limit, outcome).await.unwrap_or(Err(ApiError::Silent(limit))) {
            warn!(%error, "cannot release the Lease; a successor waits for it to expire");
        }
    }

    /// One PUT of the Lease as we left it. It is read first only if somebody else has changed it.
    async fn renew(&mut self) -> Result<Option<Instant>, ApiError> {
        if let Some(seen) = &self.seen {
            match self.claim(seen.lease.clone()).await {
                Err(error) if matches!(error.status(), Some(404 | 409)) => {}
                outcome => return outcome.map(Some),
            }
        }
        self.attempt().await
    }

    /// Reads the Lease, takes or renews it if it is open to us, and returns until when we may write.
    async fn attempt(&mut self) -> Result<Option<Instant>, ApiError> {
        let current = self.fetch().await?;
        if let Some(lease) =
            current.clone().filter(|lease| self.seen.as_ref().is_none_or(|seen| seen.lease.spec != lease.spec))
        {
            self.seen = Some(Seen { lease, unchanged_since: Instant::now() });
        }
        // A deleted Lease is waited out like any other: its holder does not know yet.
        if self.seen.as_ref().is_some_and(|seen| !seen.is_open_to(&self.identity, Instant::now())) {
            return Ok(None);
        }
        let metadata = ObjectMeta { name: Some(self.election.name.clone()), ..ObjectMeta::default() };
        self.claim(current.unwrap_or(Lease { metadata, spec: None })).await.map(Some)
    }

    async fn claim(&mut self, lease: Lease) -> Result<Instant, ApiError> {
        // The process may have been paused since it decided to.
        if self.authority.has_lapsed() {
            return Err(ApiError::Silent(self.election.renew_deadline));
        }
        let sent = Instant::now();
        let lease = self.store(&claimed(lease, &self.identity, self.election.lease_duration, Timestamp::now())).await?;
        let until = writable_until(&self.election, sent, Instant::now());
        self.seen = Some(Seen { lease, unchanged_since: Instant::now() });
        self.lead_until(Some(until));
        Ok(until)
    }

    fn lead_until(&self, until: Option<Instant>) {
        self.authority.lease_until(until);
        METRICS.leading.get_or_create(&vec![("name", self.election.name.clone())]).set(until.is_some().into());
    }

    fn path(&self) -> String {
        format!("{}/{}", leases(&self.election), self.election.name)
    }

    /// As long as a Go replica waits. It leaves time for a second try on a new connection.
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
        let (method, path) = if exists { (Method::PUT, self.path()) } else { (Method::POST, leases(&self.election)) };
        let body = ("application/json", &serde_json::json!(lease));
        self.connection.ready().await?.send(method, &path, Some(body), self.deadline()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_holds_on_as_long_as_a_go_one_but_never_until_a_successor_may_start() {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let election =
            Election { namespace: String::new(), name: String::new(), lease_duration, renew_deadline, retry_period };
        let sent = Instant::now();
        let lasts = |took| (writable_until(&election, sent, sent + Duration::from_secs(took)) - sent).as_secs();
        assert_eq!([0, 1, 2, 5].map(lasts), [12, 13, 14, 14]);
    }
}
