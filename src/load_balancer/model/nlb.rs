//! A Network Load Balancer, its listeners and their target groups.

use std::{collections::BTreeSet, fmt};

use super::{Balancer, Pool, Port, Protocol};
use crate::model::{
    family::Family,
    ids::{Arn, BalancerName, SubnetId, TargetGroupName, VpcId},
};

/// A Network Load Balancer as its listing shows it, which is without its listeners.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nlb {
    pub balancer: Balancer,
    pub arn: Arn,
    /// True if clients can connect over IPv6 as well as over IPv4.
    pub is_dual_stack: bool,
    /// AWS's reason, if AWS could not set the load balancer up.
    pub failure: Option<String>,
    /// The IDs of the NLB's Elastic IPs, and its private addresses.
    pub addresses: BTreeSet<String>,
}

/// Where a new NLB goes in one zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetMapping {
    pub subnet: SubnetId,
    pub allocation: Option<String>,
    pub private_address: Option<String>,
}

/// One port of an NLB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NlbListener {
    /// The listener's own ARN, which is empty until it has been created.
    pub arn: Arn,
    pub port: Port,
    pub protocol: Protocol,
    pub certificate: Option<String>,
    /// The name of the TLS policy. `None` leaves the choice to AWS.
    pub tls_policy: Option<String>,
    pub target_group: Arn,
}

/// The targets behind a listener, and their health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetGroup {
    /// The group's own ARN, which is empty until it has been created.
    pub arn: Arn,
    pub name: TargetGroupName,
    pub vpc: VpcId,
    pub port: Port,
    pub protocol: Protocol,
    /// The family in which the NLB reaches the targets. It cannot change.
    pub family: Family,
    /// Whether the targets are instances, and not IP addresses or the like.
    pub holds_instances: bool,
    pub health_check: HealthCheck,
    /// The seconds that a check may take. `None` leaves that to AWS.
    pub check_timeout: Option<i32>,
    /// The load balancer that forwards to the group. AWS allows only one.
    pub balancer: Option<BalancerName>,
}

/// The fields of a target group's health check that a Service decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub protocol: Protocol,
    /// The port to probe. `None` stands for the port that the traffic goes to.
    pub port: Option<Port>,
    /// The path to probe. Only an HTTP or HTTPS check has one.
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
        Pool::TargetGroup { arn: self.arn.clone(), name: self.name.clone(), port: self.port, family: self.family }
    }

    /// The port on the targets that its health check connects to.
    pub fn checked_port(&self) -> Port {
        self.health_check.port.unwrap_or(self.port)
    }
}

impl fmt::Display for NlbListener {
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
