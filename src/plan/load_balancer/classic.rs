//! What a Classic Load Balancer should be, and how an existing one differs from that.

use std::collections::BTreeSet;

use super::{
    BalancerPolicy, Refusal,
    annotations::{Annotations, Key},
    health_check, refuse,
    spec::ForwardedPort,
};
use crate::model::{
    balancer::{
        BalancerKind, Port,
        classic::{
            AccessLog, Classic, ClassicAttributes, ClassicChange, ClassicHealthCheck, ClassicListener, ClassicPolicy,
        },
        is_same_certificate,
    },
    ids::SecurityGroupId,
    service::{Service, ServiceRequest},
};

#[derive(Clone, Debug)]
pub struct ClassicSpec {
    pub listeners: Vec<ClassicListener>,
    pub health_check: ClassicHealthCheck,
    pub attributes: ClassicAttributes,
    pub tls_policy: Option<String>,
    pub has_proxy_protocol: bool,
    /// Attached in place of a group of its own. The Nodes let the first one in.
    pub given_groups: Vec<SecurityGroupId>,
    pub extra_groups: Vec<SecurityGroupId>,
}

impl ClassicSpec {
    pub(super) fn parse(
        request: &ServiceRequest,
        ports: &[ForwardedPort],
        policy: &BalancerPolicy,
    ) -> Result<Self, Refusal> {
        let annotations = Annotations(&request.annotations);
        annotations.forbid(Key::TargetGroupAttributes, BalancerKind::Classic)?;
        let Some(first) = ports.first() else {
            return refuse("No port has a nodePort. Set spec.allocateLoadBalancerNodePorts to true.");
        };
        let has_proxy_protocol = match annotations.text(Key::ProxyProtocol) {
            None => false,
            Some("*") => true,
            Some(_) => return Err(annotations.invalid(Key::ProxyProtocol)),
        };
        Ok(Self {
            listeners: ports.iter().map(|port| listener(port, annotations)).collect::<Result<_, _>>()?,
            health_check: health_check::classic(request, first.node_port, policy)?,
            attributes: attributes(annotations)?,
            tls_policy: annotations.text(Key::SslNegotiationPolicy).map(String::from),
            has_proxy_protocol,
            given_groups: given_groups(annotations, policy),
            extra_groups: groups(annotations, Key::ExtraSecurityGroups),
        })
    }
}

fn groups(annotations: Annotations<'_>, key: Key) -> Vec<SecurityGroupId> {
    annotations.list(key).into_iter().map(SecurityGroupId::from).collect()
}

fn given_groups(annotations: Annotations<'_>, policy: &BalancerPolicy) -> Vec<SecurityGroupId> {
    let annotated = groups(annotations, Key::SecurityGroups);
    if annotated.is_empty() { Vec::from_iter(policy.shared_group.clone()) } else { annotated }
}

fn listener(port: &ForwardedPort, annotations: Annotations<'_>) -> Result<ClassicListener, Refusal> {
    use crate::model::balancer::Protocol::{Http, Https, Ssl, Tcp};
    let has_tls = port.certificate.is_some();
    let (protocol, node_protocol) = match (has_tls, annotations.text(Key::BackendProtocol)) {
        (true, None | Some("tcp")) => (Ssl, Tcp),
        (true, Some("http")) => (Https, Http),
        (true, Some("https")) => (Https, Https),
        (true, Some("ssl")) => (Ssl, Ssl),
        (true, Some(_)) => return Err(annotations.invalid(Key::BackendProtocol)),
        (false, Some("http")) => (Http, Http),
        (false, _) => (Tcp, Tcp),
    };
    Ok(ClassicListener {
        port: port.port,
        protocol,
        node_port: port.node_port,
        node_protocol,
        certificate: port.certificate.clone(),
    })
}

fn attributes(annotations: Annotations<'_>) -> Result<ClassicAttributes, Refusal> {
    let access_log = AccessLog {
        bucket: annotations.raw(Key::AccessLogBucket).unwrap_or_default().into(),
        prefix: annotations.raw(Key::AccessLogPrefix).unwrap_or_default().into(),
        interval: annotations.number(Key::AccessLogEmitInterval)?,
    };
    Ok(ClassicAttributes {
        is_cross_zone: annotations.is_on(Key::CrossZoneLoadBalancingEnabled)?,
        access_log: annotations.is_on(Key::AccessLogEnabled)?.then_some(access_log),
        is_draining: annotations.is_on(Key::ConnectionDrainingEnabled)?,
        draining_timeout: annotations.number(Key::ConnectionDrainingTimeout)?,
        idle_timeout: annotations
            .number(Key::ConnectionIdleTimeout)?
            .unwrap_or(ClassicAttributes::default().idle_timeout),
    })
}

/// Of the `attached` groups, the one that a CCM has most likely let into the Nodes' groups.
pub fn likely_primary_group(
    service: &Service,
    attached: &BTreeSet<SecurityGroupId>,
    policy: &BalancerPolicy,
) -> Option<SecurityGroupId> {
    if attached.len() == 1 {
        return attached.first().cloned();
    }
    given_groups(Annotations(&service.request.annotations), policy)
        .into_iter()
        .next()
        .filter(|id| attached.contains(id))
}

/// Compares only the fields that we set.
pub fn attributes_change(current: &ClassicAttributes, wanted: &ClassicAttributes) -> Option<ClassicChange> {
    let mut filled = wanted.clone();
    filled.draining_timeout = wanted.draining_timeout.or(current.draining_timeout);
    if let (Some(log), Some(current)) = (&mut filled.access_log, &current.access_log) {
        log.interval = log.interval.or(current.interval);
    }
    (filled != *current).then(|| ClassicChange::SetAttributes(wanted.clone()))
}

/// What one port needs.
#[derive(Debug, PartialEq, Eq)]
pub enum ListenerStep {
    Add(ClassicListener),
    /// AWS can swap a certificate in place, if IAM allows it.
    SwapCertificate {
        old: ClassicListener,
        new: ClassicListener,
    },
    /// Any other change closes the port for a moment.
    Replace {
        old: ClassicListener,
        new: ClassicListener,
    },
    Remove(ClassicListener),
}

/// Removals come last.
pub fn listener_steps(current: &Classic, wanted: &[ClassicListener]) -> Vec<ListenerStep> {
    let step = |new: &ClassicListener| {
        let new = new.clone();
        let Some(old) = current.listeners.get(&new.port).cloned() else { return Some(ListenerStep::Add(new)) };
        if (old.protocol, old.node_port, old.node_protocol) != (new.protocol, new.node_port, new.node_protocol) {
            Some(ListenerStep::Replace { old, new })
        } else if !is_same_certificate(old.certificate.as_deref(), new.certificate.as_deref()) {
            Some(ListenerStep::SwapCertificate { old, new })
        } else {
            None
        }
    };
    let surplus = current.listeners.values().filter(|old| wanted.iter().all(|new| new.port != old.port));
    wanted.iter().filter_map(step).chain(surplus.cloned().map(ListenerStep::Remove)).collect()
}

/// For the listeners that `current` has. A policy is created before it is used.
pub fn policy_changes(current: &Classic, spec: &ClassicSpec) -> Vec<ClassicChange> {
    let mut wanted_policies = Vec::new();
    let mut changes = proxy_protocol_changes(current, spec.has_proxy_protocol);
    if spec.has_proxy_protocol && !changes.is_empty() {
        wanted_policies.push(ClassicPolicy::ProxyProtocol);
    }
    if let Some(policy) = spec.tls_policy.clone().map(ClassicPolicy::Tls) {
        let name = policy.name();
        let lacks_it = |listener: &&ClassicListener| {
            listener.certificate.is_some()
                && current.listener_policies.get(&listener.port).is_none_or(|names| !names.contains(&name))
        };
        let ports: Vec<Port> = current.listeners.values().filter(lacks_it).map(|listener| listener.port).collect();
        if !ports.is_empty() {
            wanted_policies.push(policy);
        }
        changes.extend(ports.into_iter().map(|port| ClassicChange::SetListenerPolicies(port, vec![name.clone()])));
    }
    wanted_policies.retain(|policy| !current.policies.contains(&policy.name()));
    wanted_policies.into_iter().map(ClassicChange::CreatePolicy).chain(changes).collect()
}

fn proxy_protocol_changes(current: &Classic, is_on: bool) -> Vec<ClassicChange> {
    let name = ClassicPolicy::ProxyProtocol.name();
    let used: BTreeSet<Port> = current.listeners.values().map(|listener| listener.node_port).collect();
    let ports: BTreeSet<Port> = used.iter().chain(current.backend_policies.keys()).copied().collect();
    let change = |port: Port| {
        let mut names = current.backend_policies.get(&port).cloned().unwrap_or_default();
        match (names.contains(&name), is_on && used.contains(&port)) {
            (false, true) => names.push(name.clone()),
            (true, false) => names.retain(|other| *other != name),
            _ => return None,
        }
        Some(ClassicChange::SetBackendPolicies(port, names))
    };
    ports.into_iter().filter_map(change).collect()
}
