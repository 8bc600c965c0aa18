//! What AWS proves to be a Service's own. No other security group or target group is ever edited or deleted.

use std::collections::BTreeMap;

use super::{
    account::Account,
    assessment::Config,
    model::{
        BalancerKind, Pairs, Port, Protocol, differing,
        nlb::{HealthCheck, TargetGroup},
        security_group::SecurityGroup,
        service::Service,
    },
    spec::{
        self, Refusal,
        names::{self, ClusterTag},
        nlb::NlbPort,
        refuse,
    },
};
use crate::model::ids::{Arn, SecurityGroupId};

/// Whether a target group is the Service's own, for each one that has been looked into.
pub type TargetGroupOwnership = BTreeMap<Arn, bool>;

/// The security groups that a CCM has made for one Service.
#[derive(Clone, Debug, Default)]
pub struct OwnGroups {
    pub of_clb: Option<SecurityGroup>,
    pub managed: Option<SecurityGroup>,
}

impl OwnGroups {
    /// Finds the Service's own groups by their names, which are made of its UID. A managed group from under an earlier
    /// `--cluster-name` has another name, and is the Service's while it is attached to the Service's NLB.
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

/// The managed groups that were tagged with the Service's UID before its NLB let go of them.
pub fn groups_tagged_for(service: &Service, account: &Account, config: &Config) -> Vec<SecurityGroupId> {
    let tagged = account.groups_tagged_with(&service.uid).filter(|group| looks_managed(group, service, config));
    tagged.map(|group| group.id.clone()).collect()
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

/// Whether a cleanup can do without the listing of target groups, which a role that was cut down to CLBs may not read.
/// `kind` is that of the load balancer that the Service was last seen to have, and `owned` is what is known of its
/// groups.
pub fn has_made_no_target_group(service: &Service, kind: Option<BalancerKind>, owned: &TargetGroupOwnership) -> bool {
    let asked_kind = service.request.is_load_balancer.then(|| spec::kind_of(service));
    kind.or(asked_kind) == Some(BalancerKind::Clb) && owned.is_empty()
}

/// What a Service still asks of its target groups.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// Nothing is to stay, since the Service is ending.
    Nothing,
    /// The Service keeps the groups that are attached, and the groups of these ports, which are yet to be attached.
    AttachedAnd(&'a [NlbPort]),
}

/// Whether the Service has no use for a target group that may be its own. It takes proof before the group is deleted.
pub fn is_spare(group: &TargetGroup, service: &Service, wanted: Wanted<'_>, owned: &TargetGroupOwnership) -> bool {
    let may_be_ours = |prefix: &str| owned.get(&group.arn).copied().unwrap_or_else(|| group.name.starts_with(prefix));
    match wanted {
        // A listing may still show a group as attached to the NLB that the cleanup has deleted. A group with any name
        // that a CCM has ever given is worth a look.
        Wanted::Nothing => {
            group.balancer.as_ref().is_none_or(|nlb| *nlb == service.balancer_name) && may_be_ours(names::COMMON_PREFIX)
        }
        Wanted::AttachedAnd(ports) => {
            let is_awaited = ports.iter().any(|port| port.group_name == group.name);
            group.balancer.is_none() && !is_awaited && may_be_ours(&names::prefix(service))
        }
    }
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
    // The hash has the health check that the group was created with. That is today's check, or else one of the
    // defaults.
    let defaults = [(Protocol::Tcp, 30), (Protocol::Http, 10), (Protocol::Http, 30)];
    let mut checks = vec![group.health_check.clone()];
    checks.extend(defaults.map(|(protocol, interval)| HealthCheck { protocol, interval, ..checks[0].clone() }));
    let is_for = |port: Port| {
        let name =
            |check| names::target_group(service, &cluster.id, port, (group.port, group.protocol, group.family), check);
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

    /// The ports of a Service's NLB, and an unattached target group for the first of them.
    fn ports_and_group() -> (Vec<NlbPort>, TargetGroup) {
        let spec =
            Spec::parse(&service(&[NLB], json!({})), &cluster(), &Default::default(), Default::default()).unwrap();
        let KindSpec::Nlb(nlb) = spec.kind else { panic!("no NLB") };
        let group = nlb.ports[0].new_group(&"vpc".into(), &nlb);
        (nlb.ports, group)
    }

    #[test]
    fn a_target_group_is_spare_only_if_nothing_uses_it_or_is_about_to() {
        let service = service(&[NLB], json!({}));
        let (ports, unattached) = ports_and_group();
        let on = |nlb| TargetGroup { balancer: Some(nlb), ..unattached.clone() };
        let is_spare = |group: &TargetGroup, wanted| is_spare(group, &service, wanted, &BTreeMap::new());
        assert!(is_spare(&unattached, Wanted::AttachedAnd(&[])));
        assert!(!is_spare(&unattached, Wanted::AttachedAnd(&ports)));
        assert!(!is_spare(&on(service.balancer_name.clone()), Wanted::AttachedAnd(&[])));
        assert!(is_spare(&on(service.balancer_name.clone()), Wanted::Nothing));
        assert!(!is_spare(&on("another".into()), Wanted::Nothing));
    }

    #[test]
    fn what_is_known_of_a_target_groups_owner_counts_for_more_than_its_name() {
        let service = service(&[NLB], json!({}));
        let (_, like_named) = ports_and_group();
        let adopted = TargetGroup { name: "by-hand".into(), ..like_named.clone() };
        let known = |is_ours| BTreeMap::from([(like_named.arn.clone(), is_ours)]);
        assert!(!is_spare(&like_named, &service, Wanted::Nothing, &known(false)));
        assert!(!is_spare(&adopted, &service, Wanted::Nothing, &BTreeMap::new()));
        assert!(is_spare(&adopted, &service, Wanted::Nothing, &known(true)));
    }

    #[test]
    fn only_a_service_with_no_sign_of_an_nlb_has_made_no_target_group() {
        let (of_clb, of_nlb) = (service(&[], json!({})), service(&[NLB], json!({})));
        let mut of_no_kind = of_clb.clone();
        of_no_kind.request.is_load_balancer = false;
        let (none, one) = (BTreeMap::new(), BTreeMap::from([("arn".into(), true)]));
        assert!(has_made_no_target_group(&of_clb, None, &none));
        assert!(has_made_no_target_group(&of_no_kind, Some(BalancerKind::Clb), &none));
        assert!(!has_made_no_target_group(&of_no_kind, None, &none));
        assert!(!has_made_no_target_group(&of_nlb, None, &none));
        assert!(!has_made_no_target_group(&of_clb, Some(BalancerKind::Nlb), &none));
        assert!(!has_made_no_target_group(&of_clb, None, &one));
    }

    #[test]
    fn a_target_groups_name_proves_its_cluster_and_service_also_after_its_port_has_gone() {
        let (_, mut group) = ports_and_group();
        group.health_check.interval = 20;
        let edited = service(&[], json!({ "ports": [{ "port": 80 }] }));
        assert!(name_proves(&group, &edited, &cluster()));
        assert!(!name_proves(&group, &edited, &ClusterTag { id: "other".into(), is_legacy: false }));
    }
}
