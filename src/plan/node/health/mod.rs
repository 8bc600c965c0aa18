//! Publishing on a Node whether it is sick, and how long it has left.
//!
//! The polls and look-ups become the `news` of one Node, and its `conditions`, `dates` and `taints` follow from that.
//! The `budget` says which Nodes may be tainted. Throughout, silence changes nothing: only EC2's word about this very
//! instance ends a fault or a date.

pub mod budget;
mod conditions;
mod dates;
mod news;
#[cfg(test)]
mod properties;
pub mod taints;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

use std::time::Duration;

use tokio::time::Instant;

pub use self::conditions::is_our_maintenance;
use self::{budget::TaintNeed, news::HealthNews};
use super::{
    identity::{identify, is_not_on_ec2},
    marks,
};
use crate::{
    model::{
        controller::Controller,
        health::MayTaint,
        instance::State,
        label::{self, Label},
        lookup::Facts,
        overwrite::Part,
        scope::Ignored,
        write::{PlannedWrite, Write},
    },
    plan::{Hold, Node, Now, Plan, Update},
    timing,
};

/// The settings that a Node's health marks depend on.
#[derive(Clone, Debug)]
pub struct Policy {
    pub poll_period: Duration,
    /// How often an instance is described again, in case it has moved into or out of a reservation.
    pub refresh_period: Duration,
    pub taints: taints::Policy,
}

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if !node.is_ours() {
        leave(&mut plan, node, policy, now);
        return plan;
    }
    // An uninitialized Node gets its marks with the write that releases it.
    if node.query().is_none() || node.deleting || node.is_uninitialized() || is_not_on_ec2(node, facts) {
        return plan;
    }

    look_up(&mut plan, node, facts, policy, now);
    let news = HealthNews::gather(&mut plan, node, facts, policy, now);
    let update = labels_and_taints(&mut plan, node, &news, facts, policy, now);
    // A taint never stands without the condition that explains it.
    let (cleared, set): (Vec<PlannedWrite>, Vec<PlannedWrite>) = conditions::writes(node, &news, policy, now)
        .into_iter()
        .partition(|planned| matches!(planned.write, Write::ClearCondition(_)));
    plan.writes.extend(set);
    plan.update(update);
    plan.writes.extend(cleared);
    plan
}

/// The marks for the write that puts a Node into service, whose instance has been known `since` that time. Any
/// conditions go into the `plan`, ahead of that write. The Node waits briefly for marks that are on their way.
pub(super) fn marks_for_release(
    plan: &mut Plan,
    node: &Node,
    facts: &Facts,
    since: Instant,
    policy: &Policy,
    now: Now,
) -> Result<Update, Hold> {
    if facts.report.awaits_status() {
        plan.wait_briefly(now.origin, now)?;
    }
    let news = HealthNews::gather(plan, node, facts, policy, now);
    let awaits_place = facts.may_taint != MayTaint::Yes && policy.taints.rank(node, &news, now.wall).is_some();
    let deadline = since.max(now.origin) + timing::MAX_WAIT_FOR_MARKS;
    if (awaits_place || awaits_date(facts, &news)) && now.at < deadline {
        plan.wake_by(deadline);
        return Err(Hold::Waiting);
    }
    plan.writes.extend(conditions::writes(node, &news, policy, now));
    Ok(labels_and_taints(plan, node, &news, facts, policy, now))
}

/// What the Node means to the taint budget.
pub fn need(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> TaintNeed {
    let is_down = |state| !matches!(state, State::Pending | State::Running | State::Unknown);
    let is_instance_down = facts.instance.found().is_some_and(|instance| is_down(instance.state));
    if !node.is_ours() || node.deleting || is_instance_down || facts.instance.absence().is_some() {
        return TaintNeed::Exempt;
    }
    let news = HealthNews::gather(&mut Plan::default(), node, facts, policy, now);
    policy.taints.rank(node, &news, now.wall).map_or(TaintNeed::Nothing, TaintNeed::Taint)
}

/// Whether the Node is in a Capacity Block whose end a poll may yet bring.
fn awaits_date(facts: &Facts, news: &HealthNews<'_>) -> bool {
    let is_in_block = facts.instance.found().is_some_and(|instance| instance.purchase.is_in_block());
    let is_ruled_out = facts.report.reservations.is_ruled_out() || facts.report.maintenance.is_ruled_out();
    is_in_block && news.dates.termination.is_none() && !is_ruled_out
}

fn look_up(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) {
    let is_running = identify(node, facts).is_ok_and(|seen| seen.instance.is_running());
    let slot = plan.every(if is_running { policy.refresh_period } else { policy.poll_period }, now);
    plan.look_up(node, facts, slot.max(node.timeline.unsettled).max(node.answers_count_from(Part::Health)));
}

fn labels_and_taints(
    plan: &mut Plan,
    node: &Node,
    news: &HealthNews<'_>,
    facts: &Facts,
    policy: &Policy,
    now: Now,
) -> Update {
    let mut update = Update::default();
    dates::update(&mut update, node, news);
    if let Some(purchase) = news.purchase {
        let reservation = purchase.reservation.as_deref().filter(|id| label::is_legal_value(id));
        update.set_label(node, Label::CapacityType, Some(purchase.capacity_type.into()));
        update.set_label(node, Label::Reservation, reservation);
    }
    update.set_taints(node, taints::desired(plan, node, news, facts.may_taint, policy, now));
    update
}

/// Removes our marks from a Node that has left the selector, and puts in doubt the faults of one whose site is gone. It
/// does neither if another writer has shown that it keeps the marks.
fn leave(plan: &mut Plan, node: &Node, policy: &Policy, now: Now) {
    let overwritten = node.overwrites.of(Part::Health);
    if node.timeline.deselected.is_some_and(|deselected| overwritten <= Some(deselected)) {
        plan.writes = marks::removal(node, &[Controller::Health]);
    } else if matches!(node.ignored, Some(Ignored::OtherRegion(_))) && overwritten.is_none() {
        // The Node's site may have been taken out of the cloud config.
        let news = HealthNews::without_a_site(plan, node, policy, now);
        plan.writes = conditions::writes(node, &news, policy, now);
    }
}
