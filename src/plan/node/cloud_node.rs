//! Initializing a Node, and keeping its addresses and standard labels current afterwards.

use std::time::Duration;

use super::{
    addresses, gate, health,
    identity::{Seen, identify, identify_since, is_not_on_ec2, not_running},
    labels::Labeller,
    mismatches, tag_labels,
};
use crate::{
    model::{
        change::Importance,
        instance::{Instance, State},
        lookup::Facts,
        node::{Node, UNINITIALIZED},
        overwrite::Part,
        problem::{ConditionType::CloudInitializationBlocked, Event, Problem},
        provider_id::ProviderId,
        tag_labels::TagLabelKeys,
        time::Now,
        write::{PlannedWrite, Update, Write},
    },
    plan::{Hold, Plan},
};

/// The settings that initializing and refreshing a Node depend on.
#[derive(Clone, Debug)]
pub struct Policy {
    pub addresses: addresses::Policy,
    pub topology: gate::Policy,
    pub refresh_period: Duration,
    pub tag_labels: TagLabelKeys,
    /// Health's settings, for the marks of a new Node. It is `None` unless the health controller runs.
    pub health: Option<health::Policy>,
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
    let seen = match address(plan, node, facts, policy) {
        Ok(seen) => seen,
        Err(hold) => {
            retry(plan, node, facts, now);
            return Err(hold);
        }
    };

    let wait = gate::Wait { since: node.timeline.first_seen, length: node.age(now) };
    let passed =
        if node.has_layers() { Ok(None) } else { plan.pass_gate(node, &seen, facts, &policy.topology, wait, now) };
    // The zone ID is asked for even while the gate holds the Node, so that the two waits overlap.
    let mut labeller = Labeller::new(node, &policy.topology);
    let known_topology = if let Ok(topology) = passed { topology } else { None };
    let zone_id_awaited = labeller.zone_id(plan, seen.instance, facts, known_topology, now);
    let topology = passed?;
    labeller.topology(seen.instance, topology);
    if zone_id_awaited {
        plan.wait_briefly(seen.since, now)?;
    }
    labeller.standard(seen.instance, &facts.region);

    let mut update = match &policy.health {
        Some(health) => health::marks_for_release(plan, node, facts, seen.since, health, now)?,
        None => Update::default(),
    };
    update.merge(labeller.finish(plan));
    update.merge(tag_labels::follow(plan, node, seen.instance, &policy.tag_labels));
    update.provider_id = provider_id(node, seen.instance);
    update.taints.get_or_insert_with(|| node.taints.clone()).retain(|taint| taint.key != UNINITIALIZED);
    plan.clear_condition(node, CloudInitializationBlocked);
    let lacks_layers = topology.is_none() && !node.has_layers();
    let is_gated = policy.topology.gates(&seen.instance.instance_type);
    let importance = if lacks_layers && is_gated { Importance::Warning } else { Importance::Normal };
    plan.writes.push(PlannedWrite { importance, ..Write::Update(update).into() });
    Ok(())
}

/// Finds the Node's instance, and plans its addresses. They go out at once, so that they are in place before the
/// untaint, and their write overlaps the wait at the gate.
fn address<'a>(plan: &mut Plan, node: &Node, facts: &'a Facts, policy: &Policy) -> Result<Seen<'a>, Hold> {
    let seen = identify(node, facts)?;
    if seen.instance.state.is_final() {
        return Err(Hold::Lasting(not_running(seen.instance)));
    }
    write_addresses(plan, node, seen.instance, policy).map_err(Hold::Lasting)?;
    Ok(seen)
}

fn refresh(plan: &mut Plan, node: &Node, facts: &Facts, policy: &Policy, now: Now) {
    let slot = plan.every(policy.refresh_period, now);
    let valid = node.answers_count_from(Part::Identity);
    plan.look_up(node, facts, slot.max(node.timeline.unsettled).max(valid));
    let Ok(seen) = identify_since(node, facts, valid) else {
        if node.provider.is_some() {
            plan.clear_condition(node, CloudInitializationBlocked);
        }
        // A Node that was untainted by hand still needs everything that initialization would have given it.
        if node.timeline.taint_changed.is_some() || node.provider.is_none() {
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
    let mut labeller = Labeller::new(node, &policy.topology);
    labeller.standard(seen.instance, &facts.region);
    labeller.zone_id(plan, seen.instance, facts, None, now);
    let mut update = Update { provider_id: provider_id(node, seen.instance), ..labeller.finish(plan) };
    update.merge(tag_labels::follow(plan, node, seen.instance, &policy.tag_labels));
    plan.update(update);
}

/// Asks about the Node's instance again now and then, less often the longer the Node has waited.
fn retry(plan: &mut Plan, node: &Node, facts: &Facts, now: Now) {
    let slot = plan.every(now.retry_period(node.timeline.first_seen), now);
    plan.look_up(node, facts, slot);
}

fn write_addresses(plan: &mut Plan, node: &Node, instance: &Instance, policy: &Policy) -> Result<(), Problem> {
    let addresses = addresses::desired(node, instance, &policy.addresses)?;
    if let Some(warning) = addresses::missing_family(instance, &policy.addresses) {
        plan.events.push(warning);
    }
    if !addresses.is_empty() && addresses != node.addresses {
        let importance = if node.is_uninitialized() { Importance::Detail } else { Importance::Normal };
        plan.writes.push(PlannedWrite { importance, ..Write::Addresses(addresses).into() });
    }
    Ok(())
}

fn provider_id(node: &Node, instance: &Instance) -> Option<String> {
    node.provider.is_none().then(|| ProviderId::canonical(&instance.zone, &instance.id))
}
