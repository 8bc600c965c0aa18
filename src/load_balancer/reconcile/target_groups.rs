//! Getting the target group for one port of an NLB ready, and deleting those that the Service no longer uses.

use tokio::time::Instant;

use super::{failure::Failure, pairs, service::Reconcile, sync::SETTING_IGNORED, targets};
use crate::{
    load_balancer::{
        members::Members,
        model::{PairKind, Resource, nlb::TargetGroup},
        ownership::{self, Wanted},
        spec::{
            KindSpec, Spec, health_check, names,
            nlb::{NlbPort, NlbSpec},
        },
    },
    model::aws_error::{AwsError, ErrorKind},
};

/// Returns the port's target group, ready for use. The `fitting` group is changed in place wherever AWS allows that,
/// because a new one's targets take minutes to turn healthy. `old` is the group that the port forwards to now.
pub async fn ensure(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    wanted: &NlbSpec,
    port: &NlbPort,
    fitting: Option<&TargetGroup>,
    old: Option<&TargetGroup>,
) -> Result<TargetGroup, Failure> {
    let changed_in_place = match fitting {
        Some(group) => match set_health_check(work, group, wanted).await {
            Err(Failure::Aws(error))
                if error.code == "InvalidConfigurationRequest" && group.name != port.group_name =>
            {
                None
            }
            outcome => Some(outcome?),
        },
        None => None,
    };
    let group = match changed_in_place {
        Some(group) => group,
        None => {
            let group = match work.account(|account| account.target_groups.get(&port.group_name).cloned()) {
                Some(group) => take_over(work, &group, wanted).await?,
                None => create(work, spec, wanted, port).await?,
            };
            if let Some(old) = old {
                carry_attributes_over(work, old, &group).await?;
            }
            group
        }
    };
    let resource = Resource::TargetGroup(group.arn.clone());
    pairs::ensure(work, PairKind::Attributes, resource, &wanted.target_group_attributes).await?;
    Ok(group)
}

async fn create(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    wanted: &NlbSpec,
    port: &NlbPort,
) -> Result<TargetGroup, Failure> {
    let mut group = port.new_group(work.vpc()?, wanted);
    let tags = names::balancer_tags(&work.service, &work.shared.config.cluster, &spec.extra_tags);
    group.arn = work.write(work.shared.client.create_target_group(&group, &tags)).await?;
    record(work, &group);
    work.memory.owns_target_group.insert(group.arn.clone(), true);
    work.memory.pools.insert(group.pool(), Members::default());
    // A dry run has no group whose attributes it could read.
    let attributes = work.shared.writer.authority.is_dry_run().then(Default::default);
    pairs::note_creation(work, Resource::TargetGroup(group.arn.clone()), spec, attributes);
    Ok(group)
}

/// Takes over a group that has the name which ours would get. It is left from an interrupted sync, or from an earlier
/// Service.
async fn take_over(work: &mut Reconcile<'_>, group: &TargetGroup, wanted: &NlbSpec) -> Result<TargetGroup, Failure> {
    if let Some(other) = group.balancer.as_ref().filter(|name| **name != work.name) {
        return Err(Failure::Waiting(format!(
            "the load balancer {other} to let go of the target group {}",
            group.name
        )));
    }
    work.memory.owns_target_group.insert(group.arn.clone(), true);
    if !work.memory.pools.contains_key(&group.pool()) {
        targets::read_pool(work, group).await?;
    }
    set_health_check(work, group, wanted).await
}

/// Gives the group the wanted health check, and returns the group as it is afterwards.
async fn set_health_check(
    work: &mut Reconcile<'_>,
    group: &TargetGroup,
    wanted: &NlbSpec,
) -> Result<TargetGroup, Failure> {
    if group.health_check == wanted.health_check {
        return Ok(group.clone());
    }
    if group.balancer.is_some() && group.health_check.port != wanted.health_check.port {
        targets::prepare_switch(work, &group.pool(), &group.pool()).await?;
    }
    let check_timeout =
        health_check::timeout_to_send(&wanted.health_check, group.check_timeout, wanted.annotated_timeout);
    let mut new = TargetGroup { health_check: wanted.health_check.clone(), check_timeout, ..group.clone() };
    work.write(work.shared.client.set_health_check(group, &new)).await?;
    new.check_timeout = check_timeout.or(group.check_timeout);
    // An earlier port of this reconcile may have let go of the group, or taken it.
    new.balancer = work.account(|account| account.target_groups.get(&group.name)?.balancer.clone());
    record(work, &new);
    Ok(new)
}

/// Copies the old group's attributes to the new one. People set attributes by hand, and their pods may depend on those.
async fn carry_attributes_over(work: &mut Reconcile<'_>, old: &TargetGroup, new: &TargetGroup) -> Result<(), AwsError> {
    let carry = async {
        let attributes = pairs::read(work, PairKind::Attributes, Resource::TargetGroup(old.arn.clone())).await?;
        pairs::ensure(work, PairKind::Attributes, Resource::TargetGroup(new.arn.clone()), &attributes).await
    };
    match carry.await {
        Err(error)
            if matches!(error.kind(), ErrorKind::Unauthorized | ErrorKind::Rejected)
                && error.code != "TargetGroupNotFound" =>
        {
            let (new, old, cause) = (&new.name, &old.name, error.explanation());
            let message =
                format!("The target group {new} replaces {old}, without any attributes that were set by hand: {cause}");
            work.warn(SETTING_IGNORED, message);
            Ok(())
        }
        outcome => outcome,
    }
}

fn record(work: &Reconcile<'_>, group: &TargetGroup) {
    work.shared
        .listings
        .edit(|account| account.target_groups.record(group.name.clone(), Some(group.clone()), Instant::now()));
}

/// Notes that the groups which the NLB forwards to are the Service's, before they are detached.
pub fn note_attached(work: &mut Reconcile<'_>) {
    let attached = work.account(|account| account.target_groups_of(&work.name).to_vec());
    work.memory.owns_target_group.extend(attached.into_iter().map(|group| (group.arn, group.holds_instances)));
}

/// Deletes the Service's unattached groups, but for those that the `spec` still asks for. Without a spec the Service
/// is ending.
pub async fn delete_spare(work: &mut Reconcile<'_>, spec: Option<&Spec>) {
    let Ok(vpc) = work.vpc() else { return };
    let wanted = match spec.map(|spec| &spec.kind) {
        None => Wanted::Nothing,
        Some(KindSpec::Nlb(nlb)) if !work.failures.is_empty() => Wanted::AttachedAnd(&nlb.ports),
        Some(_) => Wanted::AttachedAnd(&[]),
    };
    let is_candidate = |group: &&TargetGroup| {
        group.vpc == *vpc && ownership::is_spare(group, &work.service, wanted, &work.memory.owns_target_group)
    };
    let candidates: Vec<_> =
        work.account(|account| account.target_groups.entries().values().filter(is_candidate).cloned().collect());
    for group in candidates {
        let outcome = delete_if_ours(work, &group).await;
        work.attempt(outcome);
    }
}

async fn delete_if_ours(work: &mut Reconcile<'_>, group: &TargetGroup) -> Result<(), AwsError> {
    let Reconcile { shared, .. } = *work;
    if !work.memory.owns_target_group.contains_key(&group.arn) {
        let cluster = &shared.config.cluster;
        let is_ours = match shared.client.pairs(PairKind::Tags, &Resource::TargetGroup(group.arn.clone())).await {
            Ok(tags) => ownership::tags_prove(&tags, &work.service, cluster),
            Err(error) if error.kind() == ErrorKind::Unauthorized => {
                ownership::name_proves(group, &work.service, cluster)
            }
            Err(error) if error.code == "TargetGroupNotFound" => return Ok(()),
            Err(error) => return Err(error),
        };
        work.memory.owns_target_group.insert(group.arn.clone(), is_ours);
        if !is_ours {
            return Ok(());
        }
    }
    work.write(shared.client.delete_target_group(group)).await?;
    shared.listings.edit(|account| account.target_groups.record(group.name.clone(), None, Instant::now()));
    work.memory.owns_target_group.remove(&group.arn);
    work.memory.pools.remove(&group.pool());
    work.memory.details.pairs.retain(|(_, resource), _| *resource != Resource::TargetGroup(group.arn.clone()));
    Ok(())
}
