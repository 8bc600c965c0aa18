//! The fleet as a tree, from zones down to switches. These types are also the shape of `-o json`.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Add,
};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::pods::Usage;
use crate::{
    model::{allowlist::Allowlist, health::Check, ids::NodeName, label::Label, node::Node, problem::ConditionType},
    text::printable,
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    pub zones: Vec<Switch>,
    /// The Nodes that should have layers.
    pub nodes_without_layers: Vec<Lacking>,
    /// How many have none and are not expected to.
    pub other_nodes: usize,
}

/// A switch in EC2's network or, at layer 0, a zone.
#[derive(Clone, Debug, Serialize)]
pub struct Switch {
    pub name: String,
    pub layer: usize,
    pub totals: Totals,
    pub switches: Vec<Switch>,
    /// Those attached to this switch itself.
    pub nodes: Vec<Member>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub nodes: usize,
    pub free_nodes: usize,
    pub accelerators: u64,
    pub free_accelerators: u64,
    /// Those that fail one of EC2's checks.
    pub impaired_nodes: usize,
    /// Those that EC2 will take away, and when it takes the first.
    pub dated_nodes: usize,
    pub available_until: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: NodeName,
    pub instance_type: String,
    pub zone: String,
    pub layers: Vec<String>,
    pub state: Occupancy,
    pub accelerators: u32,
    pub free_accelerators: u32,
    pub faults: Vec<Check>,
    pub available_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Occupancy {
    Free,
    Partial,
    Busy,
    /// Cordoned, not Ready, uninitialized, being deleted, impaired, or gone too soon.
    Unavailable,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lacking {
    pub name: NodeName,
    pub instance_type: String,
    pub reason: String,
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nodes: self.nodes + other.nodes,
            free_nodes: self.free_nodes + other.free_nodes,
            accelerators: self.accelerators + other.accelerators,
            free_accelerators: self.free_accelerators + other.free_accelerators,
            impaired_nodes: self.impaired_nodes + other.impaired_nodes,
            dated_nodes: self.dated_nodes + other.dated_nodes,
            available_until: [self.available_until, other.available_until].into_iter().flatten().min(),
        }
    }
}

impl Member {
    /// `needed_until` is how long a job needs it.
    pub fn new(node: &Node, usage: Usage, needed_until: Option<Timestamp>) -> Self {
        let faults: Vec<_> = node.faults().collect();
        let available_until = node.available_until();
        let ends_too_soon = available_until.zip(needed_until).is_some_and(|(available, needed)| available <= needed);
        let left = node.accelerators.saturating_sub(usage.accelerators);
        let state = match (node.accelerators, usage) {
            _ if !node.ready || node.cordoned || node.deleting || node.is_uninitialized() => Occupancy::Unavailable,
            _ if !faults.is_empty() || ends_too_soon => Occupancy::Unavailable,
            (0, Usage { workloads: 0, .. }) | (1.., Usage { accelerators: 0, .. }) => Occupancy::Free,
            _ if left > 0 => Occupancy::Partial,
            _ => Occupancy::Busy,
        };
        Self {
            name: node.name.clone(),
            instance_type: node.label(Label::InstanceType).unwrap_or_default().into(),
            zone: node.label(Label::ZoneId).or(node.label(Label::Zone)).unwrap_or("unknown-zone").into(),
            layers: node.layers().map(Into::into).collect(),
            state,
            accelerators: node.accelerators,
            free_accelerators: if state == Occupancy::Unavailable { 0 } else { left },
            faults,
            available_until,
        }
    }

    pub fn is_free(&self) -> bool {
        self.state == Occupancy::Free
    }

    fn totals(&self) -> Totals {
        Totals {
            nodes: 1,
            free_nodes: self.is_free().into(),
            accelerators: self.accelerators.into(),
            free_accelerators: self.free_accelerators.into(),
            impaired_nodes: usize::from(!self.faults.is_empty()),
            dated_nodes: usize::from(self.available_until.is_some()),
            available_until: self.available_until,
        }
    }

    /// The zone, then the layers.
    pub fn path(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.zone).chain(&self.layers)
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
        let switch = |(name, members): (String, Vec<Member>)| {
            let totals = members.iter().map(Member::totals).fold(Totals::default(), Add::add);
            let (mut nodes, below): (Vec<_>, _) = members.into_iter().partition(|member| member.layers.len() == layer);
            nodes.sort_by(|a, b| a.name.cmp(&b.name));
            Self { name, layer, totals, switches: Self::group(below, layer + 1), nodes }
        };
        groups.into_iter().map(switch).collect()
    }

    /// This switch and all below it, parents first.
    pub fn walk(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.switches.iter().flat_map(Self::walk)))
    }

    /// All Nodes below, with neighbours adjacent.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.walk().flat_map(|switch| &switch.nodes)
    }

    /// Follows a chain of switches that have one child each, and returns its end and its names joined.
    pub fn chain(&self) -> (&Self, String) {
        match (&self.switches[..], &self.nodes[..]) {
            ([only], []) => {
                let (end, rest) = only.chain();
                (end, format!("{} / {rest}", self.name))
            }
            _ => (self, self.name.clone()),
        }
    }
}

impl Fleet {
    pub fn new(
        nodes: &[Node],
        usage: &HashMap<NodeName, Usage>,
        allowlist: &Allowlist,
        needed_until: Option<Timestamp>,
    ) -> Self {
        let (placed, unplaced): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.has_layers());
        let members = placed
            .iter()
            .map(|node| Member::new(node, usage.get(&node.name).copied().unwrap_or_default(), needed_until));
        let mut lacking: Vec<_> = unplaced.iter().filter_map(|node| Lacking::new(node, allowlist)).collect();
        lacking.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            other_nodes: unplaced.len() - lacking.len(),
            nodes_without_layers: lacking,
            ..Self::of(members.collect())
        }
    }

    pub fn of(members: Vec<Member>) -> Self {
        Self { zones: Switch::group(members, 0), ..Self::default() }
    }

    pub fn switches(&self) -> impl Iterator<Item = &Switch> {
        self.zones.iter().flat_map(Switch::walk)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.zones.iter().flat_map(Switch::members)
    }

    pub fn totals(&self) -> Totals {
        self.zones.iter().map(|zone| zone.totals).fold(Totals::default(), Add::add)
    }
}

impl Lacking {
    fn new(node: &Node, allowlist: &Allowlist) -> Option<Self> {
        let kinds = [ConditionType::CloudInitializationBlocked, ConditionType::TopologyUnavailable];
        let reason = match kinds.into_iter().find_map(|kind| node.condition(kind)) {
            _ if !node.is_ours() => return None,
            Some(condition) => printable(&condition.reason),
            // Its type is not on its labels yet.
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
