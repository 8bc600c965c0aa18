//! The names, tags and descriptions of all that is made for a Service. Most are the Go CCM's, to the letter.

use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::{
    load_balancer::model::{Pairs, Port, Protocol, nlb::HealthCheck, security_group::SecurityGroup, service::Service},
    model::{
        family::Family,
        ids::{BalancerName, ClusterId, TargetGroupName},
    },
};

/// How the name of every target group and security group that a CCM makes begins.
pub const COMMON_PREFIX: &str = "k8s-";
/// How the name of a CLB's own group begins. The CLB's name follows.
pub const CLB_GROUP_PREFIX: &str = "k8s-elb-";
pub const MANAGED_GROUP_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";
/// The tag whose value is the Service's `namespace/name`.
pub const SERVICE_NAME_TAG: &str = "kubernetes.io/service-name";
/// The tag that ties a managed group to its Service, where the group's name does not.
pub const SERVICE_UID_TAG: &str = "aws-ccm.k8s.aws/service-uid";

const CLIENT_RULE: &str = "kubernetes.io/rule/nlb/client=";
const HEALTH_RULE: &str = "kubernetes.io/rule/nlb/health=";
const MTU_RULE: &str = "kubernetes.io/rule/nlb/mtu";
const USER_GROUP_RULE: &str = "aws-ccm.k8s.aws/rule/load-balancer-group=";

/// How the cluster's resources are tagged.
#[derive(Clone, Debug)]
pub struct ClusterTag {
    pub id: ClusterId,
    /// Whether new resources get the older kind of tag too.
    pub is_legacy: bool,
}

impl ClusterTag {
    pub fn tags(&self) -> Pairs {
        let mut tags = Pairs::from([(self.id.tag(), "owned".into())]);
        if self.is_legacy {
            tags.insert(ClusterId::LEGACY_TAG.into(), self.id.to_string());
        }
        tags
    }

    pub fn is_in(&self, tags: &Pairs) -> bool {
        clusters(tags).any(|id| id == self.id)
    }

    pub fn has_rival_in(&self, tags: &Pairs) -> bool {
        clusters(tags).any(|id| id != self.id)
    }
}

fn clusters(tags: &Pairs) -> impl Iterator<Item = ClusterId> {
    tags.iter().filter_map(|(key, value)| ClusterId::from_tag(key, value))
}

/// What a CCM says about a rule on a Node's group, in the rule's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RulePurpose<'a> {
    /// The rule lets in clients of the NLB of this name.
    Client(&'a str),
    /// The rule lets in health checks. It is named after the first NLB that needed it.
    Health(&'a str),
    /// The rule lets in ICMP from the clients of any NLB.
    Mtu,
    /// The rule lets in a user's group on a CLB of the cluster with this ID. The Go CCM does not describe such a rule.
    UserGroup(&'a str),
}

impl<'a> RulePurpose<'a> {
    pub fn of(description: &'a str) -> Option<Self> {
        (description.strip_prefix(CLIENT_RULE).map(Self::Client))
            .or_else(|| description.strip_prefix(HEALTH_RULE).map(Self::Health))
            .or_else(|| description.strip_prefix(USER_GROUP_RULE).map(Self::UserGroup))
            .or_else(|| description.starts_with(MTU_RULE).then_some(Self::Mtu))
    }

    pub fn description(self) -> String {
        match self {
            Self::Client(name) => format!("{CLIENT_RULE}{name}"),
            Self::Health(name) => format!("{HEALTH_RULE}{name}"),
            Self::Mtu => MTU_RULE.into(),
            Self::UserGroup(cluster) => format!("{USER_GROUP_RULE}{cluster}"),
        }
    }
}

/// Whether a CCM could have made this name of a Service's UID.
pub fn is_made_of_a_uid(name: &BalancerName) -> bool {
    name.len() == 32 && name.starts_with('a') && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The tags of the load balancer, its listeners and its target groups. Ours win over the `extra` ones.
pub fn balancer_tags(service: &Service, cluster: &ClusterTag, extra: &Pairs) -> Pairs {
    let mut tags = extra.clone();
    tags.extend(cluster.tags());
    tags.insert(SERVICE_NAME_TAG.into(), service.to_string());
    tags
}

/// How the names of the Service's target groups and of its managed group begin. Other Services can share it.
pub fn prefix(service: &Service) -> String {
    let short = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).take(8).collect::<String>();
    format!("{COMMON_PREFIX}{}-{}-", short(&service.namespace), short(&service.name))
}

/// The name for a new target group. An existing one is found through its listener, whatever it is called.
pub fn target_group(
    service: &Service,
    cluster: &ClusterId,
    port: Port,
    (node_port, protocol, family): (Port, Protocol, Family),
    check: &HealthCheck,
) -> TargetGroupName {
    let Service { namespace, name, .. } = service;
    let mut input =
        format!("{cluster}{namespace}{name}{port}{node_port}{protocol}instance{}{}", check.protocol, check.interval);
    // The Go CCM has only IPv4 groups, and hashes no family.
    if family == Family::Ipv6 {
        input += "ipv6";
    }
    format!("{}{:.10}", prefix(service), hex::encode(Sha1::digest(input))).as_str().into()
}

/// A CLB's own group, as it is created.
pub fn clb_group(service: &Service) -> SecurityGroup {
    let description = format!("Security group for Kubernetes ELB {} ({service})", service.balancer_name);
    SecurityGroup { name: format!("{CLB_GROUP_PREFIX}{}", service.balancer_name), description, ..Default::default() }
}

/// An NLB's managed group, as it is created.
pub fn managed_group(service: &Service, cluster_name: &str) -> SecurityGroup {
    let Service { namespace, name, uid, .. } = service;
    let hash = hex::encode(Sha256::digest(format!("{cluster_name}{name}{namespace}{uid}")));
    let name = format!("{}{hash:.10}", prefix(service));
    SecurityGroup { name, description: MANAGED_GROUP_DESCRIPTION.into(), ..Default::default() }
}
