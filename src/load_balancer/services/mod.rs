//! Reading and writing Services. The watch fills the `cache`, and so do the replies to the `writer`.

pub mod cache;
pub mod writer;

use k8s_openapi::api::core::v1::Service as WireService;

use super::model::service::{NextAction, Service};
use crate::k8s::{ApiError, Connection, SERVICES};

/// Lists the Services that want a load balancer from a CCM, once.
pub async fn list_served(connection: &Connection) -> Result<Vec<Service>, ApiError> {
    let mut found = Vec::new();
    let keep = |wire: WireService| {
        found.extend(Some(Service::from(wire)).filter(|service| service.next_action() == NextAction::Serve));
    };
    connection.list(SERVICES, &[], keep).await?;
    Ok(found)
}
