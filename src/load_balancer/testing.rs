//! Fixtures for the tests of load balancers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as wire;
use serde_json::{Value, json};

use super::{
    model::service::{ANNOTATION_PREFIX, Service},
    spec::names::ClusterTag,
};

pub const NLB: (&str, &str) = ("type", "nlb");

pub fn cluster() -> ClusterTag {
    ClusterTag { id: "prod".into(), is_legacy: false }
}

/// A Service with one port, 443 to 31443, unless `spec` has others. The keys of `annotations` lack their prefix.
pub fn service(annotations: &[(&str, &str)], mut spec: Value) -> Service {
    spec["type"] = json!("LoadBalancer");
    if spec["ports"].is_null() {
        spec["ports"] = json!([{ "name": "https", "port": 443, "nodePort": 31443 }]);
    }
    let annotations: BTreeMap<_, _> =
        annotations.iter().map(|(key, value)| (format!("{ANNOTATION_PREFIX}{key}"), value)).collect();
    let metadata = json!({
        "namespace": "ingress-nginx", "name": "web-front", "uid": "0f8fad5b-d9cb-469f-a165-70867728950e",
        "annotations": annotations,
    });
    serde_json::from_value::<wire::Service>(json!({ "metadata": metadata, "spec": spec })).unwrap().into()
}
