//! What pods have claimed on each Node.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::{ids::NodeName, wire::Accelerators};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub accelerators: u32,
    /// Pods other than those of DaemonSets and static pods, which are on every Node.
    pub workloads: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: NodeName,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Accelerators,
}

impl Pod {
    /// The field selector for pods that hold resources.
    pub const ACTIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

    pub fn add_to(&self, usage: &mut HashMap<NodeName, Usage>) {
        let usage = usage.entry(self.spec.node_name.clone()).or_default();
        usage.accelerators = usage.accelerators.saturating_add(self.accelerators());
        let is_per_node =
            self.metadata.owner_references.iter().any(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"));
        usage.workloads += u32::from(!is_per_node);
    }

    /// As the scheduler counts: init containers run one at a time, and sidecars among them keep running.
    fn accelerators(&self) -> u32 {
        let mut sidecars = 0;
        let mut peak = 0;
        for container in &self.spec.init_containers {
            let with_this = container.resources.requests.count().saturating_add(sidecars);
            peak = with_this.max(peak);
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars = with_this;
            }
        }
        self.spec
            .containers
            .iter()
            .map(|container| container.resources.requests.count())
            .fold(sidecars, u32::saturating_add)
            .max(peak)
    }
}
