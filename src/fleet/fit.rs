//! Choosing the free Nodes of one instance type that lie closest together.
//!
//! The rule, in order: the fewest zones; the fewest UltraServers; the deepest switch or UltraServer that holds them
//! all, and the fullest among equals; and below that, the fewest switches.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::{
    member::{Member, UltraServer},
    tree::Fleet,
};
use crate::model::ids::NodeName;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// The path from the zone to the deepest switch above all chosen Nodes. Empty if they are in several zones.
    pub within: Vec<String>,
    /// With neighbours adjacent.
    pub nodes: Vec<NodeName>,
    pub instance_type: String,
    pub ultra_servers: Vec<String>,
}

/// What a choice of Nodes uses. The fields are compared in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    zones: usize,
    /// A Node that is in none counts as one.
    servers: usize,
    switches: usize,
    /// The free Nodes beside the chosen ones. Taking the smaller gaps leaves the larger to larger jobs.
    gap: usize,
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            zones: self.zones + other.zones,
            servers: self.servers + other.servers,
            switches: self.switches + other.switches,
            gap: self.gap + other.gap,
        }
    }
}

/// The least cost of taking 0, 1, 2, ... Nodes from some part of the tree.
type Costs = Vec<Cost>;

/// One step on the way down to a Node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    Zone(&'a str),
    Switch(&'a str),
    Server(&'a UltraServer),
}

/// A part of the tree of free Nodes. The root has no step.
struct Group<'a> {
    step: Option<Step<'a>>,
    depth: usize,
    free: usize,
    nodes: Vec<&'a Member>,
    children: Vec<Group<'a>>,
    costs: Costs,
}

/// The best fit of any type. Types differ in depth, so they are compared by how far apart the Nodes lie.
pub fn best(fleet: &Fleet, wanted: usize) -> Option<Fit> {
    let mut by_type: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    for member in fleet.members().filter(|member| member.is_free()) {
        by_type.entry(&member.instance_type).or_default().push(member);
    }
    let fits = by_type.values().filter_map(|free| best_of_one_type(free, wanted));
    let (_, fit) = fits.min_by_key(|(spread, _)| *spread)?;
    Some(fit)
}

/// How far apart a fit's Nodes lie. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spread {
    zones: usize,
    /// How many layers traffic must climb above a Node's own switch.
    climb: usize,
    switches: usize,
    servers: usize,
    gap: usize,
}

fn best_of_one_type(free: &[&Member], wanted: usize) -> Option<(Spread, Fit)> {
    if wanted == 0 || free.len() < wanted {
        return None;
    }
    let root = Group::new(None, 0, paths(free), wanted);
    let holder = root.holder(wanted);
    let mut chosen = Vec::new();
    holder.choose(wanted, &mut chosen);

    let first = chosen.first()?;
    let is_shared =
        |&(layer, name): &(usize, &String)| chosen.iter().all(|member| member.path().nth(layer) == Some(name));
    let servers: BTreeSet<_> =
        chosen.iter().filter_map(|member| Some(member.ultra_server.as_ref()?.name.clone())).collect();
    let fit = Fit {
        within: first.path().enumerate().take_while(is_shared).map(|(_, name)| name.clone()).collect(),
        nodes: chosen.iter().map(|member| member.name.clone()).collect(),
        instance_type: first.instance_type.clone(),
        ultra_servers: servers.into_iter().collect(),
    };
    let Cost { zones, servers, switches, gap } = holder.costs[wanted];
    let climb = first.path().count() - fit.within.len();
    Some((Spread { zones: zones.max(1), climb, switches: switches.max(1), servers, gap }, fit))
}

/// The way down to each Node. An UltraServer that spans switches hangs on the deepest one above all of it.
fn paths<'a>(members: &[&'a Member]) -> Vec<(Vec<Step<'a>>, &'a Member)> {
    let mut shared_layers: BTreeMap<&UltraServer, &[String]> = BTreeMap::new();
    for member in members {
        let Some(server) = &member.ultra_server else { continue };
        let shared = shared_layers.entry(server).or_insert(&member.layers);
        *shared = &shared[..shared.iter().zip(&member.layers).take_while(|(a, b)| a == b).count()];
    }
    let path = |member: &'a Member| {
        let server = member.ultra_server.as_ref();
        let layers = server.and_then(|server| shared_layers.get(server).copied()).unwrap_or(&member.layers);
        let mut steps = vec![Step::Zone(&member.zone)];
        steps.extend(layers.iter().map(|name| Step::Switch(name)));
        if let Some(server) = server {
            steps.push(Step::Server(server));
        }
        steps
    };
    members.iter().map(|&member| (path(member), member)).collect()
}

impl<'a> Group<'a> {
    fn new(step: Option<Step<'a>>, depth: usize, members: Vec<(Vec<Step<'a>>, &'a Member)>, most: usize) -> Self {
        let mut group =
            Self { step, depth, free: members.len(), nodes: Vec::new(), children: Vec::new(), costs: Vec::new() };
        let mut below: BTreeMap<Step<'a>, Vec<_>> = BTreeMap::new();
        for (path, member) in members {
            match path.get(depth) {
                Some(&next) => below.entry(next).or_default().push((path, member)),
                None => group.nodes.push(member),
            }
        }
        group.children =
            below.into_iter().map(|(next, members)| Self::new(Some(next), depth + 1, members, most)).collect();

        group.costs = group
            .children
            .iter()
            .fold(group.attached_costs(most), |so_far, child| combine(&so_far, &child.costs, most));
        let own = match step {
            Some(Step::Zone(_)) => Cost { zones: 1, ..Cost::default() },
            Some(Step::Switch(_)) => Cost { switches: 1, ..Cost::default() },
            Some(Step::Server(_)) => Cost { servers: 1, ..Cost::default() },
            None => Cost::default(),
        };
        for cost in &mut group.costs[1..] {
            *cost = *cost + own;
        }
        group
    }

    fn is_server(&self) -> bool {
        matches!(self.step, Some(Step::Server(_)))
    }

    fn attached_costs(&self, most: usize) -> Costs {
        let cost = |taken: usize| Cost {
            servers: if self.is_server() { 0 } else { taken },
            gap: if taken > 0 { self.nodes.len() } else { 0 },
            ..Cost::default()
        };
        (0..=self.nodes.len().min(most)).map(cost).collect()
    }

    /// The group to choose within: the deepest that needs no more UltraServers than the whole fleet would, or else
    /// that.
    fn holder(&self, wanted: usize) -> &Self {
        let fewest_servers = self.costs[wanted].servers;
        let mut holders = Vec::new();
        let mut to_visit: Vec<&Self> = vec![self];
        while let Some(group) = to_visit.pop() {
            if group.free < wanted {
                continue;
            }
            if group.depth > 1 && group.costs[wanted].servers == fewest_servers {
                holders.push(group);
            }
            to_visit.extend(group.children.iter().rev());
        }
        let closeness = |group: &&Self| {
            (Reverse(if group.is_server() { usize::MAX } else { group.depth }), group.free, group.costs[wanted])
        };
        holders.into_iter().min_by_key(closeness).unwrap_or(self)
    }

    /// A knapsack over the children, traced backwards to find each one's share.
    fn choose(&self, wanted: usize, chosen: &mut Vec<&'a Member>) {
        let mut costs_before = Vec::new();
        let mut so_far = self.attached_costs(wanted);
        for child in &self.children {
            let with_child = combine(&so_far, &child.costs, wanted);
            costs_before.push(so_far);
            so_far = with_child;
        }
        let mut left = wanted;
        let mut shares = Vec::new();
        for (child, before) in self.children.iter().zip(&costs_before).rev() {
            let (_, share) = split(before, &child.costs, left);
            left -= share;
            shares.push((child, share));
        }
        chosen.extend(&self.nodes[..left]);
        for (child, share) in shares.into_iter().rev().filter(|&(_, share)| share > 0) {
            child.choose(share, chosen);
        }
    }
}

/// The cheapest way to take `total` Nodes from two parts: its cost, and how many come from the second.
fn split(first: &Costs, second: &Costs, total: usize) -> (Cost, usize) {
    let shares = total.saturating_sub(first.len() - 1)..=total.min(second.len() - 1);
    shares.map(|share| (first[total - share] + second[share], share)).min().unwrap_or_default()
}

fn combine(first: &Costs, second: &Costs, most: usize) -> Costs {
    (0..=most.min(first.len() + second.len() - 2)).map(|total| split(first, second, total).0).collect()
}
