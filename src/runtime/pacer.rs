//! A token bucket, and two ways to slow down when it is our model of one of AWS's and AWS disagrees with it.
//!
//! The backoff is for errors that every call would meet: it grows fast and ends fast. The stretch is for a bucket
//! that another client drains too: it moves slowly, and settles near the share that is left for us.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{model::quota::Quota, timing};

/// What a run of throttled calls multiplies the stretch by. Four successes undo it.
const STRETCH_UP: f64 = 1.5;
/// What a success multiplies the stretch by.
const STRETCH_DOWN: f64 = 0.9;
/// The most by which throttling stretches the time between calls. From there, 14 successes restore the full pace.
const MAX_STRETCH: f64 = 4.0;

/// How a call went, as far as the pace is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallOutcome {
    Answered,
    Throttled,
    Failed,
}

/// Says when the next call of one action may go out.
#[derive(Debug)]
pub struct Pacer {
    interval: Duration,
    /// The time that a bucket with one token takes to fill up.
    slack: Duration,
    /// When the bucket will be full again.
    full_at: Instant,
    /// How many intervals a call costs.
    stretch: f64,
    backoff: Duration,
    not_before: Instant,
    last_outcome: CallOutcome,
    fastest_call: Duration,
    /// What a call is thought to take if nothing delays it. The first few calls may all be delayed, so this begins at
    /// zero, and each call moves it halfway to the fastest.
    undelayed_call: Duration,
}

impl Pacer {
    pub fn new(quota: Quota, now: Instant) -> Self {
        let interval = Duration::from_secs_f64(1.0 / quota.per_second);
        let slack = interval.saturating_mul(quota.burst.saturating_sub(1)).min(Duration::from_hours(24));
        Self {
            interval,
            slack,
            full_at: now,
            stretch: 1.0,
            backoff: Duration::ZERO,
            not_before: now,
            last_outcome: CallOutcome::Answered,
            fastest_call: Duration::MAX,
            undelayed_call: Duration::ZERO,
        }
    }

    pub fn until_next_token(&self, now: Instant) -> Duration {
        let refill = self.full_at.saturating_duration_since(now).saturating_sub(self.slack);
        refill.max(self.not_before.saturating_duration_since(now))
    }

    /// Takes a token, or says how long to wait for one.
    pub fn take(&mut self, now: Instant) -> Result<(), Duration> {
        let wait = self.until_next_token(now);
        if !wait.is_zero() {
            return Err(wait);
        }
        self.full_at = self.full_at.max(now) + self.interval.mul_f64(self.stretch);
        self.not_before = now + self.backoff;
        Ok(())
    }

    /// Learns from a call. `jitter`, from 0 to 1, keeps us out of step with another client of the same bucket.
    pub fn record(&mut self, outcome: CallOutcome, took: Duration, now: Instant, jitter: f64) {
        match outcome {
            CallOutcome::Answered => {
                self.speed_up(now);
                self.allow_for_lateness(took);
            }
            CallOutcome::Throttled => {
                if self.last_outcome == CallOutcome::Answered {
                    self.stretch = (self.stretch * STRETCH_UP).min(MAX_STRETCH);
                }
                // The bucket is empty, and a throttled call took nothing from it.
                self.full_at = now + self.slack;
                self.back_off(now, jitter);
            }
            CallOutcome::Failed => self.back_off(now, jitter),
        }
        self.last_outcome = outcome;
    }

    fn least_backoff(&self) -> Duration {
        timing::CALL_BACKOFF.first.max(self.interval)
    }

    fn back_off(&mut self, now: Instant, jitter: f64) {
        self.backoff = timing::CALL_BACKOFF.next(self.backoff).max(self.least_backoff());
        self.not_before = now + self.backoff.mul_f64(1.0 - jitter / 4.0);
    }

    fn speed_up(&mut self, now: Instant) {
        self.stretch = (self.stretch * STRETCH_DOWN).max(1.0);
        self.backoff /= 4;
        if self.backoff < self.least_backoff() {
            self.backoff = Duration::ZERO;
        }
        self.not_before = self.not_before.min(now + self.backoff);
    }

    /// Delays the next call after a slow one, where the bucket holds only one token. If this call reached EC2 late, the
    /// next would come too soon after it. It was late by no more than it was slower than an undelayed call.
    fn allow_for_lateness(&mut self, took: Duration) {
        if self.slack.is_zero() {
            let late = took.saturating_sub(self.undelayed_call);
            self.full_at += (late + self.interval / 100).min(self.interval / 4);
        }
        self.fastest_call = self.fastest_call.min(took);
        let halfway = (self.undelayed_call + self.fastest_call) / 2;
        self.undelayed_call = halfway.min(self.fastest_call);
    }
}

/// A [`Pacer`] that tasks share. They get their tokens first come, first served.
pub struct SharedPacer {
    pub pacer: Mutex<Pacer>,
    turn: tokio::sync::Mutex<()>,
}

impl SharedPacer {
    pub fn new(quota: Quota) -> Self {
        Self { pacer: Mutex::new(Pacer::new(quota, Instant::now())), turn: tokio::sync::Mutex::default() }
    }

    pub async fn take_token(&self) {
        let _turn = self.turn.lock().await;
        loop {
            let Err(wait) = self.pacer.lock().take(Instant::now()) else { return };
            tokio::time::sleep(wait.min(timing::TOKEN_RECHECK)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::quota::Quota;

    /// Waits for a token in simulated time.
    fn wait(pacer: &mut Pacer, now: &mut Instant) -> Duration {
        let start = *now;
        while let Err(wait) = pacer.take(*now) {
            *now += wait;
        }
        *now - start
    }

    #[test]
    fn slows_down_while_throttled_and_recovers_after() {
        let mut now = Instant::now();
        let mut pacer = Pacer::new(Quota { per_second: 1.0, burst: 1 }, now);
        let outcomes = [[CallOutcome::Throttled; 5], [CallOutcome::Answered; 5]].concat();
        let waits = outcomes.into_iter().map(|outcome| {
            let waited = wait(&mut pacer, &mut now);
            pacer.record(outcome, Duration::ZERO, now, 0.0);
            waited.as_secs()
        });
        assert_eq!(waits.collect::<Vec<_>>(), [0, 1, 2, 4, 8, 8, 2, 1, 1, 1]);
    }

    /// Against a bucket of one that refills in `refill`. Returns the time taken, and how many calls were throttled.
    fn fifty_answers(pacer: &mut Pacer, now: &mut Instant, refill: Duration) -> (Duration, usize) {
        let start = *now;
        let mut token_at = *now;
        let mut throttled = 0;
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            wait(pacer, now);
            while *now < token_at {
                throttled += 1;
                pacer.record(CallOutcome::Throttled, Duration::ZERO, *now, rng.f64());
                wait(pacer, now);
            }
            token_at = *now + refill;
            pacer.record(CallOutcome::Answered, Duration::ZERO, *now, 0.0);
        }
        (*now - start, throttled)
    }

    #[test]
    fn settles_near_the_share_that_another_client_leaves_and_takes_all_once_that_is_gone() {
        for share in [0.9, 0.75, 0.5, 0.3] {
            let mut now = Instant::now();
            let mut pacer = Pacer::new(Quota { per_second: 1.0, burst: 1 }, now);
            let refill = Duration::from_secs_f64(1.0 / share);
            let (took, throttled) = fifty_answers(&mut pacer, &mut now, refill);
            assert!(took < (refill * 50).mul_f64(1.4) && throttled < 25, "{share}: {took:?}, {throttled} throttled");

            fifty_answers(&mut pacer, &mut now, Duration::from_secs(1));
            let (took, throttled) = fifty_answers(&mut pacer, &mut now, Duration::from_secs(1));
            assert_eq!((took.as_millis(), throttled), (50_500, 0), "{share}");
        }
    }

    #[test]
    fn a_burst_goes_out_at_once_and_the_rest_at_the_rate() {
        let mut now = Instant::now();
        let mut pacer = Pacer::new(Quota { per_second: 10.0, burst: 3 }, now);
        assert_eq!([(); 5].map(|()| wait(&mut pacer, &mut now).as_millis()), [0, 0, 0, 100, 100]);
    }

    #[test]
    fn even_calls_soon_go_out_at_the_rate_of_a_bucket_of_one() {
        let mut now = Instant::now();
        let mut pacer = Pacer::new(Quota { per_second: 1.0, burst: 1 }, now);
        let took = Duration::from_millis(80);
        let gaps = [(); 6].map(|()| {
            pacer.take(now).unwrap();
            now += took;
            pacer.record(CallOutcome::Answered, took, now, 0.0);
            let wait = pacer.until_next_token(now);
            now += wait;
            (took + wait).as_millis()
        });
        assert_eq!(gaps, [1090, 1050, 1030, 1020, 1015, 1012]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn calls_reach_a_bucket_of_one_a_second_apart_despite_uneven_delays(
            while_starting in prop::collection::vec(0..100u64, 0..=2),
            later in prop::collection::vec(0..200u64, 2..40),
        ) {
            let mut now = Instant::now();
            let mut pacer = Pacer::new(Quota { per_second: 1.0, burst: 1 }, now);
            let mut last_arrival = None;
            // A process is busiest as it starts, so the first call without a delay may be its third.
            for delay in [while_starting, vec![0], later].concat().into_iter().map(Duration::from_millis) {
                wait(&mut pacer, &mut now);
                let arrival = now + delay;
                prop_assert!(last_arrival.is_none_or(|last| arrival - last >= Duration::from_secs(1)));
                last_arrival = Some(arrival);
                let took = delay + Duration::from_millis(100);
                now += took;
                pacer.record(CallOutcome::Answered, took, now, 0.0);
            }
        }
    }
}
