//! A Network Load Balancer, its listeners and their target groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{Balancer, Pool, Port, Protocol, Tags, pairs};
use crate::model::{
    change::{Change, Subject, Verb},
    ids::{Arn, BalancerName, SubnetId, TargetGroupName, VpcId},
};

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub balancer: Balancer,
    pub arn: Arn,
    /// AWS's reason, if it could not set the load balancer up.
    pub failure: Option<String>,
    /// The IDs of its Elastic IPs, and its private addresses.
    pub addresses: BTreeSet<String>,
}

/// Where a new load balancer goes in one zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetMapping {
    pub subnet: SubnetId,
    pub allocation: Option<String>,
    pub private_address: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkListener {
    /// Empty until it has been created.
    pub arn: Arn,
    pub port: Port,
    pub protocol: Protocol,
    pub certificate: Option<String>,
    /// `None` leaves it to AWS.
    pub tls_policy: Option<String>,
    pub target_group: Arn,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetGroup {
    /// Empty until it has been created.
    pub arn: Arn,
    pub name: TargetGroupName,
    pub vpc: VpcId,
    pub port: Port,
    pub protocol: Protocol,
    /// Or else IP addresses or the like.
    pub holds_instances: bool,
    pub health_check: HealthCheck,
    /// The names of the load balancers that forward to it.
    pub balancers: Vec<BalancerName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub protocol: Protocol,
    /// `None` for the port that the traffic goes to.
    pub port: Option<Port>,
    /// Only with HTTP and HTTPS.
    pub path: Option<String>,
    pub interval: i32,
    pub healthy_threshold: i32,
    pub unhealthy_threshold: i32,
}

impl HealthCheck {
    pub const TRAFFIC_PORT: &str = "traffic-port";

    pub fn port_name(&self) -> String {
        self.port.map_or(Self::TRAFFIC_PORT.into(), |port| port.to_string())
    }
}

impl TargetGroup {
    pub fn pool(&self) -> Pool {
        Pool::TargetGroup { arn: self.arn.clone(), name: self.name.clone(), port: self.port }
    }
}

/// One call that changes a Network Load Balancer, or something of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkChange {
    ModifyListener(NetworkListener),
    DeleteListener(NetworkListener),
    SetAttributes(Attributes),
    SetHealthCheck(TargetGroup, HealthCheck),
    SetTargetGroupAttributes(TargetGroup, Attributes),

    AddTags(Arn, Tags),
    Delete,
}

impl NetworkChange {
    pub fn describe(&self, name: &BalancerName) -> Change {
        let of = |subject: &str, verb, noun| Change::new(verb, noun, Subject::Resource(subject.into()));
        match self {
            Self::ModifyListener(listener) => of(name, Verb::Update, "listener").value(listener),
            Self::DeleteListener(listener) => of(name, Verb::Delete, "listener").old(listener),
            Self::SetAttributes(attributes) => of(name, Verb::Set, "attributes").value(pairs(attributes)),
            Self::SetHealthCheck(group, check) => {
                of(&group.name, Verb::Set, "health check").old(&group.health_check).value(check)
            }
            Self::SetTargetGroupAttributes(group, attributes) => {
                of(&group.name, Verb::Set, "attributes").value(pairs(attributes))
            }

            Self::AddTags(arn, tags) => of(arn, Verb::Add, "tags").value(pairs(tags)),
            Self::Delete => of(name, Verb::Delete, "load balancer"),
        }
    }
}

impl fmt::Display for NetworkListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} to {}", self.protocol, self.port, self.target_group)?;
        for detail in self.certificate.iter().chain(&self.tls_policy) {
            write!(f, ", {detail}")?;
        }
        Ok(())
    }
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, path, interval, healthy_threshold: healthy, unhealthy_threshold: unhealthy, .. } = self;
        write!(f, "{protocol}:{}{}", self.port_name(), path.as_deref().unwrap_or_default())?;
        write!(f, " every {interval}s, healthy after {healthy}, unhealthy after {unhealthy}")
    }
}
