//! What a Network Load Balancer should be, and how an existing one differs from that.

use std::collections::BTreeSet;

use super::{
    BalancerPolicy, Refusal,
    annotations::{Annotations, Key},
    health_check,
    identity::{self, ClusterTag},
    not_applied, refuse,
    spec::ForwardedPort,
};
use crate::{
    model::{
        balancer::{
            BalancerKind, Port, Protocol, is_same_certificate,
            network::{Attributes, HealthCheck, Network, NetworkListener, SubnetMapping, TargetGroup},
            subnet::Subnet,
        },
        ids::{Arn, SubnetId, TargetGroupName, VpcId},
        problem::Event,
        service::{ANNOTATION_PREFIX, Service},
    },
    text,
};

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const ACCESS_LOGS: &str = "access_logs.s3.enabled";
const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
const PROXY_PROTOCOL: &str = "proxy_protocol_v2.enabled";

#[derive(Clone, Debug)]
pub struct NetworkSpec {
    pub ports: Vec<NetworkPort>,
    pub health_check: HealthCheck,
    pub attributes: Attributes,
    pub target_group_attributes: Attributes,
    pub allocations: Vec<String>,
    pub private_addresses: Vec<String>,
    pub has_managed_group: bool,
}

/// A listener, and the target group behind it.
#[derive(Clone, Debug)]
pub struct NetworkPort {
    pub port: Port,
    pub protocol: Protocol,
    pub certificate: Option<String>,
    pub tls_policy: Option<String>,
    pub node_port: Port,
    pub node_protocol: Protocol,
    /// In case that group has to be created.
    pub group_name: TargetGroupName,
}

impl NetworkSpec {
    pub(super) fn parse(
        service: &Service,
        ports: &[ForwardedPort],
        is_udp: bool,
        cluster: &ClusterTag,
        policy: &BalancerPolicy,
    ) -> Result<Self, Refusal> {
        let annotations = Annotations(&service.request.annotations);
        annotations.forbid(Key::SecurityGroups, BalancerKind::Network)?;
        annotations.forbid(Key::ExtraSecurityGroups, BalancerKind::Network)?;
        let health_check = health_check::network(&service.request, policy)?;
        let network_port = |&ForwardedPort { port, node_port, ref certificate }| {
            let (protocol, node_protocol) = match (certificate, annotations.raw(Key::BackendProtocol)) {
                _ if is_udp => (Protocol::Udp, Protocol::Udp),
                (Some(_), Some("ssl")) => (Protocol::Tls, Protocol::Tls),
                (Some(_), _) => (Protocol::Tls, Protocol::Tcp),
                (None, _) => (Protocol::Tcp, Protocol::Tcp),
            };
            NetworkPort {
                port,
                protocol,
                certificate: certificate.clone(),
                tls_policy: annotations
                    .text(Key::SslNegotiationPolicy)
                    .filter(|_| certificate.is_some())
                    .map(String::from),
                node_port,
                node_protocol,
                group_name: identity::target_group_name(
                    service,
                    &cluster.id,
                    port,
                    node_port,
                    node_protocol,
                    &health_check,
                ),
            }
        };
        let list = |key| annotations.list(key).into_iter().map(String::from).collect();
        Ok(Self {
            ports: ports.iter().map(network_port).collect(),
            health_check,
            attributes: attributes(annotations)?,
            target_group_attributes: target_group_attributes(annotations, is_udp)?,
            allocations: list(Key::EipAllocations),
            private_addresses: list(Key::PrivateIpv4Addresses),
            has_managed_group: policy.manages_network_groups.clone()?,
        })
    }

    /// Pairs the addresses with `subnets` by position.
    pub fn mappings(&self, subnets: &[&Subnet]) -> Result<Vec<SubnetMapping>, Refusal> {
        for (key, addresses) in
            [(Key::EipAllocations, &self.allocations), (Key::PrivateIpv4Addresses, &self.private_addresses)]
        {
            if !addresses.is_empty() && addresses.len() != subnets.len() {
                let subnets = text::list(subnets.iter().map(|subnet| &subnet.id));
                return refuse(format!(
                    "The annotation {ANNOTATION_PREFIX}{key} is {:?}. Give one for each of {subnets}.",
                    addresses.join(",")
                ));
            }
        }
        let mapping = |(index, subnet): (usize, &&Subnet)| SubnetMapping {
            subnet: subnet.id.clone(),
            allocation: self.allocations.get(index).cloned(),
            private_address: self.private_addresses.get(index).cloned(),
        };
        Ok(subnets.iter().enumerate().map(mapping).collect())
    }

    /// For edits of what is fixed at creation. `annotated` are the subnets that the Service names.
    pub fn placement_warning(&self, existing: &Network, annotated: &BTreeSet<SubnetId>) -> Option<Event> {
        let has_other_subnets = !annotated.is_empty() && *annotated != existing.balancer.subnets;
        let lacks_an_address =
            self.allocations.iter().chain(&self.private_addresses).any(|address| !existing.addresses.contains(address));
        let warning = "The load balancer keeps the subnets and addresses that it was created with. \
                       Create a new Service to change them.";
        (has_other_subnets || lacks_an_address).then(|| not_applied(warning))
    }
}

fn attributes(annotations: Annotations<'_>) -> Result<Attributes, Refusal> {
    let has_logs = annotations.is_on(Key::AccessLogEnabled)?;
    let mut attributes = Attributes::from([
        (CROSS_ZONE.into(), annotations.is_on(Key::CrossZoneLoadBalancingEnabled)?.to_string()),
        (ACCESS_LOGS.into(), has_logs.to_string()),
    ]);
    if has_logs {
        for (name, key) in
            [("access_logs.s3.bucket", Key::AccessLogBucket), ("access_logs.s3.prefix", Key::AccessLogPrefix)]
        {
            attributes.insert(name.into(), annotations.raw(key).unwrap_or_default().into());
        }
    }
    Ok(attributes)
}

/// Of the attributes that we set.
pub fn attributes_of_a_new_balancer() -> Attributes {
    [CROSS_ZONE, ACCESS_LOGS].into_iter().map(|name| (name.into(), "false".into())).collect()
}

fn target_group_attributes(annotations: Annotations<'_>, is_udp: bool) -> Result<Attributes, Refusal> {
    let attributes = annotations.map(Key::TargetGroupAttributes);
    let is_allowed = |(name, value): (&String, &String)| {
        matches!((&**name, &**value), (PRESERVE_CLIENT_IP | PROXY_PROTOCOL, "true" | "false"))
    };
    if !attributes.iter().all(is_allowed) {
        return Err(annotations.invalid(Key::TargetGroupAttributes));
    }
    if is_udp && attributes.get(PRESERVE_CLIENT_IP).is_some_and(|value| value == "false") {
        return refuse(format!(
            "The annotation {ANNOTATION_PREFIX}target-group-attributes has {PRESERVE_CLIENT_IP}=false. UDP needs true."
        ));
    }
    Ok(attributes)
}

impl NetworkPort {
    pub fn fits(&self, group: &TargetGroup) -> bool {
        group.holds_instances && (group.port, group.protocol) == (self.node_port, self.node_protocol)
    }

    /// The group that this port's listener forwards to if that will do, or else another listener's. The second keeps
    /// traffic flowing when two ports swap their nodePorts.
    pub fn fitting_group<'a>(
        &self,
        listeners: &[NetworkListener],
        groups: &'a [TargetGroup],
    ) -> Option<&'a TargetGroup> {
        let (own, others): (Vec<_>, Vec<_>) = listeners.iter().partition(|listener| listener.port == self.port);
        own.into_iter().chain(others).filter_map(|listener| group_of(listener, groups)).find(|group| self.fits(group))
    }

    pub fn new_group(&self, vpc: &VpcId, health_check: &HealthCheck) -> TargetGroup {
        TargetGroup {
            arn: Arn::default(),
            name: self.group_name.clone(),
            vpc: vpc.clone(),
            port: self.node_port,
            protocol: self.node_protocol,
            holds_instances: true,
            health_check: health_check.clone(),
            balancers: Vec::new(),
        }
    }

    pub fn listener(&self, group: &TargetGroup) -> NetworkListener {
        NetworkListener {
            arn: Arn::default(),
            port: self.port,
            protocol: self.protocol,
            certificate: self.certificate.clone(),
            tls_policy: self.tls_policy.clone(),
            target_group: group.arn.clone(),
        }
    }
}

pub fn group_of<'a>(listener: &NetworkListener, groups: &'a [TargetGroup]) -> Option<&'a TargetGroup> {
    groups.iter().find(|group| group.arn == listener.target_group)
}

/// Compares only the fields that we set.
pub fn listener_differs(current: &NetworkListener, wanted: &NetworkListener) -> bool {
    let has_other_certificate = wanted.certificate.is_some()
        && !is_same_certificate(current.certificate.as_deref(), wanted.certificate.as_deref());
    let has_other_policy = wanted.tls_policy.is_some() && current.tls_policy != wanted.tls_policy;
    current.protocol != wanted.protocol
        || current.target_group != wanted.target_group
        || has_other_certificate
        || has_other_policy
}

/// Whether the target group may be deleted once none of the Service's listeners forwards to it.
pub fn is_disposable(group: &TargetGroup, service: &Service, vpc: &VpcId) -> bool {
    let name = identity::balancer_name(service);
    identity::is_our_target_group(service, &group.name)
        && group.vpc == *vpc
        && group.balancers.iter().all(|user| *user == name)
}
