//! The request that a write is sent as.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ALLOCATOR_ANNOTATION, Update, Write};
use crate::model::{node::Node, problem::Condition};

/// The request to the API server that makes a write, with its body.
#[derive(Debug, PartialEq)]
pub enum WriteRequest {
    /// A JSON merge patch of the Node.
    Patch(Value),
    /// A JSON merge patch of the Node's status. A strategic one would merge addresses of the same type into one.
    PatchStatus(Value),
    /// A strategic merge patch of the Node's status, which leaves other owners' conditions alone.
    PatchConditions(Value),
    /// A deletion, with its DeleteOptions.
    Delete(Value),
}

impl Write {
    /// The request that makes this write. It names the version of the Node that it was planned for, and fails on any
    /// other.
    pub fn request(&self, node: &Node, now: Timestamp) -> WriteRequest {
        let version = node.version.to_string();
        let mut patch = json!({ "metadata": { "resourceVersion": version } });
        match self {
            Self::Addresses(addresses) => {
                patch["status"]["addresses"] = json!(addresses);
                WriteRequest::PatchStatus(patch)
            }
            Self::SetCondition(condition) => {
                patch["status"]["conditions"] = json!([condition_patch(condition, node, now)]);
                WriteRequest::PatchConditions(patch)
            }
            Self::ClearCondition(kind) => {
                patch["status"]["conditions"] = json!([{ "type": kind.to_string(), "$patch": "delete" }]);
                WriteRequest::PatchConditions(patch)
            }
            Self::Update(Update { provider_id, labels, tag_labels, annotations, taints }) => {
                for (key, value) in tag_labels {
                    patch["metadata"]["labels"][key] = json!(value);
                }
                for (label, value) in labels {
                    patch["metadata"]["labels"][&*label.key()] = json!(value);
                }
                for (key, value) in annotations {
                    patch["metadata"]["annotations"][key] = json!(value);
                }
                if let Some(provider_id) = provider_id {
                    patch["spec"]["providerID"] = json!(provider_id);
                }
                if let Some(taints) = taints {
                    patch["spec"]["taints"] = json!(taints);
                }
                WriteRequest::Patch(patch)
            }
            Self::PodCidrs(cidrs) => {
                patch["metadata"]["annotations"][ALLOCATOR_ANNOTATION] = Value::Null;
                patch["spec"] = json!({ "podCIDR": cidrs.first(), "podCIDRs": cidrs });
                WriteRequest::Patch(patch)
            }
            Self::Supersede { allocator } => {
                patch["metadata"]["annotations"][ALLOCATOR_ANNOTATION] = json!(allocator);
                WriteRequest::Patch(patch)
            }
            Self::Delete { .. } => {
                WriteRequest::Delete(json!({ "preconditions": { "uid": node.uid, "resourceVersion": version } }))
            }
        }
    }
}

fn condition_patch(condition: &Condition, node: &Node, now: Timestamp) -> Value {
    let now = format!("{now:.0}");
    let mut patch = json!({
        "type": condition.kind.to_string(),
        "status": condition.status.to_string(),
        "reason": condition.reason,
        "message": condition.message,
        "lastHeartbeatTime": now,
    });
    if let Some(since) = condition.since {
        patch["lastTransitionTime"] = json!(format!("{since:.0}"));
    } else if node.condition(condition.kind).is_none_or(|old| old.status != condition.status) {
        patch["lastTransitionTime"] = json!(now);
    }
    patch
}
