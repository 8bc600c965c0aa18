//! Writing a Service's finalizer, status and events.

use http::Method;
use tracing::warn;

use super::{WireService, cache::ServiceCache};
use crate::{
    k8s::{Connection, Events, WriteError},
    load_balancer::model::service::{Service, ServiceWrite},
    model::{change::Importance, problem::Event},
    runtime::{authority::Authority, change_log},
    text::printable,
};

/// Writes to Services while this replica leads.
pub struct ServiceWriter<'a> {
    pub connection: &'a Connection,
    pub cache: &'a ServiceCache,
    pub authority: &'a Authority,
    pub events: &'a Events,
}

impl ServiceWriter<'_> {
    /// Makes the write. Returns the Service as it is afterwards, or `None` if it is gone or this is a dry run.
    pub async fn apply(&self, service: &Service, write: &ServiceWrite) -> Result<Option<Service>, WriteError> {
        let change = write.describe(service);
        if service.is_gone {
            return Ok(None);
        }
        let Some(ready) = self.connection.ready_for::<WriteError>(&change, self.authority).await? else {
            return Ok(None);
        };
        let path = format!("/api/v1/namespaces/{}/services/{}/status", service.namespace, service.name);
        let (kind, patch) = ("application/strategic-merge-patch+json", write.patch(service));
        let written = match ready.write::<WireService>(Method::PATCH, &path, kind, &patch).await {
            Err(error) if error.status() == Some(404) && *write != ServiceWrite::AddFinalizer => return Ok(None),
            outcome => Service::from(outcome?),
        };
        // After a release that has deleted the Service, the reply is its last stored version, with the finalizer.
        if *write != ServiceWrite::Release {
            self.cache.store(written.clone(), false);
        }
        let importance = if *write == ServiceWrite::AddFinalizer { Importance::Detail } else { Importance::Normal };
        change_log::made(&change, importance);
        Ok(Some(written))
    }

    /// Records and logs a warning, once for as long as it holds.
    pub fn warn(&self, service: &Service, event: &Event) {
        let event = Event { message: printable(&format!("{:.1000}", event.message)), ..event.clone() };
        if self.events.record(service.reference(), &event) {
            warn!(reason = event.reason, "{}", event.message);
        }
    }

    /// Records a step of progress, each time that it happens. A dry run makes no progress, and so records none.
    pub fn report(&self, service: &Service, reason: &str, message: &str) {
        if !self.authority.is_dry_run() {
            self.events.record_again(service.reference(), &Event::normal(reason, message));
        }
    }
}
