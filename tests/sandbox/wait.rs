//! Waiting for a state, or checking that one lasts. Limits are generous: they end a hang, and measure nothing.

use std::time::Duration;

use tokio::time::Instant;

const POLL: Duration = Duration::from_millis(50);

#[track_caller]
pub fn within(seconds: u64, what: &str, mut reached: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !reached() {
        assert!(Instant::now() < deadline, "waited {seconds} s for {what}");
        std::thread::sleep(POLL);
    }
}

#[track_caller]
pub fn until(what: &str, reached: impl FnMut() -> bool) {
    within(60, what, reached);
}

#[track_caller]
pub fn some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    until(what, || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

#[track_caller]
pub fn holds(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(seconds);
    within(seconds + 60, what, || {
        assert!(condition(), "expected that {what}");
        Instant::now() > end
    });
}
