//! The annotations that only aws-ccm puts on Services and pods, for `aws-ccm cleanup`.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    k8s::{ApiError, Connection},
    model::pod::Pod,
};

const OUR_PREFIX: &str = "aws-ccm.k8s.aws/";

/// A Service or a pod with the keys of our annotations on it.
pub struct MarkedObject {
    /// The path of the object's status.
    path: String,
    /// The object's kind and name, such as `Service shop/web`.
    pub title: String,
    pub annotations: Vec<String>,
}

pub async fn marked_services(connection: &Connection) -> Result<Vec<MarkedObject>, ApiError> {
    marked(connection, "Service", "services", "").await
}

/// Lists the pods that have our annotations. Only a pod that asks gets any, so no other is read.
pub async fn marked_pods(connection: &Connection) -> Result<Vec<MarkedObject>, ApiError> {
    marked(connection, "Pod", "pods", Pod::ASKS_FOR_NODE_INFO).await
}

async fn marked(
    connection: &Connection,
    kind: &str,
    resource: &str,
    selector: &str,
) -> Result<Vec<MarkedObject>, ApiError> {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    let mut marked = Vec::new();
    let keep = |Object { metadata }| {
        let keys = metadata.annotations.unwrap_or_default().into_keys();
        let annotations: Vec<String> = keys.filter(|key| key.starts_with(OUR_PREFIX)).collect();
        if let (Some(namespace), Some(name), false) = (metadata.namespace, metadata.name, annotations.is_empty()) {
            let path = format!("/api/v1/namespaces/{namespace}/{resource}/{name}/status");
            marked.push(MarkedObject { path, title: format!("{kind} {namespace}/{name}"), annotations });
        }
    };
    connection.list(&format!("/api/v1/{resource}"), &[("labelSelector", selector)], keep).await?;
    Ok(marked)
}

impl MarkedObject {
    /// Removes our annotations through the object's status, as the controllers write them, and so needs no further
    /// right.
    pub async fn unmark(&self, connection: &Connection) -> Result<(), ApiError> {
        let mut patch = json!({});
        for key in &self.annotations {
            patch["metadata"]["annotations"][key] = json!(null);
        }
        let ready = connection.ready().await?;
        match ready.write::<IgnoredAny>(Method::PATCH, &self.path, "application/merge-patch+json", &patch).await {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}
