//! Looking for what was changed by hand.
//!
//! When a Node arrives, the shared listings are read again, and each Service is compared with those. That costs no
//! call for a Service that is as it should be. A routine check also reads each NLB's listeners and members.

use tokio::time::Instant;

use super::{Shared, listings};
use crate::{load_balancer::account::ListingKind, timing};

pub async fn run(shared: &Shared<'_>) {
    loop {
        let routine_is_due = *shared.routine_check.lock() + timing::BALANCER_CHECK_PERIOD;
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(routine_is_due) => *shared.routine_check.lock() = Instant::now(),
            _ = shared.hosts.arrivals.take() => refresh_shared_listings(shared).await,
        }
        // A Service that is failing reads AWS afresh at each try, and keeps its backoff.
        for name in shared.states.ready() {
            shared.services.news.put(&name);
        }
        shared.rule_news.put(&());
        tokio::time::sleep(timing::MIN_BALANCER_CHECK_GAP).await;
    }
}

/// Reads the listings that the healthy Services depend on. A listing that fails stays as it was, until the next check.
async fn refresh_shared_listings(shared: &Shared<'_>) {
    let ready = shared.states.ready();
    let Some(vpc) = shared.hosts.vpc().ok().filter(|_| !ready.is_empty()) else { return };
    let mut wanted = vec![ListingKind::SecurityGroups];
    shared.listings.read(|account| {
        wanted.extend(ready.iter().any(|name| account.clbs.get(name).is_some()).then_some(ListingKind::Clbs));
        wanted.extend(ready.iter().any(|name| account.nlbs.get(name).is_some()).then_some(ListingKind::TargetGroups));
    });
    listings::refresh(shared, vpc, &wanted, shared.hosts.changed()).await;
}
