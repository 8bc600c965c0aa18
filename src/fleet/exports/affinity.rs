//! The part of a pod's spec that takes it to the Nodes of a fit.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::layer_key;
use crate::{
    fleet::{availability::Needs, member::Member, tree::Fleet},
    model::{
        label::Label,
        selector::{Operator, Requirement, Selector},
    },
};

/// What the Nodes of one term have in common. A term cannot say "this label or that one".
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape<'a> {
    zone_id: Option<&'a str>,
    depth: usize,
    server_label: Option<&'a str>,
}

impl<'a> Shape<'a> {
    fn of(member: &'a Member) -> Self {
        Self {
            zone_id: member.has_zone_id.then_some(&member.zone),
            depth: member.layers.len(),
            server_label: member.ultra_server.as_ref().map(|server| &*server.label),
        }
    }
}

/// `affinity` and `tolerations`. It names switches and not Nodes, so that a job outlives the loss of one Node.
pub fn pod_spec(chosen: &Fleet, whole: &Fleet, selector: &Selector, needs: &Needs) -> Value {
    let mut by_shape: BTreeMap<Shape<'_>, Vec<&Member>> = BTreeMap::new();
    for member in chosen.members() {
        by_shape.entry(Shape::of(member)).or_default().push(member);
    }

    let mut terms = Vec::new();
    for (shape, members) in &by_shape {
        let place = [&requirements(shape, members), selector.requirements()].concat();
        let exclusions = exclusions(members, whole);
        for lasting in ways_to_last(needs.until) {
            let mut term = json!({ "matchExpressions": ([place.clone(), lasting].concat()) });
            if !exclusions.is_empty() {
                term["matchFields"] = json!(exclusions);
            }
            terms.push(term);
        }
    }
    let required = json!({ "nodeSelectorTerms": terms });
    let mut spec =
        json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } } });
    let tolerations: BTreeSet<_> = chosen.members().flat_map(|member| &member.tolerations).collect();
    if !tolerations.is_empty() {
        spec["tolerations"] = json!(tolerations);
    }
    spec
}

fn requirements(shape: &Shape<'_>, members: &[&Member]) -> Vec<Requirement> {
    let switches: BTreeSet<&String> = members.iter().filter_map(|member| member.layers.last()).collect();
    let types: BTreeSet<&str> = members.iter().map(|member| &*member.instance_type).collect();
    let mut all = vec![Requirement::new(layer_key(shape.depth), Operator::In, switches)];
    if let Some(zone_id) = shape.zone_id {
        all.push(Requirement::new(Label::ZoneId.key(), Operator::In, [zone_id]));
    }
    if !types.contains("") {
        all.push(Requirement::new(Label::InstanceType.key(), Operator::In, types));
    }
    if let Some(label) = shape.server_label {
        let servers: BTreeSet<&String> =
            members.iter().filter_map(|member| Some(&member.ultra_server.as_ref()?.name)).collect();
        all.push(Requirement::new(label, Operator::In, servers));
    }
    all
}

/// Rules out by name the neighbours that only we know to be unfit. A field takes one value for each requirement.
fn exclusions(members: &[&Member], whole: &Fleet) -> Vec<Requirement> {
    let places: BTreeSet<_> = members.iter().map(|member| (&member.instance_type, &member.layers)).collect();
    let unfit = whole
        .members()
        .filter(|other| other.misleads_scheduler && places.contains(&(&other.instance_type, &other.layers)));
    unfit.map(|other| Requirement::new("metadata.name", Operator::NotIn, [&*other.name])).collect()
}

/// A Node lasts if it has no date or a later one.
fn ways_to_last(until: Option<Timestamp>) -> Vec<Vec<Requirement>> {
    let Some(until) = until else { return vec![Vec::new()] };
    let key = Label::AvailableUntil.to_string();
    vec![
        vec![Requirement { key: key.clone(), operator: Operator::DoesNotExist, values: Vec::new() }],
        vec![Requirement::new(key, Operator::Gt, [until.as_second().to_string()])],
    ]
}
