//! Removing all that was made for a Service. Each thing is found by itself, so a cleanup can start over at any step.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{failure::Failure, group_rules, job::Job, own_groups, target_groups};
use crate::{
    load_balancer::{
        account::Listing::{Clbs, Nlbs, SecurityGroups, TargetGroups},
        model::{BalancerKind, nlb::Nlb, service::ServiceWrite},
        need::Usage,
        ownership,
    },
    model::{
        aws_error::{AwsError, ErrorKind},
        ids::SecurityGroupId,
    },
};

pub async fn run(job: &mut Job<'_>) -> Result<(), Failure> {
    let Job { shared, .. } = *job;
    // With the finalizer back, a later leader can finish the cleanup. It goes on without, if that cannot be had.
    if !job.service.is_terminating && !job.service.has_finalizer {
        _ = shared.writer.apply(&job.service, &ServiceWrite::AddFinalizer).await;
    }
    if job.reading.is_in_doubt {
        return Err(Failure::Waiting("AWS to list all that was made lately".into()));
    }
    job.memory.targets = None;
    delete_everything(job).await?;
    if !job.failures.is_empty() {
        return Ok(());
    }
    if shared.services.get(&job.name).is_some_and(|entry| entry.service.next_action() != job.service.next_action()) {
        return Ok(());
    }
    let released = shared.writer.apply(&job.service, &ServiceWrite::Release).await?;
    shared.writer.report(&job.service, "DeletedLoadBalancer", "Deleted load balancer");
    if !shared.writer.authority.is_dry_run() {
        shared.services.note_release(&job.name, released.map_or(u64::MAX, |service| service.version));
    }
    Ok(())
}

async fn delete_everything(job: &mut Job<'_>) -> Result<(), Failure> {
    let Job { shared, .. } = *job;
    let mut unlisted = job.refresh(&[Clbs, Nlbs, TargetGroups, SecurityGroups]).await?;
    let (clb, nlb) =
        job.account(|account| (account.clbs.get(&job.name).cloned(), account.nlbs.get(&job.name).cloned()));
    // A cluster that hands all load balancers over may grant no right to look for ours.
    let has_none = clb.is_none() && nlb.is_none();
    if has_none
        && job.service.is_handed_over()
        && unlisted.values().any(|error| error.kind() == ErrorKind::Unauthorized)
    {
        return Ok(());
    }
    target_groups::note_attached(job);
    let has_clb = clb.is_some() || job.need(|need| need.own_groups.of_clb.is_some());
    job.memory.kind =
        nlb.as_ref().map(|_| BalancerKind::Nlb).or(job.memory.kind).or(has_clb.then_some(BalancerKind::Clb));
    if ownership::has_made_no_target_group(&job.service, job.memory.kind, &job.memory.owns_target_group) {
        unlisted.retain(|&listing, error| listing != TargetGroups || error.kind() != ErrorKind::Unauthorized);
    }
    if unlisted.is_empty() {
        job.memory.schedule.note_read(job.reading);
    }

    if !has_none {
        job.announce("DeletingLoadBalancer", "Deleting load balancer");
    }
    if let Some(clb) = clb {
        job.write(shared.client.delete_clb(&clb.balancer.name)).await?;
        shared.listings.edit(|account| account.clbs.record(job.name.clone(), None, Instant::now()));
        warn_of_leftover_rules(job, &clb.balancer.groups);
    }
    // Only the NLB proves that a managed group from under an earlier `--cluster-name` is the Service's.
    if let Some(nlb) =
        nlb.filter(|nlb| nlb.balancer.groups.is_empty() || job.account(|account| account.has(SecurityGroups)))
    {
        own_groups::tag_renamed_group(job).await?;
        delete_nlb(job, &nlb).await?;
    }
    if let Some((_, error)) = unlisted.pop_first() {
        return Err(error.into());
    }
    job.edit_usage(|usage| *usage = Usage::default());
    job.memory.pools.clear();

    target_groups::delete_spare(job, None).await;
    own_groups::revoke_and_delete(job, own_groups::all(job)).await;
    if group_rules::plan(shared, |planner| planner.all_revocations())
        .values()
        .flatten()
        .any(|going| going.owner.as_ref() == Some(&job.name))
        && job.failures.is_empty()
    {
        return Err(Failure::Waiting("its rules to be revoked".into()));
    }
    warn_of_leftover_rules(job, &BTreeSet::new());
    Ok(())
}

async fn delete_nlb(job: &mut Job<'_>, nlb: &Nlb) -> Result<(), AwsError> {
    job.write(job.shared.client.delete_nlb(nlb)).await?;
    job.memory.details = Default::default();
    job.shared.listings.edit(|account| account.nlbs.record(job.name.clone(), None, Instant::now()));
    Ok(())
}

/// Tells of the rules that stay because nothing proves them ours. `detached` are the groups that a CLB has just lost.
pub fn warn_of_leftover_rules(job: &Job<'_>, detached: &BTreeSet<SecurityGroupId>) {
    let leftovers = group_rules::plan(job.shared, |planner| {
        Vec::from_iter(planner.unproven_leftovers(detached).into_iter().map(|(id, rule)| format!("{rule} on {id}")))
    });
    for rule in leftovers {
        let remedy = "Revoke it if nothing else needs it.";
        job.warn(
            "SecurityGroupRuleKept",
            format!("The rule for {rule} stays, since nothing proves that it is this cluster's. {remedy}"),
        );
    }
}
