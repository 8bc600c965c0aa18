//! Keeping the right instances registered. A pool's members are remembered, so that a new Node costs one call for each.

use std::{collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{failure::Failure, job::Job, sync, target_groups};
use crate::{
    load_balancer::{
        account::Listing,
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

/// The job after a change among the hosts. It reads nothing, unless a target has a group that is not listed yet.
pub async fn follow_hosts(mut job: Job<'_>) {
    let Job { shared, .. } = job;
    if job.memory.targets.as_ref().is_none_or(|old| *old == job.targets()) {
        return;
    }
    let (changed, began) = (shared.hosts.changed(), Instant::now());
    let has_changed = update(&mut job).await;

    let has_failed = job.ending() == Ending::Failed;
    if has_changed || has_failed {
        METRICS.balancer_updates.inc();
        METRICS.balancer_update_duration.observe(began.elapsed().as_secs_f64());
        METRICS.balancer_update_delay.observe(changed.elapsed().as_secs_f64());
    }
    if has_failed {
        METRICS.balancer_update_errors.inc();
        job.warn_of_failures("UpdateLoadBalancerFailed");
    } else if has_changed {
        shared.writer.report(&job.service, "UpdatedLoadBalancer", "Updated load balancer with new hosts");
    }
    // A sync finds out what is really there. One that is backing off comes by itself.
    if !job.failures.is_empty() && !job.memory.schedule.is_retrying() {
        job.memory.schedule.unsettle();
        shared.services.news.put(&job.name);
    }
}

/// Learns the members of the pools that are attached. A CLB's are in the shared listing.
pub async fn read_members(job: &mut Job<'_>) {
    let Job { shared, .. } = *job;
    shared.listings.read(|account| {
        if let (Some(listed), Some(began)) = (account.clb_members.get(&job.name), account.clbs.listed_at) {
            let listed = listed.iter().map(|id| (id.clone(), ())).collect();
            job.memory.pools.entry(Pool::Clb(job.name.clone())).or_default().take_listing(listed, began, shared.lag);
        }
    });
    target_groups::note_attached(job);
    for group in attached_target_groups(job) {
        if job.reading.includes_details || !job.memory.pools.contains_key(&group.pool()) {
            let outcome = read_pool(job, &group).await;
            job.attempt(outcome);
        }
    }
}

pub async fn read_pool(job: &mut Job<'_>, group: &TargetGroup) -> Result<(), AwsError> {
    let began = Instant::now();
    let listed = job.shared.client.members(&group.arn).await?.into_iter().map(|id| (id, ())).collect();
    job.memory.pools.entry(group.pool()).or_default().take_listing(listed, began, job.shared.lag);
    Ok(())
}

fn attached_target_groups(job: &Job<'_>) -> Vec<TargetGroup> {
    job.account(|account| {
        account.target_groups_of(&job.name).iter().filter(|group| group.holds_instances).cloned().collect()
    })
}

/// Brings all pools in line with the targets. Returns whether it has made any call.
pub async fn update(job: &mut Job<'_>) -> bool {
    if !job.account(|account| account.has_balancer(&job.name)) {
        job.memory.targets = None;
        return false;
    }
    let targets = job.targets();
    if !targets.group_sets.is_subset(&job.opened_for.group_sets) {
        sync::apply_rules(job).await;
    }
    if targets.hosts.is_empty() {
        job.warn("UnAvailableLoadBalancer", "There are no available nodes for LoadBalancer".into());
    }
    let mut pools: BTreeSet<Pool> = attached_target_groups(job).iter().map(TargetGroup::pool).collect();
    pools.extend(job.account(|account| account.clbs.get(&job.name).map(|_| Pool::Clb(job.name.clone()))));
    if pools.iter().any(|pool| pool.family() == Family::Ipv6)
        && let Some(lack) = targets.lack_of_ipv6()
    {
        job.warn(sync::SETTING_IGNORED, lack);
    }
    // A listener may have been switched to any pool that we have prepared.
    if job.memory.schedule.has_unanswered_write() {
        pools.extend(job.memory.pools.keys().cloned());
    }
    let (calls, errors) = run_round(job, &pools, &targets).await;
    job.failures.extend(errors.into_iter().map(Failure::Aws));

    let is_known = |members: &Members| {
        members.entries().keys().all(|id| targets.hosts.get(id).is_some_and(|host| host.groups.is_some()))
    };
    let has_only_targets = job
        .account(|account| account.has(Listing::TargetGroups) || account.nlbs.get(&job.name).is_none())
        && pools.iter().all(|pool| job.memory.pools.get(pool).is_some_and(is_known));
    if has_only_targets {
        let groups = Some(groups_of(&targets));
        job.edit_usage(|usage| {
            if std::mem::replace(&mut usage.member_groups, groups.clone()) != groups {
                job.shared.rule_news.put(&());
            }
        });
    }
    job.memory.targets = Some(targets);
    calls > 0
}

/// Fills the pool `new`, and fails unless traffic survives a switch to it from `old`, and to the wanted rules. The two
/// are the same pool for a change of the load balancer's groups or of its checked port.
pub async fn prepare_switch(job: &mut Job<'_>, old: &Pool, new: &Pool) -> Result<(), Failure> {
    let targets = job.targets();
    let mut joining = targets.clone();
    // A pool that has just its share of a short quota is replaced by one with the same members.
    if let Some(members) = job.memory.pools.get(old).filter(|_| job.memory.capacity.is_some() && old != new) {
        joining = Arc::new(targets.hosts.clone().into_iter().filter(|(id, _)| members.get(id).is_some()).collect());
    }
    let capacity = job.memory.capacity;
    let (_, errors) = run_round(job, &[new.clone()].into(), &joining).await;
    job.memory.capacity = capacity;
    if let Some(error) = errors.into_iter().find(|error| !error.is_about_an_id() && !error.is_for_lack_of_room()) {
        return Err(error.into());
    }
    let is_safe = job.memory.pools.get(old).zip(job.memory.pools.get(new)).is_some_and(|(old, new)| {
        job.need(|need| {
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

/// Returns how many changes were tried, and the errors that remain.
async fn run_round(job: &mut Job<'_>, pools: &BTreeSet<Pool>, targets: &Targets) -> (usize, Vec<AwsError>) {
    job.edit_usage(|usage| usage.member_groups.iter_mut().for_each(|groups| groups.extend(groups_of(targets))));
    let mut round = Round::new(job.memory.capacity);
    let (mut calls, mut errors, mut lack_of_room) = (0, Vec::new(), None);
    loop {
        let admits = |set: &GroupSet| job.need(|need| need.nodes_admit_balancer(set, |demand| demand.current));
        let Some(change) = round.next_change(&members_of(job, pools), targets, &admits) else { break };
        let failures = job.shared.client.change_pool(&change).await;
        let members = job.memory.pools.entry(change.pool.clone()).or_default();
        for id in &change.ids {
            let error = failures.iter().find(|batch| batch.ids.contains(id)).map(|batch| &batch.error);
            let member = (change.direction == Direction::Register).then_some(());
            members.end_write(id.clone(), member, WriteOutcome::of(error), Instant::now());
        }
        round.note(&change, &failures, &members_of(job, pools), targets);
        calls += 1;
        for batch in failures {
            if batch.error.is_for_lack_of_room() { lack_of_room = Some(batch.error) } else { errors.push(batch.error) }
        }
    }
    job.memory.capacity = round.capacity.filter(|_| round.is_out_of_room());
    errors.extend(lack_of_room.filter(|_| round.is_out_of_room()));
    (calls, errors)
}

/// A pool whose members have never been read is left alone.
fn members_of<'j>(job: &'j Job<'_>, pools: &BTreeSet<Pool>) -> Pools<'j> {
    job.memory.pools.iter().filter(|(pool, _)| pools.contains(pool)).collect()
}

fn groups_of(targets: &Targets) -> BTreeSet<SecurityGroupId> {
    targets.group_sets.iter().flatten().cloned().collect()
}
