//! How close the load balancers are to AWS's default quotas. An account may have higher ones, which we cannot read.

use std::collections::BTreeMap;

use super::{
    hosts,
    model::{
        BalancerKind,
        security_group::{Rules, SecurityGroup},
        service::Service,
    },
    spec::{
        self,
        annotations::{Annotations, Key},
    },
};
use crate::model::{family::Family, node::Node};

/// How much of one quota something takes.
#[derive(Debug, PartialEq, Eq)]
pub struct QuotaUse {
    /// What takes it, such as `default/web in usw2-az1`.
    pub user: String,
    pub used: usize,
    pub quota: usize,
}

impl QuotaUse {
    pub fn percent(&self) -> usize {
        self.used * 100 / self.quota
    }
}

/// The Service's use of each quota of targets. On an NLB a Node counts once for each port.
pub fn targets(service: &Service, nodes: &[Node]) -> Vec<QuotaUse> {
    let required = hosts::required_labels(service);
    let is_selected = |node: &&Node| node.all_labels.as_ref().is_none_or(|labels| hosts::has_labels(labels, &required));
    let mut by_zone: BTreeMap<&str, usize> = BTreeMap::new();
    for node in nodes.iter().filter(|node| hosts::exclusion(node).is_none()).filter(is_selected) {
        *by_zone.entry(node.zone()).or_default() += 1;
    }
    let (all, ports) = (by_zone.values().sum(), service.request.ports.len());
    let in_all = |used, quota| QuotaUse { user: service.to_string(), used, quota };
    let is_cross_zone = Annotations(&service.request.annotations).is_on(Key::CrossZoneLoadBalancingEnabled);
    match spec::kind_of(service) {
        BalancerKind::Clb => vec![in_all(all, 1000)],
        BalancerKind::Nlb if is_cross_zone == Ok(true) => vec![in_all(all * ports, 500)],
        BalancerKind::Nlb => {
            let in_zone =
                |(zone, count)| QuotaUse { user: format!("{service} in {zone}"), used: count * ports, quota: 500 };
            by_zone.into_iter().map(in_zone).chain([in_all(all, 1000), in_all(all * ports, 3000)]).collect()
        }
    }
}

/// The group's use of the quota of inbound rules, which AWS counts for each family apart.
pub fn rules(group: &SecurityGroup, rules: &Rules) -> QuotaUse {
    let counts_for = |family: Family| rules.keys().filter(|rule| rule.family() != Some(family.other())).count();
    QuotaUse { user: group.id.to_string(), used: counts_for(Family::Ipv4).max(counts_for(Family::Ipv6)), quota: 60 }
}
