//! A Classic Load Balancer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{Balancer, Port, Protocol, Tags, pairs};
use crate::{
    model::{
        change::{Change, Subject, Verb},
        ids::{BalancerName, InstanceId, SecurityGroupId, SubnetId},
    },
    text::list,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classic {
    pub balancer: Balancer,
    pub listeners: BTreeMap<Port, ClassicListener>,
    pub health_check: ClassicHealthCheck,
    pub instances: BTreeSet<InstanceId>,
    /// The names of its policies, in use or not.
    pub policies: BTreeSet<String>,
    /// By the listener's port.
    pub listener_policies: BTreeMap<Port, Vec<String>>,
    /// By the port on the instances.
    pub backend_policies: BTreeMap<Port, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassicListener {
    pub port: Port,
    pub protocol: Protocol,
    pub node_port: Port,
    pub node_protocol: Protocol,
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClassicHealthCheck {
    /// Such as `TCP:31443` or `HTTP:32000/healthz`.
    pub target: String,
    pub interval: i32,
    pub timeout: i32,
    pub healthy_threshold: i32,
    pub unhealthy_threshold: i32,
}

/// `None` leaves a number to AWS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicAttributes {
    pub is_cross_zone: bool,
    pub access_log: Option<AccessLog>,
    pub is_draining: bool,
    pub draining_timeout: Option<i32>,
    pub idle_timeout: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessLog {
    pub bucket: String,
    pub prefix: String,
    pub interval: Option<i32>,
}

/// Those of a new load balancer.
impl Default for ClassicAttributes {
    fn default() -> Self {
        Self { is_cross_zone: false, access_log: None, is_draining: false, draining_timeout: None, idle_timeout: 60 }
    }
}

/// A named setting that listeners or ports on the instances refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClassicPolicy {
    ProxyProtocol,
    /// With the name of one of AWS's security policies.
    Tls(String),
}

impl ClassicPolicy {
    pub fn name(&self) -> String {
        match self {
            Self::ProxyProtocol => "k8s-proxyprotocol-enabled".into(),
            Self::Tls(reference) => format!("k8s-SSLNegotiationPolicy-{reference}"),
        }
    }
}

/// One call that changes a Classic Load Balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClassicChange {
    AddListener(ClassicListener),
    RemoveListener(ClassicListener),
    SetCertificate(ClassicListener),
    SetHealthCheck(ClassicHealthCheck),
    SetAttributes(ClassicAttributes),
    AttachSubnet(SubnetId),
    DetachSubnet(SubnetId),
    SetGroups(BTreeSet<SecurityGroupId>),
    CreatePolicy(ClassicPolicy),
    SetListenerPolicies(Port, Vec<String>),
    SetBackendPolicies(Port, Vec<String>),
    AddTags(Tags),
    Delete,
}

impl ClassicChange {
    pub fn describe(&self, name: &BalancerName) -> Change {
        let change = |verb, noun| Change::new(verb, noun, Subject::Resource(name.to_string()));
        match self {
            Self::AddListener(listener) => change(Verb::Create, "listener").value(listener),
            Self::RemoveListener(listener) => change(Verb::Delete, "listener").old(listener),
            Self::SetCertificate(listener) => change(Verb::Update, "listener").value(listener),
            Self::SetHealthCheck(check) => change(Verb::Set, "health check").value(check),
            Self::SetAttributes(attributes) => change(Verb::Set, "attributes").value(attributes),
            Self::AttachSubnet(subnet) => change(Verb::Add, "subnet").value(subnet),
            Self::DetachSubnet(subnet) => change(Verb::Remove, "subnet").old(subnet).disruptive(true),
            Self::SetGroups(groups) => change(Verb::Set, "security groups").value(list(groups)),
            Self::CreatePolicy(policy) => change(Verb::Create, "policy").value(policy.name()),
            Self::SetListenerPolicies(port, names) | Self::SetBackendPolicies(port, names) => {
                change(Verb::Set, "policies").value(format!("[{}] on port {port}", list(names)))
            }
            Self::AddTags(tags) => change(Verb::Add, "tags").value(pairs(tags)),
            Self::Delete => change(Verb::Delete, "load balancer"),
        }
    }

    /// Makes `classic` look as it does once this change has succeeded.
    pub fn apply_to(self, classic: &mut Classic) {
        match self {
            Self::AddListener(listener) | Self::SetCertificate(listener) => {
                classic.listeners.insert(listener.port, listener);
            }
            Self::RemoveListener(listener) => {
                classic.listeners.remove(&listener.port);
                classic.listener_policies.remove(&listener.port);
            }
            Self::SetHealthCheck(check) => classic.health_check = check,
            Self::AttachSubnet(subnet) => {
                classic.balancer.subnets.insert(subnet);
            }
            Self::DetachSubnet(subnet) => {
                classic.balancer.subnets.remove(&subnet);
            }
            Self::SetGroups(groups) => classic.balancer.groups = groups,
            Self::CreatePolicy(policy) => {
                classic.policies.insert(policy.name());
            }
            Self::SetListenerPolicies(port, names) => {
                classic.listener_policies.insert(port, names);
            }
            Self::SetBackendPolicies(port, names) => {
                classic.backend_policies.insert(port, names);
            }
            Self::SetAttributes(_) | Self::AddTags(_) | Self::Delete => {}
        }
    }
}

impl fmt::Display for ClassicListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} to {}:{}", self.protocol, self.port, self.node_protocol, self.node_port)?;
        match &self.certificate {
            Some(certificate) => write!(f, " with {certificate}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for ClassicHealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, interval, timeout, healthy_threshold: healthy, unhealthy_threshold: unhealthy } = self;
        write!(f, "{target} every {interval}s within {timeout}s, healthy after {healthy}, unhealthy after {unhealthy}")
    }
}

impl fmt::Display for ClassicAttributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cross-zone {}, idle timeout {}s, draining {}",
            self.is_cross_zone, self.idle_timeout, self.is_draining
        )?;
        if let Some(seconds) = self.draining_timeout {
            write!(f, " for {seconds}s")?;
        }
        match &self.access_log {
            Some(AccessLog { bucket, prefix, .. }) => write!(f, ", access log in {bucket}/{prefix}"),
            None => write!(f, ", no access log"),
        }
    }
}
