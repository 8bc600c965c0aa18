//! What we know of a Node that has no providerID, to find its instance by.

use std::net::IpAddr;

use super::{
    ids::{ClusterId, NodeName, Region, VpcId},
    instance::Instance,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    pub name: NodeName,
    /// The kubelet's `--node-ip`.
    pub ip: Option<IpAddr>,
}

/// Where the cluster's instances are. Private names and addresses repeat outside it.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: ClusterId,
    pub region: Region,
    pub vpc: Option<VpcId>,
}

fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

impl Search {
    /// Values for the `private-dns-name` filter: the name as it is, under EC2's own domain, and under any other.
    pub fn dns_patterns(&self, region: &Region) -> [String; 3] {
        let domain =
            if &**region == "us-east-1" { "ec2.internal".into() } else { format!("{region}.compute.internal") };
        let host = host(&self.name);
        [self.name.to_string(), format!("{host}.{domain}"), format!("{host}.*")]
    }

    pub fn matches_name(&self, instance: &Instance) -> bool {
        instance.private_dns.as_deref().is_some_and(|dns| host(dns).eq_ignore_ascii_case(host(&self.name)))
    }

    pub fn matches_ip(&self, instance: &Instance) -> bool {
        self.ip.is_some_and(|ip| instance.has_private_ip(ip))
    }
}
