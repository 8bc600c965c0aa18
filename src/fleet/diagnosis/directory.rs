//! The Nodes, indexed once, so that explaining many of them takes no scan for each.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Neighbours, names};
use crate::model::{node::Node, search::host};

/// Finds Nodes by what a person calls them, by their instance, and by their place in the network.
#[derive(Default)]
pub struct Directory<'a> {
    /// Every Node, in the API server's order.
    pub all: &'a [Node],
    by_name: BTreeMap<&'a str, &'a Node>,
    /// The positions in `all` of the Nodes with each host name, instance ID and IP address.
    by_alias: BTreeMap<String, Vec<usize>>,
    /// The Nodes that have layers, sorted by their paths.
    by_path: Vec<(Vec<&'a str>, &'a Node)>,
}

impl<'a> Directory<'a> {
    pub fn new(all: &'a [Node]) -> Self {
        let mut by_alias: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (position, node) in all.iter().enumerate() {
            for alias in aliases(node) {
                by_alias.entry(alias).or_default().push(position);
            }
        }
        let placed = all.iter().filter(|node| node.has_layers());
        let mut by_path: Vec<(Vec<&str>, &Node)> = placed.map(|node| (node.path().collect(), node)).collect();
        by_path.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self { all, by_name: all.iter().map(|node| (&*node.name, node)).collect(), by_alias, by_path }
    }

    /// The Node with that name. If there is none, all Nodes that have it as host name, instance ID or IP address.
    pub fn find(&self, text: &str) -> Vec<&'a Node> {
        let text = names::tidy(text);
        if let Some(&node) = self.by_name.get(&*text) {
            return vec![node];
        }
        let spelled_out = names::host_of_address(&text);
        let alias = text.parse::<IpAddr>().map_or(text, |ip| ip.to_string());
        let positions = [alias, spelled_out].into_iter().filter_map(|alias| self.by_alias.get(&alias));
        BTreeSet::from_iter(positions.flatten()).into_iter().map(|&position| &self.all[position]).collect()
    }

    /// Another Node whose providerID names the same instance.
    pub fn twin_of(&self, node: &Node) -> Option<&'a Node> {
        let id = node.instance_id()?;
        let mut candidates = self.by_alias.get(&**id)?.iter().map(|&position| &self.all[position]);
        candidates.find(|other| other.name != node.name && other.instance_id() == Some(id))
    }

    /// The other Nodes under the deepest of the Node's switches that has any.
    pub fn neighbours_of(&self, node: &Node) -> Option<Neighbours> {
        let path: Vec<&str> = node.path().collect();
        (1..path.len()).rev().find_map(|layer| {
            let others = self.under(&path[..=layer]).filter(|other| other.name != node.name);
            let mut nodes: Vec<_> = others.map(|other| other.name.clone()).collect();
            nodes.sort_unstable();
            (!nodes.is_empty()).then(|| Neighbours { switch: path[layer].into(), layer, nodes })
        })
    }

    fn under(&self, prefix: &[&str]) -> impl Iterator<Item = &'a Node> {
        let first = self.by_path.partition_point(|(path, _)| path.as_slice() < prefix);
        self.by_path[first..].iter().take_while(move |(path, _)| path.starts_with(prefix)).map(|&(_, node)| node)
    }
}

fn aliases(node: &Node) -> BTreeSet<String> {
    let addresses = node.addresses.iter().filter_map(|address| address.address.parse::<IpAddr>().ok());
    let mut aliases: BTreeSet<String> = addresses.chain(node.first_node_ip()).map(|ip| ip.to_string()).collect();
    aliases.insert(host(&node.name).into());
    aliases.extend(names::instance_of(node).map(ToString::to_string));
    aliases
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::label::Label, testing};

    fn node(name: &str, instance: &str, address: &str, layers: [&str; 2]) -> Node {
        let labels = json!({ Label::Layer(1).key(): layers[0], Label::Layer(2).key(): layers[1] });
        testing::node(&json!({
            "metadata": { "name": name, "labels": labels },
            "spec": { "providerID": instance },
            "status": { "addresses": [{ "type": "InternalIP", "address": address }] },
        }))
    }

    fn fleet() -> [Node; 4] {
        [
            node("ip-10-0-0-1.ec2.internal", "i-1", "10.0.0.1", ["top", "left"]),
            node("twin", "i-1", "2001:db8::1", ["top", "left"]),
            node("cousin", "i-3", "10.0.0.3", ["top", "right"]),
            node("stranger", "i-4", "10.0.0.4", ["other", "left"]),
        ]
    }

    #[test]
    fn a_node_is_found_once_by_each_thing_that_a_person_may_call_it() {
        let nodes = fleet();
        let directory = Directory::new(&nodes);
        for (text, meant) in [
            ("node/IP-10-0-0-1", &nodes[..1]),
            ("10.0.0.1", &nodes[..1]),
            ("2001:DB8:0::1", &nodes[1..2]),
            ("i-1", &nodes[..2]),
            ("i-2", &[]),
        ] {
            assert_eq!(directory.find(text), Vec::from_iter(meant), "{text}");
        }
        assert_eq!([0, 2].map(|index| directory.twin_of(&nodes[index])), [Some(&nodes[1]), None]);
    }

    #[test]
    fn neighbours_are_under_the_deepest_switch_that_has_any() {
        let nodes = fleet();
        let directory = Directory::new(&nodes);
        let nearest = |index| directory.neighbours_of(&nodes[index]).map(|found| (found.switch, found.nodes.len()));
        assert_eq!([0, 2, 3].map(nearest), [Some(("left".into(), 1)), Some(("top".into(), 2)), None]);
    }
}
