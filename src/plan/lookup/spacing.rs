//! When the next call of a look-up queue may leave, so that questions share calls and routine checks hold up no Node.

use std::time::{Duration, Instant};

use crate::{model::quota::Quota, timing};

/// The most that routine checks take of a quota, which the account's other clients need too.
const ROUTINE_SHARE: f64 = 0.25;

/// What a call is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Urgent,
    Routine,
}

/// How routine questions get into calls.
#[derive(Clone, Copy, Debug)]
pub enum RoutineChecks {
    /// For an action whose calls are scarce. They fill the room in urgent calls, and get one of their own only `gap`
    /// after the last of any kind.
    FillRoom { gap: Duration },
    /// For an action whose replies are large, so that they would slow an urgent call down. They get calls of their own,
    /// `gap` apart and one at a time, with at most `batch` questions.
    KeepApart { gap: Duration, batch: usize },
}

impl RoutineChecks {
    /// For a queue that may use all of its quota for them.
    pub const UNLIMITED: Self = Self::FillRoom { gap: Duration::ZERO };

    /// The time between calls that take their share of `quota`.
    pub fn gap_within(quota: Quota) -> Duration {
        let seconds = 1.0 / (quota.per_second * ROUTINE_SHARE);
        Duration::from_secs_f64(seconds.min(timing::MAX_ROUTINE_GAP.as_secs_f64()))
    }
}

/// The calls that one queue has made.
pub struct Spacing {
    rule: RoutineChecks,
    main: Calls,
    /// Routine calls, if they are kept apart.
    apart: Calls,
}

#[derive(Default)]
struct Calls {
    out: usize,
    latest: Option<Instant>,
}

impl Calls {
    /// While a call is out, questions collect for the next.
    fn collect_until(&self) -> Option<Instant> {
        self.latest.filter(|_| self.out > 0).map(|at| at + timing::MAX_COLLECTING)
    }

    fn after(&self, gap: Duration) -> Option<Instant> {
        self.latest.map(|at| at + gap)
    }
}

impl Spacing {
    pub fn new(rule: RoutineChecks) -> Self {
        Self { rule, main: Calls::default(), apart: Calls::default() }
    }

    /// The earliest time for the next call, if there is one. The end of a call may bring it forward.
    pub fn not_before(&self, purpose: Purpose, is_full: bool) -> Option<Instant> {
        let collect_until = if is_full { None } else { self.main.collect_until() };
        match (purpose, self.rule) {
            (Purpose::Urgent, _) => collect_until,
            (Purpose::Routine, RoutineChecks::FillRoom { gap }) => collect_until.max(self.main.after(gap)),
            (Purpose::Routine, RoutineChecks::KeepApart { gap, .. }) => {
                self.apart.collect_until().max(self.apart.after(gap))
            }
        }
    }

    pub fn begin(&mut self, purpose: Purpose, now: Instant) {
        let calls = self.calls(purpose);
        calls.out += 1;
        calls.latest = Some(now);
    }

    pub fn end(&mut self, purpose: Purpose) {
        self.calls(purpose).out -= 1;
    }

    fn calls(&mut self, purpose: Purpose) -> &mut Calls {
        match (purpose, self.rule) {
            (Purpose::Routine, RoutineChecks::KeepApart { .. }) => &mut self.apart,
            _ => &mut self.main,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Purpose::*, *};

    const GAP: Duration = Duration::from_millis(200);

    #[test]
    fn questions_collect_while_a_call_is_out_unless_they_fill_the_next() {
        let mut spacing = Spacing::new(RoutineChecks::FillRoom { gap: GAP });
        let now = Instant::now();
        assert_eq!(spacing.not_before(Routine, false), None);
        spacing.begin(Urgent, now);
        assert_eq!(spacing.not_before(Urgent, false), Some(now + timing::MAX_COLLECTING));
        assert_eq!(spacing.not_before(Urgent, true), None);
        spacing.end(Urgent);
        assert_eq!(spacing.not_before(Urgent, false), None);
        assert_eq!(spacing.not_before(Routine, true), Some(now + GAP));
    }

    #[test]
    fn calls_that_are_kept_apart_wait_only_for_their_own_kind() {
        let mut spacing = Spacing::new(RoutineChecks::KeepApart { gap: GAP, batch: 100 });
        let now = Instant::now();
        spacing.begin(Routine, now);
        assert_eq!(spacing.not_before(Urgent, false), None);
        assert_eq!(spacing.not_before(Routine, true), Some(now + timing::MAX_COLLECTING));
        spacing.end(Routine);
        spacing.begin(Urgent, now + GAP / 2);
        assert_eq!(spacing.not_before(Routine, false), Some(now + GAP));
    }

    #[test]
    fn routine_checks_get_a_quarter_of_any_quota() {
        let gap = |per_second| RoutineChecks::gap_within(Quota { per_second, burst: 1 });
        assert_eq!([gap(1.0), gap(20.0), gap(1e-300)], [Duration::from_secs(4), GAP, timing::MAX_ROUTINE_GAP]);
    }
}
