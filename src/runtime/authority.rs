//! Whether this process may change anything, asked anew right before every write to Kubernetes or AWS.

use std::{collections::BTreeSet, future::poll_fn, pin::pin, task::Poll};

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{change_log, owner};
use crate::{
    model::change::{Change, PreviewedChange},
    timing,
};

/// What entitles this process to write, or keeps it from writing.
pub enum Authority {
    /// Leader election is off.
    Sole,
    /// The process competes for a Lease, and may write until the instant inside. Checking the clock here, and not a
    /// flag that the election task sets, is what stops a process that wakes from a pause: that task may well run last.
    Leased(Mutex<Option<Instant>>),
    /// A dry run. It remembers the changes that it has logged, because a change that is never made is planned again and
    /// again.
    DryRun(Cache<Change, ()>),
    /// A dry run that collects the changes, to print them at its end.
    Preview(Mutex<BTreeSet<PreviewedChange>>),
}

/// What a writer is to do with a change.
#[derive(Debug, PartialEq, Eq)]
pub enum Permit {
    Proceed,
    /// Carry on as if the write had succeeded.
    Pretend,
}

/// The error for a write by a replica that does not hold the Lease.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this replica does not hold the Lease")]
pub struct NotLeader;

impl Authority {
    pub fn dry_run() -> Self {
        Self::DryRun(Cache::builder().time_to_idle(timing::DRY_RUN_MEMORY).build())
    }

    pub fn permit(&self, change: &Change) -> Result<Permit, NotLeader> {
        match self {
            Self::Sole => Ok(Permit::Proceed),
            Self::Leased(until) if until.lock().is_some_and(|until| Instant::now() < until) => Ok(Permit::Proceed),
            Self::Leased(_) => Err(NotLeader),
            Self::Preview(collected) => {
                let owner = owner::current().unwrap_or_else(|| change.subject.clone());
                collected.lock().insert(PreviewedChange::new(owner, change.clone()));
                Ok(Permit::Pretend)
            }
            Self::DryRun(logged) => {
                logged.get_with_by_ref(change, || change_log::withheld(change));
                Ok(Permit::Pretend)
            }
        }
    }

    /// Runs `request`, but not a step further once the Lease has run out. A request can wait for its credentials after
    /// it was permitted, and the process can be paused meanwhile.
    pub async fn while_leading<T>(&self, request: impl Future<Output = T>) -> Result<T, NotLeader> {
        let mut request = pin!(request);
        poll_fn(
            |context| {
                if self.has_lapsed() { Poll::Ready(Err(NotLeader)) } else { request.as_mut().poll(context).map(Ok) }
            },
        )
        .await
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::DryRun(_) | Self::Preview(_))
    }

    pub fn lease_until(&self, deadline: Option<Instant>) {
        if let Self::Leased(until) = self {
            *until.lock() = deadline;
        }
    }

    /// Whether this process took the Lease and has let it run out.
    pub fn has_lapsed(&self) -> bool {
        matches!(self, Self::Leased(until) if until.lock().is_some_and(|until| until <= Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_still_waiting_when_the_lease_runs_out_goes_no_further() {
        for (wait, outcome) in [(9, Ok("sent")), (11, Err(NotLeader))] {
            let authority = Authority::Leased(Some(Instant::now() + Duration::from_secs(10)).into());
            let request = async {
                tokio::time::sleep(Duration::from_secs(wait)).await;
                "sent"
            };
            assert_eq!(authority.while_leading(request).await, outcome);
        }
    }
}
