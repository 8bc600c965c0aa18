//! Reading and writing Services. The watch fills the `cache`, and so do the replies to the `writer`.

pub mod cache;
pub mod marks;
pub mod writer;

use crate::{
    k8s::client::{connection::Connection, error::ApiError},
    model::service::{Duty, Service},
};

const SERVICES: &str = "/api/v1/services";

/// One listing of the Services that want a load balancer from a CCM.
pub async fn list_load_balancers(connection: &Connection) -> Result<Vec<Service>, ApiError> {
    let mut found = Vec::new();
    let keep = |wire: WireService| {
        let service = Service::from(wire);
        if service.duty() == Duty::Serve {
            found.push(service);
        }
    };
    connection.list(SERVICES, &[], keep).await?;
    Ok(found)
}

type WireService = k8s_openapi::api::core::v1::Service;
