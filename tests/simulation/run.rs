//! Running one script in a world of its own.

use std::{any::Any, collections::BTreeMap, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::{
    trace::Trace,
    world::{World, faults::Fault},
};

/// The date on which every run begins.
const START: &str = "2026-03-01T00:00:00Z";
/// A controller's futures are large in a build without optimization.
const STACK_BYTES: usize = 32 << 20;

/// A script's handle on its world.
#[derive(Clone)]
pub struct Sim(Arc<Mutex<World>>);

/// What a run that has held has covered.
pub struct Report {
    pub simulated: Duration,
    /// How often each fault has struck.
    pub faults: BTreeMap<Fault, u64>,
    pub digest: u64,
}

/// Why a run has ended early.
pub struct Failure {
    pub seed: u64,
    pub cause: String,
    last_steps: String,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the last steps:\n{}\n\nseed {} has failed: {}", self.last_steps, self.seed, self.cause)
    }
}

/// Runs `script` until it ends or an invariant breaks. It gets a new thread, so that no run affects the next.
pub fn run(seed: u64, script: impl AsyncFnOnce(&Sim) + Send) -> Result<Report, Failure> {
    let on_paused_clock = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, run_here(seed, script))
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, on_paused_clock)
            .unwrap()
            .join()
            .unwrap()
    })
}

async fn run_here(seed: u64, script: impl AsyncFnOnce(&Sim)) -> Result<Report, Failure> {
    fastrand::seed(seed);
    aws_ccm::clock::set_wall(START.parse().unwrap());
    let trace = Trace::start();
    let _logs = trace.capture_logs();
    let sim = Sim(Arc::new(Mutex::new(World::new(seed, trace.clone()))));
    let has_failed = sim.world().has_failed.clone();
    tokio::select! {
        biased;
        () = has_failed.cancelled() => {}
        _ = sim.failing_on_panic(script(&sim)) => {}
        _ = sim.failing_on_panic(sim.tick_for_ever()) => {}
    }
    let mut world = sim.world();
    match world.failure.take() {
        Some(cause) => Err(Failure { seed, cause, last_steps: trace.last_steps() }),
        None => Ok(Report { simulated: trace.elapsed(), faults: world.strikes.clone(), digest: trace.digest() }),
    }
}

impl Sim {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    /// Runs `work`. A panic in it fails the run, which a task's panic would not do by itself.
    pub async fn failing_on_panic<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        outcome.map_err(|panic| self.world().fail(format!("a panic: {}", message_of(&*panic)))).ok()
    }

    /// Lets time pass until the world is as `reached` wants it, and fails the run if that takes longer than `limit`.
    pub async fn within(&self, limit: Duration, what: &str, reached: impl Fn(&World) -> bool) {
        let deadline = Instant::now() + limit;
        while !reached(&self.world()) {
            assert!(Instant::now() < deadline, "waited {limit:?} for {what}");
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Lets this much time pass, and fails the run unless `holds` is true throughout.
    pub async fn throughout(&self, length: Duration, what: &str, holds: impl Fn(&World) -> bool) {
        let end = Instant::now() + length;
        while Instant::now() < end {
            assert!(holds(&self.world()), "expected that {what}");
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// The pauses are uneven, so that the world's steps meet the controllers' periods in every phase.
    async fn tick_for_ever(&self) {
        loop {
            let pause = Duration::from_millis(self.world().rng.u64(100..1500));
            sleep(pause).await;
            self.world().tick(pause);
        }
    }
}

fn message_of(panic: &dyn Any) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
}
