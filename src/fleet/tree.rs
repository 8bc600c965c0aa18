//! The fleet as a tree, from zones down to switches. These types are also the shape of `-o json`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::{availability::Availability, member::Member, ultra_server::UltraServers};
use crate::{
    model::{allowlist::Allowlist, ids::NodeName, label::Label, node::Node, problem::ConditionType, scope::Ignored},
    text::printable,
};

/// All Nodes, in the tree of zones and switches.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    pub zones: Vec<Switch>,
    /// The Nodes that should have layers, and have none.
    pub nodes_without_layers: Vec<Lacking>,
    /// How many Nodes have no layers, and are not expected to have any.
    pub other_nodes: usize,
}

/// A switch in EC2's network or, at layer 0, a zone.
#[derive(Clone, Debug, Serialize)]
pub struct Switch {
    pub name: String,
    pub layer: usize,
    pub totals: Totals,
    /// The totals of each instance type. Accelerators of different types are not alike.
    pub types: BTreeMap<String, Totals>,
    pub switches: Vec<Switch>,
    /// The Nodes that are attached to this switch itself, with the Nodes of an UltraServer adjacent.
    pub nodes: Vec<Member>,
}

/// The sums over all Nodes under a switch.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub nodes: usize,
    pub free_nodes: usize,
    pub accelerators: u64,
    pub free_accelerators: u64,
    /// How many Nodes fail one of EC2's checks.
    pub impaired_nodes: usize,
    /// How many Nodes EC2 will take away.
    pub dated_nodes: usize,
    pub available_until: Option<Timestamp>,
}

/// A Node that should have layers, and has none.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lacking {
    pub name: NodeName,
    pub instance_type: String,
    pub reason: String,
}

impl Totals {
    pub fn of<'a>(members: impl IntoIterator<Item = &'a Member>) -> Self {
        let mut totals = Self::default();
        for member in members {
            totals.add(member);
        }
        totals
    }

    pub fn by_type<'a>(members: impl IntoIterator<Item = &'a Member>) -> BTreeMap<String, Self> {
        let mut types: BTreeMap<String, Self> = BTreeMap::new();
        for member in members {
            types.entry(member.instance_type.clone()).or_default().add(member);
        }
        types
    }

    fn add(&mut self, member: &Member) {
        self.nodes += 1;
        self.free_nodes += usize::from(member.is_free());
        self.accelerators += u64::from(member.accelerators);
        self.free_accelerators += u64::from(member.free_accelerators);
        self.impaired_nodes += usize::from(!member.faults.is_empty());
        self.dated_nodes += usize::from(member.available_until.is_some());
        self.available_until = [self.available_until, member.available_until].into_iter().flatten().min();
    }
}

impl Switch {
    /// Groups members by the name on their path at `layer`.
    fn group(members: Vec<Member>, layer: usize) -> Vec<Self> {
        let mut groups: BTreeMap<String, Vec<Member>> = BTreeMap::new();
        for member in members {
            let name = member.path().nth(layer).cloned().unwrap_or_default();
            groups.entry(name).or_default().push(member);
        }
        groups.into_iter().map(|(name, members)| Self::new(name, layer, members)).collect()
    }

    fn new(name: String, layer: usize, members: Vec<Member>) -> Self {
        let totals = Totals::of(&members);
        let types = Totals::by_type(&members);
        let (mut nodes, below): (Vec<_>, _) = members.into_iter().partition(|member| member.layers.len() == layer);
        nodes.sort_by(|a, b| {
            (&a.ultra_server, &a.instance_type, &a.name).cmp(&(&b.ultra_server, &b.instance_type, &b.name))
        });
        Self { name, layer, totals, types, switches: Self::group(below, layer + 1), nodes }
    }

    /// This switch and all below it, parents first.
    pub fn walk(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.switches.iter().flat_map(Self::walk)))
    }

    /// All Nodes below, with neighbours adjacent.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.walk().flat_map(|switch| &switch.nodes)
    }

    /// The attached Nodes in runs of one type and one UltraServer, or none.
    pub fn runs(&self) -> impl Iterator<Item = &[Member]> {
        self.nodes.chunk_by(|a, b| a.ultra_server == b.ultra_server && a.instance_type == b.instance_type)
    }
}

impl Fleet {
    pub fn new(nodes: &[Node], availability: &Availability<'_>, allowlist: &Allowlist) -> Self {
        let servers = UltraServers::new(nodes);
        let (placed, unplaced): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.has_layers());
        let mut members: Vec<Member> =
            placed.iter().map(|node| Member::new(node, servers.of(node), availability)).collect();
        // A label that is left from a time with several sites must not set its Nodes apart from newer ones.
        if members.iter().filter_map(|member| member.vpc.as_ref()).collect::<BTreeSet<_>>().len() < 2 {
            members.iter_mut().for_each(|member| member.vpc = None);
        }
        let mut lacking: Vec<_> = unplaced.iter().filter_map(|node| Lacking::new(node, allowlist)).collect();
        lacking.sort_by(|a, b| a.name.cmp(&b.name));
        Self { other_nodes: unplaced.len() - lacking.len(), nodes_without_layers: lacking, ..Self::of(members) }
    }

    pub fn of(members: Vec<Member>) -> Self {
        Self { zones: Switch::group(members, 0), ..Self::default() }
    }

    /// The tree of some of the members.
    pub fn only(&self, keep: impl Fn(&Member) -> bool) -> Self {
        Self::of(self.members().filter(|member| keep(member)).cloned().collect())
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.zones.iter().flat_map(Switch::members)
    }

    pub fn totals(&self) -> Totals {
        Totals::of(self.members())
    }
}

impl Lacking {
    fn new(node: &Node, allowlist: &Allowlist) -> Option<Self> {
        if !node.is_ours() && node.ignored != Some(Ignored::HyperPod) {
            return None;
        }
        let kinds = [ConditionType::CloudInitializationBlocked, ConditionType::TopologyUnavailable];
        let reason = match kinds.into_iter().find_map(|kind| node.condition(kind)) {
            Some(condition) => printable(&condition.reason),
            // Its type may not be on its labels yet.
            None if node.is_uninitialized() => "Initializing".into(),
            None if node.lacks_layers(allowlist) => "NotReported".into(),
            None => return None,
        };
        Some(Self {
            name: node.name.clone(),
            instance_type: node.label(Label::InstanceType).unwrap_or_default().into(),
            reason,
        })
    }
}
