//! Choosing the free Nodes of one instance type that lie closest together.
//!
//! Say that the switch `x` has 8 free Nodes, `y` has 6 and `z` has 2, all under the switch `top`.
//!
//! - A fit of 5 is under `y`: that is as deep as `x`, and leaves the larger gap to a larger job.
//! - With 2 spares it is under `x`, the deepest switch that has all 7.
//! - A fit of 10 is under `top`. It needs two switches below that, and takes `x` and `z`, which leaves `y` whole.
//!
//! The rule, in order: one zone and VPC, or else the fewest; the fewest UltraServers; the deepest switch or UltraServer
//! that holds them all, and the fullest among equals; and below that, the fewest switches.

mod group;
#[cfg(test)]
mod properties;
mod steps;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
};

use serde::Serialize;

use self::group::Group;
use super::{member::Member, tree::Fleet};
use crate::model::ids::NodeName;

/// What the user asks of a fit.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// How many Nodes the job needs. It is a multiple of `segment`.
    pub nodes: NonZeroUsize,
    /// The size of a segment. Nodes are taken from each UltraServer, or else from each last switch, in multiples of it.
    pub segment: NonZeroUsize,
    pub spares: usize,
    /// Whether the fit may cross zones and VPCs, which EFA traffic cannot.
    pub may_spread: bool,
}

impl Request {
    /// A request for this many Nodes, and nothing else.
    pub fn of(nodes: NonZeroUsize) -> Self {
        Self { nodes, segment: NonZeroUsize::MIN, spares: 0, may_spread: false }
    }

    fn segments(self) -> usize {
        self.nodes.get() / self.segment
    }
}

/// The chosen Nodes. This is also its shape in `-o json`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// The path from the zone to the deepest switch above all the fit's Nodes and spares. It is empty if they are in
    /// several zones.
    pub within: Vec<String>,
    /// The chosen Nodes. Neighbours are adjacent, and so are the Nodes of each segment.
    pub nodes: Vec<NodeName>,
    pub spares: Vec<NodeName>,
    pub instance_type: String,
    pub ultra_servers: Vec<String>,
    /// Whether the fit is in more than one zone or VPC.
    pub is_spread: bool,
}

/// How far apart a fit's Nodes lie, in terms that hold across instance types. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Looseness {
    is_spread: bool,
    networks: usize,
    /// How many layers traffic must climb above a Node's own switch.
    climb: usize,
    switches: usize,
    /// How many UltraServers the fit uses. A Node that is in none counts as one.
    servers: usize,
    free_nodes_beside: usize,
}

/// The best fit of any type.
pub fn best(fleet: &Fleet, request: Request) -> Option<Fit> {
    let types = free_by_type(fleet, request);
    let fits = types.values().filter_map(|free| best_of_one_type(free, request));
    fits.min_by_key(|(looseness, _)| *looseness).map(|(_, fit)| fit)
}

/// The largest fit that there is for a request that is otherwise like this one: its size, and its instance type.
pub fn largest(fleet: &Fleet, request: Request) -> Option<(usize, &str)> {
    let largest_of = |free: &[&Member]| {
        let root = Group::of_all(free, request);
        let size = |group: &Group<'_>| group.segments.min(group.free.saturating_sub(request.spares) / request.segment);
        let segments = if request.may_spread { Some(size(&root)) } else { root.children.iter().map(size).max() };
        segments.unwrap_or(0) * request.segment.get()
    };
    let sizes =
        free_by_type(fleet, request).into_iter().map(|(instance_type, free)| (largest_of(&free), instance_type));
    sizes.filter(|&(size, _)| size > 0).max()
}

fn free_by_type(fleet: &Fleet, request: Request) -> BTreeMap<&str, Vec<&Member>> {
    // A Node whose UltraServer is not known yet could share a segment with a Node of another.
    let has_a_place = |member: &Member| request.segment.get() == 1 || !member.awaits_its_clique();
    let mut by_type: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    for member in fleet.members().filter(|member| member.is_free() && has_a_place(member)) {
        by_type.entry(&member.instance_type).or_default().push(member);
    }
    by_type
}

fn best_of_one_type(free: &[&Member], request: Request) -> Option<(Looseness, Fit)> {
    let root = Group::of_all(free, request);
    let (outer, inner) = holders(&root, request)?;
    let chosen = inner.choose(request.segments(), request);
    let spares = outer.nearest_to(&chosen, request.spares);

    let first = chosen.first()?;
    let all = || chosen.iter().chain(&spares);
    let is_shared = |&(layer, name): &(usize, &String)| all().all(|member| member.path().nth(layer) == Some(name));
    let servers: BTreeSet<&String> =
        chosen.iter().filter_map(|member| Some(&member.ultra_server.as_ref()?.name)).collect();
    let names = |members: &[&Member]| members.iter().map(|member| member.name.clone()).collect();
    let fit = Fit {
        within: first.path().enumerate().take_while(is_shared).map(|(_, name)| name.clone()).collect(),
        nodes: names(&chosen),
        spares: names(&spares),
        instance_type: first.instance_type.clone(),
        ultra_servers: servers.iter().copied().cloned().collect(),
        is_spread: outer.is_root(),
    };
    let cost = inner.cost(request.segments())?;
    let looseness = Looseness {
        is_spread: fit.is_spread,
        networks: cost.networks.max(1),
        climb: first.path().count() - fit.within.len(),
        switches: cost.switches.max(1),
        servers: servers.len() + chosen.iter().filter(|member| member.ultra_server.is_none()).count(),
        free_nodes_beside: outer.free,
    };
    Some((looseness, fit))
}

/// The group that holds the fit with its spares, and the group within that which holds the fit alone.
fn holders<'a, 'm>(root: &'a Group<'m>, request: Request) -> Option<(&'a Group<'m>, &'a Group<'m>)> {
    let segments = request.segments();
    let tightness = |group: &Group<'_>| {
        let servers = if group.is_root() { 0 } else { group.cost(segments)?.servers };
        Some((group.is_root(), servers, Reverse(group.closeness()), if group.is_a_network() { 0 } else { group.free }))
    };
    let with_inner = |outer: &'a Group<'m>| {
        let rank = |group: &&Group<'_>| (tightness(group), group.cost(segments), group.free);
        let inner = outer.groups_with(segments).into_iter().min_by_key(rank)?;
        Some(((tightness(outer), rank(&inner)), (outer, inner)))
    };
    let has_room = |group: &&Group<'_>| {
        group.free >= request.nodes.get().saturating_add(request.spares) && (request.may_spread || !group.is_root())
    };
    let candidates = root.groups_with(segments).into_iter().filter(has_room).filter_map(with_inner);
    candidates.min_by_key(|(rank, _)| *rank).map(|(_, holders)| holders)
}
