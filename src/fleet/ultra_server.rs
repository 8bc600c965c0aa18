//! Which UltraServer a Node is in. Three labels can say so, and they do not all come at once.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{label::Label, node::Node};

/// An UltraServer, and the label that names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct UltraServer {
    pub name: String,
    pub label: String,
}

impl UltraServer {
    /// The UltraServer that the Node's own labels name. NVIDIA's clique wins: it is what the GPUs themselves say, and
    /// one Capacity Block can hold several.
    pub fn on_labels_of(node: &Node) -> Option<Self> {
        clique_of(node).or_else(|| block_of(node))
    }
}

fn named_by(node: &Node, label: Label) -> Option<UltraServer> {
    // GPUs with no links beyond their own instance report a clique of zeros.
    let is_real = |name: &&str| !name.is_empty() && !name.starts_with("00000000-0000-0000-0000-000000000000");
    Some(UltraServer { name: node.label(label).filter(is_real)?.into(), label: label.to_string() })
}

fn clique_of(node: &Node) -> Option<UltraServer> {
    named_by(node, Label::GpuClique)
}

fn block_of(node: &Node) -> Option<UltraServer> {
    named_by(node, Label::UltraServer).or_else(|| named_by(node, Label::CapacityBlock))
}

/// The cliques that the Nodes of each block have reported so far.
#[derive(Default)]
pub struct UltraServers(BTreeMap<UltraServer, BTreeSet<UltraServer>>);

impl UltraServers {
    pub fn new(nodes: &[Node]) -> Self {
        let mut cliques: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (block, clique) in nodes.iter().filter_map(|node| block_of(node).zip(clique_of(node))) {
            cliques.entry(block).or_default().insert(clique);
        }
        Self(cliques)
    }

    /// The Node's UltraServer. A Node whose clique label is late is in its block's clique. If the block has several,
    /// nobody can say in which.
    pub fn of(&self, node: &Node) -> Option<UltraServer> {
        let own = UltraServer::on_labels_of(node)?;
        match self.0.get(&own) {
            None => Some(own),
            Some(cliques) => cliques.first().filter(|_| cliques.len() == 1).cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_node_without_its_clique_joins_that_of_its_block_if_there_is_just_one() {
        let labels = [("one", "a"), ("one", ""), ("two", "b"), ("two", "c"), ("two", ""), ("none", "")];
        let nodes = labels.map(|(block, clique)| {
            let labels = json!({ Label::CapacityBlock.key(): block, Label::GpuClique.key(): clique });
            testing::node(&json!({ "metadata": { "labels": labels } }))
        });
        let servers = UltraServers::new(&nodes);
        let names = nodes.each_ref().map(|node| servers.of(node).map_or("?".into(), |server| server.name));
        assert_eq!(names, ["a", "a", "b", "c", "?", "none"]);
    }
}
