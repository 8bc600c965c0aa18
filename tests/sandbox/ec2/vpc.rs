//! Subnets and security groups, with EC2's limits and errors.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde_json::{Value, json};

use super::{
    Cloud, Ec2, RouteTable, Tags,
    actions::{Answer, matches, tag_set, tag_values},
    cluster_tags,
    elb::Resources,
    wire::{Query, Refusal, named, refuse},
};

/// The VPC that has all subnets and load balancers.
pub const VPC: &str = "vpc-1";
/// The group that every instance is launched with.
pub const NODE_GROUP: &str = "sg-nodes";

#[derive(Clone, Debug)]
pub struct Subnet {
    pub zone: String,
    pub range: Ipv4Net,
    pub ipv6_range: Option<Ipv6Net>,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub description: String,
    pub tags: Tags,
    /// Each with its description.
    pub rules: BTreeMap<Rule, String>,
    /// True if it was made in another VPC, and is only associated with ours.
    pub is_from_another_vpc: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    /// `-1` is all, and has no ports.
    pub protocol: String,
    pub ports: Option<(i32, i32)>,
    /// A CIDR or a group's ID.
    pub source: String,
}

impl Group {
    fn vpc(&self) -> &'static str {
        if self.is_from_another_vpc { "vpc-2" } else { VPC }
    }
}

impl Rule {
    pub fn all_from(group: &str) -> Self {
        Self { protocol: "-1".into(), ports: None, source: group.into() }
    }

    pub fn tcp(port: i32, source: &str) -> Self {
        Self { protocol: "tcp".into(), ports: Some((port, port)), source: source.into() }
    }

    /// `source` is a group's ID, or a range of which all must get in.
    pub fn admits(&self, protocol: &str, port: i32, source: &str) -> bool {
        let takes_source = || match (self.source.parse::<IpNet>(), source.parse::<IpNet>()) {
            (Ok(allowed), Ok(range)) => allowed.contains(&range),
            _ => self.source == source,
        };
        let takes_port = self.ports.is_none_or(|(from, to)| self.protocol == protocol && (from..=to).contains(&port));
        takes_port && takes_source()
    }
}

impl Ec2 {
    /// A public subnet in each zone, and the Nodes' group.
    pub fn lay_out_vpc(&self) {
        self.add_subnet("subnet-a", "us-west-2a", cluster_tags());
        self.add_subnet("subnet-b", "us-west-2b", cluster_tags());
        self.add_group(NODE_GROUP, cluster_tags(), [Rule::all_from(NODE_GROUP)]);
    }

    /// It is public.
    pub fn add_subnet(&self, id: &str, zone: &str, tags: Tags) {
        let mut cloud = self.cloud();
        let range = format!("10.0.{}.0/20", cloud.subnets.len() * 16).parse().unwrap();
        cloud.subnets.insert(id.into(), Subnet { zone: zone.into(), range, ipv6_range: None, tags });
        let routes = [("0.0.0.0/0".into(), "igw-1".into())].into();
        let table = cloud.tables.entry("rtb-public".into()).or_insert(RouteTable { routes, ..RouteTable::default() });
        table.subnets.push(id.into());
    }

    /// Gives each subnet an IPv6 block.
    pub fn add_ipv6_blocks(&self) {
        for (number, subnet) in self.cloud().subnets.values_mut().enumerate() {
            subnet.ipv6_range = format!("2001:db8:a:{number:x}::/64").parse().ok();
        }
    }

    pub fn add_group(&self, id: &str, tags: Tags, rules: impl IntoIterator<Item = Rule>) {
        let rules = rules.into_iter().map(|rule| (rule, String::new())).collect();
        let group = Group { name: id.into(), description: "made by hand".into(), tags, rules, ..Group::default() };
        self.cloud().elb.now.groups.insert(id.into(), group);
    }

    pub fn rules_of(&self, group: &str) -> BTreeSet<Rule> {
        self.cloud().elb.now.groups[group].rules.keys().cloned().collect()
    }
}

impl Resources {
    fn group(&mut self, id: &str) -> Result<&mut Group, Refusal> {
        self.groups.get_mut(id).map_or_else(|| refuse("InvalidGroup.NotFound", id), Ok)
    }

    /// The groups that load balancers have attached.
    pub(super) fn attached_groups(&self) -> impl Iterator<Item = &String> {
        let of_classics = self.classics.values().flat_map(|classic| &classic.balancer.groups);
        of_classics.chain(self.networks.values().flat_map(|network| &network.balancer.groups))
    }
}

impl Cloud {
    pub(super) fn describe_subnets(&self, query: &Query) -> Answer {
        let subnets = named(&self.subnets, &query.list("SubnetId", ""), "InvalidSubnetID.NotFound")?;
        let subnets = filtered(subnets, query, |filter, id, subnet| match filter {
            "subnet-id" => Some(vec![id]),
            "vpc-id" => Some(vec![VPC]),
            "availability-zone" => Some(vec![&subnet.zone]),
            _ => tag_values(&subnet.tags, filter),
        })?;
        let describe = |(id, subnet): (&String, &Subnet)| {
            let block = |range| json!({ "ipv6CidrBlock": range, "ipv6CidrBlockState": { "state": "associated" } });
            json!({
                "ipv6CidrBlockAssociationSet": subnet.ipv6_range.iter().map(block).collect::<Value>(),
                "subnetId": id, "vpcId": VPC, "availabilityZone": subnet.zone, "cidrBlock": subnet.range,
                "tagSet": tag_set(&subnet.tags),
            })
        };
        // Not in the order of the IDs or the zones, which EC2 does not promise.
        Ok(json!({ "subnetSet": subnets.into_iter().rev().map(describe).collect::<Value>() }))
    }

    pub(super) fn describe_groups(&self, query: &Query) -> Answer {
        let groups = named(&self.elb.listed().groups, &query.list("GroupId", ""), "InvalidGroup.NotFound")?;
        let groups = filtered(groups, query, |filter, id, group| match filter {
            "group-id" => Some(vec![id]),
            "group-name" => Some(vec![&group.name]),
            "vpc-id" => Some(vec![group.vpc()]),
            "ip-permission.group-id" => Some(group.rules.keys().map(|rule| rule.source.as_str()).collect()),
            "ip-permission.protocol" => Some(group.rules.keys().map(|rule| rule.protocol.as_str()).collect()),
            _ => tag_values(&group.tags, filter),
        })?;
        let describe = |(id, group): (&String, &Group)| {
            json!({
                "groupId": id, "groupName": group.name, "groupDescription": group.description,
                "vpcId": group.vpc(), "tagSet": tag_set(&group.tags), "ipPermissions": merged_permissions(group),
            })
        };
        Ok(json!({ "securityGroupInfo": groups.into_iter().map(describe).collect::<Value>() }))
    }

    pub(super) fn create_group(&mut self, query: &Query) -> Answer {
        let name = query.require("GroupName")?;
        if self.elb.now.groups.values().any(|group| group.name == name) {
            return refuse("InvalidGroup.Duplicate", name);
        }
        let id = format!("sg-{:017x}", self.calls.len());
        let group = Group {
            name: name.into(),
            description: query.require("GroupDescription")?.into(),
            tags: query.pairs("TagSpecification.1.Tag"),
            ..Group::default()
        };
        self.elb.now.groups.insert(id.clone(), group);
        Ok(json!({ "groupId": id }))
    }

    pub(super) fn delete_group(&mut self, query: &Query) -> Answer {
        let id = query.require("GroupId")?;
        self.elb.now.group(id)?;
        let others = self.elb.now.groups.iter().filter(|(other, _)| *other != id);
        let is_a_source = others.flat_map(|(_, group)| group.rules.keys()).any(|rule| rule.source == id);
        let is_on_a_balancer = self.elb.recent().flat_map(Resources::attached_groups).any(|group| group == id);
        let is_on_an_instance = self.instances.values().flat_map(|instance| &instance.groups).any(|group| group == id);
        if is_a_source || is_on_a_balancer || is_on_an_instance {
            return refuse("DependencyViolation", format!("resource {id} has a dependent object"));
        }
        self.elb.now.groups.remove(id);
        Ok(json!({ "return": true }))
    }

    /// One bad rule fails all.
    pub(super) fn authorize(&mut self, query: &Query) -> Answer {
        let rules = permissions(query)?;
        for (rule, _) in rules.iter().filter(|(rule, _)| rule.source.starts_with("sg-")) {
            self.elb.now.group(&rule.source)?;
        }
        let group = self.elb.now.group(query.require("GroupId")?)?;
        if rules.iter().any(|(rule, _)| group.rules.contains_key(rule)) {
            return refuse("InvalidPermission.Duplicate", "the specified rule already exists");
        }
        // The quota is for each family, and a rule from a group counts for both.
        let all = || group.rules.keys().chain(rules.iter().map(|(rule, _)| rule));
        let count_without = |sign: char| all().filter(|rule| !rule.source.contains(sign)).count();
        if count_without(':').max(count_without('.')) > self.elb.rules_per_group {
            return refuse("RulesPerSecurityGroupLimitExceeded", "the group is full");
        }
        group.rules.extend(rules);
        Ok(json!({ "return": true }))
    }

    pub(super) fn revoke(&mut self, query: &Query) -> Answer {
        let rules = permissions(query)?;
        let group = self.elb.now.group(query.require("GroupId")?)?;
        if rules.iter().any(|(rule, _)| !group.rules.contains_key(rule)) {
            return refuse("InvalidPermission.NotFound", "the specified rule does not exist");
        }
        for (rule, _) in rules {
            group.rules.remove(&rule);
        }
        Ok(json!({ "return": true }))
    }

    pub(super) fn tag_group(&mut self, query: &Query) -> Answer {
        self.elb.now.group(query.require("ResourceId.1")?)?.tags.extend(query.pairs("Tag"));
        Ok(json!({ "return": true }))
    }
}

/// The objects that pass the request's filters. `values` gives what a filter compares with, if EC2 has that filter.
fn filtered<'a, T>(
    mut objects: BTreeMap<&'a String, &'a T>,
    query: &Query,
    values: impl Fn(&str, &'a str, &'a T) -> Option<Vec<&'a str>>,
) -> Result<BTreeMap<&'a String, &'a T>, Refusal> {
    for (filter, patterns) in query.filters() {
        if objects.iter().any(|(id, object)| values(&filter, id, object).is_none()) {
            return refuse("InvalidParameterValue", filter);
        }
        objects.retain(|id, object| values(&filter, id, object).is_some_and(|values| matches(values, &patterns)));
    }
    Ok(objects)
}

/// One entry for all sources of the same traffic.
fn merged_permissions(group: &Group) -> Value {
    let rules = Vec::from_iter(&group.rules);
    let entry = |same: &[(&Rule, &String)]| {
        let sources = |key: &str, sign: &str| -> Value {
            let wanted = same.iter().filter(|(rule, _)| rule.source.contains(sign));
            wanted.map(|(rule, description)| json!({ key: rule.source, "description": description })).collect()
        };
        let Rule { protocol, ports, .. } = same[0].0;
        json!({
            "ipProtocol": protocol, "fromPort": ports.map(|(from, _)| from), "toPort": ports.map(|(_, to)| to),
            "ipRanges": sources("cidrIp", "."), "ipv6Ranges": sources("cidrIpv6", ":"),
            "groups": sources("groupId", "sg-"),
        })
    };
    rules.chunk_by(|(a, _), (b, _)| (&a.protocol, a.ports) == (&b.protocol, b.ports)).map(entry).collect()
}

/// The rules of a request, each with its description.
fn permissions(query: &Query) -> Result<Vec<(Rule, String)>, Refusal> {
    let mut rules = Vec::new();
    for permission in query.structs("IpPermissions") {
        let protocol = permission.require("IpProtocol")?;
        let ports = match protocol {
            "-1" => None,
            "tcp" | "udp" | "icmp" | "icmpv6" => Some((permission.number("FromPort")?, permission.number("ToPort")?)),
            _ => return refuse("InvalidParameterValue", format!("invalid protocol {protocol}")),
        };
        for entry in ["IpRanges", "Ipv6Ranges", "Groups"].into_iter().flat_map(|name| permission.structs(name)) {
            let source = match entry.get("CidrIp") {
                Some(range) if range.parse::<Ipv4Net>().is_err() => return refuse("InvalidParameterValue", range),
                Some(range) => range,
                None => entry.get("CidrIpv6").map_or_else(|| entry.require("GroupId"), Ok)?,
            };
            let rule = Rule { protocol: protocol.into(), ports, source: source.into() };
            rules.push((rule, entry.get("Description").unwrap_or_default().into()));
        }
    }
    Ok(rules)
}
