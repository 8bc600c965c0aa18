//! The address families of a load balancer: that of its clients, and that of its targets.
//!
//! An NLB keeps a client's address only if the client and the target group have the same family. Any other client
//! reaches the Nodes under one of the NLB's own addresses, so only a group on the NLB can hold it to the source ranges.
//! Hence a new dual-stack NLB always gets a group. AWS gives none to an NLB that was created without, so such an NLB
//! has IPv6 only while its Service admits all of IPv6.
//!
//! The families are decided apart from the [`Spec`](super::spec::Spec), so that a fault in another field keeps no port
//! open.

use std::collections::BTreeSet;

use super::{
    account::Account,
    model::{
        BalancerKind,
        nlb::Nlb,
        security_group::Traffic,
        service::{ANNOTATION_PREFIX, Service},
        subnet::Subnet,
    },
    spec::{
        self, SourceRanges,
        annotations::{Annotations, Key},
    },
};
use crate::{
    model::{family::Family, ids::SecurityGroupId},
    text,
};

/// The families that a load balancer is to have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Families {
    /// True if clients can connect over IPv6 as well as over IPv4.
    pub is_dual_stack: bool,
    pub of_targets: Family,
    /// Why the load balancer goes without IPv6 although it should have that, with the remedy.
    pub obstacle: Option<String>,
}

/// Whether the Service asks for a dual-stack load balancer. It is `None` if the Service does not say.
pub fn asks_for_dual_stack(service: &Service) -> Option<bool> {
    let annotated = Annotations(&service.request.annotations).text(Key::IpAddressType);
    match annotated.map(|value| value.trim().to_ascii_lowercase()).as_deref() {
        Some("dualstack") => Some(true),
        Some("ipv4") => Some(false),
        _ => service.request.requires_dual_stack.then_some(true),
    }
}

impl Families {
    pub fn of(service: &Service, account: &Account) -> Self {
        match account.nlbs.get(&service.balancer_name) {
            Some(nlb) => Self::of_existing_nlb(service, nlb, account),
            None => Self::of_new_balancer(service),
        }
    }

    /// The families for a load balancer that does not exist yet. Its subnets and its targets are checked later, once
    /// they have been chosen.
    pub fn of_new_balancer(service: &Service) -> Self {
        let is_wanted = spec::kind_of(service) == BalancerKind::Nlb && asks_for_dual_stack(service) == Some(true);
        let obstacle = lack_of_udp(service).filter(|_| is_wanted);
        let is_dual_stack = is_wanted && obstacle.is_none();
        let of_targets = if is_dual_stack { primary_family(service) } else { Family::Ipv4 };
        Self { is_dual_stack, of_targets, obstacle }
    }

    fn of_existing_nlb(service: &Service, nlb: &Nlb, account: &Account) -> Self {
        let ranges = SourceRanges::parse(&service.request).unwrap_or_else(|_| SourceRanges::anywhere());
        let attached: BTreeSet<Family> =
            account.target_groups_of(&nlb.balancer.name).iter().map(|group| group.family).collect();
        // AWS keeps an NLB dual-stack for as long as it forwards to an IPv6 target group.
        let is_fixed = attached.contains(&Family::Ipv6);
        let is_wanted = asks_for_dual_stack(service).unwrap_or(nlb.is_dual_stack);
        let obstacle = if is_fixed || !is_wanted {
            None
        } else if nlb.is_dual_stack {
            lack_of_a_group(nlb, &ranges)
        } else {
            (lack_of_a_group(nlb, &ranges))
                .or_else(|| lack_of_udp(service))
                .or_else(|| lack_of_ipv6(account.subnets.iter().filter(|one| nlb.balancer.subnets.contains(&one.id))))
                .or_else(|| group_that_admits_more(service, nlb, &ranges, account))
        };
        let is_dual_stack = is_fixed || (is_wanted && obstacle.is_none());

        // A target group that works is never replaced for its family, since a new one takes minutes to turn healthy.
        let answers_on =
            |family: &Family| service.request.families.is_empty() || service.request.families.contains(family);
        let may_choose = is_dual_stack && !nlb.balancer.groups.is_empty();
        let for_new_groups = if may_choose { primary_family(service) } else { Family::Ipv4 };
        Self { is_dual_stack, of_targets: attached.into_iter().rfind(answers_on).unwrap_or(for_new_groups), obstacle }
    }
}

fn primary_family(service: &Service) -> Family {
    service.request.families.first().copied().unwrap_or_default()
}

/// Names the subnets that keep a load balancer in them from having IPv6, if any do.
pub fn lack_of_ipv6<'a>(subnets: impl IntoIterator<Item = &'a Subnet>) -> Option<String> {
    let lacking: Vec<_> = subnets.into_iter().filter(|subnet| !subnet.has(Family::Ipv6)).map(|one| &one.id).collect();
    let remedy = format!("Give each an IPv6 block, or set {ANNOTATION_PREFIX}{} to ipv4.", Key::IpAddressType);
    (!lacking.is_empty())
        .then(|| format!("These of its subnets have no IPv6 block: {}. {remedy}", text::list(&lacking)))
}

fn lack_of_udp(service: &Service) -> Option<String> {
    let has_udp = service.request.ports.iter().any(|port| port.protocol.as_deref() == Some("UDP"));
    let remedy = format!("Set {ANNOTATION_PREFIX}{} to ipv4.", Key::IpAddressType);
    has_udp.then(|| format!("UDP over IPv6 needs source NAT prefixes, which are not supported. {remedy}"))
}

fn lack_of_a_group(nlb: &Nlb, ranges: &SourceRanges) -> Option<String> {
    (nlb.balancer.groups.is_empty() && !ranges.admit_all_of(Family::Ipv6)).then(|| {
        "It has no security group, so nothing could hold IPv6 clients to the source ranges. \
         Create a new dual-stack Service, whose load balancer gets one."
            .into()
    })
}

/// Names a group of the NLB that would let in more of IPv6 than the source ranges. A rule for IPv6 lets nobody in until
/// the NLB has IPv6, so it may have gone unnoticed.
fn group_that_admits_more(service: &Service, nlb: &Nlb, ranges: &SourceRanges, account: &Account) -> Option<String> {
    let traffic: BTreeSet<Traffic> = service.request.ports.iter().map(|port| Traffic::Tcp(port.port)).collect();
    let message = |id: &SecurityGroupId| {
        let mut rules = account.rules_of(id).entries().keys();
        let rule = rules.find(|rule| rule.is_ipv6() && ranges.are_exceeded_by(rule, &traffic))?;
        Some(format!("Its security group {id} admits {rule}, which is more than the source ranges. Narrow that group."))
    };
    nlb.balancer.groups.iter().find_map(message)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};
    use tokio::time::Instant;

    use super::*;
    use crate::load_balancer::{
        model::{
            Balancer,
            nlb::TargetGroup,
            security_group::{Rule, SecurityGroup},
        },
        schedule::ListingLag,
        spec::{KindSpec, Spec},
        testing::{NLB, cluster, service},
    };

    const DUAL_STACK: (&str, &str) = ("ip-address-type", "dualstack");

    fn limited() -> Value {
        json!({ "loadBalancerSourceRanges": ["192.0.2.0/24", "2001:db8::/32"] })
    }

    /// An account with the Service's NLB, which has one target group. The group `sg-open` admits all of IPv6.
    fn account(is_dual_stack: bool, groups: &[&str], family: Family) -> Account {
        let web = service(&[NLB], json!({}));
        let name = web.balancer_name.clone();
        let mut account = Account::default();
        let groups = groups.iter().map(|&id| id.into()).collect();
        let balancer =
            Balancer { name: name.clone(), subnets: ["subnet".into()].into(), groups, ..Balancer::default() };
        account.nlbs.record(name.clone(), Some(Nlb { balancer, is_dual_stack, ..Nlb::default() }), Instant::now());
        let spec = Spec::parse(&web, &cluster(), &Default::default(), Families::default()).unwrap();
        let KindSpec::Nlb(nlb) = spec.kind else { panic!("no NLB") };
        let group = TargetGroup { family, balancer: Some(name), ..nlb.ports[0].new_group(&"vpc".into(), &nlb) };
        account.target_groups.record(group.name.clone(), Some(group), Instant::now());
        let ranges = ["10.0.0.0/20", "2001:db8::/64"].map(|range| range.parse().unwrap()).into();
        account.subnets = vec![Subnet { id: "subnet".into(), ranges, ..Subnet::default() }];
        let open = [(Rule::from_range(Traffic::All, Family::Ipv6.everywhere()), String::new())].into();
        let group = SecurityGroup { id: "sg-open".into(), ..SecurityGroup::default() };
        account.take_groups(vec![(group, open)], Instant::now(), ListingLag(Duration::ZERO));
        account
    }

    #[test]
    fn only_the_annotation_or_require_dual_stack_gives_a_new_nlb_ipv6() {
        let is_dual_stack = |annotations: &[(&str, &str)], policy: &str| {
            let spec = json!({ "ipFamilyPolicy": policy, "ipFamilies": ["IPv4", "IPv6"] });
            Families::of_new_balancer(&service(annotations, spec)).is_dual_stack
        };
        assert!(is_dual_stack(&[NLB, ("ip-address-type", " DualStack")], "SingleStack"));
        assert!(is_dual_stack(&[NLB], "RequireDualStack"));
        assert!(!is_dual_stack(&[NLB], "PreferDualStack"));
        assert!(!is_dual_stack(&[NLB, ("ip-address-type", "ipv4")], "RequireDualStack"));
        assert!(!is_dual_stack(&[DUAL_STACK], "RequireDualStack"));
    }

    #[test]
    fn an_nlb_has_ipv6_only_where_the_source_ranges_can_hold_for_it() {
        for (annotations, spec, was_dual_stack, groups, is_dual_stack) in [
            (&[NLB][..], json!({}), true, &[][..], true),
            (&[NLB], limited(), true, &["sg-own"], true),
            (&[NLB], limited(), true, &[], false),
            (&[NLB, DUAL_STACK], json!({}), false, &[], true),
            (&[NLB, DUAL_STACK], limited(), false, &[], false),
            (&[NLB, DUAL_STACK], limited(), false, &["sg-own"], true),
            (&[NLB, DUAL_STACK], limited(), false, &["sg-open"], false),
        ] {
            let families =
                Families::of(&service(annotations, spec.clone()), &account(was_dual_stack, groups, Family::Ipv4));
            let outcome = (families.is_dual_stack, families.obstacle.is_none());
            assert_eq!(outcome, (is_dual_stack, is_dual_stack), "{annotations:?} {spec} {was_dual_stack} {groups:?}");
        }
    }

    #[test]
    fn targets_have_the_services_primary_family_unless_their_group_works_as_it_is() {
        let web = |families: Value| service(&[NLB, DUAL_STACK], json!({ "ipFamilies": families }));
        let with_ipv4_targets = account(true, &["sg-own"], Family::Ipv4);
        assert_eq!(Families::of_new_balancer(&web(json!(["IPv6", "IPv4"]))).of_targets, Family::Ipv6);
        assert_eq!(Families::of(&web(json!(["IPv6", "IPv4"])), &with_ipv4_targets).of_targets, Family::Ipv4);
        assert_eq!(Families::of(&web(json!(["IPv6"])), &with_ipv4_targets).of_targets, Family::Ipv6);
        let asks_for_ipv4 = service(&[NLB, ("ip-address-type", "ipv4")], json!({ "ipFamilies": ["IPv6", "IPv4"] }));
        assert!(Families::of(&asks_for_ipv4, &account(true, &[], Family::Ipv6)).is_dual_stack);
    }
}
