//! Saying which Nodes an output leaves out, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    fleet::{
        member::{Member, Occupancy},
        tree::Fleet,
    },
    model::{label::Label, node::Node},
    text::{self, count},
};

/// Counts what was left out, as in "Left out 5 Nodes: 3 busy, 2 lacking layers (Throttled)." `reason` says why a member
/// is left out, if it is.
pub fn left_out(fleet: &Fleet, reason: impl Fn(&Member) -> Option<String>) -> Option<String> {
    let mut reasons: Vec<String> = fleet.members().filter_map(reason).collect();
    reasons.extend(fleet.nodes_without_layers.iter().map(|node| format!("lacking layers ({})", node.reason)));
    reasons.extend(std::iter::repeat_n("with no topology".into(), fleet.other_nodes));
    if reasons.is_empty() {
        return None;
    }
    let parts = tally(&reasons).into_iter().map(|(reason, nodes)| format!("{nodes} {reason}"));
    Some(format!("Left out {}: {}.", count(reasons.len(), "Node"), text::list(parts)))
}

pub fn why_not_free(member: &Member) -> Option<String> {
    match (&member.unavailable_because, member.state) {
        (Some(obstacle), _) => Some(obstacle.to_string()),
        (None, Occupancy::Free) => None,
        (None, Occupancy::Partial) => Some("partly used".into()),
        (None, _) => Some("busy".into()),
    }
}

/// The message for filters that match none of the `nodes`.
pub fn no_match(nodes: &[Node]) -> String {
    let types: Vec<String> =
        nodes.iter().map(|node| node.label(Label::InstanceType).unwrap_or("unlabelled").into()).collect();
    let types = tally(&types).into_iter().map(|(instance_type, nodes)| format!("{instance_type} ({nodes})"));
    format!("No Node matches the filters. The cluster's types are {}.", text::list(types))
}

/// Counts how often each item occurs, and puts the commonest first.
pub fn tally(items: &[String]) -> Vec<(&str, usize)> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}
