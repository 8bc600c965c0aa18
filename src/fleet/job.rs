//! Where a running job lies, against how close together it could.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    availability::{Availability, Obstacle},
    member::Member,
    tree::Fleet,
    usage::Usages,
};
use crate::model::{devices::Devices, ids::NodeName, node::Node, pod::Pod};

/// Where the pods of one job are in the network.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub pods: usize,
    /// How many of the pods are on no Node yet.
    pub pending_pods: usize,
    /// How far the job spreads at each level, from the zone down.
    pub spans: Vec<Span>,
    /// The job's Nodes in rank order: neighbours are adjacent, and Nodes without layers come last.
    pub hosts: Vec<JobNode>,
}

/// How many zones, switches of one layer or UltraServers the job is spread over.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    /// The level's name: `zone`, `layer N` or `UltraServer`.
    pub level: String,
    pub used: usize,
    /// The fewest parts of this level that the job would span if every Node of its types were free.
    pub fewest: usize,
}

/// A Node that runs some of a job's pods.
#[derive(Debug, Serialize)]
pub struct JobNode {
    pub name: NodeName,
    pub pods: u32,
    /// The accelerators that the job has there, or else its pods.
    pub slots: u32,
    /// What says that the Node's hardware is faulty, if anything does.
    pub fault: Option<Obstacle>,
}

impl Job {
    /// Places a job. The `usages` are those of the job's own `pods`.
    pub fn new(pods: &[Pod], usages: &Usages, fleet: &Fleet, nodes: &[Node], availability: &Availability<'_>) -> Self {
        let placed: Vec<&Member> = fleet.members().filter(|member| usages.contains_key(&member.name)).collect();
        let order: BTreeMap<&NodeName, usize> =
            placed.iter().enumerate().map(|(rank, member)| (&member.name, rank)).collect();

        let nodes: BTreeMap<&NodeName, &Node> = nodes.iter().map(|node| (&node.name, node)).collect();
        let mut hosts = Vec::new();
        for (name, usage) in usages {
            let node = nodes.get(name);
            let accelerators = usage.taken(node.map_or(&Devices::default(), |node| &node.devices));
            hosts.push(JobNode {
                name: name.clone(),
                pods: usage.workloads,
                slots: if accelerators > 0 { accelerators } else { usage.workloads.max(1) },
                fault: node.and_then(|node| availability.obstacles(node).into_iter().find(Obstacle::is_a_fault)),
            });
        }
        hosts.sort_by_key(|host| (order.get(&host.name).copied().unwrap_or(usize::MAX), host.name.clone()));
        Self {
            pods: pods.len(),
            pending_pods: pods.iter().filter(|pod| pod.node().is_none()).count(),
            spans: spans(&placed, fleet),
            hosts,
        }
    }
}

fn spans(placed: &[&Member], fleet: &Fleet) -> Vec<Span> {
    let types: BTreeSet<&str> = placed.iter().map(|member| &*member.instance_type).collect();
    let alike: Vec<&Member> = fleet.members().filter(|member| types.contains(&*member.instance_type)).collect();
    let deepest = placed.iter().map(|member| member.layers.len()).max().unwrap_or(0);

    let mut spans = vec![span("zone".into(), placed, &alike, |member| Some(&member.zone))];
    for layer in 1..=deepest {
        spans.push(span(format!("layer {layer}"), placed, &alike, |member| {
            Some((&member.zone, member.layers.get(..layer)?))
        }));
    }
    spans.push(span("UltraServer".into(), placed, &alike, |member| member.ultra_server.as_ref()));
    spans.retain(|span| span.used > 0);
    spans
}

/// Counts the parts of one level that the job spans. `place` says which part a Node is in.
fn span<'a, P: Ord>(
    level: String,
    placed: &[&'a Member],
    alike: &[&'a Member],
    place: impl Fn(&'a Member) -> Option<P>,
) -> Span {
    let places: Vec<P> = placed.iter().filter_map(|member| place(member)).collect();
    let mut sizes: BTreeMap<P, usize> = BTreeMap::new();
    for place in alike.iter().filter_map(|member| place(member)) {
        *sizes.entry(place).or_default() += 1;
    }
    let mut sizes: Vec<usize> = sizes.into_values().collect();
    sizes.sort_unstable();

    let mut left = places.len();
    let mut fewest = 0;
    while left > 0
        && let Some(largest) = sizes.pop()
    {
        left = left.saturating_sub(largest);
        fewest += 1;
    }
    Span { level, used: places.iter().collect::<BTreeSet<_>>().len(), fewest }
}
