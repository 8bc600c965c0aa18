//! Load balancers as AWS has them, and the changes that we make to them.
//!
//! A `classic` one forwards to instances that are registered with it. A `network` one has a target group for that
//! behind each listener. Either sits in a `subnet` of each zone, and reaches the Nodes through their `security_group`.

pub mod classic;
pub mod network;
pub mod security_group;
pub mod subnet;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use ipnet::Ipv4Net;
use tokio::time::Instant;

use self::subnet::Subnet;
use crate::{
    model::ids::{Arn, BalancerName, SecurityGroupId, SubnetId, TargetGroupName},
    text,
};

pub type Port = i32;
pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum BalancerKind {
    #[strum(serialize = "Classic Load Balancer")]
    Classic,
    #[strum(serialize = "Network Load Balancer")]
    Network,
}

/// What a listener, a target or a health check speaks. Each API takes some of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum Protocol {
    Tcp,
    Udp,
    Tls,
    Ssl,
    Http,
    Https,
    /// One that we never ask for, such as `TCP_UDP`.
    #[default]
    Other,
}

impl Protocol {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// How far behind its changes AWS's listings may be. AWS gives no bound, so the operator can set one.
#[derive(Clone, Copy, Debug)]
pub struct ListingLag(pub Duration);

impl ListingLag {
    /// Whether a listing that began `at` that time shows what was `done`.
    pub fn shows(self, done: Option<Instant>, at: Instant) -> bool {
        done.is_none_or(|done| at.saturating_duration_since(done) >= self.0)
    }
}

/// What load balancers of both kinds have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Balancer {
    pub name: BalancerName,
    pub dns_name: String,
    pub is_internal: bool,

    pub subnets: BTreeSet<SubnetId>,
    pub groups: BTreeSet<SecurityGroupId>,
}

impl Balancer {
    /// Those of the subnets that it is in, out of `all`.
    pub fn ranges(&self, all: &[Subnet]) -> impl Iterator<Item = Ipv4Net> {
        all.iter().filter(|subnet| self.subnets.contains(&subnet.id)).filter_map(|subnet| subnet.range)
    }
}

/// What instances are registered with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Classic(BalancerName),
    TargetGroup { arn: Arn, name: TargetGroupName, port: Port },
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => name.fmt(f),
            Self::TargetGroup { name, .. } => name.fmt(f),
        }
    }
}

/// Whether `current` has every one of the `wanted` tags or attributes. It may have more.
pub fn includes(current: &BTreeMap<String, String>, wanted: &BTreeMap<String, String>) -> bool {
    wanted.iter().all(|(key, value)| current.get(key) == Some(value))
}

/// "a=1, b=2".
pub fn pairs(map: &BTreeMap<String, String>) -> String {
    text::list(map.iter().map(|(key, value)| format!("{key}={value}")))
}

/// AWS may give a certificate's ARN back in another letter case.
pub fn is_same_certificate(a: Option<&str>, b: Option<&str>) -> bool {
    a.unwrap_or_default().eq_ignore_ascii_case(b.unwrap_or_default())
}
