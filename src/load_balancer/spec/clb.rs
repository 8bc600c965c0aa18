//! What a Classic Load Balancer should be, and how an existing one differs from that.

use std::collections::BTreeSet;

use super::{
    ForwardedPort, Refusal,
    annotations::{Annotations, Key},
    health_check,
    policy::BalancerPolicy,
    refuse,
};
use crate::{
    load_balancer::model::{
        BalancerKind, Pairs, Port,
        Protocol::{Http, Https, Ssl, Tcp},
        clb::{Clb, ClbChange, ClbHealthCheck, ClbListener, ClbPolicy, attribute},
        is_same_certificate,
        service::ServiceRequest,
    },
    model::ids::SecurityGroupId,
};

/// The part of a [`Spec`](super::Spec) that only a CLB has.
#[derive(Clone, Debug)]
pub struct ClbSpec {
    pub listeners: Vec<ClbListener>,
    pub health_check: ClbHealthCheck,
    pub attributes: Pairs,
    pub tls_policy: Option<String>,
    pub has_proxy_protocol: bool,
    /// The user's groups, which are attached in place of a group of its own. The Nodes let the first one in.
    pub given_groups: Vec<SecurityGroupId>,
    pub extra_groups: Vec<SecurityGroupId>,
}

impl ClbSpec {
    pub(super) fn parse(
        request: &ServiceRequest,
        ports: &[ForwardedPort],
        policy: &BalancerPolicy,
    ) -> Result<Self, Refusal> {
        let annotations = Annotations(&request.annotations);
        annotations.forbid(Key::TargetGroupAttributes, BalancerKind::Clb)?;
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
            health_check: health_check::of_clb(request, first.node_port, policy)?,
            attributes: attributes(annotations)?,
            tls_policy: annotations.text(Key::SslNegotiationPolicy).map(String::from),
            has_proxy_protocol,
            given_groups: given_groups(annotations, policy),
            extra_groups: annotations.groups(Key::ExtraSecurityGroups),
        })
    }
}

fn given_groups(annotations: Annotations<'_>, policy: &BalancerPolicy) -> Vec<SecurityGroupId> {
    let annotated = annotations.groups(Key::SecurityGroups);
    if annotated.is_empty() { Vec::from_iter(policy.shared_group.clone()) } else { annotated }
}

fn listener(port: &ForwardedPort, annotations: Annotations<'_>) -> Result<ClbListener, Refusal> {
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
    Ok(ClbListener {
        port: port.port,
        protocol,
        node_port: port.node_port,
        node_protocol,
        certificate: port.certificate.clone(),
    })
}

/// The attributes of a new CLB, as far as we always set them.
pub fn default_attributes() -> Pairs {
    let switches = [attribute::CROSS_ZONE, attribute::ACCESS_LOG, attribute::DRAINING].map(|key| (key, "false"));
    let all = switches.into_iter().chain([(attribute::IDLE_TIMEOUT, "60")]);
    all.map(|(key, value)| (key.into(), value.into())).collect()
}

/// The attributes that the Service asks for. A number that is not annotated is left to AWS.
fn attributes(annotations: Annotations<'_>) -> Result<Pairs, Refusal> {
    let switch = |key| annotations.is_on(key).map(|is_on| Some(is_on.to_string()));
    let number = |key| annotations.number(key).map(|number| number.map(|number| number.to_string()));
    let text = |key| Some(annotations.raw(key).unwrap_or_default().to_owned());
    let mut annotated = vec![
        (attribute::CROSS_ZONE, switch(Key::CrossZoneLoadBalancingEnabled)?),
        (attribute::ACCESS_LOG, switch(Key::AccessLogEnabled)?),
        (attribute::DRAINING, switch(Key::ConnectionDrainingEnabled)?),
        (attribute::DRAINING_TIMEOUT, number(Key::ConnectionDrainingTimeout)?),
        (attribute::IDLE_TIMEOUT, number(Key::ConnectionIdleTimeout)?),
    ];
    let of_the_log = [
        (attribute::ACCESS_LOG_BUCKET, text(Key::AccessLogBucket)),
        (attribute::ACCESS_LOG_PREFIX, text(Key::AccessLogPrefix)),
        (attribute::ACCESS_LOG_INTERVAL, number(Key::AccessLogEmitInterval)?),
    ];
    if annotations.is_on(Key::AccessLogEnabled)? {
        annotated.extend(of_the_log);
    }
    let mut attributes = default_attributes();
    attributes.extend(annotated.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    Ok(attributes)
}

/// What one port needs.
#[derive(Debug, PartialEq, Eq)]
pub enum ListenerStep {
    Add(ClbListener),
    /// Swaps a listener's certificate in place, which AWS can do if IAM allows it.
    SwapCertificate {
        old: ClbListener,
        new: ClbListener,
    },
    /// A change of anything but the certificate closes the port for a moment.
    Replace {
        old: ClbListener,
        new: ClbListener,
    },
}

/// The steps for the `wanted` listeners. Removing the others is a step of its own.
pub fn listener_steps(current: &Clb, wanted: &[ClbListener]) -> Vec<ListenerStep> {
    let step = |new: &ClbListener| {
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
    wanted.iter().filter_map(step).collect()
}

/// The changes of policy for the listeners that `current` has. A policy is created before it is used.
pub fn policy_changes(current: &Clb, spec: &ClbSpec) -> Vec<ClbChange> {
    let mut wanted_policies = Vec::new();
    let mut changes = proxy_protocol_changes(current, spec.has_proxy_protocol);
    if spec.has_proxy_protocol && !changes.is_empty() {
        wanted_policies.push(ClbPolicy::ProxyProtocol);
    }
    if let Some(policy) = spec.tls_policy.clone().map(ClbPolicy::Tls) {
        let name = policy.name();
        let lacks_it = |listener: &&ClbListener| {
            listener.certificate.is_some()
                && current.listener_policies.get(&listener.port).is_none_or(|names| !names.contains(&name))
        };
        let ports: Vec<Port> = current.listeners.values().filter(lacks_it).map(|listener| listener.port).collect();
        if !ports.is_empty() {
            wanted_policies.push(policy);
        }
        changes.extend(ports.into_iter().map(|port| ClbChange::SetListenerPolicies(port, vec![name.clone()])));
    }
    wanted_policies.retain(|policy| !current.policies.contains(&policy.name()));
    wanted_policies.into_iter().map(ClbChange::CreatePolicy).chain(changes).collect()
}

fn proxy_protocol_changes(current: &Clb, is_on: bool) -> Vec<ClbChange> {
    let name = ClbPolicy::ProxyProtocol.name();
    let used: BTreeSet<Port> = current.listeners.values().map(|listener| listener.node_port).collect();
    let ports: BTreeSet<Port> = used.iter().chain(current.backend_policies.keys()).copied().collect();
    let change = |port: Port| {
        let mut names = current.backend_policies.get(&port).cloned().unwrap_or_default();
        match (names.contains(&name), is_on && used.contains(&port)) {
            (false, true) => names.push(name.clone()),
            (true, false) => names.retain(|other| *other != name),
            _ => return None,
        }
        Some(ClbChange::SetBackendPolicies(port, names))
    };
    ports.into_iter().filter_map(change).collect()
}
