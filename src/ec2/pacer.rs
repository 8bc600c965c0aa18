//! Our model of one of EC2's token buckets, with a backoff for when EC2 disagrees.

use std::time::{Duration, Instant};

/// The backoff after a first failure, unless the quota is slower still.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
/// Short enough that blocked Nodes go into service soon after EC2 recovers.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub per_second: f64,
    pub burst: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    Throttled,
    Failed,
}

#[derive(Debug)]
pub struct Pacer {
    interval: Duration,
    /// The time that a bucket with one token takes to fill up.
    slack: Duration,
    /// When the bucket will be full again.
    full_at: Instant,
    backoff: Duration,
    not_before: Instant,
    fastest_call: Option<Duration>,
}

impl Pacer {
    pub fn new(quota: Quota, now: Instant) -> Self {
        let interval = Duration::from_secs_f64(1.0 / quota.per_second);
        let slack = interval.saturating_mul(quota.burst.saturating_sub(1)).min(Duration::from_hours(24));
        Self { interval, slack, full_at: now, backoff: Duration::ZERO, not_before: now, fastest_call: None }
    }

    /// Takes a token, or says how long to wait for one.
    pub fn take(&mut self, now: Instant) -> Result<(), Duration> {
        let refill = self.full_at.saturating_duration_since(now).saturating_sub(self.slack);
        let wait = refill.max(self.not_before.saturating_duration_since(now));
        if !wait.is_zero() {
            return Err(wait);
        }
        self.full_at = self.full_at.max(now) + self.interval;
        self.not_before = now + self.backoff;
        Ok(())
    }

    /// Learns from a call. `jitter`, from 0 to 1, keeps us out of step with another client of the same bucket.
    pub fn record(&mut self, outcome: Outcome, took: Duration, now: Instant, jitter: f64) {
        let floor = MIN_BACKOFF.max(self.interval);
        if outcome == Outcome::Answered {
            self.backoff = Some(self.backoff / 4).filter(|&backoff| backoff >= floor).unwrap_or_default();
            self.not_before = self.not_before.min(now + self.backoff);
            // A bucket of one forgives nothing: if this call reached EC2 late, the next one on time is early.
            // It was late by no more than it was slow.
            if self.slack.is_zero() {
                let late = took.saturating_sub(self.fastest_call.unwrap_or_default());
                self.full_at += (late + self.interval / 50).min(self.interval / 4);
            }
            self.fastest_call = Some(self.fastest_call.map_or(took, |fastest| fastest.min(took)));
            return;
        }
        if outcome == Outcome::Throttled {
            self.full_at = self.full_at.max(now + self.slack);
        }
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF).max(floor);
        self.not_before = now + self.backoff.mul_f64(1.0 - jitter / 4.0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        let outcomes = [[Outcome::Throttled; 5], [Outcome::Answered; 5]].concat();
        let waits = outcomes.into_iter().map(|outcome| {
            let waited = wait(&mut pacer, &mut now);
            pacer.record(outcome, Duration::ZERO, now, 0.0);
            waited.as_secs()
        });
        assert_eq!(waits.collect::<Vec<_>>(), [0, 1, 2, 4, 8, 8, 2, 1, 1, 1]);
    }

    #[test]
    fn a_burst_goes_out_at_once_and_the_rest_at_the_rate() {
        let mut now = Instant::now();
        let mut pacer = Pacer::new(Quota { per_second: 10.0, burst: 3 }, now);
        assert_eq!([(); 5].map(|()| wait(&mut pacer, &mut now).as_millis()), [0, 0, 0, 100, 100]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn calls_reach_a_bucket_of_one_a_second_apart_despite_uneven_delays(
            delays in prop::collection::vec(0..200u64, 2..40),
        ) {
            let mut now = Instant::now();
            let mut pacer = Pacer::new(Quota { per_second: 1.0, burst: 1 }, now);
            let mut last_arrival = None;
            // The first call shows what an undelayed one takes.
            for delay in [0].into_iter().chain(delays).map(Duration::from_millis) {
                wait(&mut pacer, &mut now);
                let arrival = now + delay;
                prop_assert!(last_arrival.is_none_or(|last| arrival - last >= Duration::from_secs(1)));
                last_arrival = Some(arrival);
                let took = delay + Duration::from_millis(100);
                now += took;
                pacer.record(Outcome::Answered, took, now, 0.0);
            }
        }
    }
}
