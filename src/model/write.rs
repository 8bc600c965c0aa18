//! The changes that we make to a Node, as values, and the patch that each one is sent as.

use std::{collections::BTreeMap, fmt};

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    label::Label,
    node::{Address, Node, Taint, UNINITIALIZED},
    problem::{Condition, ConditionType},
};

/// Set on a Node that awaits its pod CIDRs when an allocator starts, and removed when it gets them.
const ALLOCATOR_ANNOTATION: &str = "aws-ccm.k8s.aws/allocator";

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Addresses(Vec<Address>),
    SetCondition(Condition),
    ClearCondition(ConditionType),
    Update(Update),
    PodCidrs(Vec<IpNet>),
    /// Moves the Node to a new resourceVersion, so that no write by an earlier allocator can still land.
    Supersede {
        allocator: String,
    },
    Delete {
        why: String,
    },
}

/// Changes to metadata and spec, which become visible together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    pub provider_id: Option<String>,
    /// `None` removes the label.
    pub labels: BTreeMap<Label, Option<String>>,
    /// `None` removes the annotation.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// The whole list: taints cannot be patched one by one.
    pub taints: Option<Vec<Taint>>,
}

#[derive(Debug, PartialEq)]
pub enum Request {
    /// A JSON merge patch of the Node.
    Patch(Value),
    /// A JSON merge patch of its status. A strategic one would merge addresses of the same type into one.
    PatchStatus(Value),
    /// A strategic merge patch of its status, which leaves other owners' conditions alone.
    PatchConditions(Value),
    /// DeleteOptions.
    Delete(Value),
}

impl Write {
    /// Whether this write puts `node` into service.
    pub fn releases(&self, node: &Node) -> bool {
        let untaints = |taints: &[Taint]| taints.iter().all(|taint| taint.key != UNINITIALIZED);
        node.is_uninitialized() && matches!(self, Self::Update(Update { taints: Some(taints), .. }) if untaints(taints))
    }

    /// Every request names the version of the Node that it was planned for, and fails on any other.
    pub fn request(&self, node: &Node, now: Timestamp) -> Request {
        let version = node.version.to_string();
        let mut patch = json!({ "metadata": { "resourceVersion": version } });
        match self {
            Self::Addresses(addresses) => {
                patch["status"]["addresses"] = json!(addresses);
                Request::PatchStatus(patch)
            }
            Self::SetCondition(condition) => {
                patch["status"]["conditions"] = json!([condition_patch(condition, node, now)]);
                Request::PatchConditions(patch)
            }
            Self::ClearCondition(kind) => {
                patch["status"]["conditions"] = json!([{ "type": kind.to_string(), "$patch": "delete" }]);
                Request::PatchConditions(patch)
            }
            Self::Update(Update { provider_id, labels, annotations, taints }) => {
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
                Request::Patch(patch)
            }
            Self::PodCidrs(cidrs) => {
                patch["metadata"]["annotations"][ALLOCATOR_ANNOTATION] = Value::Null;
                patch["spec"] = json!({ "podCIDR": cidrs.first(), "podCIDRs": cidrs });
                Request::Patch(patch)
            }
            Self::Supersede { allocator } => {
                patch["metadata"]["annotations"][ALLOCATOR_ANNOTATION] = json!(allocator);
                Request::Patch(patch)
            }
            Self::Delete { .. } => {
                Request::Delete(json!({ "preconditions": { "uid": node.uid, "resourceVersion": version } }))
            }
        }
    }
}

fn condition_patch(condition: &Condition, node: &Node, now: Timestamp) -> Value {
    let now = format!("{now:.0}");
    let mut patch = json!({
        "type": condition.kind.to_string(),
        "status": if condition.holds { "True" } else { "False" },
        "reason": condition.reason,
        "message": condition.message,
        "lastHeartbeatTime": now,
    });
    if node.condition(condition.kind).is_none_or(|old| old.holds != condition.holds) {
        patch["lastTransitionTime"] = json!(now);
    }
    patch
}

/// What the write does, for the log: "set labels ...", "delete it: ...".
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(items: impl Iterator<Item = String>) -> String {
            items.collect::<Vec<_>>().join(", ")
        }
        fn entries(changes: &BTreeMap<impl fmt::Display, Option<String>>) -> String {
            list(changes.iter().map(|(key, value)| match value {
                Some(value) => format!("{key}={value}"),
                None => format!("{key}-"),
            }))
        }
        match self {
            Self::Addresses(addresses) => {
                write!(f, "set addresses [{}]", list(addresses.iter().map(|a| format!("{:?}={}", a.kind, a.address))))
            }
            Self::SetCondition(Condition { kind, holds, reason, .. }) => write!(f, "set {kind}={holds} ({reason})"),
            Self::ClearCondition(kind) => write!(f, "clear {kind}"),
            Self::Update(Update { provider_id, labels, annotations, taints }) => {
                let parts = [
                    provider_id.as_ref().map(|id| format!("providerID {id}")),
                    (!labels.is_empty()).then(|| format!("labels [{}]", entries(labels))),
                    (!annotations.is_empty()).then(|| format!("annotations [{}]", entries(annotations))),
                    taints.as_ref().map(|taints| format!("taints [{}]", list(taints.iter().map(|t| t.key.clone())))),
                ];
                write!(f, "set {}", list(parts.into_iter().flatten()))
            }
            Self::PodCidrs(cidrs) => write!(f, "set pod CIDRs [{}]", list(cidrs.iter().map(IpNet::to_string))),
            Self::Supersede { .. } => write!(f, "set {ALLOCATOR_ANNOTATION}"),
            Self::Delete { why } => write!(f, "delete it: {why}"),
        }
    }
}
