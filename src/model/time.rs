//! Time as a value, and the grid that keeps periodic work batched.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::timing;

/// The present, as a planner is told it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub at: Instant,
    pub wall: Timestamp,
    /// When the controllers started.
    pub origin: Instant,
}

impl Now {
    /// The latest multiple of `period` since the origin, at or before `instant`.
    ///
    /// Nodes that refresh on this grid all ask at the same moment, whenever they joined, and so share their calls.
    pub fn slot(self, instant: Instant, period: Duration) -> Instant {
        let into_slot = instant.saturating_duration_since(self.origin).as_nanos() % period.as_nanos().max(1);
        instant - Duration::from_nanos_u128(into_slot)
    }

    /// The period for retrying what began at `start`. It grows with the wait, from one second on. The periods are
    /// powers of two, so that the grids of old and new waiters coincide.
    pub fn retry_period(self, start: Instant) -> Duration {
        let quarter_of_wait = self.since(start).as_secs() / 4;
        Duration::from_secs(quarter_of_wait.next_power_of_two()).min(timing::MAX_RETRY_PERIOD)
    }

    pub fn since(self, start: Instant) -> Duration {
        self.at.saturating_duration_since(start)
    }
}

/// The time from `start` to `end`, or zero if the clocks disagree on their order.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// A duration to the nearest unit or two, as kubectl shows ages.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
