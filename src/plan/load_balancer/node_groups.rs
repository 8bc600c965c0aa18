//! The rules that let load balancers reach the Nodes.
//!
//! All Services share the Nodes' security groups, and two can need the same rule. So each Service has a [`RuleClaim`],
//! and a rule goes only if it is a CCM's and no claim keeps it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;

use super::{hosts::Targets, identity::ClusterTag, network::NetworkSpec};
use crate::{
    model::{
        balancer::{
            Port, Protocol,
            network::TargetGroup,
            security_group::{Origin, Rule, Rules, SecurityGroup, SecurityGroups, Traffic},
        },
        ids::{BalancerName, SecurityGroupId},
        problem::Event,
    },
    text,
};

/// A Network Load Balancer's rules have these descriptions, with `=` and its name after them.
const CLIENT: &str = "kubernetes.io/rule/nlb/client";
const HEALTH: &str = "kubernetes.io/rule/nlb/health";
/// This one is shared by all.
const MTU: &str = "kubernetes.io/rule/nlb/mtu";

/// What one load balancer needs on the group of each target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Nothing,
    /// A Classic one needs all traffic from one of its groups.
    FromGroup { primary: SecurityGroupId, attached: BTreeSet<SecurityGroupId> },
    /// A Network one passes its clients' addresses on.
    Rules(Rules),
}

/// What a load balancer goes by in AWS right now, which may not be what its Service asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InUse {
    pub traffic: BTreeSet<Traffic>,
    /// Where its health checks come from.
    pub subnets: BTreeSet<Ipv4Net>,
    pub groups: BTreeSet<SecurityGroupId>,
}

/// One Service's say in the shared groups.
#[derive(Clone, Debug, Default)]
pub struct RuleClaim {
    /// Rules that are named after one of these are its to remove.
    pub names: BTreeSet<BalancerName>,
    /// And so are the rules from one of these.
    pub own_groups: BTreeSet<SecurityGroupId>,
    /// And the rule for all traffic from one of these, which its owner gave it.
    pub given_groups: BTreeSet<SecurityGroupId>,
    pub access: Access,
    /// Kept as well, until the load balancer has been switched over.
    pub in_use: InUse,
    pub group_sets: BTreeSet<Vec<SecurityGroupId>>,
    /// Whether no registered instance has any other groups than those.
    pub has_no_other_targets: bool,
}

impl Access {
    /// `subnets` are the ranges of those that the load balancer is in, which its health checks come from.
    pub fn of_network(
        name: &BalancerName,
        spec: &NetworkSpec,
        clients: &BTreeSet<Ipv4Net>,
        subnets: &[Ipv4Net],
    ) -> Self {
        let is_open_to_all = *clients == BTreeSet::from([Ipv4Net::default()]);
        let traffic: BTreeSet<_> =
            spec.ports.iter().map(|port| traffic_of(port.node_protocol, port.node_port)).collect();
        let probes: BTreeSet<_> =
            spec.ports.iter().map(|port| Traffic::Tcp(spec.health_check.port.unwrap_or(port.node_port))).collect();
        let mut rules = Rules::new();
        let mut allow = |traffic: &BTreeSet<Traffic>, range: Ipv4Net, purpose: &str| {
            rules.extend(
                traffic.iter().map(|traffic| (Rule::from_range(traffic.clone(), range), format!("{purpose}={name}"))),
            );
        };
        if !(is_open_to_all && probes == traffic) {
            for &range in subnets {
                allow(&probes, range, HEALTH);
            }
        }
        for &range in clients {
            allow(&traffic, range, CLIENT);
        }
        Self::Rules(rules)
    }

    fn missing_on(&self, group: &SecurityGroup) -> Rules {
        match self {
            Self::Nothing => Rules::new(),
            Self::FromGroup { primary, attached } => {
                let has_primary = group.rules.keys().any(|rule| rule.source == Origin::Group(primary.clone()));
                // The Go CCM may have taken another attached group for the primary one.
                let has_another = attached.iter().any(|id| group.rules.contains_key(&Rule::all_from(id)));
                if has_primary || has_another {
                    Rules::new()
                } else {
                    Rules::from([(Rule::all_from(primary), String::new())])
                }
            }
            Self::Rules(rules) => {
                rules.clone().into_iter().filter(|(rule, _)| !group.rules.contains_key(rule)).collect()
            }
        }
    }

    fn uses(&self, rule: &Rule) -> bool {
        match (self, &rule.source) {
            (Self::FromGroup { attached, .. }, Origin::Group(source)) => attached.contains(source),
            (Self::Rules(rules), _) => rules.contains_key(rule),
            _ => false,
        }
    }
}

fn traffic_of(protocol: Protocol, port: Port) -> Traffic {
    if protocol == Protocol::Udp { Traffic::Udp(port) } else { Traffic::Tcp(port) }
}

impl InUse {
    pub fn add_target_group(&mut self, group: &TargetGroup) {
        self.traffic.insert(traffic_of(group.protocol, group.port));
        self.traffic.insert(Traffic::Tcp(group.health_check.port.unwrap_or(group.port)));
    }

    fn covers(&self, rule: &Rule) -> bool {
        match &rule.source {
            Origin::Group(source) => self.groups.contains(source),
            _ => self.traffic.contains(&rule.traffic),
        }
    }
}

/// The load balancer that a client or health rule is named after.
pub fn named_after(description: &str) -> Option<BalancerName> {
    let (purpose, name) = description.split_once('=')?;
    matches!(purpose, CLIENT | HEALTH).then(|| name.into())
}

fn is_client_rule(description: &str) -> bool {
    description.starts_with(CLIENT)
}

pub fn is_mtu_rule(description: &str) -> bool {
    description.starts_with(MTU)
}

/// The security groups of the VPC, and how to tell the cluster's among them.
#[derive(Clone, Copy)]
pub struct NodeGroups<'a> {
    pub groups: &'a SecurityGroups,
    pub cluster: &'a ClusterTag,
}

impl RuleClaim {
    /// What it needed so far counts as in use, in case AWS's listings are behind.
    pub fn switch_to(&mut self, access: Access) {
        match std::mem::replace(&mut self.access, access) {
            Access::Nothing => {}
            Access::FromGroup { attached, .. } => self.in_use.groups.extend(attached),
            Access::Rules(rules) => self.in_use.traffic.extend(rules.into_keys().map(|rule| rule.traffic)),
        }
    }

    /// Takes in the groups of targets that are about to be registered.
    pub fn expect(&mut self, targets: &Targets) {
        self.group_sets = targets.group_sets.clone();
        self.has_no_other_targets = false;
    }

    /// For when the rules from all other groups than the `attached` ones have been dealt with.
    pub fn forget_all_but(&mut self, attached: &BTreeSet<SecurityGroupId>) {
        self.own_groups.retain(|id| attached.contains(id));
        self.given_groups.retain(|id| attached.contains(id));
    }

    /// For when the load balancer is gone. The rules are still its to remove.
    pub fn give_up(&mut self) {
        self.access = Access::Nothing;
        self.in_use = InUse::default();
    }

    pub fn owns(&self, rule: &Rule, description: &str) -> bool {
        match &rule.source {
            Origin::Group(source) => {
                self.own_groups.contains(source) || (rule.traffic == Traffic::All && self.given_groups.contains(source))
            }
            _ => named_after(description).is_some_and(|name| self.names.contains(&name)),
        }
    }

    /// Whether the load balancer relies on a rule that its Service may no longer ask for.
    fn still_goes_by(&self, rule: &Rule, description: &str) -> bool {
        let is_for_its_checks = matches!(&rule.source, Origin::Range(range) if self.in_use.subnets.contains(range))
            && description.starts_with(HEALTH);
        self.in_use.covers(rule) && !self.access.uses(rule) && (self.owns(rule, description) || is_for_its_checks)
    }

    pub fn keeps(&self, group: &SecurityGroup, rule: &Rule, cluster: &ClusterTag) -> bool {
        let is_made_by_hand = matches!(rule.source, Origin::Group(_)) && rule.traffic != Traffic::All;
        let has_a_target = self.group_sets.iter().any(|set| set.contains(&group.id));
        let is_surely_unused =
            self.has_no_other_targets && !has_a_target && cluster.is_in(&group.tags) && !is_made_by_hand;
        self.in_use.covers(rule) || (self.access.uses(rule) && !is_surely_unused)
    }
}

impl<'a> NodeGroups<'a> {
    /// Of an instance's groups: its one with the cluster's tag, or its only one. `Err` is a guess, if there is any.
    fn choose(
        self,
        set: &[SecurityGroupId],
        access: &Access,
    ) -> Result<Option<&'a SecurityGroup>, Option<&'a SecurityGroup>> {
        let all: Vec<_> = set.iter().filter_map(|id| self.groups.get(id)).collect();
        let tagged: Vec<_> = all.iter().copied().filter(|group| self.cluster.is_in(&group.tags)).collect();
        match (&tagged[..], &all[..]) {
            ([only], _) | ([], [only]) => Ok(Some(only)),
            (_, []) => Ok(None),
            _ => {
                let with_the_rules = all.iter().find(|group| access.missing_on(group).is_empty());
                Err(with_the_rules.or(tagged.iter().min_by_key(|group| &group.id)).copied())
            }
        }
    }

    /// For each set of groups in which no one is clearly the Nodes'.
    pub fn warnings(self, claim: &RuleClaim) -> Vec<Event> {
        let warning = |set: &Vec<SecurityGroupId>| {
            let outcome = match self.choose(set, &claim.access).err()? {
                Some(group) => format!("The load balancer's rules are on {}", group.id),
                None => "They get no rules for the load balancer".into(),
            };
            let message = format!(
                "Some Nodes have the security groups {}. {outcome}. Tag exactly one with {}.",
                text::list(set),
                self.cluster.id.tag()
            );
            Some(Event::warning("AmbiguousSecurityGroups", message))
        };
        claim.group_sets.iter().filter_map(warning).collect()
    }

    /// The groups that get the claim's rules.
    fn of_targets(self, claim: &RuleClaim) -> impl Iterator<Item = &'a SecurityGroup> {
        claim.group_sets.iter().filter_map(move |set| self.choose(set, &claim.access).unwrap_or_else(|guess| guess))
    }

    /// The rules that the claims lack, for each group.
    pub fn missing<'c>(self, claims: impl IntoIterator<Item = &'c RuleClaim>) -> BTreeMap<SecurityGroupId, Rules> {
        let mut missing = BTreeMap::new();
        for claim in claims {
            for group in self.of_targets(claim) {
                add_with_mtu(&mut missing, group, claim.access.missing_on(group));
            }
        }
        missing
    }

    /// The rules that a load balancer still goes by, for the groups of targets that came after them. It may be far from
    /// what its Service asks for, while an edit is refused or a call keeps failing.
    pub fn to_carry_over(self, claim: &RuleClaim) -> BTreeMap<SecurityGroupId, Rules> {
        let everywhere = self.groups.values().flat_map(|group| &group.rules);
        let in_use: Vec<_> = everywhere.filter(|(rule, description)| claim.still_goes_by(rule, description)).collect();
        let mut missing = BTreeMap::new();
        for group in self.of_targets(claim) {
            let lacking = in_use.iter().filter(|(rule, description)| !has_a_successor(group, rule, description));
            add_with_mtu(
                &mut missing,
                group,
                lacking.map(|&(rule, description)| (rule.clone(), description.clone())).collect(),
            );
        }
        missing
    }

    /// The rules that can go, in a safe order. `spared` are groups that something else than our load balancers may rely
    /// on.
    pub fn surplus(
        self,
        claims: &[&RuleClaim],
        spared: &BTreeSet<SecurityGroupId>,
    ) -> Vec<(&'a SecurityGroup, &'a Rule)> {
        let mut surplus = Vec::new();
        for group in self.groups.values() {
            let is_in_doubt = |rule: &Rule| match &rule.source {
                Origin::Group(source) if claims.iter().all(|claim| !claim.own_groups.contains(source)) => {
                    spared.contains(source) || !self.cluster.is_in(&group.tags)
                }
                _ => false,
            };
            let (going, staying): (Vec<_>, Vec<_>) = group.rules.iter().partition(|(rule, description)| {
                claims.iter().any(|claim| claim.owns(rule, description))
                    && claims.iter().all(|claim| !claim.keeps(group, rule, self.cluster))
                    && !is_in_doubt(rule)
            });
            if going.is_empty() {
                continue;
            }
            // These go first: after a crash, nothing would lead to one whose last client rule is gone.
            let has_clients = |source: &Origin| {
                staying.iter().any(|(rule, description)| is_client_rule(description) && rule.source == *source)
            };
            let unused_mtu =
                staying.iter().filter(|(rule, description)| is_mtu_rule(description) && !has_clients(&rule.source));
            surplus.extend(unused_mtu.chain(&going).map(|&(rule, _)| (group, rule)));
        }
        surplus
    }
}

/// Whether `group` has the rule, or one that takes its place. So a source range that was dropped does not spread.
fn has_a_successor(group: &SecurityGroup, rule: &Rule, description: &str) -> bool {
    let takes_its_place = |(other, other_description): (&Rule, &String)| {
        let are_both_for_clients = is_client_rule(description) && is_client_rule(other_description);
        other.traffic == rule.traffic && (are_both_for_clients || other.source == Origin::Range(Ipv4Net::default()))
    };
    group.rules.contains_key(rule) || group.rules.iter().any(takes_its_place)
}

/// Notes `rules` as missing on `group`, together with the ICMP rules for their clients.
fn add_with_mtu(missing: &mut BTreeMap<SecurityGroupId, Rules>, group: &SecurityGroup, rules: Rules) {
    for (rule, description) in rules {
        let of_group = missing.entry(group.id.clone()).or_default();
        let mtu = Rule { traffic: Traffic::PathMtu, source: rule.source.clone() };
        if is_client_rule(&description) && !group.rules.contains_key(&mtu) {
            of_group.insert(mtu, MTU.into());
        }
        of_group.insert(rule, description);
    }
}
