//! What the pods should have been told in the end, and what the history should have.

use std::time::Duration;

use serde_json::{Value, json};

use super::{AFTER_A_ROUTINE_CHECK, Differences, PROMPTLY};
use crate::{
    sandbox::node::{LAYER, Node},
    world::{
        MINUTE, World,
        health::{AVAILABLE_UNTIL, FAULT_CONDITIONS},
    },
};

/// All of this follows from the Nodes, which may take until a routine check to be right.
const AFTER_THE_NODES: Duration = AFTER_A_ROUTINE_CHECK.saturating_add(PROMPTLY);

pub fn compare(world: &World, differences: &mut Differences) {
    for pod in world.asking_pods() {
        let Some(node) = world.api.get("nodes", "", pod["spec"]["nodeName"].as_str().unwrap()) else { continue };
        let expected = annotations_for(&Node(Value::clone(node)));
        let has_them = expected.iter().all(|(key, value)| pod["metadata"]["annotations"][key] == *value);
        differences.expect(
            has_them,
            AFTER_THE_NODES,
            &pod["metadata"]["name"].to_string(),
            &format!("have {expected:?}"),
        );
    }

    let history = world.history();
    for id in 0..world.machines.len() {
        let Some(node) = world.find_node(id) else { continue };
        let pod = format!("job-{id}");
        for fault in FAULT_CONDITIONS.iter().filter(|fault| node.condition(fault).starts_with("True")) {
            let is_warned = world.events(&pod).iter().any(|event| event.contains(fault));
            differences.expect(is_warned, AFTER_THE_NODES, &pod, &format!("have a Warning of {fault}"));
            let is_recorded = history.iter().any(|record| record.node == node.name() && record.faults == [*fault]);
            differences.expect(is_recorded, AFTER_THE_NODES, &node.name(), &format!("have {fault} on record"));
        }
        let tomorrow = (aws_ccm::clock::wall() + MINUTE * 60 * 24).as_second();
        if node.label(AVAILABLE_UNTIL).is_some_and(|date| date.parse::<i64>().unwrap() < tomorrow) {
            let is_warned = world.warnings_on(&pod, "NodeEnding") > 0;
            differences.expect(is_warned, AFTER_THE_NODES, &pod, "have a Warning of its Node's end");
        }
    }

    let leader = world.leader();
    for departure in &world.departures.all {
        let is_owed = !departure.is_recorded && leader.as_ref().is_some_and(|leader| departure.was_seen_by(leader));
        differences.expect(!is_owed, AFTER_THE_NODES, &departure.name, "have its departure on record");
    }
}

/// A value is null for an annotation that should be absent.
fn annotations_for(node: &Node) -> [(&'static str, Value); 3] {
    let zone = node.label("topology.k8s.aws/zone-id");
    let layers: Vec<&str> = (1..).map_while(|number| node.label(&format!("{LAYER}{number}"))).collect();
    let has_a_place = zone.is_some() || !layers.is_empty();
    let zone = zone.or(node.label("topology.kubernetes.io/zone")).unwrap_or_default();
    let path = has_a_place.then(|| [vec![zone], layers].concat().join("/"));
    let mut faults = Vec::from(FAULT_CONDITIONS);
    faults.retain(|fault| !node.condition(fault).is_empty());
    faults.sort_unstable();
    [
        ("aws-ccm.k8s.aws/path", json!(path)),
        (AVAILABLE_UNTIL, json!(node.label(AVAILABLE_UNTIL))),
        ("aws-ccm.k8s.aws/faults", json!((!faults.is_empty()).then(|| faults.join(",")))),
    ]
}
