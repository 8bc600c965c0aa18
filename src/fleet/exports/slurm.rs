//! Slurm's two topology files.

use serde::Serialize;

use super::groups::{Groups, Names};
use crate::{
    fleet::{member::UltraServer, tree::Fleet},
    model::ids::NodeName,
};

/// Slurm wants `topology` first, so these are structs: a JSON map would sort its keys.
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

/// Jobs cannot span separate trees, so several zones get a root.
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
pub fn yaml(fleet: &Fleet) -> Vec<Topology> {
    let mut all = vec![Topology {
        topology: "aws",
        cluster_default: true,
        tree: Some(Tree { switches: switches(fleet) }),
        block: None,
    }];
    if let Some(blocks) = blocks(fleet) {
        all.push(Topology { topology: "ultraservers", cluster_default: false, tree: None, block: Some(blocks) });
    }
    all
}

/// In the order of the tree, because Slurm pairs adjacent blocks into larger ones.
fn blocks(fleet: &Fleet) -> Option<Blocks> {
    let mut servers: Vec<(&UltraServer, Vec<&NodeName>)> = Vec::new();
    for member in fleet.members() {
        let Some(server) = &member.ultra_server else { continue };
        match servers.iter_mut().rfind(|(other, _)| *other == server) {
            Some((_, nodes)) => nodes.push(&member.name),
            None => servers.push((server, vec![&member.name])),
        }
    }
    // No block may be smaller than the base size.
    let base = servers.iter().map(|(_, nodes)| nodes.len()).min()?;
    let mut names = Names::default();
    Some(Blocks {
        block_sizes: (0..=servers.len().ilog2()).map(|doublings| base << doublings).collect(),
        blocks: servers
            .iter()
            .map(|(server, nodes)| Block { block: names.claim(&server.name), nodes: host_list(nodes) })
            .collect(),
    })
}
