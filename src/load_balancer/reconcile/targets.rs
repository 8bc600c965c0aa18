//! Keeping the right instances registered. A pool's members are remembered, so that a new Node costs one call for each.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{failure::Failure, service::Reconcile, sync, target_groups};
use crate::{
    load_balancer::{
        account::ListingKind,
        hosts::{GroupSet, Targets},
        members::{self, Direction, Members, Pools, Round},
        mirror::WriteOutcome,
        model::{Pool, nlb::TargetGroup},
        need::Demand,
        schedule::Ending,
    },
    metrics::METRICS,
    model::{aws_error::AwsError, family::Family, ids::SecurityGroupId},
};

/// The reconcile after a change among the hosts. It reads nothing, unless a target has a group that is not listed yet.
pub async fn follow_hosts(mut work: Reconcile<'_>) {
    let Reconcile { shared, .. } = work;
    if work.memory.targets.as_ref().is_none_or(|old| *old == work.targets()) {
        return;
    }
    let (changed, began) = (shared.hosts.changed(), Instant::now());
    let has_changed = update(&mut work).await;

    let has_failed = work.ending() == Ending::Failed;
    if has_changed || has_failed {
        METRICS.balancer_updates.inc();
        METRICS.balancer_update_duration.observe(began.elapsed().as_secs_f64());
        METRICS.balancer_update_delay.observe(changed.elapsed().as_secs_f64());
    }
    if has_failed {
        METRICS.balancer_update_errors.inc();
        work.warn_of_failures("UpdateLoadBalancerFailed");
    } else if has_changed {
        shared.writer.report(&work.service, "UpdatedLoadBalancer", "Updated load balancer with new hosts");
    }
    // A sync finds out what is really there. One that is backing off comes by itself.
    if !work.failures.is_empty() && !work.memory.schedule.is_retrying() {
        work.memory.schedule.unsettle();
        shared.services.news.put(&work.name);
    }
}

/// Learns the members of the pools that are attached. A CLB's are in the shared listing.
pub async fn read_members(work: &mut Reconcile<'_>) {
    let Reconcile { shared, .. } = *work;
    shared.listings.read(|account| {
        if let (Some(listed), Some(began)) = (account.clb_members.get(&work.name), account.clbs.listed_at) {
            let listed = listed.iter().map(|id| (id.clone(), ())).collect();
            work.memory.pools.entry(Pool::Clb(work.name.clone())).or_default().take_listing(listed, began, shared.lag);
        }
    });
    target_groups::note_attached(work);
    for group in attached_target_groups(work) {
        if work.reading.includes_details || !work.memory.pools.contains_key(&group.pool()) {
            let outcome = read_pool(work, &group).await;
            work.attempt(outcome);
        }
    }
}

pub async fn read_pool(work: &mut Reconcile<'_>, group: &TargetGroup) -> Result<(), AwsError> {
    let began = Instant::now();
    let listed = work.shared.client.members(&group.arn).await?.into_iter().map(|id| (id, ())).collect();
    work.memory.pools.entry(group.pool()).or_default().take_listing(listed, began, work.shared.lag);
    Ok(())
}

fn attached_target_groups(work: &Reconcile<'_>) -> Vec<TargetGroup> {
    work.account(|account| {
        account.target_groups_of(&work.name).iter().filter(|group| group.holds_instances).cloned().collect()
    })
}

/// Brings all pools in line with the targets. Returns whether it has made any call.
pub async fn update(work: &mut Reconcile<'_>) -> bool {
    if !work.account(|account| account.has_balancer(&work.name)) {
        work.memory.targets = None;
        return false;
    }
    let targets = work.targets();
    if !targets.group_sets.is_subset(&work.opened_for.group_sets) {
        sync::apply_rules(work).await;
    }
    if targets.hosts.is_empty() {
        work.warn("UnAvailableLoadBalancer", "There are no available nodes for LoadBalancer".into());
    }
    let mut pools: BTreeSet<Pool> = attached_target_groups(work).iter().map(TargetGroup::pool).collect();
    pools.extend(work.account(|account| account.clbs.get(&work.name).map(|_| Pool::Clb(work.name.clone()))));
    if pools.iter().any(|pool| pool.family() == Family::Ipv6)
        && let Some(lack) = targets.lack_of_ipv6()
    {
        work.warn(sync::SETTING_IGNORED, lack);
    }
    // A listener may have been switched to any pool that we have prepared.
    if work.memory.schedule.has_unanswered_write() {
        pools.extend(work.memory.pools.keys().cloned());
    }
    let (calls, errors) = run_round(work, &pools, &targets).await;
    work.failures.extend(errors.into_iter().map(Failure::Aws));

    let is_known = |members: &Members| {
        members.entries().keys().all(|id| targets.hosts.get(id).is_some_and(|host| host.groups.is_some()))
    };
    let has_only_targets = work
        .account(|account| account.has(ListingKind::TargetGroups) || account.nlbs.get(&work.name).is_none())
        && pools.iter().all(|pool| work.memory.pools.get(pool).is_some_and(is_known));
    if has_only_targets {
        let groups = Some(groups_of(&targets));
        work.edit_usage(|usage| {
            if std::mem::replace(&mut usage.member_groups, groups.clone()) != groups {
                work.shared.rule_news.put(&());
            }
        });
    }
    work.memory.targets = Some(targets);
    calls > 0
}

/// Fills the pool `new`, and fails unless traffic survives a switch to it from `old`, and to the wanted rules. The two
/// are the same pool for a change of the load balancer's groups or of its checked port.
pub async fn prepare_switch(work: &mut Reconcile<'_>, old: &Pool, new: &Pool) -> Result<(), Failure> {
    let targets = work.targets();
    let mut joining = targets.clone();
    // A pool that has just its share of a short quota is replaced by one with the same members.
    if let Some(members) = work.memory.pools.get(old).filter(|_| work.memory.capacity.is_some() && old != new) {
        joining = Arc::new(targets.hosts.clone().into_iter().filter(|(id, _)| members.get(id).is_some()).collect());
    }
    let capacity = work.memory.capacity;
    let (_, errors) = run_round(work, &[new.clone()].into(), &joining).await;
    work.memory.capacity = capacity;
    if let Some(error) = errors.into_iter().find(|error| !error.is_about_an_id() && !error.is_for_lack_of_room()) {
        return Err(error.into());
    }
    let is_safe = work.memory.pools.get(old).zip(work.memory.pools.get(new)).is_some_and(|(old, new)| {
        work.need(|need| {
            let now = |set: &GroupSet| need.nodes_admit_balancer(set, Demand::current_for_clients);
            let after = |set: &GroupSet| need.nodes_admit_balancer(set, |demand| demand.wanted);
            members::is_safe_to_switch(old, new, &targets, &now, &after)
        })
    });
    if is_safe {
        Ok(())
    } else {
        Err(Failure::Waiting(format!("the Nodes in {new} to let the load balancer in as it will be")))
    }
}

/// Makes the calls of one [`Round`]. Returns how many changes were tried, and the errors that remain.
async fn run_round(work: &mut Reconcile<'_>, pools: &BTreeSet<Pool>, targets: &Targets) -> (usize, Vec<AwsError>) {
    work.edit_usage(|usage| usage.member_groups.iter_mut().for_each(|groups| groups.extend(groups_of(targets))));
    let mut round = Round::new(work.memory.capacity);
    let (mut calls, mut errors, mut lack_of_room) = (0, Vec::new(), None);
    loop {
        let admits = |set: &GroupSet| work.need(|need| need.nodes_admit_balancer(set, |demand| demand.current));
        let Some(change) = round.next_change(&members_of(work, pools), targets, &admits) else { break };
        let failures = work.shared.client.change_pool(&change).await;
        let members = work.memory.pools.entry(change.pool.clone()).or_default();
        for id in &change.ids {
            let error = failures.iter().find(|batch| batch.ids.contains(id)).map(|batch| &batch.error);
            let member = (change.direction == Direction::Register).then_some(());
            members.end_write(id.clone(), member, WriteOutcome::of(error), Instant::now());
        }
        round.note(&change, &failures, &members_of(work, pools), targets);
        calls += 1;
        for batch in failures {
            if batch.error.is_for_lack_of_room() { lack_of_room = Some(batch.error) } else { errors.push(batch.error) }
        }
    }
    work.memory.capacity = round.capacity.filter(|_| round.is_out_of_room());
    errors.extend(lack_of_room.filter(|_| round.is_out_of_room()));
    (calls, errors)
}

/// The remembered members of the `pools`. A pool whose members have never been read is left out, and so left alone.
fn members_of<'a>(work: &'a Reconcile<'_>, pools: &BTreeSet<Pool>) -> Pools<'a> {
    work.memory.pools.iter().filter(|(pool, _)| pools.contains(pool)).collect()
}

fn groups_of(targets: &Targets) -> BTreeSet<SecurityGroupId> {
    targets.group_sets.iter().flatten().cloned().collect()
}
