//! Pods that are bound to a Node from the start.

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Pod(pub Value);

impl Pod {
    pub fn on(node: &str, name: &str) -> Self {
        let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "job" }] });
        Self(json!({ "metadata": { "name": name }, "spec": spec }))
    }

    pub fn owned_by(mut self, kind: &str, name: &str) -> Self {
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        self.0["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true }]);
        self
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = json!(namespace);
        self
    }

    pub fn with_gpus(mut self, gpus: u32) -> Self {
        self.0["spec"]["containers"][0]["resources"] = json!({ "limits": { "nvidia.com/gpu": gpus.to_string() } });
        self
    }
}
