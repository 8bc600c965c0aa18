//! The opt-in taints, and the limit that keeps a bad day at EC2 from closing the whole cluster.

use std::{
    collections::{HashMap, HashSet},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::{
    model::{
        health::{Check, Report},
        ids::{NodeName, Uid},
        node::{IMPAIRED, MAINTENANCE, Taint},
        problem::Status,
        time::{self, Now},
        write::Update,
    },
    plan::{Condition, Node, Plan},
    timing,
};

/// Which taints the operator wants.
#[derive(Clone, Debug)]
pub struct Policy {
    pub impaired: bool,
    pub maintenance: bool,
    /// How long before its date a Node gets the maintenance taint.
    pub lead_time: Duration,
    pub limit: Limit,
}

/// How many Nodes may be tainted at once. It is never less than one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Nodes(usize),
    Percent(f64),
}

impl Limit {
    pub fn of(self, nodes: usize) -> usize {
        let limit = match self {
            Self::Nodes(limit) => limit,
            Self::Percent(percent) => (nodes as f64 * percent / 100.0) as usize,
        };
        limit.max(1)
    }
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.trim().strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Nodes),
        };
        limit.ok_or("use a number of Nodes such as 5, or a share such as 10%")
    }
}

/// Whether a Node has one of the places that the limit allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Admitted,
    Refused,
}

impl Policy {
    /// Since when the Node has been impaired, if that calls for the taint.
    fn fault(&self, node: &Node, now: Timestamp) -> Option<Timestamp> {
        if !self.impaired {
            return None;
        }
        let is_tainted = node.has_taint(IMPAIRED);
        let counts = |condition: &&Condition| match condition.status {
            Status::True => {
                is_tainted
                    || condition.since.is_some_and(|since| time::between(since, now) >= timing::FAULT_BEFORE_TAINT)
            }
            // Doubt neither sets the taint nor removes it.
            Status::Unknown => is_tainted,
            Status::False => false,
        };
        let conditions = Check::iter().filter_map(|check| node.condition(check.condition()));
        conditions.filter(counts).map(|condition| condition.since.unwrap_or(now)).min()
    }

    /// The date, if it is near enough for the maintenance taint.
    fn if_near(&self, date: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        date.filter(|&date| self.maintenance && time::between(now, date) <= self.lead_time)
    }

    /// Every Node of a block goes at its end, however many they are, so that taint is exempt from the limit.
    fn is_block_ending(&self, node: &Node, now: Timestamp) -> bool {
        self.if_near(node.dates.termination, now).is_some()
    }

    /// The Node's rank among those that need a place: the oldest faults first, then the soonest maintenance.
    fn rank(&self, node: &Node, now: Timestamp) -> Option<Timestamp> {
        let maintenance =
            if self.is_block_ending(node, now) { None } else { self.if_near(node.dates.maintenance, now) };
        [self.fault(node, now), maintenance].into_iter().flatten().min()
    }

    /// Whether the Node carries a taint that counts towards the limit.
    pub fn takes_a_place(&self, node: &Node, now: Timestamp) -> bool {
        node.has_taint(IMPAIRED) || (node.has_taint(MAINTENANCE) && !self.is_block_ending(node, now))
    }
}

/// Hands out the places. One is handed on only when its last holder's taint is gone, and can no longer arrive.
#[derive(Debug, Default)]
pub struct Places {
    admitted: HashSet<Uid>,
    /// The Nodes that may have a taint on its way, each with when it was last admitted.
    promised: HashMap<Uid, Instant>,
    /// How many Nodes need a taint, and are beyond the limit.
    pub withheld: usize,
}

impl Places {
    pub fn admission(&self, node: &Node) -> Admission {
        if self.admitted.contains(&node.uid) { Admission::Admitted } else { Admission::Refused }
    }

    /// Decides anew for all `nodes`, and returns those whose taints may have to change.
    pub fn assign(&mut self, nodes: &[Arc<Node>], policy: &Policy, now: Now) -> Vec<NodeName> {
        let nodes: Vec<&Node> = nodes.iter().map(|node| &**node).filter(|node| node.is_ours()).collect();
        let limit = policy.limit.of(nodes.len());
        let mut candidates: Vec<_> =
            nodes.iter().filter_map(|&node| Some((policy.rank(node, now.wall)?, node))).collect();
        candidates.sort_by_key(|&(rank, node)| (rank, &node.name));
        self.withheld = candidates.len().saturating_sub(limit);

        let tainted: HashSet<&Uid> =
            nodes.iter().filter(|node| policy.takes_a_place(node, now.wall)).map(|node| &node.uid).collect();
        self.promised.retain(|uid, at| !tainted.contains(uid) && now.since(*at) <= timing::TAINT_PROMISE);
        self.admitted.clear();
        for (_, node) in candidates.into_iter().take(limit) {
            if tainted.contains(&node.uid) {
                self.admitted.insert(node.uid.clone());
            } else if self.promised.contains_key(&node.uid) || tainted.len() + self.promised.len() < limit {
                self.admitted.insert(node.uid.clone());
                self.promised.insert(node.uid.clone(), now.at);
            }
        }

        let is_concerned = |node: &&Node| {
            self.admitted.contains(&node.uid) || tainted.contains(&node.uid) || policy.is_block_ending(node, now.wall)
        };
        nodes.into_iter().filter(is_concerned).map(|node| node.name.clone()).collect()
    }
}

/// Brings our two taints in line with the Node's conditions and dates.
pub(super) fn update(plan: &mut Plan, node: &Node, report: &Report, admission: Admission, policy: &Policy, now: Now) {
    let is_admitted = admission == Admission::Admitted;
    let is_impaired = is_admitted && policy.fault(node, now.wall).is_some();
    let is_in_maintenance = is_admitted && policy.if_near(node.dates.maintenance, now.wall).is_some();
    let is_block_ending = policy.is_block_ending(node, now.wall);
    // What stands on the Node may be a predecessor's old news. It keeps a taint, but only a poll sets one.
    let is_fault_confirmed = node.faults().any(|check| report.check(check).answer().is_some());
    let is_date_confirmed = (is_in_maintenance && report.maintenance.answer().is_some())
        || (is_block_ending && report.reservations.answer().is_some());

    let mut taints = node.taints.clone();
    for (key, is_wanted, is_confirmed) in [
        (IMPAIRED, is_impaired, is_fault_confirmed),
        (MAINTENANCE, is_in_maintenance || is_block_ending, is_date_confirmed),
    ] {
        if !is_wanted {
            taints.retain(|taint| taint.key != key);
        } else if is_confirmed && !node.has_taint(key) {
            taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
        }
    }
    if taints != node.taints {
        plan.update(Update { taints: Some(taints), ..Update::default() });
    }
}
