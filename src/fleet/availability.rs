//! Whether a job could start on a Node, if it were empty. Much of that is judged against the other Nodes of its type.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use crate::{
    fleet::usage::{Usage, Usages},
    model::{
        devices::Devices,
        label::Label,
        node::{Node, OUT_OF_SERVICE, Taint},
    },
};

/// Taints that every GPU job tolerates.
const ACCELERATOR_TAINTS: [&str; 7] = [
    "nvidia.com/gpu",
    "amd.com/gpu",
    "habana.ai/gaudi",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "aws.amazon.com/efa",
    "vpc.amazonaws.com/efa",
];
/// How the keys begin of taints that say that a Node is going, or has not yet come.
const DOOMING_TAINTS: [&str; 7] = [
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/",
    "sagemaker.amazonaws.com/node-health-status",
    "aws-ccm.k8s.aws/",
    "node.cloudprovider.kubernetes.io/",
    OUT_OF_SERVICE,
];
/// These follow the Ready condition, with a delay.
const READINESS_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// The prefix of Kubernetes' taints for pressure and the like. Being common makes them no better.
const TROUBLE_TAINTS: &str = "node.kubernetes.io/";

/// What the user has said about the job.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The keys of the taints that it tolerates.
    pub tolerated: Vec<String>,
    /// When it will be over.
    pub until: Option<Timestamp>,
}

/// Why no job can start on a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Obstacle {
    #[strum(to_string = "being deleted")]
    Deleting,
    #[strum(to_string = "uninitialized")]
    Uninitialized,
    #[strum(to_string = "impaired")]
    Impaired,
    #[strum(to_string = "not Ready")]
    NotReady,
    #[strum(to_string = "without accelerators")]
    NoAccelerators,
    #[strum(to_string = "short of accelerators")]
    FewAccelerators,
    #[strum(to_string = "cordoned")]
    Cordoned,
    #[strum(to_string = "tainted {0}")]
    Tainted(String),
    #[strum(to_string = "ending too soon")]
    EndsTooSoon,
}

impl serde::Serialize for Obstacle {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What is usual among the initialized Nodes of one instance type.
#[derive(Debug, Default)]
pub struct Norm {
    devices: Devices,
    /// Those on more than half of them, which mark a pool and not a problem.
    taints: BTreeSet<Toleration>,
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
    fn of(taint: &Taint) -> Self {
        let value = taint.value.clone().filter(|value| !value.is_empty());
        Self {
            key: taint.key.clone(),
            operator: if value.is_some() { "Equal" } else { "Exists" },
            value,
            effect: taint.effect.clone(),
        }
    }
}

/// A device plugin's count stands for the Node, if there is one: DRA may offer the same hardware again.
pub fn devices(node: &Node, usage: Usage) -> Devices {
    if node.devices.count() > 0 { node.devices } else { Devices { dra_devices: usage.offered_by_dra, ..node.devices } }
}

/// The norm of each instance type.
pub fn norms<'a>(nodes: &'a [Node], usages: &Usages) -> BTreeMap<&'a str, Norm> {
    let mut by_type: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| !node.is_uninitialized()) {
        by_type.entry(node.label(Label::InstanceType).unwrap_or_default()).or_default().push(node);
    }
    by_type.into_iter().map(|(instance_type, nodes)| (instance_type, Norm::of(&nodes, usages))).collect()
}

/// The taints that keep pods off the Node.
fn repelling_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| {
        matches!(&*taint.effect, "NoSchedule" | "NoExecute") && !READINESS_TAINTS.contains(&&*taint.key)
    })
}

impl Norm {
    fn of(nodes: &[&Node], usages: &Usages) -> Self {
        let mut device_counts: BTreeMap<Devices, usize> = BTreeMap::new();
        let mut taint_counts: BTreeMap<Toleration, usize> = BTreeMap::new();
        for node in nodes {
            *device_counts.entry(devices(node, usages.get(&node.name).copied().unwrap_or_default())).or_default() += 1;
            for taint in repelling_taints(node) {
                *taint_counts.entry(Toleration::of(taint)).or_default() += 1;
            }
        }
        device_counts.remove(&Devices::default());
        taint_counts.retain(|_, count| *count * 2 > nodes.len());
        Self {
            // Of equally common ones this takes the last, which is the largest.
            devices: device_counts
                .into_iter()
                .max_by_key(|&(_, count)| count)
                .map(|(devices, _)| devices)
                .unwrap_or_default(),
            taints: taint_counts.into_keys().collect(),
        }
    }

    /// Whether a job is taken to tolerate the taint.
    fn tolerates(&self, taint: &Taint, needs: &Needs) -> bool {
        if DOOMING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix)) {
            return false;
        }
        let marks_a_pool = !taint.key.starts_with(TROUBLE_TAINTS) && self.taints.contains(&Toleration::of(taint));
        marks_a_pool || ACCELERATOR_TAINTS.contains(&&*taint.key) || needs.tolerated.contains(&taint.key)
    }

    /// The tolerations that a job is taken to have for this Node.
    pub fn tolerations(&self, node: &Node, needs: &Needs) -> Vec<Toleration> {
        repelling_taints(node).filter(|taint| self.tolerates(taint, needs)).map(Toleration::of).collect()
    }

    /// The first that applies. Those that a scheduler does not know of come first.
    pub fn obstacle(&self, node: &Node, devices: Devices, needs: &Needs) -> Option<Obstacle> {
        let is_accelerated = node.instance_type().is_some_and(has_accelerators);
        let ends_too_soon =
            node.available_until().zip(needs.until).is_some_and(|(available, needed)| available <= needed);
        if node.deleting {
            Some(Obstacle::Deleting)
        } else if node.is_uninitialized() {
            Some(Obstacle::Uninitialized)
        } else if node.faults().next().is_some() {
            Some(Obstacle::Impaired)
        } else if !node.ready {
            Some(Obstacle::NotReady)
        } else if devices.count() == 0 && (is_accelerated || self.devices.count() > 0) {
            Some(Obstacle::NoAccelerators)
        } else if !devices.covers(self.devices) {
            Some(Obstacle::FewAccelerators)
        } else if node.cordoned {
            Some(Obstacle::Cordoned)
        } else if let Some(taint) = repelling_taints(node).find(|taint| !self.tolerates(taint, needs)) {
            Some(Obstacle::Tainted(taint.key.clone()))
        } else if ends_too_soon {
            Some(Obstacle::EndsTooSoon)
        } else {
            None
        }
    }
}

/// By its series, which is the letters before the first digit.
fn has_accelerators(instance_type: &str) -> bool {
    let series = instance_type.split(|c: char| c.is_ascii_digit()).next();
    matches!(series, Some("p" | "g" | "gr" | "trn" | "inf" | "dl"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing;

    /// What stands in the way of the first of three Nodes, when `changed` of them have had the change.
    fn obstacle(changed: usize, change: impl Fn(&mut Value), tolerated: &str) -> Option<String> {
        let mut nodes = [0, 1, 2].map(|_| testing::placed_node_json("n", "ml.p5.48xlarge", "az/nn-1"));
        for node in &mut nodes[..changed] {
            change(node);
        }
        let nodes = nodes.map(|node| testing::node(&node));
        let needs = Needs { tolerated: vec![tolerated.into()], until: None };
        norms(&nodes, &Usages::new())["ml.p5.48xlarge"]
            .obstacle(&nodes[0], nodes[0].devices, &needs)
            .map(|obstacle| obstacle.to_string())
    }

    #[test]
    fn a_taint_counts_unless_it_is_an_accelerators_a_pools_or_tolerated() {
        for (key, effect, tainted, tolerated, counts) in [
            ("team", "NoSchedule", 1, "", true),
            ("team", "NoExecute", 1, "", true),
            ("team", "PreferNoSchedule", 1, "", false),
            ("team", "NoSchedule", 1, "team", false),
            ("team", "NoSchedule", 2, "", false),
            ("nvidia.com/gpu", "NoSchedule", 1, "", false),
            ("node.kubernetes.io/not-ready", "NoSchedule", 1, "", false),
            ("node.kubernetes.io/disk-pressure", "NoSchedule", 3, "", true),
            ("karpenter.sh/disrupted", "NoSchedule", 3, "karpenter.sh/disrupted", true),
            ("aws-ccm.k8s.aws/maintenance", "NoSchedule", 3, "", true),
        ] {
            let found = obstacle(
                tainted,
                |node| node["spec"] = json!({ "taints": [{ "key": key, "effect": effect }] }),
                tolerated,
            );
            assert_eq!(found, counts.then(|| format!("tainted {key}")), "{key}:{effect} on {tainted}");
        }
    }

    #[test]
    fn a_node_needs_the_accelerators_that_are_usual_for_its_type() {
        for (resources, changed, expected) in [
            (json!({ "nvidia.com/gpu": "7" }), 1, Some("short of accelerators")),
            (json!({ "nvidia.com/gpu": "1k" }), 1, None),
            (json!({ "nvidia.com/mig-1g.10gb": "56" }), 1, Some("short of accelerators")),
            (json!({ "nvidia.com/mig-1g.10gb": "56" }), 3, None),
            (json!({ "nvidia.com/gpu": "0" }), 2, Some("without accelerators")),
            (json!({}), 3, Some("without accelerators")),
        ] {
            assert_eq!(
                obstacle(changed, |node| node["status"]["allocatable"] = resources.clone(), "").as_deref(),
                expected,
                "{resources} on {changed}"
            );
        }
    }
}
