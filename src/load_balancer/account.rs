//! All that we know of the AWS account, from the listings that the Services share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{LazyLock, OnceLock},
};

use ipnet::IpNet;
use tokio::time::Instant;

use super::{
    mirror::Mirror,
    model::{
        Balancer,
        clb::Clb,
        nlb::{Nlb, TargetGroup},
        security_group::{Rule, Rules, SecurityGroup},
        subnet::{Subnet, VpcLayout},
    },
    schedule::ListingLag,
    spec::names::{RulePurpose, SERVICE_UID_TAG},
};
use crate::model::ids::{BalancerName, InstanceId, SecurityGroupId, TargetGroupName};

/// The rules of one group, each with its description.
pub type GroupRules = Mirror<Rule, String>;

/// One of the listings that an [`Account`] is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum ListingKind {
    Clbs,
    Nlbs,
    TargetGroups,
    SecurityGroups,
    Subnets,
    Layout,
}

/// The region's load balancers, whoever has made them, and the groups and subnets of the cluster's VPC.
#[derive(Default)]
pub struct Account {
    /// When each listing that has ever succeeded last began.
    pub listed_at: BTreeMap<ListingKind, Instant>,
    pub clbs: Mirror<BalancerName, Clb>,
    /// The members of each CLB, just as they were listed.
    pub clb_members: BTreeMap<BalancerName, BTreeSet<InstanceId>>,
    pub nlbs: Mirror<BalancerName, Nlb>,
    /// The groups on Application Load Balancers, and on any other type that we never make.
    pub groups_on_other_types: BTreeSet<SecurityGroupId>,
    pub target_groups: Mirror<TargetGroupName, TargetGroup>,
    pub groups: Mirror<SecurityGroupId, SecurityGroup>,
    pub rules: BTreeMap<SecurityGroupId, GroupRules>,
    pub subnets: Vec<Subnet>,
    pub layout: VpcLayout,
    index: OnceLock<Index>,
}

/// Ways into the account that would otherwise take a scan for each Service.
#[derive(Default)]
struct Index {
    groups_by_name: BTreeMap<String, SecurityGroupId>,
    groups_by_service_uid: BTreeMap<String, Vec<SecurityGroupId>>,
    target_groups: BTreeMap<BalancerName, Vec<TargetGroup>>,
    client_rules: BTreeMap<BalancerName, BTreeMap<SecurityGroupId, Vec<Rule>>>,
    /// How many load balancers have each group.
    attachments: BTreeMap<SecurityGroupId, usize>,
    /// The groups from which some rule lets all traffic in.
    admitted_groups: BTreeSet<SecurityGroupId>,
}

impl Account {
    /// Makes a change. Every change goes through here, so that the index is made anew when it is next needed.
    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut Self) -> T) -> T {
        let result = edit(self);
        self.index.take();
        result
    }

    pub fn take_groups(&mut self, listed: Vec<(SecurityGroup, Rules)>, began: Instant, lag: ListingLag) {
        let by_id = |(group, rules): (SecurityGroup, Rules)| ((group.id.clone(), rules), (group.id.clone(), group));
        let (mut rules, groups): (BTreeMap<_, _>, _) = listed.into_iter().map(by_id).unzip();
        self.groups.take_listing(groups, began, lag);
        self.rules.retain(|id, _| self.groups.get(id).is_some());
        for id in self.groups.entries().keys() {
            self.rules.entry(id.clone()).or_default().take_listing(rules.remove(id).unwrap_or_default(), began, lag);
        }
    }

    pub fn has(&self, listing: ListingKind) -> bool {
        self.listed_at.contains_key(&listing)
    }

    /// Whether the listing has succeeded at `since` or later.
    pub fn is_fresh(&self, listing: ListingKind, since: Instant) -> bool {
        self.listed_at.get(&listing).is_some_and(|&began| began >= since)
    }

    /// The CLB and the NLB of this name. There are two only after a fault of an older Go CCM.
    pub fn balancers_named(&self, name: &BalancerName) -> impl Iterator<Item = &Balancer> + use<'_> {
        let of_clb = self.clbs.get(name).map(|clb| &clb.balancer);
        of_clb.into_iter().chain(self.nlbs.get(name).map(|nlb| &nlb.balancer))
    }

    pub fn has_balancer(&self, name: &BalancerName) -> bool {
        self.balancers_named(name).next().is_some()
    }

    /// The ranges of the load balancer's subnets, or `None` if one of those subnets is not listed.
    pub fn subnet_ranges(&self, balancer: &Balancer) -> Option<Vec<IpNet>> {
        let subnets: Vec<_> = self.subnets.iter().filter(|subnet| balancer.subnets.contains(&subnet.id)).collect();
        let ranges = subnets.iter().flat_map(|subnet| subnet.ranges.iter().copied());
        (subnets.len() == balancer.subnets.len()).then(|| ranges.collect())
    }

    pub fn rules_of(&self, group: &SecurityGroupId) -> &GroupRules {
        static NONE: LazyLock<GroupRules> = LazyLock::new(GroupRules::default);
        self.rules.get(group).unwrap_or(&NONE)
    }

    pub fn group_named(&self, name: &str) -> Option<&SecurityGroup> {
        self.groups.get(self.index().groups_by_name.get(name)?)
    }

    /// The groups whose [`SERVICE_UID_TAG`] has this value.
    pub fn groups_tagged_with(&self, uid: &str) -> impl Iterator<Item = &SecurityGroup> {
        self.index().groups_by_service_uid.get(uid).into_iter().flatten().filter_map(|id| self.groups.get(id))
    }

    /// The target groups that the NLB forwards to.
    pub fn target_groups_of(&self, nlb: &BalancerName) -> &[TargetGroup] {
        self.index().target_groups.get(nlb).map_or(&[], Vec::as_slice)
    }

    /// The client rules that are named after the NLB, by their group.
    pub fn client_rules_of(&self, nlb: &BalancerName) -> &BTreeMap<SecurityGroupId, Vec<Rule>> {
        static NONE: BTreeMap<SecurityGroupId, Vec<Rule>> = BTreeMap::new();
        self.index().client_rules.get(nlb).unwrap_or(&NONE)
    }

    /// How many load balancers of any type have the group.
    pub fn attachments_of(&self, group: &SecurityGroupId) -> usize {
        self.index().attachments.get(group).copied().unwrap_or_default()
    }

    pub fn is_admitted_somewhere(&self, group: &SecurityGroupId) -> bool {
        self.index().admitted_groups.contains(group)
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(self))
    }
}

impl Index {
    fn of(account: &Account) -> Self {
        let mut index = Self::default();
        for (id, group) in account.groups.entries() {
            index.groups_by_name.insert(group.name.clone(), id.clone());
            if let Some(uid) = group.tags.get(SERVICE_UID_TAG) {
                index.groups_by_service_uid.entry(uid.clone()).or_default().push(id.clone());
            }
            for (rule, description) in account.rules_of(id).entries() {
                if let Some(RulePurpose::Client(nlb)) = RulePurpose::of(description) {
                    index.client_rules.entry(nlb.into()).or_default().entry(id.clone()).or_default().push(rule.clone());
                }
                index.admitted_groups.extend(rule.source_group().filter(|id| *rule == Rule::all_from(id)).cloned());
            }
        }
        for group in account.target_groups.entries().values() {
            if let Some(nlb) = &group.balancer {
                index.target_groups.entry(nlb.clone()).or_default().push(group.clone());
            }
        }
        let on_clbs = account.clbs.entries().values().flat_map(|clb| &clb.balancer.groups);
        let on_nlbs = account.nlbs.entries().values().flat_map(|nlb| &nlb.balancer.groups);
        for id in on_clbs.chain(on_nlbs).chain(&account.groups_on_other_types) {
            *index.attachments.entry(id.clone()).or_default() += 1;
        }
        index
    }
}
