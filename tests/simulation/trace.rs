//! What has happened in a run: a digest of every call, and the last steps in words.

use std::{
    collections::VecDeque,
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Level, subscriber::DefaultGuard};
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt};

/// How many steps a failure shows.
const KEPT_STEPS: usize = 60;

/// With `SIMULATION_LOG` set, every step is printed as it happens, and so are the reads and the debug log.
pub static IS_VERBOSE: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SIMULATION_LOG").is_some());

/// The record of one run. Its clones share it.
#[derive(Clone)]
pub struct Trace {
    started: Instant,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    digest: DefaultHasher,
    steps: VecDeque<String>,
}

impl Trace {
    pub fn start() -> Self {
        Self { started: Instant::now(), record: Arc::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Adds a call, and its time, to the digest.
    pub fn call(&self, call: impl Hash) {
        (self.elapsed(), call).hash(&mut self.record.lock().digest);
    }

    pub fn digest(&self) -> u64 {
        self.record.lock().digest.finish()
    }

    pub fn step(&self, step: impl Display) {
        let millis = self.elapsed().as_millis();
        let line =
            format!("{:3}:{:02}.{:03} {:.600}", millis / 60_000, millis / 1000 % 60, millis % 1000, step.to_string());
        if *IS_VERBOSE {
            println!("{line}");
        }
        let steps = &mut self.record.lock().steps;
        if steps.len() == KEPT_STEPS {
            steps.pop_front();
        }
        steps.push_back(line);
    }

    pub fn last_steps(&self) -> String {
        Vec::from(self.record.lock().steps.clone()).join("\n")
    }

    /// Takes in the replicas' log lines as steps, until the guard is dropped.
    pub fn capture_logs(&self) -> DefaultGuard {
        let trace = self.clone();
        let lines = fmt::layer().without_time().with_target(false).with_writer(move || trace.clone());
        let level = if *IS_VERBOSE { Level::DEBUG } else { Level::WARN };
        let filter = Targets::new().with_target("aws_ccm", level).with_target("simulation", Level::ERROR);
        tracing::subscriber::set_default(tracing_subscriber::registry().with(lines).with(filter))
    }
}

impl io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.step(String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
