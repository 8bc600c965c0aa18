//! What we know of a Node that has no providerID, to find its instance by.

use std::net::IpAddr;

use super::{
    ids::{ClusterId, NodeName, Region, VpcId},
    instance::Instance,
};

/// What the instance of a Node without a providerID is looked for by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Search {
    pub name: NodeName,
    /// The kubelet's `--node-ip`.
    pub ip: Option<IpAddr>,
}

/// How well an instance fits a Node. The fields are compared in this order, and the default is no match at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MatchQuality {
    pub has_id: bool,
    pub has_whole_name: bool,
    pub has_host_name: bool,
    pub has_ip: bool,
}

impl MatchQuality {
    pub const BY_ID: Self = Self { has_id: true, has_whole_name: false, has_host_name: false, has_ip: false };
}

/// Where the cluster's instances are. Private names and addresses repeat outside it.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    pub region: Region,
    pub vpc: Option<VpcId>,
}

/// A DNS name without its domain.
pub fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// The domain of EC2's own names for the instances of a region.
fn ec2_domain(region: &Region) -> String {
    if &**region == "us-east-1" { "ec2.internal".into() } else { format!("{region}.compute.internal") }
}

impl Search {
    /// Values for the `private-dns-name` filter: the name as it is, under EC2's own domain, and under any other.
    pub fn dns_patterns(&self, region: &Region) -> [String; 3] {
        let host = host(&self.name);
        [self.name.to_string(), format!("{host}.{}", ec2_domain(region)), format!("{host}.*")]
    }

    /// Whether the Node's name is one that EC2 gives in this region.
    pub fn points_to(&self, region: &Region) -> bool {
        self.name.split_once('.').is_some_and(|(_, domain)| domain == ec2_domain(region))
    }

    pub fn quality_of(&self, instance: &Instance) -> MatchQuality {
        MatchQuality {
            has_id: false,
            has_whole_name: instance.private_dns.as_deref() == Some(&self.name),
            has_host_name: self.matches_name(instance),
            has_ip: self.matches_ip(instance),
        }
    }

    pub fn matches_name(&self, instance: &Instance) -> bool {
        instance.private_dns.as_deref().is_some_and(|dns| host(dns).eq_ignore_ascii_case(host(&self.name)))
    }

    pub fn matches_ip(&self, instance: &Instance) -> bool {
        self.ip.is_some_and(|ip| instance.has_private_ip(ip))
    }
}
