//! What a Service asks for, checked and typed.
//!
//! The Service's `annotations` and the operator's `policy` are parsed into a [`Spec`]. `clb`, `nlb`, `health_check`
//! and `subnets` each hold one part of it, and say how what exists differs from that part. The Go CCM's `names` and
//! defaults are kept exactly, so that either can take over from the other.

pub mod annotations;
pub mod clb;
pub mod health_check;
pub mod names;
pub mod nlb;
pub mod policy;
pub mod subnets;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::ServicePort;

use self::{
    annotations::{Annotations, Key, TARGET_TYPE},
    clb::ClbSpec,
    names::ClusterTag,
    nlb::NlbSpec,
    policy::BalancerPolicy,
};
use super::{
    families::{self, Families},
    model::{
        BalancerKind, Pairs, Port,
        security_group::{Rule, Traffic},
        service::{ANNOTATION_PREFIX, Service, ServiceRequest},
    },
};
use crate::model::family::Family;

const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// A Service can have thousands of annotations, and each warning is an event.
const MAX_WARNINGS_OF_A_KIND: usize = 5;

/// All that one Service asks of its load balancer.
#[derive(Clone, Debug)]
pub struct Spec {
    pub kind: KindSpec,
    pub is_internal: bool,
    pub families: Families,
    /// The IDs or `Name` tags of the load balancer's subnets. Without any, subnets are discovered.
    pub subnets: Vec<String>,
    /// The ports that clients connect to.
    pub traffic: BTreeSet<Traffic>,
    pub source_ranges: SourceRanges,
    /// The tags that the Service asks for, without those that ours overrule.
    pub extra_tags: Pairs,
    /// What the Service asks for in vain, each as a message.
    pub warnings: Vec<String>,
}

/// The part of a [`Spec`] that depends on the kind of load balancer.
#[derive(Clone, Debug)]
pub enum KindSpec {
    Clb(ClbSpec),
    Nlb(NlbSpec),
}

/// A port of the Service that gets a listener.
#[derive(Clone, Debug)]
pub struct ForwardedPort {
    pub port: Port,
    pub node_port: Port,
    /// The certificate with which the load balancer ends TLS on this port, if it does.
    pub certificate: Option<String>,
}

/// Where a Service's clients may be, in either family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRanges(pub BTreeSet<IpNet>);

/// Why a Service cannot have what it asks for, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub fn refuse<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(why.into()))
}

/// The kind that the Service asks for, whether or not the rest of it parses.
pub fn kind_of(service: &Service) -> BalancerKind {
    match Annotations(&service.request.annotations).raw(Key::Type) {
        Some("nlb") => BalancerKind::Nlb,
        _ => BalancerKind::Clb,
    }
}

impl Spec {
    pub fn parse(
        service: &Service,
        cluster: &ClusterTag,
        policy: &BalancerPolicy,
        families: Families,
    ) -> Result<Self, Refusal> {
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
            BalancerKind::Clb if is_udp => {
                return refuse(format!("A Classic Load Balancer has no UDP. Set {ANNOTATION_PREFIX}type to nlb."));
            }
            BalancerKind::Clb => KindSpec::Clb(ClbSpec::parse(request, &ports, policy)?),
            BalancerKind::Nlb => {
                KindSpec::Nlb(NlbSpec::parse(service, &ports, is_udp, families.of_targets, &cluster.id, policy)?)
            }
        };
        let subnets = annotations.list(Key::Subnets);
        if subnets.is_empty() && annotations.raw(Key::Subnets).is_some() {
            return Err(annotations.invalid(Key::Subnets));
        }
        let ours = names::balancer_tags(service, cluster, &Pairs::new());
        let mut extra_tags = annotations.map(Key::AdditionalResourceTags);
        extra_tags.retain(|key, _| !ours.contains_key(key) && key != names::SERVICE_UID_TAG);
        let traffic = if is_udp { Traffic::Udp } else { Traffic::Tcp };
        let source_ranges = SourceRanges::parse(request)?;
        Ok(Self {
            warnings: [family_warnings(service, &families, &source_ranges), warnings(request, &kind)].concat(),
            families,
            kind,
            is_internal: is_internal(request)?,
            subnets: subnets.into_iter().map(String::from).collect(),
            traffic: request.ports.iter().map(|port| traffic(port.port)).collect(),
            source_ranges,
            extra_tags,
        })
    }
}

impl SourceRanges {
    pub fn anywhere() -> Self {
        Self([Family::Ipv4.everywhere(), Family::Ipv6.everywhere()].into())
    }

    /// Reads the source ranges. They are read apart from the [`Spec`], so that a fault in another field keeps no port
    /// open.
    pub fn parse(request: &ServiceRequest) -> Result<Self, Refusal> {
        let keys = [SOURCE_RANGES_ANNOTATION.into(), format!("{ANNOTATION_PREFIX}{}", Key::SourceRanges)];
        let mut annotated = keys.iter().filter_map(|key| request.annotations.get_key_value(key));
        let (field, texts): (&str, Vec<&str>) = match annotated.find(|(_, list)| !list.trim().is_empty()) {
            _ if !request.source_ranges.is_empty() => {
                ("spec.loadBalancerSourceRanges", request.source_ranges.iter().map(String::as_str).collect())
            }
            Some((key, list)) => (key, list.split(',').collect()),
            None => return Ok(Self::anywhere()),
        };
        let parse = |text: &str| match text.trim().parse::<IpNet>() {
            Ok(range) => Ok(range.trunc()),
            Err(_) => refuse(format!("{field} has {:?}. Use CIDRs such as 192.0.2.0/24.", format!("{text:.100}"))),
        };
        Ok(Self(texts.into_iter().map(parse).collect::<Result<_, _>>()?))
    }

    pub fn contain(&self, range: IpNet) -> bool {
        self.0.iter().any(|own| own.contains(&range))
    }

    pub fn admit_all_of(&self, family: Family) -> bool {
        self.contain(family.everywhere())
    }

    pub fn of_family(&self, family: Family) -> impl Iterator<Item = &IpNet> {
        self.0.iter().filter(move |range| Family::of(range.addr()) == family)
    }

    /// Whether the rule lets some of this `traffic` in from outside these ranges.
    pub fn are_exceeded_by(&self, rule: &Rule, traffic: &BTreeSet<Traffic>) -> bool {
        rule.range().is_some_and(|range| !self.contain(range)) && traffic.iter().any(|one| rule.traffic.includes(one))
    }

    /// The parts of `range` that are within these ranges.
    pub fn parts_of(&self, range: IpNet) -> Vec<IpNet> {
        if self.contain(range) {
            vec![range]
        } else {
            self.0.iter().copied().filter(|own| range.contains(own)).collect()
        }
    }
}

/// Whether the load balancer is to be internal, which it is if either annotation says so.
pub fn is_internal(request: &ServiceRequest) -> Result<bool, Refusal> {
    let annotations = Annotations(&request.annotations);
    let by_scheme = match annotations.text(Key::Scheme).map(|scheme| scheme.trim().to_ascii_lowercase()).as_deref() {
        None | Some("internet-facing") => false,
        Some("internal") => true,
        Some(_) => return Err(annotations.invalid(Key::Scheme)),
    };
    Ok(by_scheme || annotations.text(Key::Internal).is_some_and(|value| value != "false"))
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
        // The items are not trimmed, or adopting a load balancer would turn TLS on where the Go CCM had left it off.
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

/// What the Service says about IPv6 in vain. The assessment reports an obstacle to IPv6.
fn family_warnings(service: &Service, families: &Families, ranges: &SourceRanges) -> Vec<String> {
    let annotations = Annotations(&service.request.annotations);
    let asked = families::asks_for_dual_stack(service);
    let key = format!("{ANNOTATION_PREFIX}{}", Key::IpAddressType);
    let mut warnings = Vec::new();
    if asked.is_none() && annotations.text(Key::IpAddressType).is_some() {
        warnings.push(annotations.invalid(Key::IpAddressType).0);
    }
    if families.is_dual_stack {
        let message = "The load balancer keeps IPv6, since its target groups have that family. Create a new Service.";
        warnings.extend((asked == Some(false)).then(|| message.into()));
        return warnings;
    }
    let has_ipv6 = service.request.families.contains(&Family::Ipv6);
    match (kind_of(service), asked.unwrap_or(has_ipv6)) {
        (BalancerKind::Clb, true) => warnings.push(format!(
            "A Classic Load Balancer gets no IPv6. Create a Service with {ANNOTATION_PREFIX}type set to nlb, \
             and {key} set to dualstack."
        )),
        (BalancerKind::Nlb, true) if asked.is_none() && families.obstacle.is_none() => {
            warnings.push(format!("The load balancer gets no IPv6, unless you set {key} to dualstack."));
        }
        _ => {}
    }
    if *ranges != SourceRanges::anywhere() {
        let left_out = |range| format!("The source range {range} is left out: the load balancer has only IPv4.");
        warnings.extend(ranges.of_family(Family::Ipv6).take(MAX_WARNINGS_OF_A_KIND).map(left_out));
    }
    warnings
}

fn warnings(request: &ServiceRequest, kind: &KindSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    if request.annotations.get(&format!("{ANNOTATION_PREFIX}{TARGET_TYPE}")).is_some_and(|value| value == "ip") {
        let remedy = "The AWS Load Balancer Controller has that.";
        warnings.push(format!("The targets are instances, and not the pods' IP addresses. {remedy}"));
    }
    if matches!(kind, KindSpec::Nlb(nlb) if nlb.sends_proxy_header_to_kube_proxy(request.health_check_node_port)) {
        warnings.push(format!(
            "The health checks begin with a PROXY header, which kube-proxy refuses, so every Node fails them. \
             Point {ANNOTATION_PREFIX}{} at a port that takes the header.",
            Key::HealthcheckPort
        ));
    }
    for (unknown, nearest) in Annotations(&request.annotations).unknown_keys().take(MAX_WARNINGS_OF_A_KIND) {
        warnings.push(format!(
            "The annotation {ANNOTATION_PREFIX}{unknown} is unknown, and has no effect. \
             The nearest is {ANNOTATION_PREFIX}{nearest}."
        ));
    }
    warnings
}
