//! The way between a process and the servers. A request that has left arrives, whatever becomes of its sender.

pub mod api_server;
pub mod aws;

use std::{ops::Range, time::Duration};

use tokio::time::Instant;

use crate::{replicas::Process, run::Sim, world::World};

/// A write that has left a process.
pub struct SentWrite {
    pub at: Instant,
    pub description: String,
}

impl Sim {
    /// Carries a request there and back in a task of its own.
    fn carry<T: Send + 'static>(
        &self,
        journey: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send + 'static {
        let sim = self.clone();
        let task = tokio::spawn(async move { sim.failing_on_panic(journey).await });
        async move {
            match task.await {
                Ok(Some(reply)) => reply,
                _ => std::future::pending().await,
            }
        }
    }
}

impl World {
    fn delay(&mut self, millis: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(millis))
    }

    /// Only the holder of its Lease may send anything that changes the cluster or AWS.
    fn check_lease(&mut self, process: &Process, write: &str) {
        if !self.holds_lease(process) {
            self.fail(format!("{} has sent a write without holding the Lease: {write}", process.hostname));
        }
    }

    /// Counts a write that is leaving, and kills its sender if it is the crash point.
    fn count_write(&mut self, process: &Process, write: &str) {
        let description = format!("{}: {write}", process.hostname);
        self.writes.push(SentWrite { at: Instant::now(), description });
        if self.crash_point == Some(self.writes.len()) {
            self.crash(process);
        }
    }
}
