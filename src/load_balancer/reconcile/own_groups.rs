//! Creating, tagging and deleting the security group that a load balancer has to itself.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{failure::Failure, group_rules, job::Job};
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

/// Creates the group as `new`, unless it is `existing` already. It gets its rules as any other group does.
pub async fn ensure(
    job: &mut Job<'_>,
    spec: &Spec,
    existing: Option<SecurityGroup>,
    mut new: SecurityGroup,
) -> Result<SecurityGroupId, Failure> {
    if let Some(group) = existing {
        return Ok(group.id);
    }
    new.tags = ownership::missing_group_tags(&new, &spec.extra_tags, &job.shared.config.cluster)?;
    new.id = job.write(job.shared.client.create_security_group(job.vpc()?, &new)).await?;
    job.shared.listings.edit(|account| account.groups.record(new.id.clone(), Some(new.clone()), Instant::now()));
    Ok(new.id)
}

pub async fn add_tags(job: &mut Job<'_>, mut group: SecurityGroup, tags: Pairs) -> Result<(), AwsError> {
    if tags.is_empty() {
        return Ok(());
    }
    job.write(job.shared.client.tag_security_group(&group.id, &tags)).await?;
    group.tags.extend(tags);
    job.shared.listings.edit(|account| account.groups.record(group.id.clone(), Some(group), Instant::now()));
    Ok(())
}

/// Ties a managed group from under an earlier `--cluster-name` to the Service, before the NLB that proves it the
/// Service's lets go of it. A role that may not tag the group leaves that to our memory.
pub async fn tag_renamed_group(job: &mut Job<'_>) -> Result<(), AwsError> {
    let todays_name = names::managed_group(&job.service, &job.shared.config.policy.cluster_name).name;
    let Some(group) = job.need(|need| need.own_groups.managed.clone()).filter(|group| group.name != todays_name) else {
        return Ok(());
    };
    job.memory.managed_groups.insert(group.id.clone());
    let tags = differing(&group.tags, &Pairs::from([(names::SERVICE_UID_TAG.into(), job.service.uid.to_string())]));
    match add_tags(job, group, tags).await {
        Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(()),
        outcome => outcome,
    }
}

/// Every group that was made for the Service and still exists, attached or not.
pub fn all(job: &Job<'_>) -> BTreeSet<SecurityGroupId> {
    let mut groups = job.need(|need| BTreeSet::from_iter(need.own_groups.all().map(|group| group.id.clone())));
    job.account(|account| {
        groups.extend(ownership::groups_tagged_for(&job.service, account, &job.shared.config));
        groups.extend(job.memory.managed_groups.iter().filter(|id| account.groups.get(id).is_some()).cloned());
    });
    groups
}

/// Deletes the own groups that the `balancer` neither has nor is about to get.
pub async fn delete_spare(job: &mut Job<'_>, balancer: &Balancer) {
    let mut spare = &all(job) - &balancer.groups;
    job.need(|need| spare.retain(|id| !need.is_attaching(id)));
    if !spare.is_empty() {
        revoke_and_delete(job, spare).await;
    }
}

/// Revokes the rules that the Service no longer needs, and then deletes the `groups`, which such a rule would block.
pub async fn revoke_and_delete(job: &mut Job<'_>, groups: BTreeSet<SecurityGroupId>) {
    let Some(vpc) = job.attempt(job.vpc()) else { return };
    let mut failures = group_rules::sweep(job.shared, vpc).await;
    // A shared rule that IAM keeps us from removing holds up no Service. The sweeper reports it, and tries again.
    if !failures.is_empty() {
        job.shared.rule_news.put(&());
    }
    failures.retain(|(owner, error)| match owner {
        Some(owner) => *owner == job.name,
        None => error.kind() != ErrorKind::Unauthorized,
    });
    let is_blocked = failures.iter().any(|(owner, _)| owner.is_some());
    job.failures.extend(failures.into_iter().map(|(_, error)| error.into()));
    for id in groups.into_iter().filter(|_| !is_blocked) {
        let outcome = job.write(job.shared.client.delete_security_group(&id)).await;
        if job.attempt(outcome).is_some() {
            job.shared.listings.edit(|account| account.groups.record(id, None, Instant::now()));
        }
    }
}
