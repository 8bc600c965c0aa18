//! When the next call of a look-up queue may leave, so that questions share calls and routine checks hold up no Node.

use std::time::Duration;

use tokio::time::Instant;

use crate::{model::quota::Quota, timing};

/// The most that routine checks take of a quota, which the account's other clients need too.
const ROUTINE_SHARE: f64 = 0.25;

/// What a call is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Urgent,
    Routine,
}

/// The call that a queue would make next.
#[derive(Clone, Copy, Debug)]
pub struct NextCall {
    pub purpose: Purpose,
    pub is_full: bool,
    /// When a scarce call can next leave, whose questions depend on this call's answers.
    pub follower_at: Option<Instant>,
}

/// How routine questions get into calls.
#[derive(Clone, Copy, Debug)]
pub enum RoutineChecks {
    /// Routine checks fill the room in urgent calls, and get a call of their own only `gap` after the last of any kind.
    /// This suits an action whose calls are scarce.
    FillRoom { gap: Duration },
    /// Routine checks get calls of their own, `gap` apart and one at a time, with at most `batch` questions. This suits
    /// an action whose replies are large, and would slow an urgent call down.
    KeepApart { gap: Duration, batch: usize },
}

impl RoutineChecks {
    /// Routine checks may use all of the quota.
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
    /// When the queue began to make calls.
    began: Instant,
    main: Calls,
    /// The routine calls, if they are kept apart. All other calls are in `main`.
    apart: Calls,
}

#[derive(Default)]
struct Calls {
    out: usize,
    latest: Option<Instant>,
    /// How long the call that ended last has taken.
    took: Duration,
}

impl Calls {
    /// Until when questions collect for the next call, while one is out.
    fn collect_until(&self) -> Option<Instant> {
        self.latest.filter(|_| self.out > 0).map(|at| at + timing::MAX_COLLECTING)
    }

    /// When questions must stop collecting, so that their call is safely back by `deadline`. It is `None` if a call
    /// that left now would be too late anyway.
    fn last_chance(&self, deadline: Instant, now: Instant) -> Option<Instant> {
        deadline.checked_sub(self.took * 2).filter(|_| now + self.took < deadline)
    }

    fn after(&self, gap: Duration) -> Option<Instant> {
        self.latest.map(|at| at + gap)
    }
}

impl Spacing {
    pub fn new(rule: RoutineChecks, began: Instant) -> Self {
        Self { rule, began, main: Calls::default(), apart: Calls::default() }
    }

    /// The earliest time for the next call, if there is one. The end of a call may bring it forward.
    pub fn not_before(&self, next: NextCall, now: Instant) -> Option<Instant> {
        let collect_until = if next.is_full { None } else { self.main.collect_until() };
        match (next.purpose, self.rule) {
            (Purpose::Urgent, _) => {
                let last_chance = next.follower_at.and_then(|at| self.main.last_chance(at, now));
                collect_until.map(|until| until.min(last_chance.unwrap_or(until)))
            }
            (Purpose::Routine, RoutineChecks::FillRoom { gap }) => {
                let for_the_first = self.began + gap.min(timing::FIRST_ROUTINE_CALL);
                collect_until.max(self.main.after(gap).or(Some(for_the_first)))
            }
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

    pub fn end(&mut self, purpose: Purpose, took: Duration) {
        let calls = self.calls(purpose);
        calls.out -= 1;
        calls.took = took;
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
    const TOOK: Duration = Duration::from_millis(100);

    fn partial(purpose: Purpose) -> NextCall {
        NextCall { purpose, is_full: false, follower_at: None }
    }

    fn full(purpose: Purpose) -> NextCall {
        NextCall { is_full: true, ..partial(purpose) }
    }

    #[test]
    fn the_first_scarce_call_is_left_to_a_waiting_node_for_a_while() {
        let now = Instant::now();
        let spacing = Spacing::new(RoutineChecks::FillRoom { gap: Duration::from_hours(1) }, now);
        assert_eq!(spacing.not_before(partial(Urgent), now), None);
        assert_eq!(spacing.not_before(full(Routine), now), Some(now + timing::FIRST_ROUTINE_CALL));
    }

    #[test]
    fn questions_collect_while_a_call_is_out_unless_they_fill_the_next() {
        let now = Instant::now();
        let mut spacing = Spacing::new(RoutineChecks::FillRoom { gap: GAP }, now);
        spacing.begin(Urgent, now);
        assert_eq!(spacing.not_before(partial(Urgent), now), Some(now + timing::MAX_COLLECTING));
        assert_eq!(spacing.not_before(full(Urgent), now), None);
        spacing.end(Urgent, TOOK);
        assert_eq!(spacing.not_before(partial(Urgent), now), None);
        assert_eq!(spacing.not_before(full(Routine), now), Some(now + GAP));
    }

    #[test]
    fn questions_do_not_collect_when_that_would_make_them_miss_the_call_that_follows() {
        let now = Instant::now();
        let mut spacing = Spacing::new(RoutineChecks::UNLIMITED, now);
        spacing.begin(Urgent, now);
        spacing.end(Urgent, TOOK);
        spacing.begin(Urgent, now);
        let wait = |follower_in| {
            let next = NextCall { follower_at: Some(now + follower_in), ..partial(Urgent) };
            spacing.not_before(next, now).unwrap().saturating_duration_since(now)
        };
        assert_eq!(wait(Duration::from_mins(1)), timing::MAX_COLLECTING, "there is time");
        assert_eq!(wait(TOOK * 5 / 2), TOOK / 2, "until the last chance");
        assert_eq!(wait(TOOK * 3 / 2), Duration::ZERO, "the last chance");
        assert_eq!(wait(TOOK / 2), timing::MAX_COLLECTING, "too late anyway");
    }

    #[test]
    fn calls_that_are_kept_apart_wait_only_for_their_own_kind() {
        let now = Instant::now();
        let mut spacing = Spacing::new(RoutineChecks::KeepApart { gap: GAP, batch: 100 }, now);
        spacing.begin(Routine, now);
        assert_eq!(spacing.not_before(partial(Urgent), now), None);
        assert_eq!(spacing.not_before(full(Routine), now), Some(now + timing::MAX_COLLECTING));
        spacing.end(Routine, TOOK);
        spacing.begin(Urgent, now + GAP / 2);
        assert_eq!(spacing.not_before(partial(Routine), now), Some(now + GAP));
    }

    #[test]
    fn routine_checks_get_a_quarter_of_any_quota() {
        let gap = |per_second| RoutineChecks::gap_within(Quota { per_second, burst: 1 });
        assert_eq!([gap(1.0), gap(20.0), gap(1e-300)], [Duration::from_secs(4), GAP, timing::MAX_ROUTINE_GAP]);
    }
}
