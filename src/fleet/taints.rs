//! What the taints on a Node mean for a job, by their keys.

use crate::model::node::{Node, OUT_OF_SERVICE, Taint};

const ACCELERATOR_KEYS: [&str; 7] = [
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "aws.amazon.com/efa",
    "vpc.amazonaws.com/efa",
];
/// How the keys begin of taints that say that a Node is going, or has not yet come.
const PASSING_PREFIXES: [&str; 12] = [
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "readiness.k8s.io/",
    "nidhogg.uswitch.com/",
    "aws-node-termination-handler/",
    "sagemaker.amazonaws.com/node-health-status",
    "aws-ccm.k8s.aws/",
    "node.cloudprovider.kubernetes.io/",
    OUT_OF_SERVICE,
];
/// How the startup taints of CNIs and CSI drivers end, such as `node.cilium.io/agent-not-ready`.
const STARTUP_SUFFIX: &str = "not-ready";
/// The keys of the taints that follow the Ready condition with a delay. That condition is judged in their place.
const READINESS_KEYS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// What a taint says about its Node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// The Node is still starting, or is on its way out. No job may tolerate that.
    Passing,
    /// The taint says that the Node has accelerators. Every GPU job tolerates that.
    Accelerator,
    /// Kubernetes has found trouble, such as disk pressure. Being common makes that no better.
    Trouble,
    /// The taint is the cluster's own, and may mark a pool.
    Custom,
}

impl Meaning {
    pub fn of(Taint { key, .. }: &Taint) -> Self {
        if key.ends_with(STARTUP_SUFFIX) || PASSING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
            Self::Passing
        } else if ACCELERATOR_KEYS.contains(&&**key) {
            Self::Accelerator
        } else if key.starts_with("node.kubernetes.io/") {
            Self::Trouble
        } else {
            Self::Custom
        }
    }
}

/// The taints that keep pods off the Node.
pub fn repelling(node: &Node) -> impl Iterator<Item = &Taint> {
    let repels = |taint: &&Taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute");
    node.taints.iter().filter(repels).filter(|taint| !READINESS_KEYS.contains(&&*taint.key))
}

/// A toleration for exactly one taint, in Kubernetes' shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Toleration {
    key: String,
    operator: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    effect: String,
}

impl Toleration {
    pub fn of(taint: &Taint) -> Self {
        let value = taint.value.as_deref().map(String::from).filter(|value| !value.is_empty());
        Self {
            key: taint.key.to_string(),
            operator: if value.is_some() { "Equal" } else { "Exists" },
            value,
            effect: taint.effect.to_string(),
        }
    }
}
