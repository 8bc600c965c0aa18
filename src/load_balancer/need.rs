//! The rules that one Service needs, on its own groups and on the Node groups.
//!
//! Say that an NLB on nodePort 30080 is open to all, and its Service now asks for 192.0.2.0/24 and a second port.
//! What is *current* is the part of today's rules that the Service still asks for: 30080 from 192.0.2.0/24, and 30080
//! from the NLB's subnets, since the health checks have come in through the open rule so far. What is *wanted* has
//! the second port as well. The open rule may go once either set is there. A Service that is refused wants only what
//! is current, and so can narrow access but never widen it.

use std::{collections::BTreeSet, sync::Arc};

use ipnet::IpNet;

use super::{
    account::{Account, GroupRules, ListingKind},
    assessment::{Assessment, Config},
    hosts::{GroupSet, Targets},
    model::{
        Port,
        nlb::TargetGroup,
        security_group::{Rule, Rules, SecurityGroup, Traffic},
        service::{NextAction, Service},
    },
    ownership::OwnGroups,
    spec::{self, KindSpec, SourceRanges, Spec, names::RulePurpose, nlb::NlbSpec},
};
use crate::{
    model::{
        family::Family,
        ids::{BalancerName, SecurityGroupId},
    },
    text,
};

/// What a load balancer may rely on although no listing shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnlistedUse {
    /// The ports that a reconcile is making the NLB check, or may have made it check.
    pub checked_ports: BTreeSet<Port>,
    /// The groups that a reconcile is attaching to the load balancer, or may have attached.
    pub attached_groups: BTreeSet<SecurityGroupId>,
    /// The groups of the pools' members, some of which may be no targets any more. `None` stands for any group.
    pub member_groups: Option<BTreeSet<SecurityGroupId>>,
}

/// What one Service needs on one group.
#[derive(Debug, Default)]
pub struct Demand {
    /// The rules that the group should have.
    pub wanted: Rules,
    /// The rules that today's traffic depends on, as far as the Service still asks for that traffic.
    pub current: Rules,
}

impl Demand {
    /// Drops the rules of the families that carry no traffic, unless the group has them. Another CCM may have added
    /// such a rule, which does no harm for as long as the Service admits its range.
    fn limited_to(mut self, families: &BTreeSet<Family>, group: &GroupRules) -> Self {
        for rules in [&mut self.wanted, &mut self.current] {
            rules.retain(|rule, _| rule.family().is_none_or(|own| families.contains(&own)) || group.surely_has(rule));
        }
        self
    }

    /// The current rules without those for health checks, which may already be for a port that is yet to be checked.
    pub fn current_for_clients(mut self) -> Rules {
        self.current.retain(|_, description| !matches!(RulePurpose::of(description), Some(RulePurpose::Health(_))));
        self.current
    }
}

/// One Service's say in the security groups.
pub struct Need<'a> {
    pub name: BalancerName,
    pub own_groups: OwnGroups,
    /// Whether we serve the Service. One that is ending or handed over keeps what it has, and gets nothing new.
    pub is_served: bool,
    account: &'a Account,
    config: &'a Config,
    spec: Option<Spec>,
    /// Whether the Service may have all that it asks for. Otherwise it can only narrow access.
    is_approved: bool,
    source_ranges: SourceRanges,
    targets: Arc<Targets>,
    usage: UnlistedUse,
    /// The ranges that the NLB's health checks come from. It is `None` unless we serve an NLB, and know them.
    nlb_ranges: Option<Vec<IpNet>>,
    is_ending: bool,
    /// True if the Service asks to be internal, while its load balancer is public.
    is_stuck_public: bool,
}

/// The rules that a group lacks.
pub fn missing(rules: &Rules, group: &GroupRules) -> Rules {
    let is_missing = |(rule, _): &(&Rule, &String)| !group.surely_has(rule);
    rules.iter().filter(is_missing).map(|(rule, description)| (rule.clone(), description.clone())).collect()
}

impl<'a> Need<'a> {
    pub fn of(
        service: &Service,
        targets: Arc<Targets>,
        usage: UnlistedUse,
        account: &'a Account,
        config: &'a Config,
    ) -> Self {
        let name = service.balancer_name.clone();
        let is_served = service.next_action() == NextAction::Serve;
        let assessment = Assessment::of(service, account, config);
        let knows_what_exists =
            account.has_balancer(&name) || (account.has(ListingKind::Clbs) && account.has(ListingKind::Nlbs));
        let nlb = account.nlbs.get(&name).filter(|_| is_served);
        Self {
            own_groups: OwnGroups::find(service, account, config),
            is_approved: is_served && knows_what_exists && assessment.refusal.is_none(),
            spec: assessment.spec,
            source_ranges: SourceRanges::parse(&service.request).unwrap_or_else(|_| SourceRanges::anywhere()),
            nlb_ranges: nlb.and_then(|nlb| account.subnet_ranges(&nlb.balancer)),
            is_stuck_public: spec::is_internal(&service.request) == Ok(true)
                && account.balancers_named(&name).any(|balancer| !balancer.is_internal),
            is_ending: service.next_action() == NextAction::CleanUp,
            name,
            is_served,
            account,
            config,
            targets,
            usage,
        }
    }

    /// Whether the rules that are named after the Service's NLB must all stay, because we cannot tell or may not decide
    /// what the NLB needs.
    pub fn pins_its_nlb_rules(&self) -> bool {
        if self.account.nlbs.get(&self.name).is_some() {
            return self.nlb_ranges.is_none();
        }
        let has_moved_on = self.is_ending || self.account.has_balancer(&self.name);
        !(self.account.has(ListingKind::Nlbs) && has_moved_on)
    }

    /// Whether a target or a member may have the group.
    pub fn may_reach(&self, group: &SecurityGroupId) -> bool {
        self.usage.member_groups.as_ref().is_none_or(|groups| groups.contains(group))
            || self.targets.group_sets.iter().any(|set| set.contains(group))
    }

    /// Whether the Service's load balancer is to get the group, or may just have got it.
    pub fn is_attaching(&self, group: &SecurityGroupId) -> bool {
        self.usage.attached_groups.contains(group) || self.wanted_clb_groups().contains(group)
    }

    /// Whether the traffic is for a nodePort of the Service's NLB.
    pub fn has_node_traffic(&self, traffic: &Traffic) -> bool {
        let forwards = |group: &TargetGroup| [Traffic::Tcp(group.port), Traffic::Udp(group.port)].contains(traffic);
        self.nlb_spec().is_some_and(|nlb| nlb.node_traffic().contains(traffic))
            || self.account.target_groups_of(&self.name).iter().any(forwards)
    }

    /// The groups that must get the Service's rules.
    pub fn groups_to_open(&self) -> BTreeSet<SecurityGroupId> {
        let own = self.own_groups.all().map(|group| &group.id);
        let chosen = self.targets.group_sets.iter().filter_map(|set| self.choose(set).group).map(|group| &group.id);
        let opened = self.account.client_rules_of(&self.name).keys().filter(|id| self.may_reach(id));
        let node_groups = chosen.chain(opened).filter(|_| self.config.policy.edits_node_groups);
        own.chain(node_groups).filter(|_| self.is_served).cloned().collect()
    }

    /// What the Service needs on one group, which is an own group or a Node group.
    pub fn demand_on(&self, group: &SecurityGroupId) -> Demand {
        if self.own_groups.all().any(|own| own.id == *group) {
            return self.demand_on_own_group(group);
        }
        let mut demand = self.nlb_demand(group).unwrap_or_default();
        // A CLB that should not be public, and that no Node lets in any more, stays shut out.
        let may_have = |(rule, _): &(Rule, String)| {
            !self.is_stuck_public
                || self.account.rules_of(group).get(rule).is_some()
                || rule.source_group().is_some_and(|id| self.account.is_admitted_somewhere(id))
        };
        let of_attached = self.clb_rule(group, &self.attached_clb_groups()).filter(may_have);
        demand.current.extend(of_attached.clone());
        demand.wanted.extend(of_attached.into_iter().chain(self.clb_rule(group, &self.wanted_clb_groups())));
        demand
    }

    /// Whether an instance with these groups lets the load balancer in, by one `part` of the demand.
    pub fn nodes_admit_balancer(&self, set: &GroupSet, part: fn(Demand) -> Rules) -> bool {
        if !self.config.policy.edits_node_groups {
            return true;
        }
        let Some(group) = self.choose(set).group.map(|group| &group.id).or(set.first()) else { return false };
        let is_covered = |needed: &Rule| {
            set.iter().map(|id| self.account.rules_of(id)).any(|rules| {
                rules.surely_has(needed)
                    || rules.entries().keys().any(|rule| rule.covers(needed) && rules.surely_has(rule))
            })
        };
        let needed = part(self.demand_on(group));
        needed.keys().filter(|rule| rule.traffic != Traffic::PathMtu).all(is_covered)
    }

    /// Whether each own group among the `groups` lets in all the Service's clients. A group that is not `attached` yet
    /// must also let in nobody else.
    pub fn own_groups_are_ready(
        &self,
        groups: &BTreeSet<SecurityGroupId>,
        attached: &BTreeSet<SecurityGroupId>,
    ) -> bool {
        self.own_groups.all().filter(|group| groups.contains(&group.id)).all(|group| {
            let (wanted, rules) = (self.demand_on(&group.id).wanted, self.account.rules_of(&group.id));
            let has_no_more = || rules.entries().keys().all(|rule| wanted.contains_key(rule));
            missing(&wanted, rules).is_empty() && (attached.contains(&group.id) || has_no_more())
        })
    }

    /// A message for each set of groups in which no one is clearly the Nodes'.
    pub fn ambiguities(&self) -> Vec<String> {
        let message = |set: &GroupSet| {
            let outcome = match Some(self.choose(set)).filter(|choice| choice.is_a_guess)?.group {
                Some(group) => format!("The load balancer's rules are on {}", group.id),
                None => "They get no rules for the load balancer".into(),
            };
            let (groups, tag) = (text::list(set), self.config.cluster.id.tag());
            Some(format!("Some Nodes have the security groups {groups}. {outcome}. Tag exactly one with {tag}."))
        };
        self.targets.group_sets.iter().filter(|_| self.config.policy.edits_node_groups).filter_map(message).collect()
    }

    /// The Node group among an instance's groups: its one with the cluster's tag, or its only one.
    fn choose(&self, set: &GroupSet) -> Choice<'a> {
        let all: Option<Vec<_>> = set.iter().map(|id| self.account.groups.get(id)).collect();
        let all = all.unwrap_or_default();
        let tagged: Vec<_> = all.iter().copied().filter(|group| self.config.cluster.is_in(&group.tags)).collect();
        let has_our_rules = |group: &&&SecurityGroup| {
            let admits = |id| self.account.rules_of(&group.id).get(&Rule::all_from(id)).is_some();
            self.account.client_rules_of(&self.name).contains_key(&group.id)
                || self.attached_clb_groups().iter().any(admits)
        };
        match (&tagged[..], &all[..]) {
            ([only], _) | ([], [only]) => Choice { group: Some(only), is_a_guess: false },
            (_, []) => Choice { group: None, is_a_guess: false },
            _ => Choice { group: all.iter().find(has_our_rules).or(tagged.first()).copied(), is_a_guess: true },
        }
    }

    fn demand_on_own_group(&self, group: &SecurityGroupId) -> Demand {
        let traffic = self.spec.as_ref().map(|spec| &spec.traffic);
        let existing = self.account.rules_of(group).entries().keys().filter(|rule| rule.traffic != Traffic::PathMtu);
        let current = self.still_asked_for(existing, traffic);
        let current = with_mtu(current, "", "");
        // Without approval the listing of NLBs might be missing, so each family that the group lets in counts.
        let Some(traffic) = traffic.filter(|_| self.is_approved) else {
            return Demand { wanted: current.clone(), current };
        };
        let wanted = with_mtu(self.asked_for(traffic), "", "");
        let mut families = BTreeSet::from([Family::Ipv4]);
        families.extend((self.is_dual_stack() || self.is_to_be_dual_stack()).then_some(Family::Ipv6));
        Demand { wanted, current }.limited_to(&families, self.account.rules_of(group))
    }

    fn is_dual_stack(&self) -> bool {
        self.account.nlbs.get(&self.name).is_some_and(|nlb| nlb.is_dual_stack)
    }

    fn is_to_be_dual_stack(&self) -> bool {
        self.is_approved && self.spec.as_ref().is_some_and(|spec| spec.families.is_dual_stack)
    }

    /// The families in which the Service's NLB reaches the Nodes, or is about to. Until its target groups are listed,
    /// it may do so in any family that its client rules have.
    fn node_families(&self) -> BTreeSet<Family> {
        let attached = self.account.target_groups_of(&self.name).iter().map(|group| group.family);
        let wanted = self.spec.as_ref().map(|spec| spec.families.of_targets);
        let mut families: BTreeSet<Family> = attached.chain(wanted).collect();
        if !self.account.has(ListingKind::TargetGroups) {
            families.extend(self.account.client_rules_of(&self.name).values().flatten().filter_map(Rule::family));
        }
        if families.is_empty() { [Family::Ipv4].into() } else { families }
    }

    /// Whether a dual-stack NLB has clients of another family than its targets. They come from the NLB's subnets, which
    /// are let in for them only if that admits nobody outside the source ranges.
    fn has_translated_clients(&self) -> bool {
        let has_group = self.account.nlbs.get(&self.name).is_some_and(|nlb| !nlb.balancer.groups.is_empty());
        self.node_families().into_iter().map(Family::other).any(|family| {
            self.source_ranges.admit_all_of(family)
                || (has_group && self.source_ranges.of_family(family).next().is_some())
        })
    }

    /// What the Service's NLB needs on one Node group. It is `None` unless we serve an NLB whose subnets are known.
    fn nlb_demand(&self, group: &SecurityGroupId) -> Option<Demand> {
        let subnets = self.nlb_ranges.as_ref()?;
        let by_group = self.account.client_rules_of(&self.name);
        // A group that has no rules yet goes by those of the other groups.
        let existing = by_group.iter().filter(|(id, _)| *id == group || !by_group.contains_key(group));
        let traffic = self.nlb_spec().map(NlbSpec::node_traffic);
        let current = self.still_asked_for(existing.flat_map(|(_, rules)| rules), traffic.as_ref());

        let mut from_subnets = self.checked_ports_in_use();
        if self.is_dual_stack() && self.has_translated_clients() {
            from_subnets.extend(
                self.account
                    .target_groups_of(&self.name)
                    .iter()
                    .map(|group| group.port)
                    .filter(|&port| self.may_have_node_port(port)),
            );
        }
        let current = self.nlb_rules(current, subnets, &from_subnets, &BTreeSet::new());
        let wanted = match self.nlb_spec().zip(traffic).filter(|_| self.is_approved) {
            Some((nlb, traffic)) => {
                if self.is_to_be_dual_stack() && self.has_translated_clients() {
                    from_subnets.extend(nlb.ports.iter().map(|port| port.node_port));
                }
                self.nlb_rules(self.asked_for(&traffic), subnets, &from_subnets, &self.ports_with_health_rules(nlb))
            }
            None => current.clone(),
        };
        Some(Demand { wanted, current }.limited_to(&self.node_families(), self.account.rules_of(group)))
    }

    /// The rules for `clients`, and those that let the NLB itself in from its `subnets`. A port in `from_subnets` gets
    /// the latter unless it is open to all, and a port in `always_from_subnets` gets them in any case.
    fn nlb_rules(
        &self,
        clients: BTreeSet<Rule>,
        subnets: &[IpNet],
        from_subnets: &BTreeSet<Port>,
        always_from_subnets: &BTreeSet<Port>,
    ) -> Rules {
        let mut rules = Rules::new();
        for &port in from_subnets.union(always_from_subnets) {
            for &subnet in subnets {
                let from_everywhere = Rule::from_range(Traffic::Tcp(port), Family::of(subnet.addr()).everywhere());
                if always_from_subnets.contains(&port) || !clients.contains(&from_everywhere) {
                    rules.insert(
                        Rule::from_range(Traffic::Tcp(port), subnet),
                        RulePurpose::Health(&self.name).description(),
                    );
                }
            }
        }
        rules.extend(with_mtu(
            clients,
            &RulePurpose::Client(&self.name).description(),
            &RulePurpose::Mtu.description(),
        ));
        rules
    }

    /// The ports that get a health rule. As in the Go CCM, an NLB that is open to all and checks just its nodePorts has
    /// none.
    fn ports_with_health_rules(&self, nlb: &NlbSpec) -> BTreeSet<Port> {
        let ports = nlb.checked_ports();
        let is_open_to_all = |family: Family| self.source_ranges.of_family(family).eq([&family.everywhere()]);
        let checks_its_traffic = ports.iter().map(|&port| Traffic::Tcp(port)).eq(nlb.node_traffic());
        if self.node_families().into_iter().all(is_open_to_all) && checks_its_traffic { BTreeSet::new() } else { ports }
    }

    /// Whether the Service has the nodePort, or cannot be read.
    fn may_have_node_port(&self, node_port: Port) -> bool {
        self.nlb_spec().is_none_or(|nlb| nlb.ports.iter().any(|port| port.node_port == node_port))
    }

    /// The ports that the NLB checks now, or may check. A nodePort that the Service has given up answers no more.
    fn checked_ports_in_use(&self) -> BTreeSet<Port> {
        let is_alive = |group: &&TargetGroup| group.health_check.port.is_some() || self.may_have_node_port(group.port);
        let mut ports = self.usage.checked_ports.clone();
        ports.extend(self.account.target_groups_of(&self.name).iter().filter(is_alive).map(TargetGroup::checked_port));
        if !self.account.has(ListingKind::TargetGroups) {
            let admitted = self.account.client_rules_of(&self.name).values().flatten();
            ports.extend(
                admitted.filter_map(|rule| if let Traffic::Tcp(port) = rule.traffic { Some(port) } else { None }),
            );
        }
        ports
    }

    fn asked_for(&self, traffic: &BTreeSet<Traffic>) -> BTreeSet<Rule> {
        let from = |&range| traffic.iter().map(move |traffic| Rule::from_range(traffic.clone(), range));
        self.source_ranges.0.iter().flat_map(from).collect()
    }

    /// The parts of the `existing` rules that are within the source ranges, and for this `traffic` if that is known.
    fn still_asked_for<'r>(
        &self,
        existing: impl Iterator<Item = &'r Rule>,
        traffic: Option<&BTreeSet<Traffic>>,
    ) -> BTreeSet<Rule> {
        let mut parts = BTreeSet::new();
        for rule in existing.filter(|rule| traffic.is_none_or(|traffic| traffic.contains(&rule.traffic))) {
            let ranges = rule.range().into_iter().flat_map(|range| self.source_ranges.parts_of(range));
            parts.extend(ranges.map(|range| Rule::from_range(rule.traffic.clone(), range)));
        }
        parts
    }

    fn nlb_spec(&self) -> Option<&NlbSpec> {
        if let KindSpec::Nlb(nlb) = &self.spec.as_ref()?.kind { Some(nlb) } else { None }
    }

    /// The groups that the Service's CLB is to have. The first is the one that the Nodes let in.
    pub fn wanted_clb_groups(&self) -> Vec<SecurityGroupId> {
        let Some(KindSpec::Clb(clb)) = self.spec.as_ref().filter(|_| self.is_approved).map(|spec| &spec.kind) else {
            return Vec::new();
        };
        let primary = clb.given_groups.first().or(self.own_groups.of_clb.as_ref().map(|group| &group.id));
        let others = clb.given_groups.iter().skip(1).chain(&clb.extra_groups);
        primary.map(|primary| [primary].into_iter().chain(others).cloned().collect()).unwrap_or_default()
    }

    /// The groups that the Service's CLB has. The first is the one that the Nodes most likely let in.
    fn attached_clb_groups(&self) -> Vec<SecurityGroupId> {
        let clb = self.account.clbs.get(&self.name).filter(|_| self.is_served);
        let mut attached: Vec<_> = clb.into_iter().flat_map(|clb| clb.balancer.groups.iter().cloned()).collect();
        let wanted = self.wanted_clb_groups();
        attached.sort_by_key(|id| {
            (wanted.first() != Some(id), !self.is_own_clb_group(id), !self.account.is_admitted_somewhere(id))
        });
        attached
    }

    pub fn is_own_clb_group(&self, id: &SecurityGroupId) -> bool {
        self.own_groups.of_clb.as_ref().is_some_and(|own| own.id == *id)
    }

    /// The rule on a Node group for a CLB with these `groups`. As in the Go CCM, any rule from the first will do. So
    /// will one for all traffic from another, since the Go CCM's choice of the first is not stable.
    fn clb_rule(&self, node_group: &SecurityGroupId, groups: &[SecurityGroupId]) -> Option<(Rule, String)> {
        let primary = groups.first()?;
        let rules = self.account.rules_of(node_group);
        let for_all_traffic = groups.iter().map(Rule::all_from).find(|rule| rules.surely_has(rule));
        let for_some = || rules.entries().keys().find(|rule| rule.source_group() == Some(primary)).cloned();
        let rule = for_all_traffic.or_else(for_some).unwrap_or_else(|| Rule::all_from(primary));
        // The name of an own group proves whose the rule is. A user's group takes a description for that.
        let description = RulePurpose::UserGroup(&self.config.cluster.id).description();
        Some((rule, if self.is_own_clb_group(primary) { String::new() } else { description }))
    }
}

/// The group of an instance that gets the rules, if any does.
struct Choice<'a> {
    group: Option<&'a SecurityGroup>,
    is_a_guess: bool,
}

/// The rules for `clients`, and one for ICMP from each of their ranges.
fn with_mtu(clients: BTreeSet<Rule>, client_description: &str, mtu_description: &str) -> Rules {
    let mut rules = Rules::new();
    for client in clients {
        rules.insert(Rule { traffic: Traffic::PathMtu, source: client.source.clone() }, mtu_description.into());
        rules.insert(client, client_description.into());
    }
    rules
}
