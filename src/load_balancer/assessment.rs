//! Whether a Service can have what it asks for, given what exists. It is checked whole, before the first write.
//!
//! A Service that is refused gets no new load balancer. One that exists keeps its targets current, and takes only
//! those changes that narrow access.

use super::{
    account::Account,
    families::Families,
    model::{
        Balancer, BalancerKind,
        nlb::Nlb,
        security_group::Rule,
        service::{ANNOTATION_PREFIX, Service},
    },
    spec::{
        self, KindSpec, Refusal, Spec,
        annotations::{Annotations, Key},
        names::{self, ClusterTag},
        nlb::NlbSpec,
        policy::BalancerPolicy,
        refuse, subnets,
    },
};
use crate::model::{family::Family, ids::SecurityGroupId};

/// The settings that are the same for all Services.
#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: ClusterTag,
    pub policy: BalancerPolicy,
}

/// The verdict on one version of a Service.
pub struct Assessment {
    /// What the Service asks for. It is `None` unless that parses, and is for the kind of load balancer that exists.
    pub spec: Option<Spec>,
    pub refusal: Option<Refusal>,
    /// What the load balancer goes without, each as a message.
    pub warnings: Vec<String>,
}

impl Assessment {
    pub fn of(service: &Service, account: &Account, config: &Config) -> Self {
        let families = Families::of(service, account);
        let spec =
            check_kind(service, account).and_then(|()| Spec::parse(service, &config.cluster, &config.policy, families));
        let spec = match spec {
            Ok(spec) => spec,
            Err(refusal) => return Self { spec: None, refusal: Some(refusal), warnings: Vec::new() },
        };
        let mut warnings = spec.warnings.clone();
        let existing = account.balancers_named(&service.balancer_name).next();
        let of_scheme = check_scheme(&spec, existing, &mut warnings);
        let of_kind = match &spec.kind {
            KindSpec::Clb(wanted) => {
                let groups = [&wanted.given_groups[..], &wanted.extra_groups].concat();
                check_users_groups(&spec, &groups, existing, account, &mut warnings)
            }
            KindSpec::Nlb(wanted) => {
                let nlb = account.nlbs.get(&service.balancer_name);
                warnings.extend(nlb_warnings(&spec, wanted, nlb, account, config));
                check_nlb(service, &spec, wanted, nlb, account, &mut warnings)
            }
        };
        Self { spec: Some(spec), refusal: of_scheme.and(of_kind).err(), warnings }
    }
}

/// Refuses a change between CLB and NLB, which would mean another DNS name.
fn check_kind(service: &Service, account: &Account) -> Result<(), Refusal> {
    let name = &service.balancer_name;
    let (existing, asked) = match (account.clbs.get(name), account.nlbs.get(name), spec::kind_of(service)) {
        (Some(_), Some(_), _) => {
            return refuse(format!(
                "Both a Classic and a Network Load Balancer are named {name}. Delete the one that is not in use."
            ));
        }
        (Some(_), None, asked @ BalancerKind::Nlb) => (BalancerKind::Clb, asked),
        (None, Some(_), asked @ BalancerKind::Clb) => (BalancerKind::Nlb, asked),
        _ => return Ok(()),
    };
    refuse(format!(
        "The Service has a {existing}, which cannot become a {asked}. \
         Restore {ANNOTATION_PREFIX}type, or create a new Service."
    ))
}

/// Compares the scheme that is asked for with the present one, which AWS cannot change. What is asked for an internal
/// load balancer must not be applied to a public one.
fn check_scheme(spec: &Spec, existing: Option<&Balancer>, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    let warning = |state| format!("The load balancer is {state}: AWS cannot change that. Create a new Service.");
    match (existing.map(|balancer| balancer.is_internal), spec.is_internal) {
        (Some(true), false) => warnings.push(warning("still internal")),
        (Some(false), true) => {
            warnings.push(warning("STILL PUBLIC"));
            return refuse(
                "The Service asks to be internal, but its load balancer is public, so only edits that narrow access \
                 are applied. Create a new Service, or stop asking for an internal one.",
            );
        }
        _ => {}
    }
    Ok(())
}

/// Checks the user's own groups. One that admits more than the source ranges is never attached, but stays if it is
/// attached already.
fn check_users_groups(
    spec: &Spec,
    groups: &[SecurityGroupId],
    existing: Option<&Balancer>,
    account: &Account,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let admits_more = |rule: &&Rule| {
        (spec.families.is_dual_stack || !rule.is_ipv6()) && spec.source_ranges.are_exceeded_by(rule, &spec.traffic)
    };
    for id in groups {
        let is_attached = existing.is_some_and(|balancer| balancer.groups.contains(id));
        if !is_attached && account.groups.get(id).is_none() {
            return refuse(format!("EC2 lists no security group {:?}. Name one that exists.", format!("{id:.100}")));
        }
        let Some(rule) = account.rules_of(id).entries().keys().find(admits_more) else { continue };
        let message = format!(
            "The security group {id} admits {rule}, which is more than the Service's source ranges. \
             Narrow that group, or remove it or the ranges from the Service."
        );
        if !is_attached {
            return refuse(message);
        }
        warnings.push(message);
    }
    Ok(())
}

/// Checks that the NLB can have all that its Service asks for. No NLB is created that would lack something. An NLB that
/// exists gets a warning and is served, since the Go CCM has ignored such requests.
fn check_nlb(
    service: &Service,
    spec: &Spec,
    wanted: &NlbSpec,
    nlb: Option<&Nlb>,
    account: &Account,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let of_extra_groups = Annotations(&service.request.annotations).forbid(Key::ExtraSecurityGroups, BalancerKind::Nlb);
    let mut unmet = Vec::from_iter(of_extra_groups.err().map(|Refusal(message)| message));
    unmet.extend(spec.families.obstacle.iter().map(|obstacle| format!("The load balancer gets no IPv6. {obstacle}")));
    if !wanted.given_groups.is_empty() && !wanted.decides_groups_of(nlb) {
        let remedy = if nlb.is_some_and(|nlb| nlb.balancer.groups.is_empty()) {
            "AWS gives no group to one that was created without. Create a new Service, with"
        } else {
            "Remove the annotation, or set"
        };
        unmet.push(format!(
            "The Network Load Balancer does not get the groups of {ANNOTATION_PREFIX}{}. \
             {remedy} NLBSecurityGroupMode = Managed in the cloud config.",
            Key::SecurityGroups
        ));
    }
    if nlb.is_none() && !unmet.is_empty() {
        return refuse(unmet.join(" "));
    }
    warnings.extend(unmet);
    if !wanted.decides_groups_of(nlb) {
        return Ok(());
    }
    let existing = nlb.map(|nlb| &nlb.balancer);
    // A managed group is a Service's while it is attached to that Service's NLB, so no Service may attach another's.
    let is_anothers = |id: &&SecurityGroupId| {
        account.groups.get(id).is_some_and(|group| group.description == names::MANAGED_GROUP_DESCRIPTION)
            && existing.is_none_or(|balancer| !balancer.groups.contains(id))
    };
    if let Some(id) = wanted.given_groups.iter().find(is_anothers) {
        return refuse(format!("The security group {id} is managed for a load balancer. Name a group of your own."));
    }
    check_users_groups(spec, &wanted.given_groups, existing, account, warnings)
}

fn nlb_warnings(spec: &Spec, wanted: &NlbSpec, nlb: Option<&Nlb>, account: &Account, config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    let annotated = match subnets::annotated(&spec.subnets, &account.subnets) {
        Ok(found) => found.iter().map(|subnet| subnet.id.clone()).collect(),
        Err(_) => spec.subnets.iter().map(|name| name.as_str().into()).collect(),
    };
    if nlb.is_some_and(|nlb| wanted.is_placed_otherwise(nlb, &annotated)) {
        warnings.push(
            "The load balancer keeps the subnets and addresses that it was created with. \
             Create a new Service to change them."
                .into(),
        );
    }
    let has_group =
        nlb.map_or(wanted.manages_groups || spec.families.is_dual_stack, |nlb| !nlb.balancer.groups.is_empty());
    let nodes_see_ipv4_clients =
        config.policy.edits_node_groups && !wanted.hides_clients() && spec.families.of_targets == Family::Ipv4;
    if !spec.source_ranges.admit_all_of(Family::Ipv4) && !has_group && !nodes_see_ipv4_clients {
        warnings.push(
            "Nothing enforces the source ranges: the load balancer has no security group, and the Nodes' rules are \
             switched off or do not see the clients' addresses. Create it with NLBSecurityGroupMode = Managed."
                .into(),
        );
    }
    warnings
}
