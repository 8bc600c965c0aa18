//! Version 2 of the API: Network Load Balancers and their listeners.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Balancer, Resources, certificate, entries, page, target_groups};
use crate::sandbox::ec2::{
    Cloud, Tags,
    actions::Answer,
    vpc::VPC,
    wire::{Query, Refusal, named, refuse},
};

pub(super) const ARN: &str = "arn:aws:elasticloadbalancing:us-west-2:111122223333";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub balancer: Balancer,
    pub state: &'static str,
    pub is_dual_stack: bool,
    /// The Elastic IP in each subnet.
    pub allocations: BTreeMap<String, String>,
    pub listeners: BTreeMap<i32, Listener>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub protocol: String,
    pub certificate: Option<String>,
    pub tls_policy: Option<String>,
    /// Its name.
    pub target_group: String,
    pub tags: Tags,
}

pub fn dns_name(name: &str) -> String {
    format!("{name}-0123456789abcdef.elb.us-west-2.amazonaws.com")
}

pub(super) fn arn(name: &str) -> String {
    format!("{ARN}:loadbalancer/net/{name}/1")
}

/// Every ARN here ends in a name and a number, which for a listener is its port.
pub(super) fn name_in(arn: &str) -> &str {
    arn.rsplit('/').nth(1).unwrap_or_default()
}

/// The names that a listing is limited to, by `Names` or by the list of ARNs under that key.
pub(super) fn wanted_names(query: &Query, arns: &str) -> Vec<String> {
    let by_arn = query.members(arns).into_iter().map(|arn| name_in(&arn).to_owned());
    by_arn.chain(query.members("Names")).collect()
}

fn port_in(arn: &str) -> i32 {
    arn.rsplit('/').next().and_then(|port| port.parse().ok()).unwrap_or_default()
}

impl Resources {
    fn network(&mut self, arn: &str) -> Result<&mut Network, Refusal> {
        self.networks.get_mut(name_in(arn)).map_or_else(|| refuse("LoadBalancerNotFound", arn), Ok)
    }

    fn listener(&mut self, arn: &str) -> Result<&mut Listener, Refusal> {
        let found = self.network(arn).ok().and_then(|network| network.listeners.get_mut(&port_in(arn)));
        found.map_or_else(|| refuse("ListenerNotFound", arn), Ok)
    }

    fn tags_of(&mut self, query: &Query) -> Result<&mut Tags, Refusal> {
        Ok(match query.require("ResourceArns.member.1")? {
            arn if arn.contains(":listener/") => &mut self.listener(arn)?.tags,
            arn if arn.contains(":targetgroup/") => &mut self.target_group(arn)?.tags,
            arn => &mut self.network(arn)?.balancer.tags,
        })
    }

    /// The listener that a request describes, for the load balancer of that name.
    fn requested_listener(&mut self, balancer: &str, query: &Query) -> Result<Listener, Refusal> {
        let protocol = query.require("Protocol")?;
        let group_arn = query.require("DefaultActions.member.1.TargetGroupArn")?;
        if !matches!(
            (protocol, &*self.target_group(group_arn)?.protocol),
            ("TCP" | "TLS", "TCP") | ("TLS", "TLS") | ("UDP", "UDP")
        ) {
            return refuse("IncompatibleProtocols", protocol);
        }
        let is_dual_stack = self.networks.get(balancer).is_some_and(|network| network.is_dual_stack);
        if (self.target_group(group_arn)?.is_ipv6 && !is_dual_stack) || (protocol == "UDP" && is_dual_stack) {
            return refuse("InvalidConfigurationRequest", "the load balancer has the wrong address type for this");
        }
        if self.users_of(name_in(group_arn)).any(|user| user != balancer) {
            return refuse("TargetGroupAssociationLimit", group_arn);
        }
        let is_tls = protocol == "TLS";
        Ok(Listener {
            protocol: protocol.into(),
            certificate: certificate(query.get("Certificates.member.1.CertificateArn"), is_tls)?,
            tls_policy: is_tls.then(|| query.get("SslPolicy").unwrap_or("ELBSecurityPolicy-2016-08").into()),
            target_group: name_in(group_arn).into(),
            tags: query.pairs("Tags.member"),
        })
    }
}

impl Cloud {
    pub(super) fn read_network(&self, action: &str, query: &Query) -> Answer {
        let Resources { networks, target_groups, .. } = self.elb.listed();
        let mut listed =
            Resources { networks: networks.clone(), target_groups: target_groups.clone(), ..Resources::default() };
        match action {
            "DescribeLoadBalancers" => {
                let networks = named(networks, &wanted_names(query, "LoadBalancerArns"), "LoadBalancerNotFound")?;
                let all = networks.into_iter().map(|(name, network)| (name.clone(), network.describe(name)));
                Ok(page("LoadBalancers", all, query, self.elb.page_size))
            }
            "DescribeListeners" => {
                let arn = query.require("LoadBalancerArn")?;
                let listeners = listed.network(arn)?.listeners.iter();
                let all =
                    listeners.map(|(&port, listener)| (format!("{port:05}"), listener.describe(name_in(arn), port)));
                Ok(page("Listeners", all, query, self.elb.page_size))
            }
            "DescribeLoadBalancerAttributes" => {
                let network = listed.network(query.require("LoadBalancerArn")?)?;
                Ok(json!({ "Attributes": entries(&network.balancer.attributes) }))
            }
            "DescribeTags" => Ok(json!({ "TagDescriptions": [{ "Tags": entries(listed.tags_of(query)?) }] })),
            _ => listed.read_target_groups(action, query, self.elb.page_size),
        }
    }

    pub(super) fn write_network(&mut self, action: &str, query: &Query) -> Answer {
        let now = &mut self.elb.now;
        match action {
            "CreateLoadBalancer" => return self.create_network(query),
            "SetSecurityGroups" => return self.set_groups(query),
            "SetIpAddressType" => return self.set_address_type(query),
            "DeleteLoadBalancer" => {
                let name = name_in(query.require("LoadBalancerArn")?);
                for listener in now.networks.remove(name).into_iter().flat_map(|gone| gone.listeners.into_values()) {
                    now.target_groups.get_mut(&listener.target_group).unwrap().former_user = Some(name.into());
                }
            }
            "ModifyLoadBalancerAttributes" => {
                now.network(query.require("LoadBalancerArn")?)?
                    .balancer
                    .attributes
                    .extend(query.pairs("Attributes.member"));
            }
            "CreateListener" => {
                let arn = query.require("LoadBalancerArn")?;
                let new = now.requested_listener(name_in(arn), query)?;
                let port = query.number("Port")?;
                if *now.network(arn)?.listeners.entry(port).or_insert(new.clone()) != new {
                    return refuse("DuplicateListener", "the port has another listener");
                }
                return Ok(json!({ "Listeners": [new.describe(name_in(arn), port)] }));
            }
            "ModifyListener" => {
                let arn = query.require("ListenerArn")?;
                let new = now.requested_listener(name_in(arn), query)?;
                let listener = now.listener(arn)?;
                *listener = Listener { tags: listener.tags.clone(), ..new };
            }
            "DeleteListener" => {
                let arn = query.require("ListenerArn")?;
                now.listener(arn)?;
                now.network(arn)?.listeners.remove(&port_in(arn));
            }
            "AddTags" => now.tags_of(query)?.extend(query.pairs("Tags.member")),
            _ => return self.write_target_groups(action, query),
        }
        Ok(json!({}))
    }

    fn set_groups(&mut self, query: &Query) -> Answer {
        let groups: BTreeSet<String> = query.members("SecurityGroups").into_iter().collect();
        self.check_groups(&groups)?;
        let balancer = &mut self.elb.now.network(query.require("LoadBalancerArn")?)?.balancer;
        if balancer.groups.is_empty() || groups.is_empty() {
            return refuse("InvalidConfigurationRequest", "whether there are groups is fixed at creation");
        }
        balancer.groups = groups;
        Ok(json!({}))
    }

    fn set_address_type(&mut self, query: &Query) -> Answer {
        let arn = query.require("LoadBalancerArn")?;
        let network = self.elb.now.network(arn)?.clone();
        let is_dual_stack = self.asks_for_dual_stack(query, &network.balancer)?;
        let stands_in_the_way = |listener: &Listener| {
            if is_dual_stack {
                listener.protocol == "UDP"
            } else {
                self.elb.now.target_groups[&listener.target_group].is_ipv6
            }
        };
        if network.listeners.values().any(stands_in_the_way) {
            return refuse("InvalidConfigurationRequest", "a listener needs the present address type");
        }
        self.elb.now.network(arn)?.is_dual_stack = is_dual_stack;
        Ok(json!({}))
    }

    fn asks_for_dual_stack(&self, query: &Query, balancer: &Balancer) -> Result<bool, Refusal> {
        let is_dual_stack = query.get("IpAddressType") == Some("dualstack");
        match balancer.subnets.iter().find(|id| is_dual_stack && self.subnets[*id].ipv6_range.is_none()) {
            Some(id) => refuse("ValidationError", format!("{id} has no IPv6 block")),
            None => Ok(is_dual_stack),
        }
    }

    fn create_network(&mut self, query: &Query) -> Answer {
        let name = query.require("Name")?;
        let subnets = [query.list("SubnetMappings.member", ".SubnetId"), query.members("Subnets")].concat();
        let mut balancer = self.new_balancer(query, subnets)?;
        let attributes = ["load_balancing.cross_zone.enabled", "access_logs.s3.enabled", "deletion_protection.enabled"];
        balancer.attributes = attributes.map(|key| (key.into(), "false".into())).into();
        let mut allocations = BTreeMap::new();
        for mapping in query.structs("SubnetMappings.member") {
            match mapping.get("AllocationId") {
                Some(id) if !id.starts_with("eipalloc-") => return refuse("AllocationIdNotFound", id),
                Some(id) => allocations.insert(mapping.require("SubnetId")?.into(), id.into()),
                None => None,
            };
        }
        let is_dual_stack = self.asks_for_dual_stack(query, &balancer)?;
        let new = Network {
            balancer: balancer.clone(),
            state: "provisioning",
            is_dual_stack,
            allocations,
            listeners: BTreeMap::new(),
        };
        let stored = self.elb.now.networks.entry(name.into()).or_insert(new);
        if !stored.balancer.is_placed_like(&balancer) || stored.is_dual_stack != is_dual_stack {
            return refuse("DuplicateLoadBalancerName", name);
        }
        Ok(json!({ "LoadBalancers": [stored.describe(name)] }))
    }
}

impl Network {
    fn describe(&self, name: &str) -> Value {
        let zone = |subnet: &String| {
            let address = json!({ "AllocationId": self.allocations.get(subnet) });
            json!({ "SubnetId": subnet, "LoadBalancerAddresses": [address] })
        };
        json!({
            "LoadBalancerName": name, "LoadBalancerArn": arn(name), "DNSName": dns_name(name), "Type": "network",
            "Scheme": self.balancer.scheme(), "State": { "Code": self.state }, "SecurityGroups": self.balancer.groups,
            "IpAddressType": if self.is_dual_stack { "dualstack" } else { "ipv4" }, "VpcId": VPC,
            "AvailabilityZones": self.balancer.subnets.iter().map(zone).collect::<Value>(),
        })
    }
}

impl Listener {
    fn describe(&self, balancer: &str, port: i32) -> Value {
        json!({
            "ListenerArn": format!("{ARN}:listener/net/{balancer}/{port}"), "Port": port, "Protocol": self.protocol,
            "SslPolicy": self.tls_policy,
            "Certificates": self.certificate.as_ref().map(|arn| [json!({ "CertificateArn": arn })]),
            "DefaultActions": [{ "Type": "forward", "TargetGroupArn": target_groups::arn(&self.target_group) }],
        })
    }
}
