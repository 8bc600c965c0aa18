//! A Classic Load Balancer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{Balancer, Port, Protocol};
use crate::{
    model::{
        change::{Change, Subject, Verb},
        ids::{SecurityGroupId, SubnetId},
    },
    text::list,
};

/// The keys of a CLB's attributes. Its API has them as nested fields, and these are their paths.
pub mod attribute {
    pub const CROSS_ZONE: &str = "CrossZoneLoadBalancing.Enabled";
    pub const ACCESS_LOG: &str = "AccessLog.Enabled";
    pub const ACCESS_LOG_BUCKET: &str = "AccessLog.S3BucketName";
    pub const ACCESS_LOG_PREFIX: &str = "AccessLog.S3BucketPrefix";
    pub const ACCESS_LOG_INTERVAL: &str = "AccessLog.EmitInterval";
    pub const DRAINING: &str = "ConnectionDraining.Enabled";
    pub const DRAINING_TIMEOUT: &str = "ConnectionDraining.Timeout";
    pub const IDLE_TIMEOUT: &str = "ConnectionSettings.IdleTimeout";
}

/// A Classic Load Balancer as its listing shows it, without its instances.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clb {
    pub balancer: Balancer,
    pub listeners: BTreeMap<Port, ClbListener>,
    pub health_check: ClbHealthCheck,
    /// The names of the CLB's policies, in use or not.
    pub policies: BTreeSet<String>,
    /// The policies in use, by the listener's port.
    pub listener_policies: BTreeMap<Port, Vec<String>>,
    /// The policies in use, by the port on the instances.
    pub backend_policies: BTreeMap<Port, Vec<String>>,
}

/// One port of a CLB.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClbListener {
    pub port: Port,
    pub protocol: Protocol,
    pub node_port: Port,
    pub node_protocol: Protocol,
    pub certificate: Option<String>,
}

/// The one health check of a CLB.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClbHealthCheck {
    /// What is probed, such as `TCP:31443` or `HTTP:32000/healthz`.
    pub target: String,
    pub interval: i32,
    pub timeout: i32,
    pub healthy_threshold: i32,
    pub unhealthy_threshold: i32,
}

/// A named setting that listeners or ports on the instances refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClbPolicy {
    ProxyProtocol,
    /// A TLS policy, with the name of one of AWS's security policies.
    Tls(String),
}

impl ClbPolicy {
    pub fn name(&self) -> String {
        match self {
            Self::ProxyProtocol => "k8s-proxyprotocol-enabled".into(),
            Self::Tls(reference) => format!("k8s-SSLNegotiationPolicy-{reference}"),
        }
    }
}

/// One call that changes a CLB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClbChange {
    AddListener(ClbListener),
    RemoveListener(ClbListener),
    SetCertificate(ClbListener),
    SetHealthCheck(ClbHealthCheck),
    AttachSubnet(SubnetId),
    DetachSubnet(SubnetId),
    SetGroups(BTreeSet<SecurityGroupId>),
    CreatePolicy(ClbPolicy),
    SetListenerPolicies(Port, Vec<String>),
    SetBackendPolicies(Port, Vec<String>),
}

impl ClbChange {
    /// The change in words, with the values of `clb` that it replaces.
    pub fn describe(&self, clb: &Clb) -> Change {
        let change = |verb, noun| Change::new(verb, noun, Subject::Resource(clb.balancer.name.to_string()));
        let set_policies = |port: &Port, names: &[String], current: &BTreeMap<Port, Vec<String>>| {
            let show = |names: &[String]| format!("[{}] on port {port}", list(names));
            change(Verb::Set, "policies").old(show(current.get(port).map_or(&[], Vec::as_slice))).value(show(names))
        };
        match self {
            Self::AddListener(listener) => change(Verb::Create, "listener").value(listener),
            Self::RemoveListener(listener) => change(Verb::Delete, "listener").old(listener),
            Self::SetCertificate(new) => {
                change(Verb::Update, "listener").old(list(clb.listeners.get(&new.port))).value(new)
            }
            Self::SetHealthCheck(check) => {
                let old = Some(&clb.health_check).filter(|old| !old.target.is_empty());
                change(Verb::Set, "health check").old(list(old)).value(check)
            }
            Self::AttachSubnet(subnet) => change(Verb::Add, "subnet").value(subnet),
            Self::DetachSubnet(subnet) => change(Verb::Remove, "subnet").old(subnet).disruptive(true),
            Self::SetGroups(groups) => {
                change(Verb::Set, "security groups").old(list(&clb.balancer.groups)).value(list(groups))
            }
            Self::CreatePolicy(policy) => change(Verb::Create, "policy").value(policy.name()),
            Self::SetListenerPolicies(port, names) => set_policies(port, names, &clb.listener_policies),
            Self::SetBackendPolicies(port, names) => set_policies(port, names, &clb.backend_policies),
        }
    }

    /// Makes `clb` look as it does once this change has succeeded.
    pub fn apply_to(self, clb: &mut Clb) {
        match self {
            Self::AddListener(listener) | Self::SetCertificate(listener) => {
                clb.listeners.insert(listener.port, listener);
            }
            Self::RemoveListener(listener) => {
                clb.listeners.remove(&listener.port);
                clb.listener_policies.remove(&listener.port);
            }
            Self::SetHealthCheck(check) => clb.health_check = check,
            Self::AttachSubnet(subnet) => clb.balancer.subnets.extend([subnet]),
            Self::DetachSubnet(subnet) => clb.balancer.subnets.retain(|other| *other != subnet),
            Self::SetGroups(groups) => clb.balancer.groups = groups,
            Self::CreatePolicy(policy) => clb.policies.extend([policy.name()]),
            Self::SetListenerPolicies(port, names) => clb.listener_policies.extend([(port, names)]),
            Self::SetBackendPolicies(port, names) => clb.backend_policies.extend([(port, names)]),
        }
    }
}

impl fmt::Display for ClbListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} to {}:{}", self.protocol, self.port, self.node_protocol, self.node_port)?;
        match &self.certificate {
            Some(certificate) => write!(f, " with {certificate}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for ClbHealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, interval, timeout, healthy_threshold: healthy, unhealthy_threshold: unhealthy } = self;
        write!(f, "{target} every {interval}s within {timeout}s, healthy after {healthy}, unhealthy after {unhealthy}")
    }
}
