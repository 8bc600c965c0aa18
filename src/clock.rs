//! The two clocks. Spans of time are measured with tokio's [`Instant`], and dates come from [`wall`].
//!
//! Nothing else reads a clock, which `.clippy.toml` sees to. So a runtime whose clock is paused runs all of the
//! controller in simulated time.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    /// An instant and its date, from which this thread's dates are counted in place of the system's.
    static ANCHOR: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

/// The date and the time of day.
#[expect(clippy::disallowed_methods, reason = "this is the one place that reads the system's date")]
pub fn wall() -> Timestamp {
    ANCHOR.get().map_or_else(Timestamp::now, |(instant, date)| date + instant.elapsed())
}

/// Sets this thread's date, and has it follow tokio's clock from now on.
pub fn set_wall(date: Timestamp) {
    ANCHOR.set(Some((Instant::now(), date)));
}
