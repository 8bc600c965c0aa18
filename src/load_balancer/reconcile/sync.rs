//! A sync of one Service, whatever the kind of its load balancer. Rules come first, so that nothing delays narrowing
//! them. Then the load balancer is changed, its targets follow, and what it no longer uses goes last.

use std::collections::BTreeSet;

use super::{clb, failure::Failure, group_rules, job::Job, listings, nlb, own_groups, pairs, target_groups, targets};
use crate::{
    load_balancer::{
        account::Listing::{self, Clbs, Layout, Nlbs, SecurityGroups, Subnets, TargetGroups},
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

pub async fn run(job: &mut Job<'_>, is_edited: bool) -> Result<(), Failure> {
    job.add_finalizer().await?;
    if is_edited {
        job.announce("EnsuringLoadBalancer", "Ensuring load balancer");
    }
    let listed = read_listings(job).await;
    let exists = job.account(|account| account.has_balancer(&job.name));
    if exists || listed.is_err() {
        apply_rules(job).await;
    }
    let narrowed = nlb::drop_ipv6(job).await;
    targets::read_members(job).await;
    // While an NLB has IPv6 that it must not have, a new port would be open to all of IPv6.
    let outcome = match listed.and(narrowed.map_err(Failure::Aws)) {
        Ok(()) => change_balancer(job).await,
        Err(failure) => Err(failure),
    };
    let is_usable = job.failures.is_empty();
    let served = job.attempt(outcome).flatten();
    targets::update(job).await;

    let Some((spec, balancer)) = served else { return Ok(()) };
    if is_usable && !job.service.has_only_hostname(&balancer.dns_name) {
        let write = ServiceWrite::SetHostname(balancer.dns_name.clone());
        job.attempt(job.shared.writer.apply(&job.service, &write).await);
    }
    pairs::apply_extra_tags(job, &spec).await;
    if !job.memory.schedule.has_unanswered_write() {
        target_groups::delete_spare(job, Some(&spec)).await;
        own_groups::delete_spare(job, &balancer).await;
    }
    Ok(())
}

/// Fails if a listing that the sync depends on has failed. A CLB does not depend on the other API, nor an NLB on the first.
async fn read_listings(job: &mut Job<'_>) -> Result<(), Failure> {
    let needed = |job: &Job<'_>| -> &'static [Listing] {
        match job.account(|account| (account.clbs.get(&job.name).is_some(), account.nlbs.get(&job.name).is_some())) {
            (_, true) => &[SecurityGroups, Nlbs, TargetGroups, Subnets],
            (true, false) => &[SecurityGroups, Clbs],
            _ if spec::kind_of(&job.service) == BalancerKind::Clb => &[SecurityGroups, Clbs, Nlbs, Subnets],
            _ => &[SecurityGroups, Clbs, Nlbs, TargetGroups, Subnets],
        }
    };
    job.refresh(&[&[Clbs, Nlbs], needed(job)].concat()).await?;
    if let Some((_, error)) = job.refresh(needed(job)).await?.pop_first() {
        return Err(error.into());
    }
    job.memory.schedule.note_read(job.reading);
    Ok(())
}

/// Gives the own groups and the targets' groups the Service's rules, and revokes those that it has dropped.
pub async fn apply_rules(job: &mut Job<'_>) {
    job.opened_for = job.targets();
    let mut groups = job.opened_for.group_sets.iter().flatten();
    if job.account(|account| groups.any(|id| account.groups.get(id).is_none()))
        && let Ok(vpc) = job.vpc()
    {
        let errors = listings::refresh(job.shared, vpc, &[SecurityGroups], job.shared.hosts.changed()).await;
        job.failures.extend(errors.into_values().map(Failure::Aws));
    }
    let errors = group_rules::apply(job.shared, &job.name).await;
    for message in job.need(|need| need.ambiguities()) {
        job.warn("AmbiguousSecurityGroups", message);
    }
    job.failures.extend(errors.into_iter().map(Failure::Aws));
}

/// Returns the spec and the load balancer, unless the Service is refused.
async fn change_balancer(job: &mut Job<'_>) -> Result<Option<(Spec, Balancer)>, Failure> {
    let Assessment { spec, refusal, warnings } =
        job.account(|account| Assessment::of(&job.service, account, &job.shared.config));
    for warning in warnings {
        job.warn(SETTING_IGNORED, warning);
    }
    let is_refused = job.attempt(refusal.map_or(Ok(()), Err)).is_none();
    let Some(spec) = spec else { return Ok(None) };
    job.check_is_current()?;
    if job.reading.is_in_doubt {
        return Err(Failure::Waiting("AWS to show whether a call without an answer has taken effect".into()));
    }
    let balancer = match &spec.kind {
        KindSpec::Clb(wanted) if is_refused => return clb::remove_listeners(job, wanted).await.map(|()| None),
        KindSpec::Nlb(wanted) if is_refused => return nlb::remove_listeners(job, wanted).await.map(|()| None),
        KindSpec::Clb(wanted) => clb::ensure(job, &spec, wanted).await?,
        KindSpec::Nlb(wanted) => nlb::ensure(job, &spec, wanted).await?,
    };
    Ok(Some((spec, balancer)))
}

/// Leaves the Service to the controller that serves it now. A load balancer from before may still carry traffic, so it
/// stays.
pub async fn hand_over(job: &mut Job<'_>) -> Result<(), Failure> {
    job.memory.pools.clear();
    job.memory.schedule = Default::default();
    let is_in_status = job.service.hostname().is_some_and(|hostname| hostname.contains(&*job.name));
    if is_in_status || job.account(|account| account.has_balancer(&job.name)) {
        let message = format!(
            "Another controller now serves the Service, and its earlier load balancer {} is no longer kept up to date. \
             Delete that once no client uses it. It also goes with the Service.",
            job.name
        );
        job.warn("LoadBalancerLeftBehind", message);
    }
    job.add_finalizer().await
}

/// Chooses one subnet for each zone: those that the Service names, or else discovered ones.
pub async fn choose_subnets(job: &Job<'_>, spec: &Spec, existing: Option<&Balancer>) -> Result<Vec<Subnet>, Failure> {
    let listings: &[Listing] = if spec.subnets.is_empty() { &[Subnets, Layout] } else { &[Subnets] };
    if let Some((_, error)) = job.refresh(listings).await?.pop_first() {
        return Err(error.into());
    }
    let config = &job.shared.config;
    job.account(|account| {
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

pub fn new_balancer(job: &Job<'_>, spec: &Spec, subnets: &[Subnet], groups: BTreeSet<SecurityGroupId>) -> NewBalancer {
    NewBalancer {
        name: job.name.clone(),
        is_internal: spec.is_internal,
        subnets: subnets.iter().map(|subnet| subnet.id.clone()).collect(),
        groups,
        tags: names::balancer_tags(&job.service, &job.shared.config.cluster, &spec.extra_tags),
    }
}
