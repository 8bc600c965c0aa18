//! The part of a pod's spec that takes it to the Nodes of a fit.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::layer_key;
use crate::{
    fleet::{availability::Needs, fit::Fit, member::Member, tree::Fleet},
    model::{
        capacity::CapacityType,
        ids::NodeName,
        label::Label,
        selector::{Operator, Requirement, Selector},
    },
};

/// What the Nodes of one term have in common. A term cannot say "this label or that one".
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TermShape<'a> {
    zone_id: Option<&'a str>,
    vpc: Option<&'a str>,
    depth: usize,
    server_label: Option<&'a str>,
}

impl<'a> TermShape<'a> {
    fn of(member: &'a Member) -> Self {
        Self {
            zone_id: member.has_zone_id.then_some(&member.zone),
            vpc: member.vpc.as_deref(),
            depth: member.layers.len(),
            server_label: member.own_server_label.as_ref().map(|server| &*server.label),
        }
    }
}

/// Which Nodes an affinity admits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AffinityScope {
    /// The affinity admits any fit Node under the chosen switches, so that a job outlives the loss of one Node.
    AnyUnderItsSwitches,
    /// The affinity admits only the fit's own Nodes and spares, since the scheduler would not keep segments equal among
    /// more.
    OnlyItsNodes,
}

/// A pod's `affinity` and `tolerations`. `chosen` has the fit's Nodes and spares, and `whole` all selected Nodes.
pub fn pod_spec(
    fit: &Fit,
    chosen: &Fleet,
    whole: &Fleet,
    admits: AffinityScope,
    selector: &Selector,
    needs: &Needs,
) -> Value {
    let places = match admits {
        AffinityScope::AnyUnderItsSwitches => by_switches(chosen, whole),
        AffinityScope::OnlyItsNodes => {
            chosen.members().map(|member| (Vec::new(), vec![by_name(Operator::In, &member.name)])).collect()
        }
    };
    let mut terms = Vec::new();
    for (labels, fields) in places {
        for lasting in ways_to_last(needs) {
            terms.push(term(&[&labels, selector.requirements(), &lasting].concat(), &fields));
        }
    }
    let mut affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
    if !fit.spares.is_empty() {
        let no_spare: Vec<_> = fit.spares.iter().map(|spare| by_name(Operator::NotIn, spare)).collect();
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{ "weight": 100, "preference": term(&[], &no_spare) }]);
    }
    let mut spec = json!({ "affinity": { "nodeAffinity": affinity } });
    let tolerations: BTreeSet<_> = chosen.members().flat_map(|member| &member.tolerations).collect();
    if !tolerations.is_empty() {
        spec["tolerations"] = json!(tolerations);
    }
    spec
}

fn term(labels: &[Requirement], fields: &[Requirement]) -> Value {
    let lists = [("matchExpressions", labels), ("matchFields", fields)].into_iter();
    lists.filter(|(_, list)| !list.is_empty()).map(|(key, list)| (key, json!(list))).collect()
}

/// A requirement on the Node's name. A field takes only one value for each requirement.
fn by_name(operator: Operator, name: &NodeName) -> Requirement {
    Requirement::new("metadata.name", operator, [&**name])
}

/// Gives, for each shape of Node among the `chosen`, what its labels must be and which Nodes are ruled out by name.
fn by_switches(chosen: &Fleet, whole: &Fleet) -> Vec<(Vec<Requirement>, Vec<Requirement>)> {
    let mut by_shape: BTreeMap<TermShape<'_>, Vec<&Member>> = BTreeMap::new();
    for member in chosen.members() {
        by_shape.entry(TermShape::of(member)).or_default().push(member);
    }
    by_shape.iter().map(|(shape, members)| (requirements(shape, members), exclusions(members, whole))).collect()
}

fn requirements(shape: &TermShape<'_>, members: &[&Member]) -> Vec<Requirement> {
    let switches: BTreeSet<&String> = members.iter().filter_map(|member| member.layers.last()).collect();
    let types: BTreeSet<&str> = members.iter().map(|member| &*member.instance_type).collect();
    let mut all = vec![Requirement::new(layer_key(shape.depth), Operator::In, switches)];
    if let Some(zone_id) = shape.zone_id {
        all.push(Requirement::new(Label::ZoneId.key(), Operator::In, [zone_id]));
    }
    all.extend(shape.vpc.map(|vpc| Requirement::new(Label::Vpc.key(), Operator::In, [vpc])));
    if !types.contains("") {
        all.push(Requirement::new(Label::InstanceType.key(), Operator::In, types));
    }
    if let Some(label) = shape.server_label {
        let servers: BTreeSet<&String> =
            members.iter().filter_map(|member| Some(&member.own_server_label.as_ref()?.name)).collect();
        all.push(Requirement::new(label, Operator::In, servers));
    }
    all
}

/// Rules out by name the neighbours that only we know to be unfit.
fn exclusions(members: &[&Member], whole: &Fleet) -> Vec<Requirement> {
    let places: BTreeSet<_> = members.iter().map(|member| (&member.instance_type, &member.layers)).collect();
    let unfit = whole
        .members()
        .filter(|other| other.misleads_scheduler && places.contains(&(&other.instance_type, &other.layers)));
    unfit.map(|other| by_name(Operator::NotIn, &other.name)).collect()
}

/// The ways in which a Node can last for the job: it has a date after the job's end, or health has found that it has
/// none.
fn ways_to_last(needs: &Needs) -> Vec<Vec<Requirement>> {
    if needs.length.is_none() {
        return vec![Vec::new()];
    }
    let no_values = [""; 0];
    let has_no_end = vec![
        Requirement::new(Label::AvailableUntil.key(), Operator::DoesNotExist, no_values),
        Requirement::new(Label::CapacityType.key(), Operator::Exists, no_values),
        Requirement::new(Label::CapacityType.key(), Operator::NotIn, [CapacityType::CapacityBlock.to_string()]),
    ];
    vec![
        has_no_end,
        vec![Requirement::new(Label::AvailableUntil.key(), Operator::Gt, [needs.end().as_second().to_string()])],
    ]
}
