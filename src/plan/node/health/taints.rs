//! The taints `impaired` and `maintenance`. The budget only decides who gets one, and the news decides who keeps it.

use std::{str::FromStr, time::Duration};

use jiff::Timestamp;

use super::{
    budget::Rank,
    news::{HealthNews, News},
};
use crate::{
    model::{
        health::{CheckResult, MayTaint},
        node::{IMPAIRED, MAINTENANCE, Taint},
        overwrite::Part,
        problem::Status,
        time::{self, Now},
    },
    plan::{Node, Plan},
    timing,
};

/// The taints of control plane Nodes, on which no job starts. Our taint would keep off only the control plane's own
/// pods, and among them the controller that has to remove it again.
const CONTROL_PLANE_TAINTS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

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

impl Policy {
    /// Where the Node stands among those that need a place under the limit, if it needs one. What stands on the Node
    /// may be a predecessor's old news: that keeps a taint, but only EC2's word earns one.
    pub(super) fn rank(&self, node: &Node, news: &HealthNews<'_>, now: Timestamp) -> Option<Rank> {
        if CONTROL_PLANE_TAINTS.iter().any(|key| node.has_taint(key)) {
            return None;
        }
        let has_lasted = |&start: &Timestamp| time::between(start, now) >= timing::FAULT_BEFORE_TAINT;
        let fault = fault_start(node, news, now).filter(|_| self.impaired).filter(has_lasted);
        let is_exempt = self.is_near(news.dates.termination, now);
        let maintenance = news.maintenance.answered().flatten().map(|event| event.start);
        let maintenance = maintenance.filter(|&start| self.is_near(Some(start), now) && !is_exempt);
        fault.map(Rank::Fault).or(maintenance.map(Rank::Maintenance))
    }

    /// Whether the Node carries a taint that counts towards the limit. Every Node of a Capacity Block goes at its end,
    /// however many they are, so their taints do not.
    pub fn takes_a_place(&self, node: &Node, now: Timestamp) -> bool {
        node.has_taint(IMPAIRED) || (node.has_taint(MAINTENANCE) && !self.is_near(node.dates.termination, now))
    }

    /// Whether the date is near enough for the maintenance taint.
    fn is_near(&self, date: Option<Timestamp>, now: Timestamp) -> bool {
        self.maintenance && date.is_some_and(|date| time::between(now, date) <= self.lead_time)
    }
}

/// When the oldest of the faults began that EC2 reports now. Where EC2 gives no time, the condition has it.
fn fault_start(node: &Node, news: &HealthNews<'_>, now: Timestamp) -> Option<Timestamp> {
    let starts = news.checks.iter().filter_map(|&(check, news)| {
        let News::Answered(CheckResult::Impaired { since, .. }) = news else { return None };
        Some(since.or_else(|| node.condition(check.condition())?.since).unwrap_or(now))
    });
    starts.min()
}

/// Whether EC2 has said of every fault of the Node that it is over.
fn has_recovered(node: &Node, news: &HealthNews<'_>) -> bool {
    let mut has_passed = news.passes_all;
    for &(check, news) in &news.checks {
        let is_marked = node.condition(check.condition()).is_some_and(|condition| condition.status != Status::False);
        match news {
            News::Answered(CheckResult::Passes) => has_passed |= is_marked,
            News::Answered(CheckResult::Impaired { .. }) => return false,
            _ if is_marked => return false,
            _ => {}
        }
    }
    has_passed
}

/// All taints that the Node should have, ours and the others'. The `plan` wakes when time alone would change them.
pub(super) fn desired(
    plan: &mut Plan,
    node: &Node,
    news: &HealthNews<'_>,
    may_taint: MayTaint,
    health: &super::Policy,
    now: Now,
) -> Vec<Taint> {
    let policy = &health.taints;
    let rank = policy.rank(node, news, now.wall);
    let has_place = may_taint == MayTaint::Yes;
    let is_block_ending = policy.is_near(news.dates.termination, now.wall);
    let is_maintenance_near = policy.is_near(news.dates.maintenance, now.wall);

    let gets_impaired = has_place && matches!(rank, Some(Rank::Fault(_)));
    let gets_maintenance = (is_block_ending && news.termination.answered().is_some())
        || (is_maintenance_near && has_place && news.maintenance.answered().is_some());
    // Another install may want a taint that we do not. Waiting for the next poll keeps the two from a race.
    let slot = now.slot(now.at, health.poll_period);
    let is_contested = node.overwrites.of(Part::Health).is_some_and(|overwritten| overwritten >= slot);
    let keeps_impaired = (policy.impaired || is_contested) && !has_recovered(node, news);
    let keeps_maintenance =
        is_block_ending || (is_maintenance_near && may_taint != MayTaint::MustYield) || is_contested;

    let mut taints = node.taints.clone();
    for (key, gets, keeps) in
        [(IMPAIRED, gets_impaired, keeps_impaired), (MAINTENANCE, gets_maintenance, keeps_maintenance)]
    {
        if !node.has_taint(key) && gets {
            taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
        } else if !keeps {
            taints.retain(|taint| taint.key != key);
        }
    }

    let fault_due =
        fault_start(node, news, now.wall).and_then(|start| start.checked_add(timing::FAULT_BEFORE_TAINT).ok());
    let dates_due =
        [news.dates.maintenance, news.dates.termination].map(|date| date?.checked_sub(policy.lead_time).ok());
    for due in dates_due.into_iter().chain([fault_due]).flatten().filter(|&due| due > now.wall) {
        plan.wake_by(now.at + time::between(now.wall, due).min(health.refresh_period));
    }
    taints
}
