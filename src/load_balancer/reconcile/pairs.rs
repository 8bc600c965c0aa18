//! Attributes and tags. Either are added and overwritten, but never removed.

use super::{failure::Failure, job::Job, own_groups};
use crate::{
    load_balancer::{
        model::{PairKind, Pairs, Resource, differing},
        ownership,
        spec::Spec,
    },
    model::aws_error::{AwsError, ErrorKind},
};

pub async fn read(job: &mut Job<'_>, kind: PairKind, resource: Resource) -> Result<Pairs, AwsError> {
    let key = (kind, resource);
    if let Some(known) = job.memory.details.pairs.get(&key) {
        return Ok(known.clone());
    }
    let pairs = job.shared.client.pairs(kind, &key.1).await?;
    job.memory.details.pairs.insert(key, pairs.clone());
    Ok(pairs)
}

pub async fn ensure(job: &mut Job<'_>, kind: PairKind, resource: Resource, wanted: &Pairs) -> Result<(), AwsError> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut current = read(job, kind, resource.clone()).await?;
    if !differing(&current, wanted).is_empty() {
        job.write(job.shared.client.set_pairs(kind, &resource, &current, wanted)).await?;
        current.extend(wanted.clone());
        job.memory.details.pairs.insert((kind, resource), current);
    }
    Ok(())
}

/// Notes what a new resource has, since AWS may not know of the resource for a while.
pub fn note_creation(job: &mut Job<'_>, resource: Resource, spec: &Spec, attributes: Option<Pairs>) {
    let pairs = &mut job.memory.details.pairs;
    pairs.retain(|(_, other), _| *other != resource);
    pairs.extend(attributes.map(|attributes| ((PairKind::Attributes, resource.clone()), attributes)));
    pairs.insert((PairKind::Tags, resource), spec.extra_tags.clone());
}

/// Gives the Service's extra tags to all that was made for it.
pub async fn apply_extra_tags(job: &mut Job<'_>, spec: &Spec) {
    for group in job.need(|need| Vec::from_iter(need.own_groups.all().cloned())) {
        let outcome = match ownership::missing_group_tags(&group, &spec.extra_tags, &job.shared.config.cluster) {
            Ok(tags) => own_groups::add_tags(job, group, tags).await.map_err(Failure::Aws),
            Err(refusal) => Err(refusal.into()),
        };
        job.attempt(outcome);
    }
    let outcome = tag_balancer(job, &spec.extra_tags).await;
    job.attempt(outcome);
}

async fn tag_balancer(job: &mut Job<'_>, tags: &Pairs) -> Result<(), AwsError> {
    let mut resources = job.account(|account| {
        let clb = account.clbs.get(&job.name).map(|_| Resource::Clb(job.name.clone()));
        let nlb = account.nlbs.get(&job.name).map(|nlb| Resource::Nlb(nlb.arn.clone()));
        let groups = account.target_groups_of(&job.name).iter().map(|group| Resource::TargetGroup(group.arn.clone()));
        Vec::from_iter(clb.into_iter().chain(nlb).chain(groups))
    });
    let listeners = job.memory.details.listeners.iter().flat_map(|listeners| listeners.values());
    resources.extend(listeners.map(|listener| Resource::Listener(listener.arn.clone())));

    // Where IAM does not let us read tags, only an edit that we have seen tells that they have changed.
    let assumed = job.memory.applied_tags.replace(Pairs::new()).unwrap_or_else(|| tags.clone());
    let mut may_read = !tags.is_empty();
    for resource in resources {
        if may_read {
            match read(job, PairKind::Tags, resource.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unauthorized => may_read = false,
                outcome => drop(outcome?),
            }
        }
        job.memory.details.pairs.entry((PairKind::Tags, resource.clone())).or_insert_with(|| assumed.clone());
        ensure(job, PairKind::Tags, resource, tags).await?;
    }
    job.memory.applied_tags = Some(tags.clone());
    Ok(())
}
