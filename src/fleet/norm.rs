//! What is usual for an instance type. No table says how many devices a Node should have, so its peers do.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    taints::{self, Meaning, Toleration},
    usage::Usage,
};
use crate::model::{devices::Devices, node::Node};

/// What is usual among the initialized Nodes of one instance type.
#[derive(Debug, Default)]
pub struct Norm {
    /// The commonest offer among the Nodes that have any accelerators.
    pub accelerators: Devices,
    pub efa_devices: u32,
    /// The tolerations for the custom taints on more than half of the Nodes, which mark a pool and not a problem.
    pub pool_taints: BTreeSet<Toleration>,
}

impl Norm {
    pub fn of(nodes: &[(&Node, &Usage)]) -> Self {
        let offers = commonest(nodes.iter().map(|(node, usage)| usage.offer(node)).filter(|offer| offer.count() > 0));
        let is_plain = |offer: &&Devices| !offers.iter().any(|other| offer.is_divided_from(other));
        // A plugin that offers 0 EFA devices has failed. A Node without the plugin may well be in a pool without EFA.
        let efa_counts = nodes.iter().map(|(node, _)| node.devices.efa()).filter(|&count| count != Some(0));
        let custom_taints = nodes.iter().flat_map(|(node, _)| taints::repelling(node));
        let mut pool_taints =
            tally(custom_taints.filter(|taint| Meaning::of(taint) == Meaning::Custom).map(Toleration::of));
        pool_taints.retain(|_, count| *count * 2 > nodes.len());
        Self {
            accelerators: offers.iter().filter(is_plain).max_by_key(|offer| offer.count()).cloned().unwrap_or_default(),
            efa_devices: commonest(efa_counts).pop().flatten().unwrap_or(0),
            pool_taints: pool_taints.into_keys().collect(),
        }
    }
}

fn tally<T: Ord>(values: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts
}

/// The values that no other is more common than, in ascending order.
pub fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let counts = tally(values);
    let most = counts.values().copied().max();
    counts.into_iter().filter(|&(_, count)| Some(count) == most).map(|(value, _)| value).collect()
}
