//! The Kubernetes objects of Kueue, KAI and Volcano.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    groups::{ExportedSwitch, Groups, Names},
    layer_key,
};
use crate::{
    fleet::{member::Member, taints::Toleration, tree::Fleet},
    model::label::Label,
};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
/// A ResourceFlavor's name may have 253 characters.
const LONGEST_FLAVOR_NAME: usize = 240;

/// What sets Kueue's flavors apart, beside the instance type and the zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SplitBy {
    /// A flavor for each capacity reservation or Capacity Block
    Reservation,
}

/// The levels of one Topology. Kueue and KAI drop a Node that lacks a level, so each set of levels needs its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Levels<'a> {
    depth: usize,
    server_label: Option<&'a str>,
}

impl<'a> Levels<'a> {
    /// The Topologies that the Node is in. A Node in an UltraServer is in the one without that level too, as are its
    /// siblings that lack the label.
    fn of(member: &'a Member) -> BTreeSet<Self> {
        let server_label = member.ultra_server.as_ref().map(|server| &*server.label);
        [None, server_label].map(|server_label| Self { depth: member.layers.len(), server_label }).into()
    }

    /// The end of an object's name, such as `3-layers` or `3-layers-gpu-clique`.
    fn suffix(self) -> String {
        match self.server_label.and_then(|label| label.rsplit('/').next()) {
            Some(label) => format!("{}-layers-{}", self.depth, label.replace('.', "-")),
            None => format!("{}-layers", self.depth),
        }
    }

    fn topology_name(self) -> String {
        format!("aws-{}", self.suffix())
    }

    fn topology(self, api_version: &str) -> Value {
        let mut keys: Vec<String> = (1..=self.depth).map(layer_key).collect();
        if let Some(label) = self.server_label {
            keys.push(label.into());
        }
        keys.push("kubernetes.io/hostname".into());
        let levels: Vec<_> = keys.iter().map(|key| json!({ "nodeLabel": key })).collect();
        object(api_version, "Topology", &self.topology_name(), json!({ "levels": levels }))
    }
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    // By this label `kubectl apply --prune` finds the objects of an earlier export.
    let metadata = json!({ "name": name, "labels": { "app.kubernetes.io/managed-by": "aws-ccm" } });
    json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
}

fn topologies(fleet: &Fleet, api_version: &str) -> Vec<Value> {
    let all: BTreeSet<_> = fleet.members().flat_map(Levels::of).collect();
    all.into_iter().map(|levels| levels.topology(api_version)).collect()
}

pub fn kai(fleet: &Fleet) -> Vec<Value> {
    topologies(fleet, "kai.scheduler/v1alpha1")
}

/// The labels that a flavor selects its Nodes by. Their values, in this order, also make its name.
type FlavorLabels<'a> = Vec<(Label, &'a str)>;

/// The Topologies, and the ResourceFlavors that tie each instance type to them. Kueue keeps a job within one flavor,
/// so a type that is in several zones or VPCs has a flavor for each.
pub fn kueue(fleet: &Fleet, split_by: Option<SplitBy>) -> Vec<Value> {
    let mut by_type: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    for member in fleet.members().filter(|member| !member.instance_type.is_empty()) {
        by_type.entry(&member.instance_type).or_default().push(member);
    }
    let mut flavors: BTreeMap<(FlavorLabels<'_>, Levels<'_>), BTreeSet<&Toleration>> = BTreeMap::new();
    for members in by_type.values() {
        let has_several_zones = members.iter().any(|member| member.zone != members[0].zone);
        let has_several_vpcs = members.iter().any(|member| member.vpc != members[0].vpc);
        for member in members {
            let reservation = member.reservation_id.as_deref().filter(|_| split_by == Some(SplitBy::Reservation));
            let mut labels = vec![(Label::InstanceType, &*member.instance_type)];
            // A reservation is in one zone, so its flavor keeps its name when the type comes to another.
            labels.extend(reservation.map(|id| (Label::Reservation, id)));
            labels.extend((has_several_zones && reservation.is_none()).then(|| (member.zone_label(), &*member.zone)));
            labels.extend(member.vpc.as_deref().filter(|_| has_several_vpcs).map(|vpc| (Label::Vpc, vpc)));
            for levels in Levels::of(member) {
                flavors.entry((labels.clone(), levels)).or_default().extend(&member.tolerations);
            }
        }
    }

    let mut names = Names::default();
    let mut objects = topologies(fleet, KUEUE);
    for ((labels, levels), tolerations) in flavors {
        let node_labels: Value = labels.iter().map(|&(label, value)| (label.key(), value)).collect();
        let mut spec = json!({ "nodeLabels": node_labels, "topologyName": levels.topology_name() });
        if !tolerations.is_empty() {
            spec["tolerations"] = json!(tolerations);
        }
        let stem = Vec::from_iter(labels.iter().map(|&(_, value)| value)).join("-");
        let name = names.take_up_to(LONGEST_FLAVOR_NAME, &format!("{stem}-{}", levels.suffix()));
        objects.push(object(KUEUE, "ResourceFlavor", &name, spec));
    }
    objects
}

/// A HyperNode for each switch.
pub fn volcano(fleet: &Fleet) -> Vec<Value> {
    let mut groups = Groups::default();
    for switch in fleet.zones.iter().flat_map(|zone| &zone.switches) {
        groups.add(switch);
    }
    let member = |kind: &str, name: &str| json!({ "type": kind, "selector": { "exactMatch": { "name": name } } });
    let hypernode = |ExportedSwitch { name, tier, nodes, groups }: &ExportedSwitch<'_>| {
        let mut members: Vec<_> = nodes.iter().map(|node| member("Node", node)).collect();
        members.extend(groups.iter().map(|group| member("HyperNode", group)));
        object("topology.volcano.sh/v1alpha1", "HyperNode", name, json!({ "tier": tier, "members": members }))
    };
    groups.all.iter().map(hypernode).collect()
}
