//! Removing all that was made for a Service. Each thing is found by itself, so a cleanup can start over at any step.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{failure::Failure, group_rules, own_groups, service::Reconcile, target_groups};
use crate::{
    load_balancer::{
        account::ListingKind::{Clbs, Nlbs, SecurityGroups, TargetGroups},
        model::{BalancerKind, nlb::Nlb, service::ServiceWrite},
        need::UnlistedUse,
        ownership,
    },
    model::{
        aws_error::{AwsError, ErrorKind},
        ids::SecurityGroupId,
    },
};

pub async fn run(work: &mut Reconcile<'_>) -> Result<(), Failure> {
    let Reconcile { shared, .. } = *work;
    // With the finalizer back, a later leader can finish the cleanup. If it cannot be put back, the cleanup goes on
    // without it.
    if !work.service.is_terminating && !work.service.has_finalizer {
        _ = shared.writer.apply(&work.service, &ServiceWrite::AddFinalizer).await;
    }
    if work.reading.is_in_doubt {
        return Err(Failure::Waiting("AWS to list all that was made lately".into()));
    }
    work.memory.targets = None;
    delete_everything(work).await?;
    if !work.failures.is_empty() {
        return Ok(());
    }
    if shared.services.get(&work.name).is_some_and(|entry| entry.service.next_action() != work.service.next_action()) {
        return Ok(());
    }
    let released = shared.writer.apply(&work.service, &ServiceWrite::Release).await?;
    shared.writer.report(&work.service, "DeletedLoadBalancer", "Deleted load balancer");
    if !shared.writer.authority.is_dry_run() {
        shared.services.note_release(&work.name, released.map_or(u64::MAX, |service| service.version));
    }
    Ok(())
}

async fn delete_everything(work: &mut Reconcile<'_>) -> Result<(), Failure> {
    let Reconcile { shared, .. } = *work;
    let mut unlisted = work.refresh(&[Clbs, Nlbs, TargetGroups, SecurityGroups]).await?;
    let (clb, nlb) =
        work.account(|account| (account.clbs.get(&work.name).cloned(), account.nlbs.get(&work.name).cloned()));
    // A cluster that hands all load balancers over may grant no right to look for ours.
    let has_none = clb.is_none() && nlb.is_none();
    if has_none
        && work.service.is_handed_over()
        && unlisted.values().any(|error| error.kind() == ErrorKind::Unauthorized)
    {
        return Ok(());
    }
    target_groups::note_attached(work);
    let has_clb = clb.is_some() || work.need(|need| need.own_groups.of_clb.is_some());
    work.memory.kind =
        nlb.as_ref().map(|_| BalancerKind::Nlb).or(work.memory.kind).or(has_clb.then_some(BalancerKind::Clb));
    if ownership::has_made_no_target_group(&work.service, work.memory.kind, &work.memory.owns_target_group) {
        unlisted.retain(|&listing, error| listing != TargetGroups || error.kind() != ErrorKind::Unauthorized);
    }
    if unlisted.is_empty() {
        work.memory.schedule.note_read(work.reading);
    }

    if !has_none {
        work.announce("DeletingLoadBalancer", "Deleting load balancer");
    }
    if let Some(clb) = clb {
        work.write(shared.client.delete_clb(&clb.balancer.name)).await?;
        shared.listings.edit(|account| account.clbs.record(work.name.clone(), None, Instant::now()));
        warn_of_leftover_rules(work, &clb.balancer.groups);
    }
    // Only the NLB proves that a managed group from under an earlier `--cluster-name` is the Service's.
    if let Some(nlb) =
        nlb.filter(|nlb| nlb.balancer.groups.is_empty() || work.account(|account| account.has(SecurityGroups)))
    {
        own_groups::tag_renamed_group(work).await?;
        delete_nlb(work, &nlb).await?;
    }
    if let Some((_, error)) = unlisted.pop_first() {
        return Err(error.into());
    }
    work.edit_usage(|usage| *usage = UnlistedUse::default());
    work.memory.pools.clear();

    target_groups::delete_spare(work, None).await;
    own_groups::revoke_and_delete(work, own_groups::all(work)).await;
    if group_rules::plan(shared, |planner| planner.all_revocations())
        .values()
        .flatten()
        .any(|going| going.owner.as_ref() == Some(&work.name))
        && work.failures.is_empty()
    {
        return Err(Failure::Waiting("its rules to be revoked".into()));
    }
    warn_of_leftover_rules(work, &BTreeSet::new());
    Ok(())
}

async fn delete_nlb(work: &mut Reconcile<'_>, nlb: &Nlb) -> Result<(), AwsError> {
    work.write(work.shared.client.delete_nlb(nlb)).await?;
    work.memory.details = Default::default();
    work.shared.listings.edit(|account| account.nlbs.record(work.name.clone(), None, Instant::now()));
    Ok(())
}

/// Tells of the rules that stay because nothing proves them ours. `detached` are the groups that a CLB has just lost.
pub fn warn_of_leftover_rules(work: &Reconcile<'_>, detached: &BTreeSet<SecurityGroupId>) {
    let leftovers = group_rules::plan(work.shared, |planner| {
        Vec::from_iter(planner.unproven_leftovers(detached).into_iter().map(|(id, rule)| format!("{rule} on {id}")))
    });
    for rule in leftovers {
        let remedy = "Revoke it if nothing else needs it.";
        work.warn(
            "SecurityGroupRuleKept",
            format!("The rule for {rule} stays, since nothing proves that it is this cluster's. {remedy}"),
        );
    }
}
