//! A sync of one Service, whatever the kind of its load balancer. Rules come first, so that nothing delays narrowing
//! them. Then the load balancer is changed, its targets follow, and what it no longer uses goes last.

use std::collections::BTreeSet;

use super::{
    clb, failure::Failure, group_rules, listings, nlb, own_groups, pairs, service::Reconcile, target_groups, targets,
};
use crate::{
    load_balancer::{
        account::ListingKind::{self, Clbs, Layout, Nlbs, SecurityGroups, Subnets, TargetGroups},
        assessment::Assessment,
        aws::NewBalancer,
        model::{Balancer, BalancerKind, service::ServiceWrite, subnet::Subnet},
        spec::{
            self, KindSpec, Spec, names,
            subnets::{self, Discovery},
        },
    },
    model::ids::SecurityGroupId,
};

/// The reason of a warning about something that the load balancer goes without.
pub const SETTING_IGNORED: &str = "LoadBalancerSettingIgnored";

pub async fn run(work: &mut Reconcile<'_>, is_edited: bool) -> Result<(), Failure> {
    work.add_finalizer().await?;
    if is_edited {
        work.announce("EnsuringLoadBalancer", "Ensuring load balancer");
    }
    let listed = read_listings(work).await;
    let exists = work.account(|account| account.has_balancer(&work.name));
    if exists || listed.is_err() {
        apply_rules(work).await;
    }
    let narrowed = nlb::drop_ipv6(work).await;
    targets::read_members(work).await;
    // While an NLB has IPv6 that it must not have, a new port would be open to all of IPv6.
    let outcome = match listed.and(narrowed.map_err(Failure::Aws)) {
        Ok(()) => change_balancer(work).await,
        Err(failure) => Err(failure),
    };
    let is_usable = work.failures.is_empty();
    let served = work.attempt(outcome).flatten();
    targets::update(work).await;

    let Some((spec, balancer)) = served else { return Ok(()) };
    if is_usable && !work.service.has_only_hostname(&balancer.dns_name) {
        let write = ServiceWrite::SetHostname(balancer.dns_name.clone());
        work.attempt(work.shared.writer.apply(&work.service, &write).await);
    }
    pairs::apply_extra_tags(work, &spec).await;
    if !work.memory.schedule.has_unanswered_write() {
        target_groups::delete_spare(work, Some(&spec)).await;
        own_groups::delete_spare(work, &balancer).await;
    }
    Ok(())
}

/// Reads the listings, and fails if one that the sync depends on has failed. A CLB that exists does not depend on the
/// listing of NLBs, nor an NLB on that of CLBs.
async fn read_listings(work: &mut Reconcile<'_>) -> Result<(), Failure> {
    let needed = |work: &Reconcile<'_>| -> &'static [ListingKind] {
        match work.account(|account| (account.clbs.get(&work.name).is_some(), account.nlbs.get(&work.name).is_some())) {
            (_, true) => &[SecurityGroups, Nlbs, TargetGroups, Subnets],
            (true, false) => &[SecurityGroups, Clbs],
            _ if spec::kind_of(&work.service) == BalancerKind::Clb => &[SecurityGroups, Clbs, Nlbs, Subnets],
            _ => &[SecurityGroups, Clbs, Nlbs, TargetGroups, Subnets],
        }
    };
    work.refresh(&[&[Clbs, Nlbs], needed(work)].concat()).await?;
    if let Some((_, error)) = work.refresh(needed(work)).await?.pop_first() {
        return Err(error.into());
    }
    work.memory.schedule.note_read(work.reading);
    Ok(())
}

/// Gives the own groups and the targets' groups the Service's rules, and revokes those that it has dropped.
pub async fn apply_rules(work: &mut Reconcile<'_>) {
    work.opened_for = work.targets();
    let mut groups = work.opened_for.group_sets.iter().flatten();
    if work.account(|account| groups.any(|id| account.groups.get(id).is_none()))
        && let Ok(vpc) = work.vpc()
    {
        let errors = listings::refresh(work.shared, vpc, &[SecurityGroups], work.shared.hosts.changed()).await;
        work.failures.extend(errors.into_values().map(Failure::Aws));
    }
    let errors = group_rules::apply(work.shared, &work.name).await;
    for message in work.need(|need| need.ambiguities()) {
        work.warn("AmbiguousSecurityGroups", message);
    }
    work.failures.extend(errors.into_iter().map(Failure::Aws));
}

/// Creates or updates the load balancer, and returns it with its spec. A refused Service only loses the listeners that
/// it has dropped, and the result is then `None`.
async fn change_balancer(work: &mut Reconcile<'_>) -> Result<Option<(Spec, Balancer)>, Failure> {
    let Assessment { spec, refusal, warnings } =
        work.account(|account| Assessment::of(&work.service, account, &work.shared.config));
    for warning in warnings {
        work.warn(SETTING_IGNORED, warning);
    }
    let is_refused = work.attempt(refusal.map_or(Ok(()), Err)).is_none();
    let Some(spec) = spec else { return Ok(None) };
    work.check_is_current()?;
    if work.reading.is_in_doubt {
        return Err(Failure::Waiting("AWS to show whether a call without an answer has taken effect".into()));
    }
    let balancer = match &spec.kind {
        KindSpec::Clb(wanted) if is_refused => return clb::remove_listeners(work, wanted).await.map(|()| None),
        KindSpec::Nlb(wanted) if is_refused => return nlb::remove_listeners(work, wanted).await.map(|()| None),
        KindSpec::Clb(wanted) => clb::ensure(work, &spec, wanted).await?,
        KindSpec::Nlb(wanted) => nlb::ensure(work, &spec, wanted).await?,
    };
    Ok(Some((spec, balancer)))
}

/// Leaves the Service to the controller that serves it now. A load balancer from before may still carry traffic, so it
/// stays.
pub async fn hand_over(work: &mut Reconcile<'_>) -> Result<(), Failure> {
    work.memory.pools.clear();
    work.memory.schedule = Default::default();
    let is_in_status = work.service.hostname().is_some_and(|hostname| hostname.contains(&*work.name));
    if is_in_status || work.account(|account| account.has_balancer(&work.name)) {
        let message = format!(
            "Another controller now serves the Service, and its earlier load balancer {} is no longer kept up to date. \
             Delete that once no client uses it. It also goes with the Service.",
            work.name
        );
        work.warn("LoadBalancerLeftBehind", message);
    }
    work.add_finalizer().await
}

/// Chooses one subnet for each zone: those that the Service names, or else discovered ones.
pub async fn choose_subnets(
    work: &Reconcile<'_>,
    spec: &Spec,
    existing: Option<&Balancer>,
) -> Result<Vec<Subnet>, Failure> {
    let listings: &[ListingKind] = if spec.subnets.is_empty() { &[Subnets, Layout] } else { &[Subnets] };
    if let Some((_, error)) = work.refresh(listings).await?.pop_first() {
        return Err(error.into());
    }
    let config = &work.shared.config;
    work.account(|account| {
        let fallback = config.policy.fallback_subnet.as_ref();
        let discovery = Discovery {
            layout: &account.layout,
            cluster: &config.cluster,
            fallback,
            prefers_ipv6: spec.families.is_dual_stack,
        };
        let chosen = match existing {
            _ if !spec.subnets.is_empty() => subnets::annotated(&spec.subnets, &account.subnets),
            Some(balancer) => discovery.choose(&account.subnets, balancer.is_internal, &balancer.subnets),
            None => discovery.choose(&account.subnets, spec.is_internal, &BTreeSet::new()),
        };
        Ok(chosen?.into_iter().cloned().collect())
    })
}

pub fn new_balancer(
    work: &Reconcile<'_>,
    spec: &Spec,
    subnets: &[Subnet],
    groups: BTreeSet<SecurityGroupId>,
) -> NewBalancer {
    NewBalancer {
        name: work.name.clone(),
        is_internal: spec.is_internal,
        subnets: subnets.iter().map(|subnet| subnet.id.clone()).collect(),
        groups,
        tags: names::balancer_tags(&work.service, &work.shared.config.cluster, &spec.extra_tags),
    }
}
