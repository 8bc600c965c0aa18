//! Finding the Services that the Go CCM would give a load balancer, since we will not.

use k8s_openapi::api::core::v1::Service;

use super::{ApiError, Connection};

pub struct LoadBalancer {
    /// As `namespace/name`.
    pub name: String,
    pub has_address: bool,
}

pub async fn unserved_load_balancers(connection: &Connection) -> Result<Vec<LoadBalancer>, ApiError> {
    let mut found = Vec::new();
    let check = |Service { metadata, spec, status }: Service| {
        let spec = spec.unwrap_or_default();
        let annotations = metadata.annotations.unwrap_or_default();
        let kind = annotations.get("service.beta.kubernetes.io/aws-load-balancer-type");
        let delegated =
            spec.load_balancer_class.is_some() || kind.is_some_and(|kind| kind == "external" || kind == "nlb-ip");
        if spec.type_.as_deref() == Some("LoadBalancer") && !delegated {
            found.push(LoadBalancer {
                name: format!("{}/{}", metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()),
                has_address: status
                    .and_then(|status| status.load_balancer?.ingress)
                    .is_some_and(|ingress| !ingress.is_empty()),
            });
        }
    };
    connection.list("/api/v1/services", &[], check).await?;
    Ok(found)
}
