//! Choosing the free Nodes that lie closest together.

use std::cmp::Reverse;

use serde::Serialize;

use super::tree::{Fleet, Member, Switch};
use crate::model::ids::NodeName;

#[derive(Clone, Debug, Serialize)]
pub struct Fit {
    /// The path from the zone to the deepest switch above all chosen Nodes. Empty if they are in several zones.
    pub within: Vec<String>,
    /// With neighbours adjacent.
    pub nodes: Vec<NodeName>,
}

/// The zones used, the switches used, and the free Nodes on the switches that chosen Nodes hang on. Compared in that
/// order; the last leaves the larger gaps to larger jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost(u32, u32, u32);

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1, self.2 + other.2)
    }
}

/// The least cost of taking 0, 1, 2, ... Nodes from some part of the tree.
type Costs = Vec<Cost>;

/// Takes the deepest switch that holds `wanted` free Nodes, and the tightest among equals. Below it, or across the
/// fleet if no switch holds them, it takes the Nodes that need the fewest switches.
pub fn best(fleet: &Fleet, wanted: usize) -> Option<Fit> {
    if wanted == 0 || fleet.totals().free_nodes < wanted {
        return None;
    }
    let holders = || fleet.switches().filter(|switch| switch.layer > 0 && switch.totals.free_nodes >= wanted);
    let closeness = |switch: &Switch| (Reverse(switch.layer), switch.totals.free_nodes);
    let closest = holders().map(closeness).min();
    let mut chosen = Vec::new();
    match holders()
        .filter(|switch| Some(closeness(switch)) == closest)
        .min_by_key(|switch| costs(switch, wanted)[wanted])
    {
        Some(switch) => choose(&switch.nodes, &switch.switches, wanted, &mut chosen),
        None => choose(&[], &fleet.zones, wanted, &mut chosen),
    }
    let first = chosen.first()?;
    let shared = |&(layer, name): &(usize, &String)| chosen.iter().all(|member| member.path().nth(layer) == Some(name));
    Some(Fit {
        within: first.path().enumerate().take_while(shared).map(|(_, name)| name.clone()).collect(),
        nodes: chosen.iter().map(|member| member.name.clone()).collect(),
    })
}

fn attached_costs(nodes: &[Member], most: usize) -> Costs {
    let free = nodes.iter().filter(|node| node.is_free()).count();
    (0..=free.min(most)).map(|taken| Cost(0, 0, if taken > 0 { free as u32 } else { 0 })).collect()
}

fn costs(switch: &Switch, most: usize) -> Costs {
    let below = switch.switches.iter().map(|child| costs(child, most));
    let mut costs = below.fold(attached_costs(&switch.nodes, most), |so_far, child| combine(&so_far, &child, most));
    let own = if switch.layer == 0 { Cost(1, 0, 0) } else { Cost(0, 1, 0) };
    for cost in costs.iter_mut().skip(1) {
        *cost = *cost + own;
    }
    costs
}

/// The cheapest way to take `total` Nodes from two parts: its cost, and how many come from the second.
fn split(first: &Costs, second: &Costs, total: usize) -> (Cost, usize) {
    let shares = total.saturating_sub(first.len() - 1)..=total.min(second.len() - 1);
    shares.map(|share| (first[total - share] + second[share], share)).min().unwrap_or_default()
}

fn combine(first: &Costs, second: &Costs, most: usize) -> Costs {
    (0..=most.min(first.len() + second.len() - 2)).map(|total| split(first, second, total).0).collect()
}

/// A knapsack over the children, traced backwards to find each one's share.
fn choose<'a>(nodes: &'a [Member], children: &'a [Switch], wanted: usize, chosen: &mut Vec<&'a Member>) {
    let mut so_far = attached_costs(nodes, wanted);
    let mut steps = Vec::new();
    for child in children {
        let own = costs(child, wanted);
        let combined = combine(&so_far, &own, wanted);
        steps.push((child, so_far, own));
        so_far = combined;
    }
    let mut left = wanted;
    let mut shares = Vec::new();
    for (child, before, own) in steps.iter().rev() {
        let (_, share) = split(before, own, left);
        left -= share;
        shares.push((child, share));
    }
    chosen.extend(nodes.iter().filter(|node| node.is_free()).take(left));
    for (child, share) in shares.into_iter().rev().filter(|&(_, share)| share > 0) {
        choose(&child.nodes, &child.switches, share, chosen);
    }
}
