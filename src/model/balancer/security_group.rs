//! Security groups and their inbound rules.

use std::{collections::BTreeMap, fmt};

use ipnet::Ipv4Net;

use super::{Port, Tags, pairs};
use crate::{
    model::{
        change::{Change, Subject, Verb},
        ids::SecurityGroupId,
    },
    text,
};

/// All groups of a VPC.
pub type SecurityGroups = BTreeMap<SecurityGroupId, SecurityGroup>;
/// Each rule with its description, which may be empty and is no part of its identity.
pub type Rules = BTreeMap<Rule, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityGroup {
    /// Empty until it has been created.
    pub id: SecurityGroupId,
    pub name: String,
    pub description: String,
    pub tags: Tags,
    pub rules: Rules,
}

/// One kind of traffic from one source. EC2 lists the sources of the same traffic together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub traffic: Traffic,
    pub source: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    All,
    Tcp(Port),
    Udp(Port),
    /// ICMP type 3 code 4, without which large packets are lost in silence.
    PathMtu,
    /// What we never ask for, in EC2's words.
    Other {
        protocol: String,
        from: Option<Port>,
        to: Option<Port>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Range(Ipv4Net),
    Group(SecurityGroupId),
    PrefixList(String),
}

impl Rule {
    pub fn from_range(traffic: Traffic, range: Ipv4Net) -> Self {
        Self { traffic, source: Origin::Range(range) }
    }

    pub fn all_from(group: &SecurityGroupId) -> Self {
        Self { traffic: Traffic::All, source: Origin::Group(group.clone()) }
    }
}

/// One call that changes a security group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupChange {
    Authorize(SecurityGroupId, Rules),
    /// One at a time, because a rule that is gone already fails the whole call.
    Revoke(SecurityGroupId, Rule),
    AddTags(SecurityGroupId, Tags),
    Delete(SecurityGroupId),
}

impl GroupChange {
    pub fn group(&self) -> &SecurityGroupId {
        match self {
            Self::Authorize(id, _) | Self::Revoke(id, _) | Self::AddTags(id, _) | Self::Delete(id) => id,
        }
    }

    pub fn describe(&self) -> Change {
        let change = |verb, noun| Change::new(verb, noun, Subject::Resource(self.group().to_string()));
        match self {
            Self::Authorize(_, rules) => change(Verb::Add, "rules").value(text::list(rules.keys())),
            Self::Revoke(_, rule) => change(Verb::Remove, "rule").old(rule).disruptive(true),
            Self::AddTags(_, tags) => change(Verb::Add, "tags").value(pairs(tags)),
            Self::Delete(_) => change(Verb::Delete, "security group"),
        }
    }

    /// Makes `groups` look as they do once this change has succeeded.
    pub fn apply_to(&self, groups: &mut SecurityGroups) {
        let Some(group) = groups.get_mut(self.group()) else { return };
        match self {
            Self::Authorize(_, rules) => {
                for (rule, description) in rules {
                    group.rules.entry(rule.clone()).or_insert_with(|| description.clone());
                }
            }
            Self::Revoke(_, rule) => {
                group.rules.remove(rule);
            }
            Self::AddTags(_, tags) => group.tags.extend(tags.clone()),
            Self::Delete(id) => {
                groups.remove(id);
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.traffic {
            Traffic::All => write!(f, "all traffic")?,
            Traffic::Tcp(port) => write!(f, "tcp {port}")?,
            Traffic::Udp(port) => write!(f, "udp {port}")?,
            Traffic::PathMtu => write!(f, "icmp 3/4")?,
            Traffic::Other { protocol, from, to } => {
                write!(f, "{protocol} {}-{}", from.unwrap_or(-1), to.unwrap_or(-1))?
            }
        }
        match &self.source {
            Origin::Range(range) => write!(f, " from {range}"),
            Origin::Group(id) => write!(f, " from {id}"),
            Origin::PrefixList(id) => write!(f, " from {id}"),
        }
    }
}
