//! Whether a Service can have what it asks for, given what exists. It is checked whole, before the first write.
//!
//! A Service that is refused gets no new load balancer. One that exists keeps its targets current, and takes only
//! those changes that narrow access.

use super::{
    account::Account,
    model::{
        Balancer, BalancerKind,
        nlb::Nlb,
        security_group::Rule,
        service::{ANNOTATION_PREFIX, Service},
    },
    spec::{
        self, KindSpec, Refusal, Spec,
        annotations::{Annotations, Key},
        clb::ClbSpec,
        names::ClusterTag,
        nlb::NlbSpec,
        policy::BalancerPolicy,
        refuse, subnets,
    },
};

/// What is the same for all Services.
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
        let spec = check_kind(service, account).and_then(|()| Spec::parse(service, &config.cluster, &config.policy));
        let spec = match spec {
            Ok(spec) => spec,
            Err(refusal) => return Self { spec: None, refusal: Some(refusal), warnings: Vec::new() },
        };
        let mut warnings = spec.warnings.clone();
        let existing = account.balancers_named(&service.balancer_name).next();
        let of_scheme = check_scheme(&spec, existing, &mut warnings);
        let of_kind = match &spec.kind {
            KindSpec::Clb(wanted) => check_users_groups(&spec, wanted, existing, account, &mut warnings),
            KindSpec::Nlb(wanted) => {
                let nlb = account.nlbs.get(&service.balancer_name);
                warnings.extend(nlb_warnings(&spec, wanted, nlb, account, config));
                check_no_groups_named(service, nlb.is_some(), &mut warnings)
            }
        };
        Self { spec: Some(spec), refusal: of_scheme.and(of_kind).err(), warnings }
    }
}

/// Another kind would mean another DNS name.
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

/// AWS cannot change the scheme. What is asked for an internal load balancer must not be applied to a public one.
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

/// A group of the user's that admits more than the source ranges is never attached. If it is attached already, it stays.
fn check_users_groups(
    spec: &Spec,
    wanted: &ClbSpec,
    existing: Option<&Balancer>,
    account: &Account,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let admits_more = |rule: &&Rule| {
        rule.range().is_some_and(|range| !rule.is_ipv6() && !spec.source_ranges.contain(range))
            && spec.traffic.iter().any(|traffic| rule.traffic.includes(traffic))
    };
    for id in wanted.given_groups.iter().chain(&wanted.extra_groups) {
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

/// The Go CCM ignored these keys up to 1.34, so an NLB that exists is served in spite of them.
fn check_no_groups_named(service: &Service, exists: bool, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    for key in [Key::SecurityGroups, Key::ExtraSecurityGroups] {
        match Annotations(&service.request.annotations).forbid(key, BalancerKind::Nlb) {
            Err(Refusal(message)) if exists => warnings.push(message),
            outcome => outcome?,
        }
    }
    Ok(())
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
    let has_group = nlb.map_or(wanted.has_managed_group, |nlb| !nlb.balancer.groups.is_empty());
    let nodes_filter_clients = config.policy.edits_node_groups && !wanted.hides_clients();
    if !spec.source_ranges.admit_all_of_ipv4() && !has_group && !nodes_filter_clients {
        warnings.push(
            "Nothing enforces the source ranges: the load balancer has no security group, and the Nodes' rules are \
             switched off or do not see the clients' addresses. Create it with NLBSecurityGroupMode = Managed."
                .into(),
        );
    }
    warnings
}
