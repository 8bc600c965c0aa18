//! Initializing a Node, and keeping its addresses and standard labels current afterwards.

use std::time::Duration;

use super::{
    addresses, gate,
    identity::{identify, is_not_on_ec2, not_running},
    labels::Labeller,
    mismatches,
};
use crate::{
    model::{
        ids::Region,
        instance::{Instance, State},
        lookup::Facts,
        node::{Node, UNINITIALIZED},
        problem::{ConditionType::CloudInitializationBlocked, Event, Problem},
        provider_id::ProviderId,
        time::Now,
        write::{Update, Write},
    },
    plan::{Hold, Plan},
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub region: Region,
    pub addresses: addresses::Policy,
    pub topology: gate::Policy,
    pub refresh_period: Duration,
}

pub fn plan(node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Plan {
    let mut plan = Plan::default();
    if !node.is_ours() || node.deleting || is_not_on_ec2(node, facts) {
        return plan;
    }
    plan.events.extend(mismatches::events(node, facts));
    if !node.is_uninitialized() {
        refresh(&mut plan, node, facts, policy, now);
    } else if let Err(hold) = initialize(&mut plan, node, facts, policy, now) {
        plan.report(node, CloudInitializationBlocked, hold, now);
    }
    plan
}

fn initialize(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) -> Result<(), Hold> {
    // Addresses go out at once, so that they are in place before the untaint and their write overlaps the wait.
    let addressed = identify(node, facts).and_then(|seen| {
        if seen.instance.state == State::Terminated {
            return Err(Hold::Lasting(not_running(seen.instance)));
        }
        write_addresses(plan, node, seen.instance, policy).map_err(Hold::Lasting)?;
        Ok(seen)
    });
    let seen = addressed.inspect_err(|_| retry(plan, node, facts, now))?;

    let wait = gate::Wait { since: node.history.first_seen, length: node.age(now) };
    let topology =
        if node.has_layers() { Ok(None) } else { plan.pass_gate(node, &seen, facts, &policy.topology, wait, now) };
    let mut labeller = Labeller::new(node);
    let zone_id_awaited = labeller.zone_id(plan, seen.instance, facts, topology.as_ref().ok().copied().flatten(), now);
    labeller.topology(seen.instance, topology?, &policy.topology.extra_labels);
    if zone_id_awaited {
        plan.wait_briefly(seen.since, now)?;
    }
    labeller.standard(seen.instance, &policy.region);

    let taints = node.taints.iter().filter(|taint| taint.key != UNINITIALIZED).cloned().collect();
    let update =
        Update { provider_id: provider_id(node, seen.instance), taints: Some(taints), ..labeller.finish(plan) };
    plan.clear_condition(node, CloudInitializationBlocked);
    plan.update(update);
    Ok(())
}

fn refresh(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) {
    let slot = plan.every(policy.refresh_period, now);
    plan.look_up(node, facts, slot.max(node.history.unsettled));
    let Ok(seen) = identify(node, facts) else {
        if node.provider.is_some() {
            plan.clear_condition(node, CloudInitializationBlocked);
        }
        // Untainted by hand, it still needs everything that initialization would have given it.
        if node.history.taint_changed.is_some() || node.provider.is_none() {
            retry(plan, node, facts, now);
        }
        return;
    };
    plan.clear_condition(node, CloudInitializationBlocked);
    if seen.instance.state == State::Terminated {
        return;
    }
    if let Err(Problem { reason, message }) = write_addresses(plan, node, seen.instance, policy) {
        plan.events.push(Event::warning(reason.into(), message));
    }
    let mut labeller = Labeller::new(node);
    labeller.standard(seen.instance, &policy.region);
    labeller.zone_id(plan, seen.instance, facts, None, now);
    let update = Update { provider_id: provider_id(node, seen.instance), ..labeller.finish(plan) };
    plan.update(update);
}

fn retry(plan: &mut Plan, node: &Node, facts: &Facts, now: Now) {
    let slot = plan.every(now.retry_period(node.history.first_seen), now);
    plan.look_up(node, facts, slot);
}

fn write_addresses(plan: &mut Plan, node: &Node, instance: &Instance, policy: &Policy) -> Result<(), Problem> {
    let addresses = addresses::desired(node, instance, &policy.addresses)?;
    plan.events.extend(addresses::missing_family(instance, &policy.addresses));
    if !addresses.is_empty() && addresses != node.addresses {
        plan.writes.push(Write::Addresses(addresses));
    }
    Ok(())
}

fn provider_id(node: &Node, instance: &Instance) -> Option<String> {
    node.provider.is_none().then(|| ProviderId::canonical(&instance.zone, &instance.id))
}
