//! The names and tags of all that is made for a Service. They are the Go CCM's.

use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::model::{
    balancer::{Port, Protocol, Tags, network::HealthCheck},
    ids::{BalancerName, ClusterId, TargetGroupName},
    service::Service,
};

/// How the cluster's resources are tagged.
#[derive(Clone, Debug)]
pub struct ClusterTag {
    pub id: ClusterId,
    /// Whether new ones get the older tag too.
    pub is_legacy: bool,
}

impl ClusterTag {
    pub fn tags(&self) -> Tags {
        let mut tags = Tags::from([(self.id.tag(), "owned".into())]);
        if self.is_legacy {
            tags.insert(ClusterId::LEGACY_TAG.into(), self.id.to_string());
        }
        tags
    }

    pub fn is_in(&self, tags: &Tags) -> bool {
        tags.iter().any(|(key, value)| ClusterId::from_tag(key, value).as_ref() == Some(&self.id))
    }
}

/// A load balancer of either kind is found by this name alone.
pub fn balancer_name(service: &Service) -> BalancerName {
    format!("a{:.31}", service.uid.replace('-', "")).as_str().into()
}

/// For the load balancer, its listeners and its target groups. Ours win over the `extra` ones.
pub fn balancer_tags(service: &Service, cluster: &ClusterTag, extra: &Tags) -> Tags {
    let mut tags = extra.clone();
    tags.extend(cluster.tags());
    tags.insert("kubernetes.io/service-name".into(), service.to_string());
    tags
}

/// How the names of its target groups and its managed group begin.
pub fn name_prefix(service: &Service) -> String {
    let short = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).take(8).collect::<String>();
    format!("k8s-{}-{}-", short(&service.namespace), short(&service.name))
}

/// The name for a new target group. An existing one is found through its listener, whatever it is called.
pub fn target_group_name(
    service: &Service,
    cluster: &ClusterId,
    port: Port,
    node_port: Port,
    protocol: Protocol,
    check: &HealthCheck,
) -> TargetGroupName {
    let Service { namespace, name, .. } = service;
    let input =
        format!("{cluster}{namespace}{name}{port}{node_port}{protocol}instance{}{}", check.protocol, check.interval);
    format!("{}{:.10}", name_prefix(service), hex::encode(Sha1::digest(input))).as_str().into()
}

/// Whether a CCM may have made the target group for this Service. No other is ever deleted.
pub fn is_our_target_group(service: &Service, name: &TargetGroupName) -> bool {
    const PREFIX_OF_OLD_RELEASES: &str = "k8s-tg-";
    name.starts_with(&name_prefix(service)) || name.starts_with(PREFIX_OF_OLD_RELEASES)
}

pub fn classic_group_name(service: &Service) -> String {
    format!("k8s-elb-{}", balancer_name(service))
}

pub fn managed_group_name(service: &Service, cluster_name: &str) -> String {
    let Service { namespace, name, uid, .. } = service;
    let input = format!("{cluster_name}{name}{namespace}{uid}");
    format!("{}{:.10}", name_prefix(service), hex::encode(Sha256::digest(input)))
}
