//! The rules that a security group may lose. It is a function of the listings and the Services, group by group.
//!
//! A rule goes only if AWS proves that it is ours, and no load balancer needs it. These are the proofs:
//!
//! | The rule | Is ours because |
//! |---|---|
//! | Any rule on an own group, or from a CLB's own group | That group's name is made of a Service's UID |
//! | A client or health rule of one of our NLBs | Its description is made of a Service's UID |
//! | A rule from a user's group | We described it as this cluster's when we added it |
//! | An ICMP rule, or a rule named after an NLB that is gone | A CCM described it, on a group of this cluster alone |

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    account::{Account, ListingKind},
    assessment::Config,
    model::{
        nlb::TargetGroup,
        security_group::{Rule, SecurityGroup, Traffic},
    },
    need::{Demand, Need, missing},
    spec::names::{self, RulePurpose},
};
use crate::model::{
    family::Family,
    ids::{BalancerName, SecurityGroupId},
};

/// The listings that must be fresh before a rule of each kind goes, beside that of the rule itself. A client rule
/// rests on no other, so that nothing which fails elsewhere keeps a port open.
const FOR_CLIENT_RULES: &[ListingKind] = &[];
const FOR_ORPHANS: &[ListingKind] = &[ListingKind::Nlbs];
const FOR_HEALTH_RULES: &[ListingKind] = &[ListingKind::Nlbs, ListingKind::TargetGroups, ListingKind::Subnets];
const FOR_RULES_FROM_GROUPS: &[ListingKind] = &[ListingKind::Clbs, ListingKind::Nlbs];

/// A rule that may go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revocation {
    pub rule: Rule,
    /// The load balancer whose rule it is. It is `None` for a shared rule.
    pub owner: Option<BalancerName>,
    rests_on: &'static [ListingKind],
}

impl Revocation {
    /// The listings that must be fresh before the rule goes.
    pub fn evidence(&self) -> impl Iterator<Item = ListingKind> + use<> {
        self.rests_on.iter().copied().chain([ListingKind::SecurityGroups])
    }

    /// Whether the rule lets in clients that the load balancer's Service has dropped, or ICMP for such clients.
    pub fn is_urgent_for(&self, name: &BalancerName) -> bool {
        self.rests_on == FOR_CLIENT_RULES && self.owner.as_ref().is_none_or(|owner| owner == name)
    }
}

/// Decides which rules may go, from the account and the needs of all Services.
pub struct RulePlanner<'a> {
    account: &'a Account,
    config: &'a Config,
    /// The groups of all hosts.
    host_groups: &'a BTreeSet<SecurityGroupId>,
    needs: BTreeMap<BalancerName, Need<'a>>,
    /// The load balancer that each own group was made for.
    group_owners: BTreeMap<SecurityGroupId, BalancerName>,
}

/// What the Services ask of one group.
struct Demands {
    /// The rules that somebody wants, or relies on until what is wanted is there.
    kept: BTreeSet<Rule>,
    /// The load balancers whose dropped rules have no replacement yet.
    unreplaced: BTreeSet<BalancerName>,
}

impl<'a> RulePlanner<'a> {
    pub fn new(
        account: &'a Account,
        config: &'a Config,
        host_groups: &'a BTreeSet<SecurityGroupId>,
        needs: impl IntoIterator<Item = Need<'a>>,
    ) -> Self {
        let needs: BTreeMap<_, _> = needs.into_iter().map(|need| (need.name.clone(), need)).collect();
        let owned =
            |need: &Need<'_>| Vec::from_iter(need.own_groups.all().map(|own| (own.id.clone(), need.name.clone())));
        Self { account, config, host_groups, group_owners: needs.values().flat_map(owned).collect(), needs }
    }

    /// The rules that may go from the group, in a safe order. If the group has no room for the new rules of the load
    /// balancer `out_of_room`, then what its Service has dropped goes without a replacement.
    pub fn revocations(&self, id: &SecurityGroupId, out_of_room: Option<&BalancerName>) -> Vec<Revocation> {
        match (self.account.groups.get(id), self.owner_of_group(id)) {
            (Some(_), Some(need)) => self.on_own_group(id, need, out_of_room),
            (Some(group), None) if self.config.policy.edits_node_groups => self.on_node_group(group, out_of_room),
            _ => Vec::new(),
        }
    }

    /// The rules that may go from each group that has any.
    pub fn all_revocations(&self) -> BTreeMap<SecurityGroupId, Vec<Revocation>> {
        let of_each = self.account.groups.entries().keys().map(|id| (id.clone(), self.revocations(id, None)));
        of_each.filter(|(_, going)| !going.is_empty()).collect()
    }

    fn owner_of_group(&self, id: &SecurityGroupId) -> Option<&Need<'a>> {
        self.needs.get(self.group_owners.get(id)?)
    }

    fn on_own_group(
        &self,
        id: &SecurityGroupId,
        need: &Need<'a>,
        out_of_room: Option<&BalancerName>,
    ) -> Vec<Revocation> {
        let demands = self.demands(id, [need]);
        let is_replaced = demands.unreplaced.is_empty() || out_of_room == Some(&need.name);
        let rules = self.account.rules_of(id).entries().keys();
        let going = rules.filter(|rule| need.is_served && is_replaced && !demands.kept.contains(rule));
        going.map(|rule| revocation(rule, Some(need), FOR_CLIENT_RULES)).collect()
    }

    fn on_node_group(&self, group: &SecurityGroup, out_of_room: Option<&BalancerName>) -> Vec<Revocation> {
        let rules = self.account.rules_of(&group.id).entries();
        let ours: Vec<_> =
            rules.iter().filter_map(|(rule, description)| self.prove(group, rule, description)).collect();
        if ours.is_empty() && !self.is_ours_alone(group) {
            return Vec::new();
        }
        let demands = self.demands(&group.id, self.needs.values().filter(|need| need.may_reach(&group.id)));
        let may_go = |Revocation { rule, owner, rests_on }: &Revocation| {
            let owner = owner.as_ref().and_then(|name| self.needs.get(name));
            if let Some(source) = rule.source_group() {
                return !self.needs_rule_from(source, rule, owner, group);
            }
            let is_health_rule = *rests_on == FOR_HEALTH_RULES;
            let waits = |need: &Need<'_>| {
                demands.unreplaced.contains(&need.name) && (is_health_rule || out_of_room != Some(&need.name))
            };
            let must_stay = demands.kept.contains(rule)
                || owner.is_some_and(|need| need.pins_its_nlb_rules() || waits(need))
                || (is_health_rule && self.lets_in_checks_of_an_unserved_nlb(rule, &group.id));
            !must_stay
        };
        let going: Vec<_> = ours.into_iter().filter(may_go).collect();

        // An ICMP rule goes first: on a shared group, nothing would prove it ours once its last client rule has gone.
        let going_rules: BTreeSet<_> = going.iter().map(|revocation| &revocation.rule).collect();
        let clients = rules.iter().filter(|(_, text)| matches!(RulePurpose::of(text), Some(RulePurpose::Client(_))));
        let sources = |are_going: bool| -> BTreeSet<_> {
            let rules = clients.clone().filter(|(rule, _)| going_rules.contains(rule) == are_going);
            rules.map(|(rule, _)| &rule.source).collect()
        };
        let (leaving, staying) = (sources(true), sources(false));
        let unused_mtu = rules.iter().filter(|(rule, description)| {
            RulePurpose::of(description) == Some(RulePurpose::Mtu)
                && (self.is_ours_alone(group) || leaving.contains(&rule.source))
                && !staying.contains(&rule.source)
                && !demands.kept.contains(rule)
        });
        let unused_mtu: Vec<_> = unused_mtu.map(|(rule, _)| revocation(rule, None, FOR_CLIENT_RULES)).collect();
        [unused_mtu, going].concat()
    }

    fn demands<'n>(&self, id: &SecurityGroupId, needs: impl IntoIterator<Item = &'n Need<'a>>) -> Demands
    where
        'a: 'n,
    {
        let rules = self.account.rules_of(id);
        let mut demands = Demands { kept: BTreeSet::new(), unreplaced: BTreeSet::new() };
        for need in needs {
            let Demand { wanted, current } = need.demand_on(id);
            if !missing(&wanted, rules).is_empty() {
                if !missing(&current, rules).is_empty() {
                    demands.unreplaced.insert(need.name.clone());
                }
                demands.kept.extend(current.into_keys());
            }
            demands.kept.extend(wanted.into_keys());
        }
        demands
    }

    /// The rule as a revocation, if AWS proves that it is ours. ICMP rules are dealt with apart.
    fn prove(&self, group: &SecurityGroup, rule: &Rule, description: &str) -> Option<Revocation> {
        let purpose = RulePurpose::of(description);
        if let Some(source) = rule.source_group() {
            let owner = self.owner_of_group(source).filter(|need| need.is_own_clb_group(source));
            let is_described = purpose == Some(RulePurpose::UserGroup(&self.config.cluster.id));
            return (owner.is_some() || is_described).then(|| revocation(rule, owner, FOR_RULES_FROM_GROUPS));
        }
        let (RulePurpose::Client(name) | RulePurpose::Health(name)) = purpose? else { return None };
        let is_for_clients = purpose == Some(RulePurpose::Client(name));
        let name = BalancerName::from(name);
        if let Some(owner) = self.needs.get(&name) {
            return Some(revocation(
                rule,
                Some(owner),
                if is_for_clients { FOR_CLIENT_RULES } else { FOR_HEALTH_RULES },
            ));
        }
        if !self.is_ours_alone(group) || !self.is_gone(&name) {
            return None;
        }
        // A rule keeps its name when another Service comes to need it. That Service has the nodePort now.
        if is_for_clients {
            let next_owner = self.needs.values().find(|need| need.has_node_traffic(&rule.traffic))?;
            return Some(revocation(rule, Some(next_owner), FOR_ORPHANS));
        }
        let is_from_a_subnet =
            self.account.subnets.iter().any(|subnet| subnet.ranges.iter().any(|&range| rule.range() == Some(range)));
        // Until the subnets are listed the rule is a candidate, which gets them listed.
        (is_from_a_subnet || !self.account.has(ListingKind::Subnets)).then(|| revocation(rule, None, FOR_HEALTH_RULES))
    }

    fn is_gone(&self, nlb: &BalancerName) -> bool {
        names::is_made_of_a_uid(nlb) && self.account.nlbs.get(nlb).is_none()
    }

    /// Whether the group is, or was, a Node group of this cluster and of no other.
    fn is_ours_alone(&self, group: &SecurityGroup) -> bool {
        self.is_a_node_group(group) && !self.config.cluster.has_rival_in(&group.tags)
    }

    fn is_a_node_group(&self, group: &SecurityGroup) -> bool {
        self.config.cluster.is_in(&group.tags) || self.host_groups.contains(&group.id)
    }

    /// Whether some load balancer needs the `rule` on `group`. `owner` is the one that `source` was made for.
    fn needs_rule_from(
        &self,
        source: &SecurityGroupId,
        rule: &Rule,
        owner: Option<&Need<'_>>,
        group: &SecurityGroup,
    ) -> bool {
        let attachments = self.account.attachments_of(source);
        let is_a_former_node_group = rule.traffic == Traffic::All
            && self.config.cluster.is_in(&group.tags)
            && owner.is_some_and(|need| need.is_served && !need.may_reach(&group.id));
        if is_a_former_node_group {
            return attachments > 1;
        }
        attachments > 0 || self.needs.values().any(|need| need.is_attaching(source))
    }

    /// Whether an NLB that states no demand, such as another cluster's, has clients on the group and needs the rule.
    fn lets_in_checks_of_an_unserved_nlb(&self, rule: &Rule, group: &SecurityGroupId) -> bool {
        self.account.nlbs.entries().iter().any(|(name, nlb)| {
            self.account.target_groups_of(name).iter().any(|target_group| lets_in_checks(rule, target_group))
                && self.needs.get(name).is_none_or(Need::pins_its_nlb_rules)
                && self.account.client_rules_of(name).contains_key(group)
                && (self.account.subnet_ranges(&nlb.balancer))
                    .is_none_or(|ranges| rule.range().is_some_and(|range| ranges.contains(&range)))
        })
    }

    /// The rules on Node groups that seem to be left over, but that nothing proves to be ours: those from the
    /// `detached` groups of a CLB, and on a group that another cluster shares, those named after an NLB that is gone.
    pub fn unproven_leftovers(&self, detached: &BTreeSet<SecurityGroupId>) -> Vec<(&'a SecurityGroupId, &'a Rule)> {
        let mut leftovers = Vec::new();
        for (id, group) in self.account.groups.entries().iter().filter(|(_, group)| self.is_a_node_group(group)) {
            let is_left_over =
                |(rule, description): &(&Rule, &String)| match (rule.source_group(), RulePurpose::of(description)) {
                    (Some(source), _) => {
                        description.is_empty()
                            && detached.contains(source)
                            && !self.host_groups.contains(source)
                            && self.account.attachments_of(source) == 0
                    }
                    (None, Some(RulePurpose::Health(name))) => {
                        self.is_gone(&name.into())
                            && !self.lets_in_checks_of_an_unserved_nlb(rule, id)
                            && self.needs.values().all(|need| !need.demand_on(id).wanted.contains_key(rule))
                    }
                    _ => false,
                };
            let rules = self.account.rules_of(id).entries().iter().filter(is_left_over);
            leftovers.extend(
                rules.filter(|(rule, text)| self.prove(group, rule, text).is_none()).map(|(rule, _)| (id, rule)),
            );
        }
        leftovers
    }
}

/// Whether the rule is for the port that the target group checks, and for the family in which it does.
fn lets_in_checks(rule: &Rule, target_group: &TargetGroup) -> bool {
    let is_of_its_family = rule.range().is_some_and(|range| Family::of(range.addr()) == target_group.family);
    rule.traffic == Traffic::Tcp(target_group.checked_port()) && is_of_its_family
}

fn revocation(rule: &Rule, owner: Option<&Need<'_>>, rests_on: &'static [ListingKind]) -> Revocation {
    Revocation { rule: rule.clone(), owner: owner.map(|need| need.name.clone()), rests_on }
}
