//! What a Service asks for, checked and typed. Nothing is written to AWS for a Service that has no [`Spec`].

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::core::v1::ServicePort;

use super::{
    BalancerPolicy, Refusal,
    annotations::{Annotations, Key},
    classic::ClassicSpec,
    identity::{self, ClusterTag},
    network::NetworkSpec,
    not_applied, refuse,
};
use crate::model::{
    balancer::{Balancer, BalancerKind, Port, Tags, security_group::Traffic},
    problem::Event,
    service::{ANNOTATION_PREFIX, Service, ServiceRequest},
};

const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

#[derive(Clone, Debug)]
pub struct Spec {
    pub kind: KindSpec,
    pub is_internal: bool,
    /// IDs or `Name` tags. Without any, subnets are discovered.
    pub subnets: Vec<String>,
    /// The ports that clients connect to.
    pub traffic: BTreeSet<Traffic>,
    /// Where clients may be. Empty if the Service has only IPv6 ranges.
    pub source_ranges: BTreeSet<Ipv4Net>,
    /// The annotation's, without those that ours overrule.
    pub extra_tags: Tags,
    /// What it asks for in vain.
    pub warnings: Vec<Event>,
}

#[derive(Clone, Debug)]
pub enum KindSpec {
    Classic(ClassicSpec),
    Network(NetworkSpec),
}

/// A port of the Service that gets a listener.
#[derive(Clone, Debug)]
pub struct ForwardedPort {
    pub port: Port,
    pub node_port: Port,
    /// If the load balancer ends TLS on it.
    pub certificate: Option<String>,
}

pub fn kind_of(service: &Service) -> BalancerKind {
    match Annotations(&service.request.annotations).raw(Key::Type) {
        Some("nlb") => BalancerKind::Network,
        _ => BalancerKind::Classic,
    }
}

/// Which of the existing load balancers is the Service's. There are two only after a fault of an older Go CCM.
pub fn served_kind(service: &Service, classic: Option<&Balancer>, network: Option<&Balancer>) -> Option<BalancerKind> {
    match (classic, network) {
        (None, None) => None,
        (Some(_), None) => Some(BalancerKind::Classic),
        (None, Some(_)) => Some(BalancerKind::Network),
        (Some(classic), _) if service.hostname() == Some(&classic.dns_name) => Some(BalancerKind::Classic),
        (_, Some(network)) if service.hostname() == Some(&network.dns_name) => Some(BalancerKind::Network),
        _ => Some(kind_of(service)),
    }
}

/// Another kind would mean another DNS name.
pub fn check_kind(service: &Service, existing: Option<BalancerKind>) -> Result<(), Refusal> {
    match existing {
        Some(kind) if kind != kind_of(service) => refuse(format!(
            "The Service has a {kind}, which cannot become a {}. \
             Restore {ANNOTATION_PREFIX}type, or create a new Service.",
            kind_of(service)
        )),
        _ => Ok(()),
    }
}

impl Spec {
    pub fn parse(service: &Service, cluster: &ClusterTag, policy: &BalancerPolicy) -> Result<Self, Refusal> {
        let request = &service.request;
        let annotations = Annotations(&request.annotations);
        if request.has_session_affinity {
            return refuse("AWS load balancers have no session affinity. Set spec.sessionAffinity to None.");
        }
        if request.has_load_balancer_ip {
            return refuse(
                "AWS load balancers take no spec.loadBalancerIP. Remove it; eip-allocations gives fixed addresses.",
            );
        }
        let is_udp = is_udp(&request.ports)?;
        let ports = forwarded_ports(&request.ports, annotations, is_udp);
        let kind = match kind_of(service) {
            BalancerKind::Classic if is_udp => {
                return refuse(format!("A Classic Load Balancer has no UDP. Set {ANNOTATION_PREFIX}type to nlb."));
            }
            BalancerKind::Classic => KindSpec::Classic(ClassicSpec::parse(request, &ports, policy)?),
            BalancerKind::Network => KindSpec::Network(NetworkSpec::parse(service, &ports, is_udp, cluster, policy)?),
        };
        let subnets = annotations.list(Key::Subnets);
        if subnets.is_empty() && annotations.raw(Key::Subnets).is_some() {
            return Err(annotations.invalid(Key::Subnets));
        }
        let mut warnings = unsupported_features(request);
        let source_ranges = source_ranges(request, &mut warnings)?;
        let ours = identity::balancer_tags(service, cluster, &Tags::new());
        let mut extra_tags = annotations.map(Key::AdditionalResourceTags);
        extra_tags.retain(|key, _| !ours.contains_key(key));
        let traffic = if is_udp { Traffic::Udp } else { Traffic::Tcp };
        Ok(Self {
            kind,
            is_internal: annotations.text(Key::Internal).is_some_and(|value| value != "false"),
            subnets: subnets.into_iter().map(String::from).collect(),
            traffic: request.ports.iter().map(|port| traffic(port.port)).collect(),
            source_ranges,
            extra_tags,
            warnings,
        })
    }

    /// AWS cannot change the scheme, and we never replace a load balancer.
    pub fn scheme_warning(&self, existing: &Balancer) -> Option<Event> {
        let state = match (existing.is_internal, self.is_internal) {
            (false, true) => "STILL PUBLIC",
            (true, false) => "still internal",
            _ => return None,
        };
        Some(not_applied(format!("The load balancer is {state}: AWS cannot change that. Create a new Service.")))
    }
}

fn is_udp(ports: &[ServicePort]) -> Result<bool, Refusal> {
    let protocols: BTreeSet<&str> = ports.iter().map(|port| port.protocol.as_deref().unwrap_or("TCP")).collect();
    match Vec::from_iter(protocols)[..] {
        ["TCP"] => Ok(false),
        ["UDP"] => Ok(true),
        [] => refuse("The Service has no ports. Add one."),
        [other] => refuse(format!("AWS load balancers have no {other}. Use TCP or UDP.")),
        _ => refuse("The ports have mixed protocols, which is not supported. Use one Service for each protocol."),
    }
}

fn forwarded_ports(ports: &[ServicePort], annotations: Annotations<'_>, is_udp: bool) -> Vec<ForwardedPort> {
    let has_tls = |port: &ServicePort| match annotations.text(Key::SslPorts) {
        _ if is_udp => false,
        None | Some("*") => true,
        // Not trimmed, or adopting a load balancer would turn TLS on where the Go CCM had left it off.
        Some(list) => list.split(',').any(|item| item.parse() == Ok(port.port) || port.name.as_deref() == Some(item)),
    };
    let forward = |port: &ServicePort| {
        Some(ForwardedPort {
            port: port.port,
            node_port: port.node_port.filter(|&node_port| node_port != 0)?,
            certificate: annotations.text(Key::SslCert).filter(|_| has_tls(port)).map(String::from),
        })
    };
    ports.iter().filter_map(forward).collect()
}

fn source_ranges(request: &ServiceRequest, warnings: &mut Vec<Event>) -> Result<BTreeSet<Ipv4Net>, Refusal> {
    let annotated = request.annotations.get(SOURCE_RANGES_ANNOTATION).filter(|list| !list.trim().is_empty());
    let (field, texts): (_, Vec<&str>) = match (&request.source_ranges[..], annotated) {
        ([], None) => return Ok(BTreeSet::from([Ipv4Net::default()])),
        ([], Some(list)) => (SOURCE_RANGES_ANNOTATION, list.split(',').collect()),
        (ranges, _) => ("spec.loadBalancerSourceRanges", ranges.iter().map(String::as_str).collect()),
    };
    let mut ranges = BTreeSet::new();
    for text in texts {
        match text.trim().parse() {
            Ok(IpNet::V4(range)) => {
                ranges.insert(range.trunc());
            }
            Ok(IpNet::V6(range)) => warnings
                .push(not_applied(format!("The source range {range} is left out: the load balancer has only IPv4."))),
            Err(_) => {
                return refuse(format!("{field} has {:?}. Use CIDRs such as 192.0.2.0/24.", format!("{text:.100}")));
            }
        }
    }
    Ok(ranges)
}

fn unsupported_features(request: &ServiceRequest) -> Vec<Event> {
    const REMEDY: &str = "The AWS Load Balancer Controller has that.";
    let is = |key: &str, value: &str| {
        request.annotations.get(&format!("{ANNOTATION_PREFIX}{key}")).is_some_and(|found| found == value)
    };
    let mut warnings = Vec::new();
    if request.has_ipv6 || is("ip-address-type", "dualstack") {
        warnings.push(not_applied(format!("The load balancer gets no IPv6. {REMEDY}")));
    }
    if is("nlb-target-type", "ip") {
        warnings.push(not_applied(format!("The targets are instances, and not the pods' IP addresses. {REMEDY}")));
    }
    warnings
}
