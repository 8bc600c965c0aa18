//! The one rule for waiting between retries.

use std::time::Duration;

/// A delay that starts at `first`, and doubles with each failure up to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The delay after one more failure. `previous` is zero if there has been none.
    pub fn next(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).min(self.max).max(self.first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(first: u64, max: u64) -> Vec<u64> {
        let backoff = Backoff { first: Duration::from_secs(first), max: Duration::from_secs(max) };
        let mut delay = Duration::ZERO;
        let mut seconds = Vec::new();
        for _ in 0..5 {
            delay = backoff.next(delay);
            seconds.push(delay.as_secs());
        }
        seconds
    }

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        assert_eq!(delays(1, 5), [1, 2, 4, 5, 5]);
    }

    #[test]
    fn a_first_delay_above_the_limit_stands() {
        assert_eq!(delays(9, 5), [9; 5]);
    }
}
