//! The security group that a load balancer has to itself: a Classic one's own group, or a Network one's managed group.

use std::collections::BTreeSet;

use super::{
    Refusal,
    identity::{self, ClusterTag},
    refuse,
    spec::Spec,
};
use crate::model::{
    balancer::{
        Tags,
        security_group::{Rule, Rules, SecurityGroup, SecurityGroups, Traffic},
    },
    ids::SecurityGroupId,
    service::Service,
};

const MANAGED_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";

/// The groups that a CCM has made for a Service. No other is ever deleted.
#[derive(Clone, Debug, Default)]
pub struct OwnGroups {
    pub classic: Option<SecurityGroup>,
    /// There are two only if `--cluster-name` has changed, and then the attached one is first.
    pub managed: Vec<SecurityGroup>,
}

impl OwnGroups {
    /// `attached` are the groups of the Service's Network Load Balancer.
    pub fn find(
        service: &Service,
        groups: &SecurityGroups,
        attached: &BTreeSet<SecurityGroupId>,
        cluster: &ClusterTag,
        cluster_name: &str,
    ) -> Self {
        let classic_name = identity::classic_group_name(service);
        let managed_name = identity::managed_group_name(service, cluster_name);
        let has_an_earlier_name = |group: &SecurityGroup| {
            (attached.contains(&group.id) || service.leftovers.contains(&*group.id))
                && group.description == MANAGED_DESCRIPTION
                && group.name.starts_with(&identity::name_prefix(service))
                && cluster.is_in(&group.tags)
        };
        let mut managed: Vec<_> =
            groups.values().filter(|group| group.name == managed_name || has_an_earlier_name(group)).cloned().collect();
        managed.sort_by_key(|group| !attached.contains(&group.id));
        Self { classic: groups.values().find(|group| group.name == classic_name).cloned(), managed }
    }

    pub fn ids(&self) -> BTreeSet<SecurityGroupId> {
        self.classic.iter().chain(&self.managed).map(|group| group.id.clone()).collect()
    }
}

pub fn new_classic_group(service: &Service) -> SecurityGroup {
    let description = format!("Security group for Kubernetes ELB {} ({service})", identity::balancer_name(service));
    SecurityGroup { name: identity::classic_group_name(service), description, ..SecurityGroup::default() }
}

pub fn new_managed_group(service: &Service, cluster_name: &str) -> SecurityGroup {
    SecurityGroup {
        name: identity::managed_group_name(service, cluster_name),
        description: MANAGED_DESCRIPTION.into(),
        ..SecurityGroup::default()
    }
}

/// The tags that the group lacks, or has with another value.
pub fn missing_tags(group: &SecurityGroup, spec: &Spec, cluster: &ClusterTag) -> Result<Tags, Refusal> {
    let mut tags = cluster.tags();
    for (key, wanted) in &tags {
        if let Some(value) = group.tags.get(key).filter(|value| *value != wanted) {
            return refuse(format!("The security group {} has the tag {key}={value}. Set it to {wanted}.", group.id));
        }
    }
    tags.extend(spec.extra_tags.clone());
    tags.retain(|key, value| group.tags.get(key) != Some(value));
    Ok(tags)
}

/// Its inbound rules are exactly these.
pub fn rules(spec: &Spec) -> Rules {
    let mut rules = Rules::new();
    for &range in &spec.source_ranges {
        for traffic in spec.traffic.iter().chain([&Traffic::PathMtu]) {
            rules.insert(Rule::from_range(traffic.clone(), range), String::new());
        }
    }
    rules
}

pub fn surplus_rules(group: Option<&SecurityGroup>, wanted: &Rules) -> Vec<Rule> {
    let Some(group) = group else { return Vec::new() };
    group.rules.keys().filter(|rule| !wanted.contains_key(rule)).cloned().collect()
}
