//! Making a Classic Load Balancer what its Service asks for.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{cleanup, failure::Failure, own_groups, pairs, service::Reconcile, sync, targets};
use crate::{
    load_balancer::{
        members::Members,
        model::{
            Balancer, BalancerKind, PairKind, Pool, Resource,
            clb::{Clb, ClbChange, ClbListener},
        },
        schedule,
        spec::{
            Refusal, Spec,
            clb::{self as plan, ClbSpec, ListenerStep},
            names, subnets,
        },
    },
    model::{
        aws_error::{AwsError, ErrorKind},
        ids::SecurityGroupId,
    },
};

/// Creates the CLB or brings it up to date. A step that fails leaves the others to go on.
pub async fn ensure(work: &mut Reconcile<'_>, spec: &Spec, wanted: &ClbSpec) -> Result<Balancer, Failure> {
    let mut clb = match work.account(|account| account.clbs.get(&work.name).cloned()) {
        Some(mut clb) => {
            let outcome = switch_groups(work, spec, wanted, &mut clb).await;
            work.attempt(outcome);
            let outcome = move_to_subnets(work, spec, &mut clb).await;
            work.attempt(outcome);
            clb
        }
        None => create(work, spec, wanted).await?,
    };
    let outcome = pairs::ensure(work, PairKind::Attributes, Resource::Clb(work.name.clone()), &wanted.attributes).await;
    work.attempt(outcome);
    if clb.health_check != wanted.health_check {
        let outcome = change(work, &mut clb, [ClbChange::SetHealthCheck(wanted.health_check.clone())]).await;
        work.attempt(outcome);
    }
    for step in plan::listener_steps(&clb, &wanted.listeners) {
        let outcome = take_listener_step(work, &mut clb, step).await;
        work.attempt(outcome);
    }
    let outcome = remove_listeners(work, wanted).await;
    work.attempt(outcome);
    let mut clb = work.account(|account| account.clbs.get(&work.name).cloned()).unwrap_or(clb);
    let changes = plan::policy_changes(&clb, wanted);
    let outcome = change(work, &mut clb, changes).await;
    work.attempt(outcome);
    Ok(clb.balancer)
}

async fn create(work: &mut Reconcile<'_>, spec: &Spec, wanted: &ClbSpec) -> Result<Clb, Failure> {
    let client = work.shared.client;
    let subnets = sync::choose_subnets(work, spec, None).await?;
    let groups = prepare_groups(work, spec, wanted).await?;
    sync::apply_rules(work).await;
    let token = client.creation_token(BalancerKind::Clb).await;
    work.check_is_current()?;
    let new = sync::new_balancer(work, spec, &subnets, groups);
    let clb = work.write(client.create_clb(token, new, &wanted.listeners)).await?;
    work.shared.listings.edit(|account| account.clbs.record(work.name.clone(), Some(clb.clone()), Instant::now()));
    work.memory.pools = [(Pool::Clb(work.name.clone()), Members::default())].into();
    pairs::note_creation(work, Resource::Clb(work.name.clone()), spec, Some(plan::default_attributes()));
    Ok(clb)
}

/// Returns the groups to attach. The own group is created unless the user gives one in its place.
async fn prepare_groups(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    wanted: &ClbSpec,
) -> Result<BTreeSet<SecurityGroupId>, Failure> {
    let mut groups: BTreeSet<_> = wanted.given_groups.iter().chain(&wanted.extra_groups).cloned().collect();
    if wanted.given_groups.is_empty() {
        let existing = work.need(|need| need.own_groups.of_clb.clone());
        groups.insert(own_groups::ensure(work, spec, existing, names::clb_group(&work.service)).await?);
    }
    work.edit_usage(|usage| usage.attached_groups.extend(groups.clone()));
    Ok(groups)
}

/// Attaches the wanted groups. The old ones stay until the new ones let clients in, and the Nodes let the new ones in.
async fn switch_groups(work: &mut Reconcile<'_>, spec: &Spec, wanted: &ClbSpec, clb: &mut Clb) -> Result<(), Failure> {
    let had_own_group = work.need(|need| need.own_groups.of_clb.is_some());
    let groups = prepare_groups(work, spec, wanted).await?;
    if groups == clb.balancer.groups {
        return Ok(());
    }
    if !had_own_group && wanted.given_groups.is_empty() {
        sync::apply_rules(work).await;
    }
    let pool = Pool::Clb(work.name.clone());
    targets::prepare_switch(work, &pool, &pool).await?;
    if !work.need(|need| need.own_groups_are_ready(&groups, &clb.balancer.groups)) {
        return Err(Failure::Waiting("the load balancer's own group to get its rules".into()));
    }
    let detached = &clb.balancer.groups - &groups;
    change(work, clb, [ClbChange::SetGroups(groups)]).await?;
    cleanup::warn_of_leftover_rules(work, &detached);
    Ok(())
}

async fn move_to_subnets(work: &mut Reconcile<'_>, spec: &Spec, clb: &mut Clb) -> Result<(), Failure> {
    let wanted = sync::choose_subnets(work, spec, Some(&clb.balancer)).await?;
    let mut moves = work.account(|account| subnets::moves(&clb.balancer.subnets, &wanted, &account.subnets))?;
    moves.retain(|step| !spec.subnets.is_empty() || matches!(step, ClbChange::AttachSubnet(_)));
    Ok(change(work, clb, moves).await?)
}

async fn take_listener_step(work: &mut Reconcile<'_>, clb: &mut Clb, step: ListenerStep) -> Result<(), Failure> {
    match step {
        ListenerStep::Add(new) => Ok(change(work, clb, [ClbChange::AddListener(new)]).await?),
        ListenerStep::Replace { old, new } => replace_listener(work, clb, old, new).await,
        ListenerStep::SwapCertificate { old, new } => {
            match change(work, clb, [ClbChange::SetCertificate(new.clone())]).await {
                Err(error) if error.kind() == ErrorKind::Unauthorized => replace_listener(work, clb, old, new).await,
                outcome => Ok(outcome?),
            }
        }
    }
}

/// Replaces a port's listener, and puts the old one back if AWS does not take the new one.
async fn replace_listener(
    work: &mut Reconcile<'_>,
    clb: &mut Clb,
    old: ClbListener,
    new: ClbListener,
) -> Result<(), Failure> {
    let (refusals, last_error) = work.memory.refused_listeners.get(&new).cloned().unzip();
    let refusals = refusals.unwrap_or_default();
    if let Some(error) = last_error.filter(|error| !schedule::may_try_listener_again(refusals, error)) {
        let cause = error.to_string();
        let remedy = format!("Port {} keeps its listener until the Service is edited again.", new.port);
        return Err(Refusal(format!("{}. {remedy}", cause.trim_end_matches('.'))).into());
    }
    let policies = clb.listener_policies.get(&old.port).cloned().unwrap_or_default();
    change(work, clb, [ClbChange::RemoveListener(old.clone())]).await?;
    let outcome = change(work, clb, [ClbChange::AddListener(new.clone())]).await;
    if let Err(error) = &outcome {
        let restored = change(work, clb, [ClbChange::AddListener(old.clone())]).await;
        if work.attempt(restored).is_some() && matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Unauthorized) {
            work.memory.refused_listeners.insert(new, (refusals + 1, error.clone()));
        }
    }
    let has_the_same_protocol = clb.listeners.get(&old.port).is_some_and(|now| now.protocol == old.protocol);
    if has_the_same_protocol && !policies.is_empty() {
        let restored = change(work, clb, [ClbChange::SetListenerPolicies(old.port, policies)]).await;
        work.attempt(restored);
    }
    Ok(outcome?)
}

/// Removes the listeners of the ports that the Service has dropped.
pub async fn remove_listeners(work: &mut Reconcile<'_>, wanted: &ClbSpec) -> Result<(), Failure> {
    let Some(mut clb) = work.account(|account| account.clbs.get(&work.name).cloned()) else { return Ok(()) };
    let dropped = clb.listeners.values().filter(|old| wanted.listeners.iter().all(|new| new.port != old.port));
    let removals: Vec<_> = dropped.cloned().map(ClbChange::RemoveListener).collect();
    Ok(change(work, &mut clb, removals).await?)
}

/// Makes the `changes` in their order, up to the first that fails.
async fn change(
    work: &mut Reconcile<'_>,
    clb: &mut Clb,
    changes: impl IntoIterator<Item = ClbChange>,
) -> Result<(), AwsError> {
    for change in changes {
        work.write(work.shared.client.change_clb(clb, &change)).await?;
        change.apply_to(clb);
        work.shared.listings.edit(|account| account.clbs.record(work.name.clone(), Some(clb.clone()), Instant::now()));
    }
    Ok(())
}
