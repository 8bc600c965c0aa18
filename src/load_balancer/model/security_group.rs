//! Security groups and their inbound rules.

use std::{collections::BTreeMap, fmt};

use ipnet::IpNet;

use super::{Pairs, Port};
use crate::model::{family::Family, ids::SecurityGroupId};

/// The rules of a group. Each has a description, which may be empty and is no part of the rule's identity.
pub type Rules = BTreeMap<Rule, String>;

/// A security group without its rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityGroup {
    /// The group's ID, which is empty until it has been created.
    pub id: SecurityGroupId,
    pub name: String,
    pub description: String,
    pub tags: Pairs,
}

/// One kind of traffic from one source. EC2 lists the sources of the same traffic together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub traffic: Traffic,
    pub source: Source,
}

/// The protocol and the ports of a rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    All,
    Tcp(Port),
    Udp(Port),
    /// The ICMP message that a packet is too big, without which large packets are lost in silence.
    PathMtu,
    /// Traffic that we never ask for, in EC2's words.
    Other {
        protocol: String,
        from: Option<Port>,
        to: Option<Port>,
    },
}

/// Whom a rule lets in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Range(IpNet),
    Group(SecurityGroupId),
    PrefixList(String),
}

impl Traffic {
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Other { protocol, from: Some(from), to: Some(to) }, Self::Tcp(port) | Self::Udp(port)) => {
                let other_protocol = if matches!(other, Self::Tcp(_)) { "tcp" } else { "udp" };
                protocol == other_protocol && (from..=to).contains(&port)
            }
            _ => self == other,
        }
    }
}

impl Rule {
    pub fn from_range(traffic: Traffic, range: IpNet) -> Self {
        Self { traffic, source: Source::Range(range) }
    }

    pub fn all_from(group: &SecurityGroupId) -> Self {
        Self { traffic: Traffic::All, source: Source::Group(group.clone()) }
    }

    pub fn range(&self) -> Option<IpNet> {
        if let Source::Range(range) = self.source { Some(range) } else { None }
    }

    pub fn source_group(&self) -> Option<&SecurityGroupId> {
        if let Source::Group(id) = &self.source { Some(id) } else { None }
    }

    /// The family of its range. A rule from a group or a prefix list has none.
    pub fn family(&self) -> Option<Family> {
        self.range().map(|range| Family::of(range.addr()))
    }

    pub fn is_ipv6(&self) -> bool {
        self.family() == Some(Family::Ipv6)
    }

    /// Whether this rule lets in all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_the_source = match (self.range(), other.range()) {
            (Some(range), Some(other_range)) => range.contains(&other_range),
            _ => self.source == other.source,
        };
        covers_the_source && self.traffic.includes(&other.traffic)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.traffic {
            Traffic::All => write!(f, "all traffic")?,
            Traffic::Tcp(port) => write!(f, "tcp {port}")?,
            Traffic::Udp(port) => write!(f, "udp {port}")?,
            Traffic::PathMtu if self.is_ipv6() => write!(f, "icmpv6 2")?,
            Traffic::PathMtu => write!(f, "icmp 3/4")?,
            Traffic::Other { protocol, from, to } => {
                write!(f, "{protocol} {}-{}", from.unwrap_or(-1), to.unwrap_or(-1))?
            }
        }
        match &self.source {
            Source::Range(range) => write!(f, " from {range}"),
            Source::Group(id) => write!(f, " from {id}"),
            Source::PrefixList(id) => write!(f, " from {id}"),
        }
    }
}
