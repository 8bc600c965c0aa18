//! Services, and load balancers as AWS has them, with the changes that we make to either.

pub mod clb;
pub mod nlb;
pub mod security_group;
pub mod service;
pub mod subnet;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{
    model::{
        family::Family,
        ids::{Arn, BalancerName, SecurityGroupId, SubnetId, TargetGroupName},
    },
    text,
};

/// A port number, in the type that both AWS and Kubernetes use.
pub type Port = i32;
/// Tags or attributes, by their keys.
pub type Pairs = BTreeMap<String, String>;

/// The two kinds of load balancer that a Service can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum BalancerKind {
    #[strum(serialize = "Classic Load Balancer")]
    Clb,
    #[strum(serialize = "Network Load Balancer")]
    Nlb,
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
    /// A protocol that we never ask for, such as `TCP_UDP`.
    #[default]
    Other,
}

impl Protocol {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// What load balancers of every type have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Balancer {
    pub name: BalancerName,
    pub dns_name: String,
    pub is_internal: bool,
    pub subnets: BTreeSet<SubnetId>,
    pub groups: BTreeSet<SecurityGroupId>,
}

/// What instances are registered with: a CLB itself, or one target group of an NLB.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Clb(BalancerName),
    TargetGroup { arn: Arn, name: TargetGroupName, port: Port, family: Family },
}

/// Something in ELB that has tags, and unless it is a listener also attributes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Clb(BalancerName),
    Nlb(Arn),
    Listener(Arn),
    TargetGroup(Arn),
}

/// The two sets of pairs that a [`Resource`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PairKind {
    Attributes,
    Tags,
}

impl Pool {
    /// The family in which the load balancer reaches the members.
    pub fn family(&self) -> Family {
        match self {
            Self::Clb(_) => Family::Ipv4,
            Self::TargetGroup { family, .. } => *family,
        }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clb(name) => name.fmt(f),
            Self::TargetGroup { name, .. } => name.fmt(f),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clb(name) => name.fmt(f),
            Self::Nlb(arn) | Self::Listener(arn) | Self::TargetGroup(arn) => arn.fmt(f),
        }
    }
}

/// The `wanted` pairs that `current` lacks, or has with another value.
pub fn differing(current: &Pairs, wanted: &Pairs) -> Pairs {
    let differs = |(key, value): &(String, String)| current.get(key) != Some(value);
    wanted.clone().into_iter().filter(differs).collect()
}

/// Writes pairs as "a=1, b=2".
pub fn show_pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    text::list(pairs.into_iter().map(|(key, value)| format!("{key}={value}")))
}

/// Whether two ARNs name the same certificate. AWS may give one back in another letter case.
pub fn is_same_certificate(a: Option<&str>, b: Option<&str>) -> bool {
    a.unwrap_or_default().eq_ignore_ascii_case(b.unwrap_or_default())
}
