//! What pods and DRA claims have taken on each Node, and what DRA offers there.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::{devices::Devices, ids::NodeName, pod::Pod};

/// The DRA drivers whose devices are accelerators, and not network cards or channels.
const ACCELERATOR_DRIVERS: [&str; 3] = ["gpu.nvidia.com", "gpu.amd.com", "neuron.aws.com"];

/// All that a Node's own object does not say about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub requested: Devices,
    /// Pods other than those of DaemonSets and static pods, which are on every Node.
    pub workloads: u32,
    pub offered_by_dra: u32,
}

pub type Usages = BTreeMap<NodeName, Usage>;

/// Adds what the pod takes on its Node.
pub fn add_pod(usages: &mut Usages, pod: &Pod) {
    let Some(node) = pod.node() else { return };
    let usage = usages.entry(node.clone()).or_default();
    usage.requested = usage.requested.plus(pod.requests());
    usage.workloads += u32::from(!pod.is_per_node());
}

/// Some of the devices of one pool.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    spec: SliceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: String,
    node_name: Option<NodeName>,
    pool: Pool,
    devices: Vec<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    allocation: Allocation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: AllocatedDevices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllocatedDevices {
    results: Vec<AllocatedDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AllocatedDevice {
    driver: String,
    pool: String,
    device: String,
    /// A monitor's claim, which leaves the device to others.
    admin_access: bool,
}

/// Adds the accelerators that the slices offer, and those of them that the claims hold.
pub fn add_dra(usages: &mut Usages, slices: &[ResourceSlice], claims: &[ResourceClaim]) {
    let mut pools: BTreeMap<(&str, &str), Vec<&SliceSpec>> = BTreeMap::new();
    for ResourceSlice { spec } in slices.iter().filter(|slice| ACCELERATOR_DRIVERS.contains(&&*slice.spec.driver)) {
        pools.entry((&spec.driver, &spec.pool.name)).or_default().push(spec);
    }
    let mut claimed: BTreeMap<(&str, &str), BTreeSet<&str>> = BTreeMap::new();
    for held in
        claims.iter().flat_map(|claim| &claim.status.allocation.devices.results).filter(|held| !held.admin_access)
    {
        claimed.entry((&held.driver, &held.pool)).or_default().insert(&held.device);
    }

    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    for (pool, mut slices) in pools {
        // A pool that is being replaced has slices of two generations.
        let newest = slices.iter().map(|slice| slice.pool.generation).max();
        slices.retain(|slice| Some(slice.pool.generation) == newest);
        let Some(node) = slices.iter().find_map(|slice| slice.node_name.clone()) else { continue };
        let usage = usages.entry(node).or_default();
        usage.offered_by_dra += count(slices.iter().map(|slice| slice.devices.len()).sum());
        usage.requested.dra_devices += count(claimed.get(&pool).map_or(0, BTreeSet::len));
    }
}
