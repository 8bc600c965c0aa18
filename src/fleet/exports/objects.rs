//! The Kubernetes objects of Kueue, KAI and Volcano.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    groups::{Group, Groups, Names},
    layer_key,
};
use crate::{
    fleet::{availability::Toleration, member::Member, tree::Fleet},
    model::label::Label,
};

const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

/// The levels of one Topology. Kueue and KAI drop a Node that lacks a level, so each set of levels needs its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Levels<'a> {
    depth: usize,
    server_label: Option<&'a str>,
}

impl<'a> Levels<'a> {
    /// A Node in an UltraServer is in the Topology without that level too, as are its siblings that lack the label.
    fn of(member: &'a Member) -> BTreeSet<Self> {
        let server_label = member.ultra_server.as_ref().map(|server| &*server.label);
        [None, server_label].map(|server_label| Self { depth: member.layers.len(), server_label }).into()
    }

    /// Such as `3-layers` or `3-layers-gpu-clique`.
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
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

fn topologies(fleet: &Fleet, api_version: &str) -> Vec<Value> {
    let all: BTreeSet<_> = fleet.members().flat_map(Levels::of).collect();
    all.into_iter().map(|levels| levels.topology(api_version)).collect()
}

pub fn kai(fleet: &Fleet) -> Vec<Value> {
    topologies(fleet, "kai.scheduler/v1alpha1")
}

/// The Topologies, and the ResourceFlavors that tie each instance type to them.
pub fn kueue(fleet: &Fleet) -> Vec<Value> {
    let mut flavors: BTreeMap<(&str, Levels<'_>), BTreeSet<&Toleration>> = BTreeMap::new();
    for member in fleet.members().filter(|member| !member.instance_type.is_empty()) {
        for levels in Levels::of(member) {
            flavors.entry((&member.instance_type, levels)).or_default().extend(&member.tolerations);
        }
    }

    let mut names = Names::default();
    let mut objects = topologies(fleet, KUEUE);
    for ((instance_type, levels), tolerations) in flavors {
        let labels = json!({ Label::InstanceType.key(): instance_type });
        let mut spec = json!({ "nodeLabels": labels, "topologyName": levels.topology_name() });
        if !tolerations.is_empty() {
            spec["tolerations"] = json!(tolerations);
        }
        objects.push(object(
            KUEUE,
            "ResourceFlavor",
            &names.claim(&format!("{instance_type}-{}", levels.suffix())),
            spec,
        ));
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
    let hypernode = |Group { name, tier, nodes, groups }: &Group<'_>| {
        let mut members: Vec<_> = nodes.iter().map(|node| member("Node", node)).collect();
        members.extend(groups.iter().map(|group| member("HyperNode", group)));
        object("topology.volcano.sh/v1alpha1", "HyperNode", name, json!({ "tier": tier, "members": members }))
    };
    groups.all.iter().map(hypernode).collect()
}
