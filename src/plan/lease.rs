//! Who may take a Lease, and for how long its holder may write. The rules are client-go's, so that a Go replica can
//! share the Lease.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::time::Instant;

use crate::model::leader::{self, Leader, LeaseStatus};

/// The default Lease, which is the Go CCM's too.
pub const MAIN: &str = "cloud-controller-manager";
/// The default Lease of the topology labeler, which runs beside another CCM.
pub const TOPOLOGY: &str = "aws-ccm-topology";
/// The default Lease of an install that runs health beside another CCM.
pub const HEALTH: &str = "aws-ccm-health";
/// The default Lease of an install that runs `pod-info-controller` alone.
pub const POD_INFO: &str = "aws-ccm-pod-info";
/// The default Leases of the installs that write to Nodes.
pub const DEFAULT_NAMES: [&str; 3] = [MAIN, TOPOLOGY, HEALTH];

/// Which Lease we compete for, and its timings.
#[derive(Clone, Debug)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    pub lease_duration: Duration,
    /// How long the holder tries to renew the Lease. It is shorter than `lease_duration`.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// The Lease as we last saw it. Expiry is judged on our own clock: the holder's may be set to anything.
#[derive(Clone)]
pub struct SeenLease {
    pub lease: Lease,
    pub unchanged_since: Instant,
}

impl SeenLease {
    /// What we know after reading `current`. A deleted Lease is waited out like any other, because its holder does not
    /// know yet.
    pub fn after_reading(previous: Option<Self>, current: Option<&Lease>, now: Instant) -> Option<Self> {
        match (previous, current) {
            (Some(previous), Some(current)) if previous.lease.spec == current.spec => Some(previous),
            (_, Some(current)) => Some(Self { lease: current.clone(), unchanged_since: now }),
            (previous, None) => previous,
        }
    }

    /// When the Lease runs out, unless it changes before.
    pub fn expiry(&self) -> Instant {
        let seconds = self.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        self.unchanged_since + Duration::from_secs(seconds.try_into().unwrap_or(0))
    }

    /// Whether `identity` may take or renew the Lease.
    pub fn is_open_to(&self, identity: &str, now: Instant) -> bool {
        now >= self.expiry() || holder(&self.lease).is_none_or(|holder| holder == identity)
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// What the last aws-ccm that held the Lease said about itself. It may hold the Lease no longer.
pub fn last_leader(lease: &Lease) -> Option<Leader> {
    serde_json::from_str(lease.metadata.annotations.as_ref()?.get(leader::ANNOTATION)?).ok()
}

pub fn status(lease: &Lease) -> LeaseStatus {
    let spec = lease.spec.clone().unwrap_or_default();
    let metadata = &lease.metadata;
    LeaseStatus {
        name: format!(
            "{}/{}",
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default()
        ),
        holder: holder(lease).map(String::from),
        renewed: spec.renew_time.map(|time| time.0),
        duration: Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0)),
        leader: last_leader(lease).filter(|leader| holder(lease) == Some(&leader.identity)),
    }
}

/// Returns `lease` as it is once `identity` has renewed it or taken it over.
pub fn held_from_now_on(mut lease: Lease, identity: &str, duration: Duration, now: Timestamp) -> Lease {
    let is_renewal = holder(&lease) == Some(identity);
    let is_takeover = lease.spec.is_some() && !is_renewal;
    let previous = lease.spec.take().unwrap_or_default();
    let acquired = previous.acquire_time.clone().filter(|_| is_renewal);
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(identity.into()),
        // Rounded up, so that nobody takes over while we still think that we lead.
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        acquire_time: Some(acquired.unwrap_or(MicroTime(now))),
        renew_time: Some(MicroTime(now)),
        lease_transitions: Some(previous.lease_transitions.unwrap_or(0).saturating_add(is_takeover.into())),
        ..previous
    });
    lease
}

/// Until when a renewal lets us write.
///
/// A Go leader rests for the retry period after a renewal, and then tries for the renew deadline, so we hold on for as
/// long. But others may count the Lease's duration from when the request was `sent`, and we stop well before that ends.
pub fn writable_until(election: &Election, sent: Instant, answered: Instant) -> Instant {
    let like_go = answered + election.retry_period + election.renew_deadline;
    let margin = (election.lease_duration - election.renew_deadline) / 5;
    like_go.min(sent + election.lease_duration - margin)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;
    use tokio::time::Instant;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    /// A Lease whose holder's clock is decades behind ours.
    fn held_by(identity: &str, renewed_at_second: i64) -> Lease {
        held_from_now_on(Lease::default(), identity, DURATION, Timestamp::from_second(renewed_at_second).unwrap())
    }

    /// Whether the Lease is open to us at the last of these readings, each made at its second.
    fn is_open(readings: &[(u64, Option<Lease>)]) -> bool {
        let start = Instant::now();
        let mut now = start;
        let mut seen = None;
        for (second, lease) in readings {
            now = start + Duration::from_secs(*second);
            seen = SeenLease::after_reading(seen, lease.as_ref(), now);
        }
        seen.is_none_or(|seen| seen.is_open_to("us", now))
    }

    #[test]
    fn a_lease_expires_only_once_we_have_seen_it_unchanged_for_its_duration() {
        let theirs = |renewed| Some(held_by("them", renewed));
        assert!(!is_open(&[(0, theirs(1)), (14, theirs(1))]));
        assert!(is_open(&[(0, theirs(1)), (15, theirs(1))]));
        assert!(!is_open(&[(0, theirs(1)), (10, theirs(2)), (24, theirs(2))]));
    }

    #[test]
    fn a_deleted_lease_is_waited_out() {
        assert!(!is_open(&[(0, Some(held_by("them", 1))), (14, None)]));
        assert!(is_open(&[(0, Some(held_by("them", 1))), (15, None)]));
    }

    #[test]
    fn a_lease_that_is_absent_released_or_ours_is_open_at_once() {
        for lease in [None, Some(held_by("", 1)), Some(held_by("us", 1))] {
            assert!(is_open(&[(0, lease)]));
        }
    }

    #[test]
    fn only_a_takeover_is_a_transition_and_moves_the_acquire_time() {
        let later = Timestamp::from_second(9).unwrap();
        for (identity, transitions, acquired) in [("them", 0, 1), ("us", 1, 9)] {
            let spec = held_from_now_on(held_by("them", 1), identity, Duration::from_millis(2500), later).spec.unwrap();
            assert_eq!(spec.lease_transitions, Some(transitions));
            assert_eq!(spec.acquire_time.unwrap().0.as_second(), acquired);
            assert_eq!(spec.lease_duration_seconds, Some(3));
        }
    }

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
