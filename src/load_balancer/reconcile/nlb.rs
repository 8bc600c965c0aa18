//! Making a Network Load Balancer what its Service asks for.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{failure::Failure, own_groups, pairs, service::Reconcile, sync, target_groups, targets};
use crate::{
    load_balancer::{
        families::{self, Families},
        model::{
            Balancer, BalancerKind, PairKind, Port, Resource,
            nlb::{Nlb, NlbListener, TargetGroup},
            subnet::Subnet,
        },
        spec::{
            Refusal, Spec, names,
            nlb::{self as plan, NlbPort, NlbSpec},
            refuse,
        },
    },
    model::{aws_error::AwsError, family::Family, ids::SecurityGroupId},
};

/// Creates the NLB or brings it up to date. A step that fails leaves the others to go on.
pub async fn ensure(work: &mut Reconcile<'_>, spec: &Spec, wanted: &NlbSpec) -> Result<Balancer, Failure> {
    work.edit_usage(|usage| usage.checked_ports.extend(wanted.checked_ports()));
    let mut nlb = match work.account(|account| account.nlbs.get(&work.name).cloned()) {
        Some(nlb) => nlb,
        None => create(work, spec, wanted).await?,
    };
    if let Some(reason) = &nlb.failure {
        let remedy = "Delete it in AWS, and then edit the Service.";
        work.warn("UnAvailableLoadBalancer", format!("AWS could not set the load balancer up: {reason}. {remedy}"));
    }
    let outcome = switch_groups(work, spec, wanted, &mut nlb).await;
    work.attempt(outcome);
    if spec.families.is_dual_stack && !nlb.is_dual_stack {
        work.check_is_current()?;
        let outcome = set_dual_stack(work, &mut nlb, true).await;
        work.attempt(outcome);
    }
    let outcome = pairs::ensure(work, PairKind::Attributes, Resource::Nlb(nlb.arn.clone()), &wanted.attributes).await;
    work.attempt(outcome);

    let listeners = read_listeners(work, &nlb).await?;
    let attached = work.account(|account| account.target_groups_of(&work.name).to_vec());
    for port in &wanted.ports {
        let outcome = ensure_port(work, spec, wanted, port, &nlb, listeners.get(&port.port), &attached).await;
        work.attempt(outcome);
    }
    let outcome = remove_listeners(work, wanted).await;
    work.attempt(outcome);
    Ok(nlb.balancer)
}

async fn create(work: &mut Reconcile<'_>, spec: &Spec, wanted: &NlbSpec) -> Result<Nlb, Failure> {
    let Reconcile { shared, .. } = *work;
    let subnets = sync::choose_subnets(work, spec, None).await?;
    let mappings = wanted.mappings(&subnets)?;
    if spec.families.is_dual_stack {
        check_ipv6(work, spec, &subnets)?;
    }
    let has_groups = wanted.manages_groups || spec.families.is_dual_stack;
    let groups = if has_groups { prepare_groups(work, spec, wanted).await? } else { BTreeSet::new() };
    let token = shared.client.creation_token(BalancerKind::Nlb).await;
    work.check_is_current()?;
    let new = sync::new_balancer(work, spec, &subnets, groups);
    let nlb = work.write(shared.client.create_nlb(token, new, &mappings, spec.families.is_dual_stack)).await?;
    record(work, &nlb);
    work.memory.details.listeners = Some(BTreeMap::new());
    pairs::note_creation(work, Resource::Nlb(nlb.arn.clone()), spec, Some(plan::default_attributes()));
    sync::apply_rules(work).await;
    Ok(nlb)
}

/// Refuses a new dual-stack NLB that could carry no IPv6.
fn check_ipv6(work: &Reconcile<'_>, spec: &Spec, subnets: &[Subnet]) -> Result<(), Refusal> {
    let targets = work.targets();
    let has_no_target = !targets.hosts.values().any(|host| host.can_join(spec.families.of_targets));
    let of_targets = || targets.lack_of_ipv6().filter(|_| has_no_target && spec.families.of_targets == Family::Ipv6);
    match families::lack_of_ipv6(subnets).or_else(of_targets) {
        Some(obstacle) => refuse(format!("No dual-stack load balancer can be created. {obstacle}")),
        None => Ok(()),
    }
}

/// Returns the groups to attach. The managed group is created unless the user gives some in its place.
async fn prepare_groups(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    wanted: &NlbSpec,
) -> Result<BTreeSet<SecurityGroupId>, Failure> {
    let mut groups = BTreeSet::from_iter(wanted.given_groups.iter().cloned());
    if groups.is_empty() {
        let existing = work.need(|need| need.own_groups.managed.clone());
        let new = names::managed_group(&work.service, &work.shared.config.policy.cluster_name);
        groups.insert(own_groups::ensure(work, spec, existing, new).await?);
    }
    work.edit_usage(|usage| usage.attached_groups.extend(groups.clone()));
    Ok(groups)
}

/// Switches between the user's groups and the managed one. A group that was attached by hand beside the managed one
/// stays.
async fn switch_groups(work: &mut Reconcile<'_>, spec: &Spec, wanted: &NlbSpec, nlb: &mut Nlb) -> Result<(), Failure> {
    if !wanted.decides_groups_of(Some(nlb)) {
        return Ok(());
    }
    let groups = prepare_groups(work, spec, wanted).await?;
    let attached = &nlb.balancer.groups;
    if groups == *attached || (wanted.given_groups.is_empty() && groups.is_subset(attached)) {
        return Ok(());
    }
    if wanted.given_groups.is_empty() {
        sync::apply_rules(work).await;
    }
    if !work.need(|need| need.own_groups_are_ready(&groups, attached)) {
        return Err(Failure::Waiting("the load balancer's managed group to get its rules".into()));
    }
    own_groups::tag_renamed_group(work).await?;
    work.write(work.shared.client.set_nlb_groups(nlb, &groups)).await?;
    nlb.balancer.groups = groups;
    record(work, nlb);
    Ok(())
}

/// Takes IPv6 from an NLB that is not to have it. That narrows access, so it is done for a refused Service too.
pub async fn drop_ipv6(work: &mut Reconcile<'_>) -> Result<(), AwsError> {
    let to_narrow = work.account(|account| {
        let nlb = account.nlbs.get(&work.name).filter(|nlb| nlb.is_dual_stack)?;
        (!Families::of(&work.service, account).is_dual_stack).then(|| nlb.clone())
    });
    match to_narrow {
        Some(mut nlb) => set_dual_stack(work, &mut nlb, false).await,
        None => Ok(()),
    }
}

async fn set_dual_stack(work: &mut Reconcile<'_>, nlb: &mut Nlb, is_dual_stack: bool) -> Result<(), AwsError> {
    work.write(work.shared.client.set_dual_stack(nlb, is_dual_stack)).await?;
    nlb.is_dual_stack = is_dual_stack;
    record(work, nlb);
    Ok(())
}

fn record(work: &Reconcile<'_>, nlb: &Nlb) {
    work.shared.listings.edit(|account| account.nlbs.record(work.name.clone(), Some(nlb.clone()), Instant::now()));
}

/// The NLB's listeners. The remembered ones will do, unless the listing of target groups shows that somebody has
/// changed them.
async fn read_listeners(work: &mut Reconcile<'_>, nlb: &Nlb) -> Result<BTreeMap<Port, NlbListener>, Failure> {
    let attached: BTreeSet<_> =
        work.account(|account| account.target_groups_of(&work.name).iter().map(|group| group.arn.clone()).collect());
    let forwarded = |listeners: &BTreeMap<Port, NlbListener>| -> BTreeSet<_> {
        listeners.values().map(|listener| listener.target_group.clone()).filter(|arn| !arn.is_empty()).collect()
    };
    let is_reliable = |listeners: &BTreeMap<_, _>| forwarded(listeners) == attached || work.has_written_lately();
    if let Some(listeners) = work.memory.details.listeners.clone().filter(is_reliable) {
        return Ok(listeners);
    }
    work.memory.details.listeners = None;
    let listed = work.shared.client.listeners(&nlb.arn).await?;
    let listeners: BTreeMap<_, _> = listed.into_iter().map(|listener| (listener.port, listener)).collect();
    if !forwarded(&listeners).is_subset(&attached) {
        return Err(Failure::Waiting("AWS to list a listener's target group".into()));
    }
    work.memory.details.listeners = Some(listeners.clone());
    Ok(listeners)
}

/// Gives one port its listener and its target group. `attached` are the target groups that the NLB had when the
/// reconcile began.
async fn ensure_port(
    work: &mut Reconcile<'_>,
    spec: &Spec,
    wanted: &NlbSpec,
    port: &NlbPort,
    nlb: &Nlb,
    current: Option<&NlbListener>,
    attached: &[TargetGroup],
) -> Result<(), Failure> {
    let client = work.shared.client;
    let old_group = attached.iter().find(|group| current.is_some_and(|listener| listener.target_group == group.arn));
    let group =
        target_groups::ensure(work, spec, wanted, port, port.fitting_group(attached, current), old_group).await?;
    let mut listener = port.listener(&group);
    match current {
        // A new listener comes before its targets, because AWS counts only those behind a listener against its quota.
        None => {
            let tags = names::balancer_tags(&work.service, &work.shared.config.cluster, &spec.extra_tags);
            listener.arn = work.write(client.create_listener(nlb, &listener, &tags)).await?;
            pairs::note_creation(work, Resource::Listener(listener.arn.clone()), spec, None);
        }
        Some(current) if plan::listener_differs(current, &listener) => {
            if let Some(old) = old_group.filter(|old| old.arn != group.arn) {
                targets::prepare_switch(work, &old.pool(), &group.pool()).await?;
            }
            work.write(client.modify_listener(nlb, current, &listener)).await?;
            listener.arn = current.arn.clone();
        }
        Some(_) => return Ok(()),
    }
    note_listener(work, port.port, Some(listener));
    Ok(())
}

/// Removes the listeners of the ports that the Service has dropped.
pub async fn remove_listeners(work: &mut Reconcile<'_>, wanted: &NlbSpec) -> Result<(), Failure> {
    let Some(nlb) = work.account(|account| account.nlbs.get(&work.name).cloned()) else { return Ok(()) };
    for (port, listener) in read_listeners(work, &nlb).await? {
        if wanted.ports.iter().all(|wanted| wanted.port != port) {
            work.write(work.shared.client.delete_listener(&nlb, &listener)).await?;
            note_listener(work, port, None);
        }
    }
    Ok(())
}

/// Notes what the port has now, and with that which target groups are attached.
fn note_listener(work: &mut Reconcile<'_>, port: Port, listener: Option<NlbListener>) {
    let listeners = work.memory.details.listeners.get_or_insert_default();
    let replaced = listeners.remove(&port);
    listeners.extend(listener.clone().map(|listener| (port, listener)));
    let is_affected = |group: &&TargetGroup| replaced.iter().chain(&listener).any(|one| one.target_group == group.arn);
    work.shared.listings.edit(|account| {
        for group in Vec::from_iter(account.target_groups.entries().values().filter(is_affected).cloned()) {
            let is_attached = listeners.values().any(|listener| listener.target_group == group.arn);
            let group = TargetGroup { balancer: is_attached.then(|| work.name.clone()), ..group };
            account.target_groups.record(group.name.clone(), Some(group), Instant::now());
        }
    });
}
