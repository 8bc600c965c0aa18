//! Publishing on a Node whether it is sick, and how long it has left.
//!
//! A poll's `Report` becomes `conditions` and `dates`. The `taints` follow from those, as they stand on the Node.
//! Throughout, a listing that has failed changes nothing: only EC2's word ends a fault or a date.

mod conditions;
mod dates;
#[cfg(test)]
mod properties;
pub mod taints;

use std::time::Duration;

use strum::IntoEnumIterator;

use super::identity::{identify, is_not_on_ec2};
use crate::{
    model::{
        capacity::Purchase,
        health::{Check, Report},
        ids::InstanceId,
        label::{self, Label},
        lookup::Facts,
    },
    plan::{Node, Now, Plan, Update},
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub poll_period: Duration,
    /// How often an instance is described again, in case it has moved into or out of a reservation.
    pub refresh_period: Duration,
    pub taints: taints::Policy,
}

/// What is known of one Node's instance.
struct Subject<'a> {
    /// `None` if it is not known, or if this account does not have the instance, so that its listings say nothing.
    id: Option<&'a InstanceId>,
    /// `None` until the instance has been described while running. A stopped one is in no reservation.
    purchase: Option<&'a Purchase>,
    /// Whether the instance could not be described for as long as it takes a check to go stale.
    is_out_of_sight: bool,
}

/// `admission` says whether the Node may have a taint that counts towards the limit.
pub fn plan(
    node: &Node,
    facts: &Facts,
    report: &Report,
    admission: taints::Admission,
    policy: &Policy,
    now: Now,
) -> Plan {
    let mut plan = Plan::default();
    // A write to an uninitialized Node could make the one that initializes it fail, and so delay that.
    if node.query().is_none() || node.deleting || node.is_uninitialized() || is_not_on_ec2(node, facts) {
        return plan;
    }

    let subject = look_up(&mut plan, node, facts, policy, now);
    let mut update = Update::default();
    dates::update(&mut update, node, &subject, report);
    if let Some(purchase) = subject.purchase {
        update.set_label(node, Label::CapacityType, Some(purchase.capacity_type.into()));
        update.set_label(
            node,
            Label::Reservation,
            purchase.reservation.as_deref().filter(|id| label::is_legal_value(id)),
        );
    }
    plan.update(update);
    for check in Check::iter() {
        conditions::check(&mut plan, node, check, &subject, report);
    }
    conditions::maintenance(&mut plan, node, &subject, report);

    if plan.writes.is_empty() {
        taints::update(&mut plan, node, report, admission, &policy.taints, now);
    }
    plan
}

fn look_up<'a>(plan: &mut Plan, node: &'a Node, facts: &'a Facts, policy: &Policy, now: Now) -> Subject<'a> {
    let instance = identify(node, facts).ok().map(|seen| seen.instance);
    let is_settled = instance.is_some_and(|instance| instance.is_running());
    let period = if is_settled { policy.refresh_period } else { policy.poll_period };
    let slot = plan.every(period, now);
    plan.look_up(node, facts, slot.max(node.history.unsettled));

    let is_missing = facts.instance.answer.is_some() && instance.is_none();
    let stale_after = policy.poll_period.saturating_mul(conditions::STALE_AFTER_POLLS);
    Subject {
        id: if is_missing { None } else { instance.map(|instance| &instance.id).or(node.instance_id()) },
        purchase: instance.filter(|instance| instance.is_running()).map(|instance| &instance.purchase),
        is_out_of_sight: facts.instance.failure.as_ref().is_some_and(|failure| now.since(failure.since) >= stale_after),
    }
}
