//! Which listing is fresh enough for a Service, and when to try again.
//!
//! Say that a Service is edited at 12:00:00. Its reconcile takes any listing that began from then on, so Services that
//! are edited together share one. The reconcile changes a listener, and gets no answer. Nothing is known of that
//! listener until the lag has passed, so the next reconcile comes ten seconds later, and takes only a listing that
//! began no sooner.

use std::time::Duration;

use tokio::time::Instant;

use super::mirror::WriteOutcome;
use crate::{
    model::aws_error::AwsError,
    timing::{self, Backoff},
};

/// How often a CLB's listener is closed for a replacement that AWS keeps refusing. A new certificate can take a while.
const MAX_LISTENER_TRIES: u32 = 3;

/// How far behind its changes AWS's listings may be. AWS gives no bound, so the operator can set one.
#[derive(Clone, Copy, Debug)]
pub struct ListingLag(pub Duration);

impl ListingLag {
    /// Whether a listing that `began` at that time shows what was `done`.
    pub fn shows(self, done: Option<Instant>, began: Instant) -> bool {
        done.is_none_or(|done| began.checked_duration_since(done).is_some_and(|passed| passed >= self.0))
    }
}

/// What one Service's reconciles have done so far, as far as that bears on the next one.
#[derive(Debug, Default)]
pub struct Schedule {
    /// The time from which the latest reconcile that was due took its listings.
    read_since: Option<Instant>,
    /// When the latest write to the load balancer ended that may have taken effect. Members and rules do not count.
    written: Option<Instant>,
    /// When the latest of those writes ended that got no answer, unless a reconcile has read AWS since the lag passed.
    unanswered: Option<Instant>,
    phase: RetryPhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum RetryPhase {
    #[default]
    Settled,
    /// Every reconcile since this time has met only trouble that passes by itself.
    Waiting(Instant),
    Failing,
}

/// How one reconcile reads AWS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// A listing must have begun at this time or later.
    pub since: Instant,
    /// Whether the listeners, attributes, tags and members are read again. Otherwise they are remembered.
    pub includes_details: bool,
    /// Whether a write without an answer may still be missing from what AWS shows.
    pub is_in_doubt: bool,
}

/// How a reconcile has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// The reconcile has met only trouble that usually passes within seconds.
    Waiting,
    Failed,
}

/// When the next reconcile comes.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub backoff: Backoff,
    /// Whether the Service is told why.
    pub is_reported: bool,
}

impl Schedule {
    /// Says how fresh the listings must be for a reconcile that begins now. `cause` is the latest edit of the Service,
    /// or the latest routine check if that was later.
    pub fn begin(&self, cause: Instant, now: Instant, lag: ListingLag) -> Reading {
        let is_in_doubt = !lag.shows(self.unanswered, now);
        if let Some(since) = self.read_since.filter(|&since| since >= cause && !self.is_retrying()) {
            return Reading { since, includes_details: false, is_in_doubt };
        }
        let max_age = if self.is_retrying() { timing::SHARED_LISTING_AGE } else { timing::MAX_LISTING_AGE };
        let doubt_ends = self.unanswered.filter(|_| !is_in_doubt).map(|ended| ended + lag.0);
        let since =
            [now.checked_sub(max_age), doubt_ends, self.read_since].into_iter().flatten().fold(cause, Instant::max);
        Reading { since, includes_details: lag.shows(self.written, now), is_in_doubt }
    }

    /// Notes that a reconcile has got the listings that it needs.
    pub fn note_read(&mut self, reading: Reading) {
        self.read_since = Some(reading.since);
        self.unanswered.take_if(|_| !reading.is_in_doubt);
    }

    pub fn note_write(&mut self, outcome: WriteOutcome, now: Instant) {
        match outcome {
            WriteOutcome::Refused => {}
            WriteOutcome::Done => self.written = Some(now),
            WriteOutcome::Unanswered => (self.written, self.unanswered) = (Some(now), Some(now)),
        }
    }

    pub fn has_unanswered_write(&self) -> bool {
        self.unanswered.is_some()
    }

    /// Whether AWS may still be catching up with our writes.
    pub fn has_written_lately(&self, now: Instant, lag: ListingLag) -> bool {
        !lag.shows(self.written, now)
    }

    /// Whether another reconcile is to come, even without news.
    pub fn is_retrying(&self) -> bool {
        self.phase != RetryPhase::Settled
    }

    /// Has the next reconcile read AWS afresh, after a failure that no reconcile has seen.
    pub fn unsettle(&mut self) {
        self.phase = RetryPhase::Failing;
    }

    /// Notes how a reconcile has ended, and says when to try again. `backoff` is for failures, and for waiting that has
    /// gone on for too long.
    pub fn end(&mut self, ending: Ending, backoff: Backoff, now: Instant, lag: ListingLag) -> Option<Retry> {
        let ending = if ending == Ending::Done && self.has_unanswered_write() { Ending::Waiting } else { ending };
        self.phase = match (ending, self.phase) {
            (Ending::Done, _) => RetryPhase::Settled,
            (Ending::Waiting, RetryPhase::Waiting(since)) => RetryPhase::Waiting(since),
            (Ending::Waiting, _) => RetryPhase::Waiting(now),
            (Ending::Failed, _) => RetryPhase::Failing,
        };
        match self.phase {
            RetryPhase::Settled => None,
            RetryPhase::Waiting(since) if now - since < timing::MAX_QUIET_WAIT => {
                Some(Retry { backoff: timing::WAITING_BACKOFF, is_reported: false })
            }
            _ => {
                let doubt_lasts = self.unanswered.map(|ended| (ended + lag.0).saturating_duration_since(now));
                let first = backoff.first.max(doubt_lasts.unwrap_or_default().min(backoff.max));
                Some(Retry { backoff: Backoff { first, ..backoff }, is_reported: true })
            }
        }
    }
}

/// Whether to close a CLB's port once more, for a listener that AWS has refused so many times with this `error`.
pub fn may_try_listener_again(refusals: u32, error: &AwsError) -> bool {
    // AWS gives this code while it has not yet freed the port, whatever the new listener is.
    error.code == "DuplicateListener" || refusals < MAX_LISTENER_TRIES
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LAG: ListingLag = ListingLag(Duration::from_secs(10));

    #[test]
    fn a_job_with_no_new_cause_reads_nothing() {
        let (mut schedule, edited) = (Schedule::default(), Instant::now());
        let first = schedule.begin(edited, edited, LAG);
        schedule.note_read(first);
        let later = schedule.begin(edited, edited + Duration::from_mins(5), LAG);
        assert_eq!((first.includes_details, later), (true, Reading { includes_details: false, ..first }));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Each reconcile comes after a pause, perhaps with an edit. It may get its listings, and then may write.
        #[test]
        fn no_job_goes_by_a_listing_that_may_lack_a_write_and_no_trouble_stays_silent(
            jobs in prop::collection::vec((0..25u64, any::<bool>(), any::<bool>(), 0..4usize, 0..3usize), 1..40),
        ) {
            let mut schedule = Schedule::default();
            let mut now = Instant::now();
            let (mut edited, mut written, mut unanswered, mut quiet_since) = (now, None, None, None);
            for (pause, is_edited, can_read, write, ending) in jobs {
                now += Duration::from_secs(pause);
                edited = if is_edited { now } else { edited };
                let reading = schedule.begin(edited, now, LAG);
                prop_assert!(edited <= reading.since && reading.since <= now);
                prop_assert!(reading.is_in_doubt || LAG.shows(unanswered, reading.since));
                prop_assert!(!reading.includes_details || LAG.shows(written, now));

                let mut ending = [Ending::Done, Ending::Waiting, Ending::Failed][ending];
                if can_read {
                    schedule.note_read(reading);
                } else {
                    ending = Ending::Failed;
                }
                let outcomes = [WriteOutcome::Done, WriteOutcome::Refused, WriteOutcome::Unanswered];
                if let Some(&outcome) = outcomes.get(write).filter(|_| can_read && !reading.is_in_doubt) {
                    schedule.note_write(outcome, now);
                    written = if outcome == WriteOutcome::Refused { written } else { Some(now) };
                    unanswered = if outcome == WriteOutcome::Unanswered { Some(now) } else { unanswered };
                }
                let retry = schedule.end(ending, timing::SERVICE_BACKOFF, now, LAG);
                prop_assert!(retry.is_some() || (ending == Ending::Done && LAG.shows(unanswered, reading.since)));
                let is_quiet = retry.is_some_and(|retry| !retry.is_reported);
                quiet_since = is_quiet.then(|| quiet_since.unwrap_or(now));
                prop_assert!(quiet_since.is_none_or(|since| now - since < timing::MAX_QUIET_WAIT));
            }
        }
    }
}
