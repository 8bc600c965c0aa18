//! What each Node offers and what is taken there. This is the one place that adds up device plugins and DRA.

use std::collections::BTreeMap;

use crate::model::{devices::Devices, ids::NodeName, node::Node, pod::Pod};

/// All that a Node's own object does not say about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What the Node's pods ask for by resource names.
    pub requested: Devices,
    /// How many pods the Node has, other than DaemonSets' and static pods, which are on every Node.
    pub workloads: u32,
    pub offered_by_dra: Devices,
    /// How many of the Node's accelerators DRA's claims hold, whole or in part.
    pub claimed_by_dra: u32,
    /// Whether one of the Node's DRA devices has a taint that keeps pods off.
    pub has_a_tainted_device: bool,
}

/// The usage of each Node, by its name.
pub type Usages = BTreeMap<NodeName, Usage>;

/// Adds what the pod takes on its Node.
pub fn add_pod(usages: &mut Usages, pod: &Pod) {
    let Some(node) = pod.node() else { return };
    let usage = usages.entry(node.clone()).or_default();
    usage.requested = usage.requested.plus(&pod.requests());
    usage.workloads += u32::from(!pod.is_per_node());
}

impl Usage {
    /// The Node's accelerators. A device plugin's offer stands for the Node, since DRA may offer the same hardware
    /// again.
    pub fn offer(&self, node: &Node) -> Devices {
        if node.devices.count() > 0 { node.devices.accelerators() } else { self.offered_by_dra.accelerators() }
    }

    /// How many accelerators are taken on a Node whose device plugins offer this. Where they offer none, DRA serves
    /// a request by making a claim for it, so the two are the same GPUs.
    pub fn taken(&self, by_plugins: &Devices) -> u32 {
        let requested = by_plugins.taken_by(&self.requested);
        if by_plugins.count() > 0 {
            requested.saturating_add(self.claimed_by_dra)
        } else {
            requested.max(self.claimed_by_dra)
        }
    }
}
