//! What a Network Load Balancer should be, and how an existing one differs from that.

use std::collections::BTreeSet;

use super::{
    ForwardedPort, Refusal,
    annotations::{Annotations, Key},
    health_check, names,
    policy::BalancerPolicy,
    refuse,
};
use crate::{
    load_balancer::model::{
        Pairs, Port, Protocol, is_same_certificate,
        nlb::{HealthCheck, Nlb, NlbListener, SubnetMapping, TargetGroup},
        security_group::Traffic,
        service::{ANNOTATION_PREFIX, Service},
        subnet::Subnet,
    },
    model::{
        family::Family,
        ids::{Arn, ClusterId, SecurityGroupId, SubnetId, TargetGroupName, VpcId},
    },
    text,
};

const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const ACCESS_LOGS: &str = "access_logs.s3.enabled";
const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
const PROXY_PROTOCOL: &str = "proxy_protocol_v2.enabled";
/// Where kube-proxy answers health checks for the whole Node.
const KUBE_PROXY_PORT: Port = 10256;

/// The part of a [`Spec`](super::Spec) that only an NLB has.
#[derive(Clone, Debug)]
pub struct NlbSpec {
    pub ports: Vec<NlbPort>,
    pub health_check: HealthCheck,
    pub annotated_timeout: Option<i32>,
    pub attributes: Pairs,
    pub target_group_attributes: Pairs,
    pub allocations: Vec<String>,
    pub private_addresses: Vec<String>,
    /// True with `NLBSecurityGroupMode = Managed`, in which an NLB has a managed group or else the user's groups.
    pub manages_groups: bool,
    /// The user's groups, which are attached in place of the managed one.
    pub given_groups: Vec<SecurityGroupId>,
}

/// A listener, and the target group behind it.
#[derive(Clone, Debug)]
pub struct NlbPort {
    pub port: Port,
    pub protocol: Protocol,
    pub certificate: Option<String>,
    pub tls_policy: Option<String>,
    pub node_port: Port,
    pub node_protocol: Protocol,
    pub node_family: Family,
    /// The name that the target group gets if it has to be created.
    pub group_name: TargetGroupName,
}

impl NlbSpec {
    pub(super) fn parse(
        service: &Service,
        ports: &[ForwardedPort],
        is_udp: bool,
        node_family: Family,
        cluster: &ClusterId,
        policy: &BalancerPolicy,
    ) -> Result<Self, Refusal> {
        let annotations = Annotations(&service.request.annotations);
        let health_check = health_check::of_nlb(&service.request, policy)?;
        let nlb_port = |&ForwardedPort { port, node_port, ref certificate }| {
            let (protocol, node_protocol) = match (certificate, annotations.raw(Key::BackendProtocol)) {
                _ if is_udp => (Protocol::Udp, Protocol::Udp),
                (Some(_), Some("ssl")) => (Protocol::Tls, Protocol::Tls),
                (Some(_), _) => (Protocol::Tls, Protocol::Tcp),
                (None, _) => (Protocol::Tcp, Protocol::Tcp),
            };
            NlbPort {
                port,
                protocol,
                certificate: certificate.clone(),
                tls_policy: annotations
                    .text(Key::SslNegotiationPolicy)
                    .filter(|_| certificate.is_some())
                    .map(String::from),
                node_port,
                node_protocol,
                node_family,
                group_name: names::target_group(
                    service,
                    cluster,
                    port,
                    (node_port, node_protocol, node_family),
                    &health_check,
                ),
            }
        };
        let list = |key| annotations.list(key).into_iter().map(String::from).collect();
        Ok(Self {
            ports: ports.iter().map(nlb_port).collect(),
            health_check,
            annotated_timeout: annotations.parse(Key::HealthcheckTimeout, |text| text.parse().ok())?,
            attributes: attributes(annotations)?,
            target_group_attributes: target_group_attributes(annotations, is_udp)?,
            allocations: list(Key::EipAllocations),
            private_addresses: list(Key::PrivateIpv4Addresses),
            manages_groups: policy.manages_nlb_groups.clone()?,
            given_groups: annotations.groups(Key::SecurityGroups),
        })
    }

    /// Pairs the addresses with `subnets` by position.
    pub fn mappings(&self, subnets: &[Subnet]) -> Result<Vec<SubnetMapping>, Refusal> {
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
        let mapping = |(index, subnet): (usize, &Subnet)| SubnetMapping {
            subnet: subnet.id.clone(),
            allocation: self.allocations.get(index).cloned(),
            private_address: self.private_addresses.get(index).cloned(),
        };
        Ok(subnets.iter().enumerate().map(mapping).collect())
    }

    /// Whether the Service asks for other subnets or addresses than `nlb` was created with. `annotated` are the
    /// subnets that the Service names.
    pub fn is_placed_otherwise(&self, nlb: &Nlb, annotated: &BTreeSet<SubnetId>) -> bool {
        let has_other_subnets = !annotated.is_empty() && *annotated != nlb.balancer.subnets;
        let mut addresses = self.allocations.iter().chain(&self.private_addresses);
        has_other_subnets || addresses.any(|address| !nlb.addresses.contains(address))
    }

    /// Whether the Service decides which groups the NLB has. AWS gives none to an NLB that was created without.
    pub fn decides_groups_of(&self, nlb: Option<&Nlb>) -> bool {
        self.manages_groups && nlb.is_none_or(|nlb| !nlb.balancer.groups.is_empty())
    }

    /// The traffic that clients cause on the Nodes.
    pub fn node_traffic(&self) -> BTreeSet<Traffic> {
        let traffic = |port: &NlbPort| match port.node_protocol {
            Protocol::Udp => Traffic::Udp(port.node_port),
            _ => Traffic::Tcp(port.node_port),
        };
        self.ports.iter().map(traffic).collect()
    }

    /// The ports on the Nodes that the health checks connect to.
    pub fn checked_ports(&self) -> BTreeSet<Port> {
        self.ports.iter().map(|port| self.health_check.port.unwrap_or(port.node_port)).collect()
    }

    /// Whether clients reach the Nodes under the load balancer's addresses, and not under their own.
    pub fn hides_clients(&self) -> bool {
        self.target_group_attributes.get(PRESERVE_CLIENT_IP).is_some_and(|value| value == "false")
    }

    /// Whether the health checks begin with a PROXY header, and go to kube-proxy, which does not understand one.
    pub fn sends_proxy_header_to_kube_proxy(&self, health_check_node_port: Option<Port>) -> bool {
        let is_kube_proxys = |port| port == KUBE_PROXY_PORT || Some(port) == health_check_node_port;
        self.target_group_attributes.get(PROXY_PROTOCOL).is_some_and(|value| value == "true")
            && self.health_check.protocol.is_http()
            && self.health_check.port.is_some_and(is_kube_proxys)
    }
}

fn attributes(annotations: Annotations<'_>) -> Result<Pairs, Refusal> {
    let has_logs = annotations.is_on(Key::AccessLogEnabled)?;
    let mut attributes = Pairs::from([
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

/// The attributes of a new NLB, as far as we always set them.
pub fn default_attributes() -> Pairs {
    [CROSS_ZONE, ACCESS_LOGS].into_iter().map(|name| (name.into(), "false".into())).collect()
}

fn target_group_attributes(annotations: Annotations<'_>, is_udp: bool) -> Result<Pairs, Refusal> {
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

impl NlbPort {
    fn fits(&self, group: &TargetGroup) -> bool {
        group.holds_instances
            && (group.port, group.protocol, group.family) == (self.node_port, self.node_protocol, self.node_family)
    }

    /// The group that this port's listener forwards to if that will do, or else another listener's. The second keeps
    /// traffic flowing when two ports swap their nodePorts.
    pub fn fitting_group<'a>(&self, attached: &'a [TargetGroup], own: Option<&NlbListener>) -> Option<&'a TargetGroup> {
        let is_own = |group: &TargetGroup| own.is_some_and(|listener| listener.target_group == group.arn);
        attached.iter().filter(|group| self.fits(group)).min_by_key(|group| !is_own(group))
    }

    pub fn new_group(&self, vpc: &VpcId, spec: &NlbSpec) -> TargetGroup {
        TargetGroup {
            arn: Arn::default(),
            name: self.group_name.clone(),
            vpc: vpc.clone(),
            port: self.node_port,
            protocol: self.node_protocol,
            family: self.node_family,
            holds_instances: true,
            health_check: spec.health_check.clone(),
            check_timeout: health_check::timeout_to_send(&spec.health_check, None, spec.annotated_timeout),
            balancer: None,
        }
    }

    pub fn listener(&self, group: &TargetGroup) -> NlbListener {
        NlbListener {
            arn: Arn::default(),
            port: self.port,
            protocol: self.protocol,
            certificate: self.certificate.clone(),
            tls_policy: self.tls_policy.clone(),
            target_group: group.arn.clone(),
        }
    }
}

/// Whether the listener must be changed. Only the fields that we set are compared.
pub fn listener_differs(current: &NlbListener, wanted: &NlbListener) -> bool {
    let has_other_certificate = wanted.certificate.is_some()
        && !is_same_certificate(current.certificate.as_deref(), wanted.certificate.as_deref());
    let has_other_policy = wanted.tls_policy.is_some() && current.tls_policy != wanted.tls_policy;
    current.protocol != wanted.protocol
        || current.target_group != wanted.target_group
        || has_other_certificate
        || has_other_policy
}
