//! The attributes and the tags of a load balancer's parts. Both are added and overwritten, but never removed.

use super::{failure::Failure, own_groups, service::Reconcile};
use crate::{
    load_balancer::{
        model::{PairKind, Pairs, Resource, differing},
        ownership,
        spec::Spec,
    },
    model::aws_error::{AwsError, ErrorKind},
};

pub async fn read(work: &mut Reconcile<'_>, kind: PairKind, resource: Resource) -> Result<Pairs, AwsError> {
    let key = (kind, resource);
    if let Some(known) = work.memory.details.pairs.get(&key) {
        return Ok(known.clone());
    }
    let pairs = work.shared.client.pairs(kind, &key.1).await?;
    work.memory.details.pairs.insert(key, pairs.clone());
    Ok(pairs)
}

pub async fn ensure(
    work: &mut Reconcile<'_>,
    kind: PairKind,
    resource: Resource,
    wanted: &Pairs,
) -> Result<(), AwsError> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut current = read(work, kind, resource.clone()).await?;
    if !differing(&current, wanted).is_empty() {
        work.write(work.shared.client.set_pairs(kind, &resource, &current, wanted)).await?;
        current.extend(wanted.clone());
        work.memory.details.pairs.insert((kind, resource), current);
    }
    Ok(())
}

/// Notes what a new resource has, since AWS may not know of the resource for a while.
pub fn note_creation(work: &mut Reconcile<'_>, resource: Resource, spec: &Spec, attributes: Option<Pairs>) {
    let pairs = &mut work.memory.details.pairs;
    pairs.retain(|(_, other), _| *other != resource);
    pairs.extend(attributes.map(|attributes| ((PairKind::Attributes, resource.clone()), attributes)));
    pairs.insert((PairKind::Tags, resource), spec.extra_tags.clone());
}

/// Gives the Service's extra tags to all that was made for it.
pub async fn apply_extra_tags(work: &mut Reconcile<'_>, spec: &Spec) {
    for group in work.need(|need| Vec::from_iter(need.own_groups.all().cloned())) {
        let outcome = match ownership::missing_group_tags(&group, &spec.extra_tags, &work.shared.config.cluster) {
            Ok(tags) => own_groups::add_tags(work, group, tags).await.map_err(Failure::Aws),
            Err(refusal) => Err(refusal.into()),
        };
        work.attempt(outcome);
    }
    let outcome = tag_balancer(work, &spec.extra_tags).await;
    work.attempt(outcome);
}

async fn tag_balancer(work: &mut Reconcile<'_>, tags: &Pairs) -> Result<(), AwsError> {
    let mut resources = work.account(|account| {
        let clb = account.clbs.get(&work.name).map(|_| Resource::Clb(work.name.clone()));
        let nlb = account.nlbs.get(&work.name).map(|nlb| Resource::Nlb(nlb.arn.clone()));
        let groups = account.target_groups_of(&work.name).iter().map(|group| Resource::TargetGroup(group.arn.clone()));
        Vec::from_iter(clb.into_iter().chain(nlb).chain(groups))
    });
    let listeners = work.memory.details.listeners.iter().flat_map(|listeners| listeners.values());
    resources.extend(listeners.map(|listener| Resource::Listener(listener.arn.clone())));

    // Where IAM does not let us read tags, only an edit that we have seen tells that they have changed.
    let assumed = work.memory.applied_tags.replace(Pairs::new()).unwrap_or_else(|| tags.clone());
    let mut may_read = !tags.is_empty();
    for resource in resources {
        if may_read {
            match read(work, PairKind::Tags, resource.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unauthorized => may_read = false,
                outcome => drop(outcome?),
            }
        }
        work.memory.details.pairs.entry((PairKind::Tags, resource.clone())).or_insert_with(|| assumed.clone());
        ensure(work, PairKind::Tags, resource, tags).await?;
    }
    work.memory.applied_tags = Some(tags.clone());
    Ok(())
}
