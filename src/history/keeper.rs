//! Filling the journal from the Node cache, and writing it to the history. No controller waits for any of this.
//!
//! Say that three Nodes go at 12:00:00, 12:00:10 and 12:00:20. Every replica notes all three. The leader writes the
//! first at once, and the other two at 12:01:00. If it dies in between, the standby that takes over writes them.

use std::{sync::Arc, time::Duration};

use tracing::{debug, warn};

use super::{
    journal::Journal,
    store::{self, StoreError},
};
use crate::{
    clock,
    controllers::Context,
    k8s::{CacheEvent, Connection, NodeCache},
    model::controller::Controller,
    runtime::{
        authority::Authority,
        failure_log::{FailureLog, Feature},
        observed::Observed,
    },
    text::printable,
    timing,
};

/// One replica's part in keeping the history.
pub struct Keeper {
    journal: Arc<Observed<Journal>>,
    connection: Connection,
    authority: Arc<Authority>,
    namespace: String,
}

impl Keeper {
    /// Makes the keeper, which takes notes from now on, whether or not this replica ever leads.
    pub fn new(nodes: &NodeCache, connection: Connection, authority: Arc<Authority>, namespace: String) -> Self {
        let journal = Arc::<Observed<Journal>>::default();
        let observer = journal.clone();
        nodes.observe(move |event| {
            observer.change(|journal| match event {
                CacheEvent::Present(node) => journal.note(node, clock::wall()),
                CacheEvent::Gone(node) => journal.note_gone(node, clock::wall()),
            });
        });
        Self { journal, connection, authority, namespace }
    }

    /// Writes the first record after a quiet period at once, and the others once a period. It runs for ever.
    pub async fn lead(&self, context: &Context) {
        // A new leader's first listing can still show deletions by its predecessor.
        context.nodes.freshness.until_current().await;
        self.journal.change(|journal| journal.is_leading = true);

        let mut failures = FailureLog::new(Feature::History);
        let mut backoff = Duration::ZERO;
        loop {
            self.journal.until(|journal| !journal.unwritten().is_empty()).await;
            let pause = match self.write(context).await {
                Ok(has_written) => {
                    failures.succeeded();
                    backoff = Duration::ZERO;
                    if has_written { timing::HISTORY_PERIOD } else { timing::HISTORY_BACKOFF.first }
                }
                Err(error) => {
                    backoff = timing::HISTORY_BACKOFF.next(backoff);
                    match &error {
                        StoreError::Api(error) if error.status() == Some(409) => debug!("the history has changed"),
                        _ => failures.failed(&error, error.remedy()),
                    }
                    if waits_for_a_person(&error) { timing::RIGHTS_BACKOFF.max } else { backoff }
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Writes what is left, for a leader that is about to hand its Lease over.
    pub async fn finish(&self, context: &Context) {
        let cause = match tokio::time::timeout(timing::HISTORY_LAST_WRITE, self.write(context)).await {
            Ok(Ok(_)) => return,
            // The log has said so already, or the next leader's will.
            Ok(Err(error)) if waits_for_a_person(&error) => return,
            Ok(Err(error)) => printable(&error.to_string()),
            Err(_) => "the API server did not answer in time".into(),
        };
        warn!(cause, "cannot write the last records to the history; a standby may have them");
    }

    /// Merges the unwritten records into the history, and returns whether the ConfigMap was written to.
    async fn write(&self, context: &Context) -> Result<bool, StoreError> {
        let news = self.journal.read(|journal| journal.unwritten().to_vec());
        // An install that stands down leaves the history to the leader on the main Lease.
        let has_written = !news.is_empty()
            && !context.stands_down(Controller::Health)
            && store::add(&self.connection, &self.authority, &self.namespace, &news).await?;
        self.journal.change(|journal| journal.forget(&news));
        Ok(has_written)
    }
}

fn waits_for_a_person(error: &StoreError) -> bool {
    match error {
        StoreError::Api(error) => error.status() == Some(403),
        StoreError::Unreadable(_) => true,
        StoreError::NotLeader(_) => false,
    }
}
