//! How a run ends. The faults stop, nothing is edited, and the controllers must bring all into line by themselves.
//!
//! What is expected is worked out from the world alone. Each difference has a time that it may last, so that a lost
//! retry is not hidden by the next periodic check. Then a fresh start on the same world must find nothing to write.

mod balancers;
mod jobs;
mod nodes;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    run::Sim,
    world::{MINUTE, SECOND, World},
};

/// How long it may take to act on what is known, or can be asked at once. It allows for a change of leader.
const PROMPTLY: Duration = Duration::from_mins(2);
/// How long it may take when a denial is remembered, or a backoff has grown: each lasts up to five minutes.
const AFTER_A_BACKOFF: Duration = Duration::from_mins(8);
/// How long it may take when only a routine check can show it, or a grace period has to pass.
const AFTER_A_ROUTINE_CHECK: Duration = Duration::from_mins(18);

/// Something that is not as it should be.
struct Difference {
    what: String,
    /// For how long after the faults have stopped it may remain.
    may_last: Duration,
}

/// The differences that have been found.
#[derive(Default)]
struct Differences(Vec<Difference>);

impl Differences {
    fn of(world: &World) -> Vec<Difference> {
        let mut differences = Self::default();
        nodes::compare(world, &mut differences);
        jobs::compare(world, &mut differences);
        balancers::compare(world, &mut differences);
        differences.0
    }

    /// Notes that `subject` should be as `expectation` says, unless it is.
    fn expect(&mut self, holds: bool, may_last: Duration, subject: &str, expectation: &str) {
        if !holds {
            self.0.push(Difference { what: format!("{subject} should {expectation}"), may_last });
        }
    }
}

impl World {
    /// Fails the run if a write has been sent since `time`.
    fn expect_no_write_since(&mut self, time: Instant, when: &str) {
        if let Some(write) = self.writes.iter().find(|write| write.at > time) {
            self.fail(format!("{when}, there was a write by {}", write.description));
        }
    }
}

impl Sim {
    /// Stops the faults, and waits until all is as it should be. It needs an install with every controller.
    pub async fn converge(&self) {
        self.world().calm_down();
        self.within(MINUTE * 15, "the world to come to rest", World::is_at_rest).await;
        // A step that was under way may have brought a fault with it.
        self.world().calm_down();
        let calm_since = Instant::now();
        loop {
            let differences = Differences::of(&self.world());
            if differences.is_empty() {
                return;
            }
            for Difference { what, may_last } in differences {
                if calm_since.elapsed() > may_last {
                    self.world().fail(format!("{may_last:?} after the faults stopped, {what}"));
                }
            }
            sleep(SECOND * 10).await;
        }
    }

    /// Waits until there has been no write for `quiet`. Then every process starts afresh, and must write nothing for
    /// the time of `watched`.
    pub async fn check_fresh_start(&self, quiet: Duration, watched: Duration) {
        let deadline = Instant::now() + quiet + AFTER_A_BACKOFF;
        while Instant::now() < deadline && self.world().writes.last().is_some_and(|write| write.at.elapsed() < quiet) {
            sleep(SECOND * 10).await;
        }
        self.world().expect_no_write_since(Instant::now() - quiet, "long after all was as it should be");

        let restarted = Instant::now();
        self.world().restart_every_process();
        sleep(watched).await;
        let world = &mut *self.world();
        world.expect_no_write_since(restarted, "after a fresh start");
        for Difference { what, .. } in Differences::of(world) {
            world.fail(format!("after a fresh start, {what}"));
        }
    }
}
