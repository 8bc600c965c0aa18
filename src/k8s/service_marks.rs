//! The annotations that only aws-ccm puts on Services, for `aws-ccm cleanup`.

use std::fmt;

use http::Method;
use k8s_openapi::api::core::v1::Service;
use kube::core::PartialObjectMeta;
use serde::de::IgnoredAny;
use serde_json::json;

use super::SERVICES;
use crate::k8s::{ApiError, Connection};

const OUR_PREFIX: &str = "aws-ccm.k8s.aws/";

/// A Service with the keys of our annotations on it.
pub struct MarkedService {
    namespace: String,
    name: String,
    pub annotations: Vec<String>,
}

pub async fn marked_services(connection: &Connection) -> Result<Vec<MarkedService>, ApiError> {
    let mut marked = Vec::new();
    let keep = |PartialObjectMeta::<Service> { metadata, .. }| {
        let keys = metadata.annotations.unwrap_or_default().into_keys();
        let annotations: Vec<String> = keys.filter(|key| key.starts_with(OUR_PREFIX)).collect();
        if let (Some(namespace), Some(name), false) = (metadata.namespace, metadata.name, annotations.is_empty()) {
            marked.push(MarkedService { namespace, name, annotations });
        }
    };
    connection.list(SERVICES, &[], keep).await?;
    Ok(marked)
}

impl MarkedService {
    /// Goes through the Service's status, as the controller does, and so needs no further right.
    pub async fn unmark(&self, connection: &Connection) -> Result<(), ApiError> {
        let mut patch = json!({});
        for key in &self.annotations {
            patch["metadata"]["annotations"][key] = json!(null);
        }
        let path = format!("/api/v1/namespaces/{}/services/{}/status", self.namespace, self.name);
        let ready = connection.ready().await?;
        match ready.write::<IgnoredAny>(Method::PATCH, &path, "application/merge-patch+json", &patch).await {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for MarkedService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
