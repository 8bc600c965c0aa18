//! The tree of the free Nodes of one type: networks, then switches, then UltraServers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Request,
    steps::{Cost, Step, Steps},
};
use crate::{
    fleet::{member::Member, ultra_server::UltraServer},
    model::ids::NodeName,
};

/// One level on the way down to a Node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level<'a> {
    /// A zone, and the VPC if the fleet has several. EFA traffic leaves neither.
    Network(&'a str, Option<&'a str>),
    Switch(&'a str),
    Server(&'a UltraServer),
}

/// A part of the tree.
pub struct Group<'a> {
    /// What the group is. It is `None` for the root.
    level: Option<Level<'a>>,
    depth: usize,
    /// How many free Nodes are in the group.
    pub free: usize,
    /// How many whole segments the group's Nodes make.
    pub segments: usize,
    /// The Nodes that are attached to this group itself.
    nodes: Vec<&'a Member>,
    pub children: Vec<Group<'a>>,
    /// The steps of the attached Nodes alone, and of the whole group.
    attached_steps: Steps,
    steps: Steps,
}

/// A Node with its way down from the root.
type Placed<'a> = (Vec<Level<'a>>, &'a Member);

/// Gives each Node its way down from the root. An UltraServer that spans switches hangs on the deepest one above all of
/// it.
fn place<'a>(members: &[&'a Member]) -> Vec<Placed<'a>> {
    let mut shared_layers: BTreeMap<&UltraServer, &[String]> = BTreeMap::new();
    for member in members {
        let Some(server) = &member.ultra_server else { continue };
        let shared = shared_layers.entry(server).or_insert(&member.layers);
        *shared = &shared[..shared.iter().zip(&member.layers).take_while(|(a, b)| a == b).count()];
    }
    let path = |member: &'a Member| {
        let server = member.ultra_server.as_ref();
        let layers = server.and_then(|server| shared_layers.get(server).copied()).unwrap_or(&member.layers);
        let mut levels = vec![Level::Network(&member.zone, member.vpc.as_deref())];
        levels.extend(layers.iter().map(|name| Level::Switch(name)));
        levels.extend(server.map(Level::Server));
        levels
    };
    members.iter().map(|&member| (path(member), member)).collect()
}

impl<'a> Group<'a> {
    /// The root, with the costs for this request worked out.
    pub fn of_all(free: &[&'a Member], request: Request) -> Self {
        // Beside UltraServers, a Node that is in none counts as one. Without them that would be the same for any
        // choice.
        let has_servers = free.iter().any(|member| member.ultra_server.is_some());
        let loose_segment = Cost { servers: if has_servers { request.segment.get() } else { 0 }, ..Cost::default() };
        Self::new(None, 0, place(free), loose_segment, request)
    }

    /// Builds a group and all below it. `loose_segment` is what a segment costs whose Nodes are in no UltraServer.
    fn new(
        level: Option<Level<'a>>,
        depth: usize,
        all: Vec<Placed<'a>>,
        loose_segment: Cost,
        request: Request,
    ) -> Self {
        let (free, most) = (all.len(), request.segments());
        let mut nodes = Vec::new();
        let mut below: BTreeMap<Level<'a>, Vec<Placed<'a>>> = BTreeMap::new();
        for (path, member) in all {
            match path.get(depth) {
                Some(&next) => below.entry(next).or_default().push((path, member)),
                None => nodes.push(member),
            }
        }
        let child = |(next, all)| Self::new(Some(next), depth + 1, all, loose_segment, request);
        let children: Vec<Self> = below.into_iter().map(child).collect();

        let (toll, per_segment) = match level {
            None => (Cost::default(), loose_segment),
            Some(Level::Network(..)) => (Cost { networks: 1, ..Cost::default() }, loose_segment),
            Some(Level::Switch(_)) => (Cost { switches: 1, ..Cost::default() }, loose_segment),
            Some(Level::Server(_)) => (Cost { servers: 1, ..Cost::default() }, Cost::default()),
        };
        let attached = nodes.len() / request.segment;
        let step =
            |segments| Step { segments, cost: Cost { servers: per_segment.servers * segments, ..Cost::default() } };
        let attached_steps = Steps::new((1..=attached).map(step), most);
        let inside = children.iter().fold(attached_steps.clone(), |steps, child| steps.beside(&child.steps, most));
        let segments = attached + children.iter().map(|child| child.segments).sum::<usize>();
        Self { level, depth, free, segments, nodes, children, attached_steps, steps: inside.behind(toll, most) }
    }

    pub fn is_root(&self) -> bool {
        self.level.is_none()
    }

    pub fn is_a_network(&self) -> bool {
        matches!(self.level, Some(Level::Network(..)))
    }

    /// How close together the group's Nodes are. An UltraServer is closer than any switch.
    pub fn closeness(&self) -> usize {
        if matches!(self.level, Some(Level::Server(_))) { usize::MAX } else { self.depth }
    }

    pub fn cost(&self, segments: usize) -> Option<Cost> {
        self.steps.cost(segments)
    }

    /// This group and those below it that have at least this many segments, parents first.
    pub fn groups_with(&self, segments: usize) -> Vec<&Self> {
        if self.segments < segments {
            return Vec::new();
        }
        std::iter::once(self).chain(self.children.iter().flat_map(|child| child.groups_with(segments))).collect()
    }

    /// The Nodes of this many segments, at the least cost. Within that it fills the small children first, so that
    /// large ones stay whole for larger jobs.
    pub fn choose(&self, segments: usize, request: Request) -> Vec<&'a Member> {
        let mut smallest_first: Vec<(usize, &Self)> = self.children.iter().enumerate().collect();
        smallest_first.sort_by_key(|(_, child)| child.free);
        // The last entry of `remaining` is for all children, the one before it for all but the smallest, and so on.
        let mut remaining = vec![self.attached_steps.clone()];
        for (_, child) in smallest_first.iter().rev() {
            remaining.extend(remaining.last().map(|steps| steps.beside(&child.steps, segments)));
        }

        let mut left = segments;
        let mut shares = BTreeMap::new();
        for (&(position, child), others) in smallest_first.iter().zip(remaining.iter().rev().skip(1)) {
            let outcome = |step: &Step| {
                let share = step.segments.min(left);
                Some((step.cost + others.cost(left - share)?, Reverse(share)))
            };
            let Some((_, Reverse(share @ 1..))) = child.steps.all().iter().filter_map(outcome).min() else { continue };
            left -= share;
            shares.insert(position, child.choose(share, request));
        }
        let attached = self.nodes.iter().copied().take(left * request.segment.get());
        attached.chain(shares.into_values().flatten()).collect()
    }

    /// The `count` other Nodes of this group that are closest to the `chosen` ones. Among equals they are taken in
    /// turns, so that each switch or UltraServer of the fit gets its share.
    pub fn nearest_to(&self, chosen: &[&Member], count: usize) -> Vec<&'a Member> {
        let chosen: BTreeSet<&NodeName> = chosen.iter().map(|member| &member.name).collect();
        let mut others = Vec::new();
        self.collect_others(&chosen, 0, &mut others);
        others.sort_by_key(|&(closeness, turn, _)| (Reverse(closeness), turn));
        others.into_iter().take(count).map(|(_, _, member)| member).collect()
    }

    /// Adds each Node that is not chosen, with the closeness of the deepest group that it shares with one that is,
    /// and its position among its siblings.
    fn collect_others(
        &self,
        chosen: &BTreeSet<&NodeName>,
        closeness: usize,
        others: &mut Vec<(usize, usize, &'a Member)>,
    ) {
        let closeness = if self.has_any_of(chosen) { self.closeness() } else { closeness };
        let unchosen = self.nodes.iter().filter(|member| !chosen.contains(&member.name));
        others.extend(unchosen.enumerate().map(|(turn, &member)| (closeness, turn, member)));
        for child in &self.children {
            child.collect_others(chosen, closeness, others);
        }
    }

    fn has_any_of(&self, chosen: &BTreeSet<&NodeName>) -> bool {
        self.nodes.iter().any(|member| chosen.contains(&member.name))
            || self.children.iter().any(|child| child.has_any_of(chosen))
    }
}
