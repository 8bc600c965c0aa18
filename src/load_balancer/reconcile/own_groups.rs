//! Creating, tagging and deleting the security group that a load balancer has to itself.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{failure::Failure, group_rules, service::Reconcile};
use crate::{
    load_balancer::{
        model::{Balancer, Pairs, differing, security_group::SecurityGroup},
        ownership,
        spec::{Spec, names},
    },
    model::{
        aws_error::{AwsError, ErrorKind},
        ids::SecurityGroupId,
    },
};

/// Returns the ID of the `existing` group, or else creates the `new` one. An own group gets its rules as any other
/// group does.
pub async fn ensure(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    existing: Option<SecurityGroup>,
    mut new: SecurityGroup,
) -> Result<SecurityGroupId, Failure> {
    if let Some(group) = existing {
        return Ok(group.id);
    }
    new.tags = ownership::missing_group_tags(&new, &spec.extra_tags, &work.shared.config.cluster)?;
    new.id = work.write(work.shared.client.create_security_group(work.vpc()?, &new)).await?;
    work.shared.listings.edit(|account| account.groups.record(new.id.clone(), Some(new.clone()), Instant::now()));
    Ok(new.id)
}

pub async fn add_tags(work: &mut Reconcile<'_>, mut group: SecurityGroup, tags: Pairs) -> Result<(), AwsError> {
    if tags.is_empty() {
        return Ok(());
    }
    work.write(work.shared.client.tag_security_group(&group.id, &tags)).await?;
    group.tags.extend(tags);
    work.shared.listings.edit(|account| account.groups.record(group.id.clone(), Some(group), Instant::now()));
    Ok(())
}

/// Ties a managed group from under an earlier `--cluster-name` to the Service, before the NLB that proves it the
/// Service's lets go of it. A role that may not tag the group leaves that to our memory.
pub async fn tag_renamed_group(work: &mut Reconcile<'_>) -> Result<(), AwsError> {
    let todays_name = names::managed_group(&work.service, &work.shared.config.policy.cluster_name).name;
    let Some(group) = work.need(|need| need.own_groups.managed.clone()).filter(|group| group.name != todays_name)
    else {
        return Ok(());
    };
    work.memory.managed_groups.insert(group.id.clone());
    let tags = differing(&group.tags, &Pairs::from([(names::SERVICE_UID_TAG.into(), work.service.uid.to_string())]));
    match add_tags(work, group, tags).await {
        Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(()),
        outcome => outcome,
    }
}

/// Every group that was made for the Service and still exists, attached or not.
pub fn all(work: &Reconcile<'_>) -> BTreeSet<SecurityGroupId> {
    let mut groups = work.need(|need| BTreeSet::from_iter(need.own_groups.all().map(|group| group.id.clone())));
    work.account(|account| {
        groups.extend(ownership::groups_tagged_for(&work.service, account, &work.shared.config));
        groups.extend(work.memory.managed_groups.iter().filter(|id| account.groups.get(id).is_some()).cloned());
    });
    groups
}

/// Deletes the own groups that the `balancer` neither has nor is about to get.
pub async fn delete_spare(work: &mut Reconcile<'_>, balancer: &Balancer) {
    let mut spare = &all(work) - &balancer.groups;
    work.need(|need| spare.retain(|id| !need.is_attaching(id)));
    if !spare.is_empty() {
        revoke_and_delete(work, spare).await;
    }
}

/// Revokes the rules that the Service no longer needs, and then deletes the `groups`, which such a rule would block.
pub async fn revoke_and_delete(work: &mut Reconcile<'_>, groups: BTreeSet<SecurityGroupId>) {
    let Some(vpc) = work.attempt(work.vpc()) else { return };
    let mut failures = group_rules::sweep(work.shared, vpc).await;
    // A shared rule that IAM keeps us from removing holds up no Service. The sweeper reports it, and tries again.
    if !failures.is_empty() {
        work.shared.rule_news.put(&());
    }
    failures.retain(|(owner, error)| match owner {
        Some(owner) => *owner == work.name,
        None => error.kind() != ErrorKind::Unauthorized,
    });
    let is_blocked = failures.iter().any(|(owner, _)| owner.is_some());
    work.failures.extend(failures.into_iter().map(|(_, error)| error.into()));
    for id in groups.into_iter().filter(|_| !is_blocked) {
        let outcome = work.write(work.shared.client.delete_security_group(&id)).await;
        if work.attempt(outcome).is_some() {
            work.shared.listings.edit(|account| account.groups.record(id, None, Instant::now()));
        }
    }
}
