//! What AWS proves to be a Service's own. No other security group or target group is ever edited or deleted.

use super::{
    account::Account,
    assessment::Config,
    model::{
        Pairs, Port, Protocol, differing,
        nlb::{HealthCheck, TargetGroup},
        security_group::SecurityGroup,
        service::Service,
    },
    spec::{
        Refusal,
        names::{self, ClusterTag},
        refuse,
    },
};

/// The security groups that a CCM has made for one Service.
#[derive(Clone, Debug, Default)]
pub struct OwnGroups {
    pub of_clb: Option<SecurityGroup>,
    pub managed: Option<SecurityGroup>,
}

impl OwnGroups {
    /// Both names are made of the Service's UID. A managed group from under an earlier `--cluster-name` has another
    /// name, and is the Service's while it is attached to the Service's NLB.
    pub fn find(service: &Service, account: &Account, config: &Config) -> Self {
        let attached = account.nlbs.get(&service.balancer_name).into_iter().flat_map(|nlb| &nlb.balancer.groups);
        let mut attached = attached.filter_map(|id| account.groups.get(id));
        let by_name = || account.group_named(&names::managed_group(service, &config.policy.cluster_name).name);
        Self {
            of_clb: account.group_named(&names::clb_group(service).name).cloned(),
            managed: attached.find(|group| looks_managed(group, service, config)).or_else(by_name).cloned(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &SecurityGroup> {
        self.of_clb.iter().chain(&self.managed)
    }
}

/// Whether the group is a managed one of this Service, or of another with a like name.
fn looks_managed(group: &SecurityGroup, service: &Service, config: &Config) -> bool {
    group.description == names::MANAGED_GROUP_DESCRIPTION
        && group.name.starts_with(&names::prefix(service))
        && config.cluster.is_in(&group.tags)
}

/// The managed groups that were tagged with the Service's UID before its NLB was deleted.
pub fn groups_tagged_for(service: &Service, account: &Account, config: &Config) -> Vec<SecurityGroup> {
    let is_tagged = |group: &&SecurityGroup| {
        group.tags.get(names::SERVICE_UID_TAG).is_some_and(|uid| **uid == *service.uid)
            && looks_managed(group, service, config)
    };
    account.groups.entries().values().filter(is_tagged).cloned().collect()
}

/// The tags that an own group lacks. It must not take a cluster tag from somebody who has set another value.
pub fn missing_group_tags(group: &SecurityGroup, extra: &Pairs, cluster: &ClusterTag) -> Result<Pairs, Refusal> {
    let mut tags = cluster.tags();
    for (key, wanted) in &tags {
        if let Some(value) = group.tags.get(key).filter(|value| *value != wanted) {
            return refuse(format!("The security group {} has the tag {key}={value}. Set it to {wanted}.", group.id));
        }
    }
    tags.extend(extra.clone());
    Ok(differing(&group.tags, &tags))
}

/// Whether a target group with these `tags` was made for the Service.
pub fn tags_prove(tags: &Pairs, service: &Service, cluster: &ClusterTag) -> bool {
    cluster.is_in(tags) && tags.get(names::SERVICE_NAME_TAG) == Some(&service.to_string())
}

/// Whether the target group's name is the hash of the cluster, the Service and the group's own fields. This stands in
/// for the tags where IAM does not let us read those.
pub fn name_proves(group: &TargetGroup, service: &Service, cluster: &ClusterTag) -> bool {
    if !group.name.starts_with(&names::prefix(service)) {
        return false;
    }
    // The hash has the check as it was at first, which is a default unless it is as it is now.
    let defaults = [(Protocol::Tcp, 30), (Protocol::Http, 10), (Protocol::Http, 30)];
    let mut checks = vec![group.health_check.clone()];
    checks.extend(defaults.map(|(protocol, interval)| HealthCheck { protocol, interval, ..checks[0].clone() }));
    let is_for = |port: Port| {
        let name = |check| names::target_group(service, &cluster.id, port, (group.port, group.protocol), check);
        checks.iter().any(|check| name(check) == group.name)
    };
    // The Service may have dropped the port that the group was made for.
    service.request.ports.iter().map(|port| port.port).chain(1..=u16::MAX.into()).any(is_for)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::load_balancer::{
        spec::{KindSpec, Spec},
        testing::{NLB, cluster, service},
    };

    #[test]
    fn a_target_groups_name_proves_its_cluster_and_service_also_after_its_port_has_gone() {
        let spec = Spec::parse(&service(&[NLB], json!({})), &cluster(), &Default::default()).unwrap();
        let KindSpec::Nlb(nlb) = spec.kind else { panic!("no NLB") };
        let mut group = nlb.ports[0].new_group(&"vpc".into(), &nlb);
        group.health_check.interval = 20;
        let edited = service(&[], json!({ "ports": [{ "port": 80 }] }));
        assert!(name_proves(&group, &edited, &cluster()));
        assert!(!name_proves(&group, &edited, &ClusterTag { id: "other".into(), is_legacy: false }));
    }
}
