//! What it costs to take Nodes from some part of the tree.
//!
//! The cost rises in steps, since a switch that is used at all can give all its Nodes. Two switches with 8 and 6
//! free Nodes have the steps "0 for nothing", "up to 8 for one switch" and "up to 14 for two". There are far fewer
//! steps than Nodes, which keeps a large fit quick.

use std::cmp::Reverse;

/// What a choice of Nodes uses. The fields are compared in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// How many networks are used. A network is one VPC in one zone.
    pub networks: usize,
    pub servers: usize,
    pub switches: usize,
}

impl std::ops::Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            networks: self.networks + other.networks,
            servers: self.servers + other.servers,
            switches: self.switches + other.switches,
        }
    }
}

/// A cost, and the most segments that can be had for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub segments: usize,
    pub cost: Cost,
}

/// Steps that rise in both size and cost. The first costs nothing.
#[derive(Clone, Debug)]
pub struct Steps(Vec<Step>);

impl Steps {
    /// Keeps the steps that no other beats. None is larger than `most`, since no more is ever taken.
    pub fn new(steps: impl Iterator<Item = Step>, most: usize) -> Self {
        let capped = steps.chain([Step::default()]).map(|step| Step { segments: step.segments.min(most), ..step });
        let mut steps: Vec<Step> = capped.collect();
        steps.sort_by_key(|step| (step.cost, Reverse(step.segments)));
        steps.dedup_by(|dearer, cheaper| dearer.segments <= cheaper.segments);
        Self(steps)
    }

    pub fn all(&self) -> &[Step] {
        &self.0
    }

    /// The least cost of this many segments, if there are as many.
    pub fn cost(&self, segments: usize) -> Option<Cost> {
        self.0.get(self.0.partition_point(|step| step.segments < segments)).map(|step| step.cost)
    }

    /// The steps of two parts of the tree together.
    pub fn beside(&self, other: &Self, most: usize) -> Self {
        // Most pairs of steps have the same size as some other pair, and only the cheapest of those is worth sorting.
        let largest = most.min(self.largest() + other.largest());
        let mut cheapest: Vec<Option<Cost>> = vec![None; largest + 1];
        for a in &self.0 {
            for b in &other.0 {
                let cost = a.cost + b.cost;
                let slot = &mut cheapest[largest.min(a.segments + b.segments)];
                *slot = Some(slot.map_or(cost, |other| other.min(cost)));
            }
        }
        let steps =
            cheapest.into_iter().enumerate().filter_map(|(segments, cost)| Some(Step { segments, cost: cost? }));
        Self::new(steps, most)
    }

    fn largest(&self) -> usize {
        self.0.last().map_or(0, |step| step.segments)
    }

    /// The steps when it costs `toll` more to take anything at all.
    pub fn behind(&self, toll: Cost, most: usize) -> Self {
        Self::new(self.0.iter().map(|step| Step { cost: step.cost + toll, ..*step }), most)
    }
}
