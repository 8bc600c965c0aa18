//! The fleet in the formats of schedulers and launchers.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::tree::{Fleet, Switch};
use crate::{
    fleet::tree::{Member, Occupancy},
    model::{ids::NodeName, label::Label},
};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn layer_key(number: usize) -> String {
    Label::Layer(u8::try_from(number).unwrap_or(u8::MAX)).to_string()
}

/// For MPI. Ranks fill hosts in order, so neighbouring ranks share switches.
pub fn hostfile(fleet: &Fleet) -> String {
    fleet.members().map(|member| format!("{} slots={}\n", member.name, member.accelerators.max(1))).collect()
}

/// A pod's `affinity`, which confines it to the switches and instance types of the `chosen` Nodes. It rules out the
/// unavailable Nodes there by name, because nothing else keeps a scheduler off an impaired one.
pub fn affinity(chosen: &Fleet, whole: &Fleet, needed_until: Option<Timestamp>) -> Value {
    let mut by_depth: BTreeMap<usize, (BTreeSet<&str>, BTreeSet<&str>)> = BTreeMap::new();
    for member in chosen.members() {
        let (switches, types) = by_depth.entry(member.layers.len()).or_default();
        if let Some(switch) = member.layers.last() {
            switches.insert(switch);
        }
        types.insert(&member.instance_type);
    }
    let among = |key: String, values: &BTreeSet<&str>| json!({ "key": key, "operator": "In", "values": values });
    let mut terms = Vec::new();
    for (depth, (switches, types)) in by_depth {
        let mut expressions = vec![among(layer_key(depth), &switches)];
        if !types.contains("") {
            expressions.push(among(Label::InstanceType.to_string(), &types));
        }
        let is_excluded = |member: &&Member| {
            member.state == Occupancy::Unavailable
                && member.layers.get(depth - 1).is_some_and(|switch| switches.contains(&**switch))
        };
        let exclusion =
            |member: &Member| json!({ "key": "metadata.name", "operator": "NotIn", "values": [member.name] });
        let exclusions: Vec<_> = whole.members().filter(is_excluded).map(exclusion).collect();
        for lasting in ways_to_last(needed_until) {
            let mut term = json!({ "matchExpressions": ([expressions.clone(), lasting].concat()) });
            if !exclusions.is_empty() {
                term["matchFields"] = json!(exclusions);
            }
            terms.push(term);
        }
    }
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } } })
}

/// A Node lasts if it has no date or a later one. Only separate terms can say "or".
fn ways_to_last(needed_until: Option<Timestamp>) -> Vec<Vec<Value>> {
    let Some(until) = needed_until else { return vec![Vec::new()] };
    let key = Label::AvailableUntil.key();
    vec![
        vec![json!({ "key": key, "operator": "DoesNotExist" })],
        vec![json!({ "key": key, "operator": "Gt", "values": [until.as_second().to_string()] })],
    ]
}

fn topology_name(depth: usize) -> String {
    format!("aws-{depth}-layers")
}

/// One Topology for each depth, because Kueue and KAI drop a Node that lacks a level.
fn topologies(fleet: &Fleet, api_version: &str) -> Vec<Value> {
    let depths: BTreeSet<_> = fleet.members().map(|member| member.layers.len()).collect();
    let topology = |depth: usize| {
        let levels: Vec<_> =
            (1..=depth).map(layer_key).chain([HOSTNAME.into()]).map(|key| json!({ "nodeLabel": key })).collect();
        object(api_version, "Topology", &topology_name(depth), json!({ "levels": levels }))
    };
    depths.into_iter().map(topology).collect()
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

pub fn kai(fleet: &Fleet) -> Vec<Value> {
    topologies(fleet, "kai.scheduler/v1alpha1")
}

/// The Topologies, and a ResourceFlavor that ties each instance type to one.
pub fn kueue(fleet: &Fleet) -> Vec<Value> {
    const API: &str = "kueue.x-k8s.io/v1beta2";
    let flavors: BTreeSet<_> = fleet.members().map(|member| (&member.instance_type, member.layers.len())).collect();
    let mut names = Names::default();
    let flavors = flavors.into_iter().filter(|(instance_type, _)| !instance_type.is_empty()).map(|(instance_type, depth)| {
let spec = json!({ "nodeLabels": { Label::InstanceType.key(): instance_type }, "topologyName": topology_name(depth) });
object(API, "ResourceFlavor", &names.claim(&format!("{instance_type}-{depth}-layers")), spec)});
    topologies(fleet, API).into_iter().chain(flavors).collect()
}

/// Hands out names that are unique and legal for both Kubernetes and Slurm.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn claim(&mut self, wish: &str) -> String {
        let plain: String = wish
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .take(56)
            .collect();
        let base = Some(plain.trim_matches('-')).filter(|base| !base.is_empty()).unwrap_or("unnamed");
        let mut candidates = [base.to_owned()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        candidates.find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}

/// A switch as Slurm and Volcano want it: holding Nodes or other switches, but never both.
struct Group<'a> {
    name: String,
    /// Counted upward from 1.
    tier: usize,
    nodes: Vec<&'a NodeName>,
    groups: Vec<String>,
}

/// Appends the groups of `switch`, its own last, and returns the name and tier of that one.
fn flatten<'a>(switch: &'a Switch, names: &mut Names, all: &mut Vec<Group<'a>>) -> (String, usize) {
    let name = names.claim(&switch.name);
    let mut below: Vec<_> = switch.switches.iter().map(|child| flatten(child, names, all)).collect();
    let mut nodes: Vec<_> = switch.nodes.iter().map(|member| &member.name).collect();
    if !below.is_empty() && !nodes.is_empty() {
        let leaf = names.claim(&format!("{name}-nodes"));
        below.push((leaf.clone(), 1));
        all.push(Group { name: leaf, tier: 1, nodes: std::mem::take(&mut nodes), groups: Vec::new() });
    }
    let tier = below.iter().map(|&(_, tier)| tier).max().unwrap_or(0) + 1;
    all.push(Group { name: name.clone(), tier, nodes, groups: below.into_iter().map(|(name, _)| name).collect() });
    (name, tier)
}

/// A `topology.conf` for `topology/tree`. Jobs cannot span separate trees, so several zones get a root.
pub fn slurm(fleet: &Fleet) -> String {
    let mut names = Names::default();
    let mut groups = Vec::new();
    let zones: Vec<_> = fleet.zones.iter().map(|zone| flatten(zone, &mut names, &mut groups).0).collect();
    let line = |Group { name, nodes, groups, .. }: &Group<'_>| match &nodes[..] {
        [] => format!("SwitchName={name} Switches={}\n", groups.join(",")),
        _ => format!("SwitchName={name} Nodes={}\n", nodes.iter().map(|node| &***node).collect::<Vec<_>>().join(",")),
    };
    let root =
        (zones.len() > 1).then(|| Group { name: names.claim("root"), tier: 0, nodes: Vec::new(), groups: zones });
    groups.iter().chain(&root).map(line).collect()
}

/// A HyperNode for each switch.
pub fn volcano(fleet: &Fleet) -> Vec<Value> {
    let mut names = Names::default();
    let mut groups = Vec::new();
    for switch in fleet.zones.iter().flat_map(|zone| &zone.switches) {
        flatten(switch, &mut names, &mut groups);
    }
    let member = |kind: &str, name: &str| json!({ "type": kind, "selector": { "exactMatch": { "name": name } } });
    let hypernode = |Group { name, tier, nodes, groups }: &Group<'_>| {
        let members =
            nodes.iter().map(|node| member("Node", node)).chain(groups.iter().map(|group| member("HyperNode", group)));
        object(
            "topology.volcano.sh/v1alpha1",
            "HyperNode",
            name,
            json!({ "tier": tier, "members": members.collect::<Vec<_>>() }),
        )
    };
    groups.iter().map(hypernode).collect()
}
