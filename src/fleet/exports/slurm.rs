//! Slurm's two topology files.

use std::{collections::BTreeMap, num::NonZeroUsize};

use serde::Serialize;

use super::groups::{Groups, Names};
use crate::{
    fleet::{norm, tree::Fleet, ultra_server::UltraServer},
    model::ids::NodeName,
};

/// One entry of `topology.yaml`. It is a struct because Slurm wants the key `topology` first, and a JSON map would sort
/// its keys.
#[derive(Serialize)]
pub struct Topology {
    topology: &'static str,
    cluster_default: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Tree>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<Blocks>,
}

#[derive(Serialize)]
struct Tree {
    switches: Vec<TreeSwitch>,
}

#[derive(Serialize)]
struct TreeSwitch {
    switch: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    children: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    nodes: String,
}

#[derive(Serialize)]
struct Blocks {
    block_sizes: Vec<usize>,
    blocks: Vec<Block>,
}

#[derive(Serialize)]
struct Block {
    block: String,
    nodes: String,
}

fn host_list(nodes: &[&NodeName]) -> String {
    nodes.iter().map(|node| node.to_string()).collect::<Vec<_>>().join(",")
}

/// The switches of Slurm's tree. Jobs cannot span separate trees, so several zones get a root.
fn switches(fleet: &Fleet) -> Vec<TreeSwitch> {
    let mut groups = Groups::default();
    let zones: Vec<_> = fleet.zones.iter().map(|zone| groups.add(zone)).collect();
    if zones.len() > 1 {
        groups.add_root(zones);
    }
    groups
        .all
        .into_iter()
        .map(|group| TreeSwitch {
            switch: group.name,
            children: group.groups.join(","),
            nodes: host_list(&group.nodes),
        })
        .collect()
}

/// A `topology.conf` for `topology/tree`.
pub fn conf(fleet: &Fleet) -> String {
    let line = |TreeSwitch { switch, children, nodes }| {
        if nodes.is_empty() {
            format!("SwitchName={switch} Switches={children}\n")
        } else {
            format!("SwitchName={switch} Nodes={nodes}\n")
        }
    };
    switches(fleet).into_iter().map(line).collect()
}

/// A `topology.yaml`: the tree as the default, and a block for each UltraServer.
pub fn yaml(fleet: &Fleet, servers: &Servers<'_>) -> Vec<Topology> {
    let mut all = vec![Topology {
        topology: "aws",
        cluster_default: true,
        tree: Some(Tree { switches: switches(fleet) }),
        block: None,
    }];
    if let Some(blocks) = servers.blocks() {
        all.push(Topology { topology: "ultraservers", cluster_default: false, tree: None, block: Some(blocks) });
    }
    all
}

/// The UltraServers of a fleet, and the base size of the blocks that they make.
pub struct Servers<'a> {
    /// The UltraServers with their Nodes. They are in the order of the tree, because Slurm pairs adjacent blocks into
    /// larger ones.
    all: Vec<(&'a UltraServer, Vec<&'a NodeName>)>,
    pub base_size: usize,
}

impl<'a> Servers<'a> {
    /// Finds the fleet's blocks. Without a `base_size` it takes the commonest size, so that one UltraServer that is
    /// still joining changes nothing.
    pub fn of(fleet: &'a Fleet, base_size: Option<NonZeroUsize>) -> Self {
        let mut all: Vec<(&UltraServer, Vec<&NodeName>)> = Vec::new();
        let mut positions = BTreeMap::new();
        for member in fleet.members() {
            let Some(server) = &member.ultra_server else { continue };
            let position = *positions.entry(server).or_insert_with(|| {
                all.push((server, Vec::new()));
                all.len() - 1
            });
            all[position].1.push(&member.name);
        }
        let usual_size = || norm::commonest(all.iter().map(|(_, nodes)| nodes.len())).pop().unwrap_or(1);
        Self { base_size: base_size.map_or_else(usual_size, NonZeroUsize::get), all }
    }

    /// The UltraServers that get no block, each with its number of Nodes. Slurm wants no block under the base size.
    pub fn too_small(&self) -> impl Iterator<Item = (&str, usize)> {
        let sizes = self.all.iter().map(|(server, nodes)| (&*server.name, nodes.len()));
        sizes.filter(|&(_, size)| size < self.base_size)
    }

    fn blocks(&self) -> Option<Blocks> {
        let mut names = Names::default();
        let large_enough = self.all.iter().filter(|(_, nodes)| nodes.len() >= self.base_size);
        let blocks: Vec<Block> = large_enough
            .map(|(server, nodes)| Block { block: names.take(&server.name), nodes: host_list(nodes) })
            .collect();
        let doublings = blocks.len().checked_ilog2()?;
        Some(Blocks { block_sizes: (0..=doublings).map(|times| self.base_size << times).collect(), blocks })
    }
}
