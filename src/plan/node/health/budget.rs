//! `--health-taint-limit`, which keeps a bad day at EC2 from closing the whole cluster.
//!
//! A tainted Node holds one of the limit's places. Say that the limit is two. Node A is tainted for a fault and B for
//! maintenance, and then C falls sick. A keeps its place, however old C's fault is. B is told to yield, and C gets the
//! place once B's taint is seen to be gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::taints::Policy;
use crate::{
    model::{
        health::MayTaint,
        ids::{NodeName, Uid},
        node::{IMPAIRED, Node},
        time::Now,
    },
    timing,
};

/// The order in which Nodes get a place: the oldest fault first, and the soonest maintenance after every fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Fault(Timestamp),
    Maintenance(Timestamp),
}

/// What one Node asks of the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaintNeed {
    Nothing,
    Taint(Rank),
    /// The Node is on its way out, or no site knows its instance. A taint on it holds no place.
    Exempt,
}

/// Hands out the places under the limit. A place is handed on only when its last holder's taint is gone, and can no
/// longer arrive.
#[derive(Debug, Default)]
pub struct TaintBudget {
    /// The needs other than [`TaintNeed::Nothing`].
    needs: BTreeMap<Uid, TaintNeed>,
    granted: BTreeSet<Uid>,
    /// The Nodes that may have a taint on its way, each with when it was last granted a place.
    taint_pending: BTreeMap<Uid, Instant>,
    yielding: BTreeSet<Uid>,
    /// How many Nodes need a taint, and are beyond the limit.
    pub withheld: usize,
}

impl TaintBudget {
    pub fn note(&mut self, node: &Node, need: TaintNeed) {
        if need == TaintNeed::Nothing {
            self.needs.remove(&node.uid);
        } else {
            self.needs.insert(node.uid.clone(), need);
        }
    }

    pub fn may_taint(&self, node: &Node, policy: &Policy, now: Timestamp) -> MayTaint {
        if self.yielding.contains(&node.uid) {
            MayTaint::MustYield
        } else if self.granted.contains(&node.uid) || policy.takes_a_place(node, now) {
            MayTaint::Yes
        } else {
            MayTaint::No
        }
    }

    /// Decides anew for all `nodes`, and returns those for which the decision has changed.
    pub fn assign(&mut self, nodes: &[Arc<Node>], policy: &Policy, now: Now) -> Vec<NodeName> {
        let limit = policy.limit.of(nodes.iter().filter(|node| node.is_ours()).count());
        let mut needs = BTreeMap::new();
        let mut holders: Vec<&Node> = Vec::new();
        let mut waiting: Vec<(Rank, &Node)> = Vec::new();
        for node in nodes.iter().filter(|node| node.is_ours() && !node.deleting) {
            let need = self.needs.get(&node.uid).copied();
            needs.extend(need.map(|need| (node.uid.clone(), need)));
            match need {
                Some(TaintNeed::Exempt) => {}
                _ if policy.takes_a_place(node, now.wall) => holders.push(node),
                Some(TaintNeed::Taint(rank)) => waiting.push((rank, node)),
                Some(TaintNeed::Nothing) | None => {}
            }
        }
        self.needs = needs;
        waiting.sort_by_key(|&(rank, node)| (rank, &node.name));
        self.withheld = waiting.len().saturating_sub(limit.saturating_sub(holders.len()));

        for holder in &holders {
            self.taint_pending.remove(&holder.uid);
        }
        self.taint_pending.retain(|_, granted| now.since(*granted) <= timing::TAINT_PENDING_TIME);
        let granted = self.grant(&waiting, limit.saturating_sub(holders.len()), now);
        let faults = waiting.iter().filter(|(rank, _)| matches!(rank, Rank::Fault(_))).count();
        let yielding = self.choose_yielding(&holders, faults, limit);

        let has_news = |node: &&Node| {
            (granted.contains(&node.uid), yielding.contains(&node.uid))
                != (self.granted.contains(&node.uid), self.yielding.contains(&node.uid))
        };
        let concerned = waiting.iter().map(|&(_, node)| node).chain(holders);
        let changed = concerned.filter(has_news).map(|node| node.name.clone()).collect();
        (self.granted, self.yielding) = (granted, yielding);
        changed
    }

    /// Gives the `free` places to the first of the `waiting` Nodes, as far as no other Node's taint may still arrive.
    fn grant(&mut self, waiting: &[(Rank, &Node)], free: usize, now: Now) -> BTreeSet<Uid> {
        let mut granted = BTreeSet::new();
        for (_, node) in waiting.iter().take(free) {
            if self.taint_pending.contains_key(&node.uid) || self.taint_pending.len() < free {
                self.taint_pending.insert(node.uid.clone(), now.at);
                granted.insert(node.uid.clone());
            }
        }
        granted
    }

    /// The Nodes whose maintenance taint stands in the way of one of the waiting `faults`, the latest dates first.
    fn choose_yielding(&self, holders: &[&Node], faults: usize, limit: usize) -> BTreeSet<Uid> {
        let is_sick = |node: &&Node| {
            node.has_taint(IMPAIRED) || matches!(self.needs.get(&node.uid), Some(TaintNeed::Taint(Rank::Fault(_))))
        };
        let (sick, mut dated): (Vec<&Node>, Vec<&Node>) = holders.iter().copied().partition(is_sick);
        let room = limit.saturating_sub(sick.len());
        if faults == 0 || room == 0 {
            return BTreeSet::new();
        }
        dated.sort_by_key(|node| (node.dates.maintenance, &node.name));
        dated.into_iter().skip(room.saturating_sub(faults)).map(|node| node.uid.clone()).collect()
    }
}
