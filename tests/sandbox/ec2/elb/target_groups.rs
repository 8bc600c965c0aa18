//! Version 2 of the API: target groups and their targets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Resources, entries,
    network::{self, ARN, name_in, wanted_names},
    page,
};
use crate::sandbox::ec2::{
    Cloud, Tags,
    actions::Answer,
    wire::{Query, Refusal, named, refuse},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetGroup {
    pub port: i32,
    pub protocol: String,
    pub is_ipv6: bool,
    pub check: HealthCheck,
    pub attributes: Tags,
    pub tags: Tags,
    pub targets: BTreeSet<String>,
    /// The targets that were deregistered. They stay in the listing.
    pub draining: BTreeSet<String>,
    /// The deleted load balancer that last forwarded to it. AWS does not say how soon the listing forgets that.
    pub former_user: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HealthCheck {
    pub protocol: String,
    /// A number or `traffic-port`.
    pub port: String,
    pub path: Option<String>,
    pub interval: i32,
    pub healthy_threshold: i32,
    pub unhealthy_threshold: i32,
}

impl HealthCheck {
    fn default_of_aws() -> Self {
        Self {
            protocol: "TCP".into(),
            port: "traffic-port".into(),
            path: None,
            interval: 30,
            healthy_threshold: 5,
            unhealthy_threshold: 2,
        }
    }
}

pub(super) fn arn(name: &str) -> String {
    format!("{ARN}:targetgroup/{name}/1")
}

impl Resources {
    pub(super) fn target_group(&mut self, arn: &str) -> Result<&mut TargetGroup, Refusal> {
        self.target_groups.get_mut(name_in(arn)).map_or_else(|| refuse("TargetGroupNotFound", arn), Ok)
    }

    /// The names of the load balancers that forward to the group of that name.
    pub(super) fn users_of(&self, group: &str) -> impl Iterator<Item = &String> {
        let forwards =
            move |network: &network::Network| network.listeners.values().any(|listener| listener.target_group == group);
        self.networks.iter().filter(move |(_, network)| forwards(network)).map(|(name, _)| name)
    }

    /// How many targets the other groups of this group's load balancer have.
    fn targets_beside(&self, group: &str) -> usize {
        let listeners = self.users_of(group).flat_map(|name| self.networks[name].listeners.values());
        let others: BTreeSet<_> =
            listeners.map(|listener| &listener.target_group).filter(|other| *other != group).collect();
        others.into_iter().map(|other| self.target_groups[other].targets.len()).sum()
    }

    fn describe_target_group(&self, name: &str) -> Value {
        let TargetGroup { port, protocol, is_ipv6, check, former_user, .. } = &self.target_groups[name];
        json!({
            "TargetGroupName": name, "TargetGroupArn": arn(name), "VpcId": "vpc-1", "TargetType": "instance",
            "Port": port, "Protocol": protocol, "IpAddressType": if *is_ipv6 { "ipv6" } else { "ipv4" },
            "HealthCheckProtocol": check.protocol, "HealthCheckPort": check.port, "HealthCheckPath": check.path,
            "HealthCheckIntervalSeconds": check.interval,
            "HealthyThresholdCount": check.healthy_threshold, "UnhealthyThresholdCount": check.unhealthy_threshold,
            "LoadBalancerArns":
                self.users_of(name).chain(former_user).map(|user| network::arn(user)).collect::<Value>(),
        })
    }

    pub(super) fn read_target_groups(&mut self, action: &str, query: &Query, page_size: usize) -> Answer {
        match action {
            "DescribeTargetGroups" => {
                let wanted = wanted_names(query, "TargetGroupArns");
                let mut groups = named(&self.target_groups, &wanted, "TargetGroupNotFound")?;
                if let Some(balancer) = query.get("LoadBalancerArn").map(name_in) {
                    named(&self.networks, &[balancer], "LoadBalancerNotFound")?;
                    groups.retain(|name, _| self.users_of(name).any(|user| user == balancer));
                }
                let all = groups.into_keys().map(|name| (name.clone(), self.describe_target_group(name)));
                Ok(page("TargetGroups", all, query, page_size))
            }
            "DescribeTargetGroupAttributes" => {
                Ok(json!({ "Attributes": entries(&self.target_group(query.require("TargetGroupArn")?)?.attributes) }))
            }
            "DescribeTargetHealth" => {
                let group = self.target_group(query.require("TargetGroupArn")?)?;
                let describe = |id: &String| {
                    let state = if group.targets.contains(id) { "healthy" } else { "draining" };
                    json!({ "Target": { "Id": id, "Port": group.port }, "TargetHealth": { "State": state } })
                };
                let targets: Value = group.targets.union(&group.draining).map(describe).collect();
                Ok(json!({ "TargetHealthDescriptions": targets }))
            }
            _ => refuse("InvalidAction", action),
        }
    }
}

impl Cloud {
    pub(super) fn write_target_groups(&mut self, action: &str, query: &Query) -> Answer {
        if action == "CreateTargetGroup" {
            return self.create_target_group(query);
        }
        let arn = query.require("TargetGroupArn")?;
        let name = name_in(arn);
        let mut group = self.elb.now.target_group(arn)?.clone();
        let targets = query.list("Targets.member", ".Id");
        match action {
            "DeleteTargetGroup" => {
                if self.elb.recent().any(|resources| resources.users_of(name).next().is_some()) {
                    return refuse("ResourceInUse", format!("Target group '{arn}' is currently in use by a listener"));
                }
                self.elb.now.target_groups.remove(name);
                return Ok(json!({}));
            }
            "ModifyTargetGroup" => {
                let check = health_check(query, &group.check)?;
                let is_alike = (&check.protocol, check.interval) == (&group.check.protocol, group.check.interval);
                if self.elb.has_fixed_health_checks && !is_alike {
                    return refuse("InvalidConfigurationRequest", "the protocol and the interval cannot change");
                }
                group.check = check;
            }
            "ModifyTargetGroupAttributes" => group.attributes.extend(query.pairs("Attributes.member")),
            "RegisterTargets" => {
                let lacks_ipv6 =
                    |id: &&String| self.instances.get(*id).is_some_and(|found| found.interfaces[0].ipv6.is_empty());
                if let Some(id) = targets.iter().find(lacks_ipv6).filter(|_| group.is_ipv6) {
                    return refuse("InvalidTarget", format!("'{id}' has no primary IPv6 address"));
                }
                let elsewhere = self.elb.now.targets_beside(name);
                group.targets = self.with_targets(&group.targets, targets, elsewhere, "InvalidTarget")?;
            }
            "DeregisterTargets" => group.draining.extend(group.targets.extract_if(.., |id| targets.contains(id))),
            _ => return refuse("InvalidAction", action),
        }
        self.elb.now.target_groups.insert(name.into(), group);
        Ok(json!({}))
    }

    /// A repeat gives the existing group, with its targets.
    fn create_target_group(&mut self, query: &Query) -> Answer {
        let name = query.require("Name")?;
        let attributes = [("preserve_client_ip.enabled", "true"), ("proxy_protocol_v2.enabled", "false")];
        let new = TargetGroup {
            port: query.number("Port")?,
            protocol: query.require("Protocol")?.into(),
            is_ipv6: query.get("IpAddressType") == Some("ipv6"),
            check: health_check(query, &HealthCheck::default_of_aws())?,
            attributes: attributes.map(|(key, value)| (key.into(), value.into())).into(),
            tags: query.pairs("Tags.member"),
            ..TargetGroup::default()
        };
        let stored = self.elb.now.target_groups.entry(name.into()).or_insert_with(|| new.clone());
        if (stored.port, &stored.protocol, stored.is_ipv6, &stored.check)
            != (new.port, &new.protocol, new.is_ipv6, &new.check)
        {
            return refuse("DuplicateTargetGroupName", name);
        }
        Ok(json!({ "TargetGroups": [self.elb.now.describe_target_group(name)] }))
    }
}

/// The check that the request asks for. What it leaves out is as in `present`.
fn health_check(query: &Query, present: &HealthCheck) -> Result<HealthCheck, Refusal> {
    let protocol = query.get("HealthCheckProtocol").unwrap_or(&present.protocol);
    let kept_path = present.path.clone().filter(|_| protocol != "TCP");
    let check = HealthCheck {
        protocol: protocol.into(),
        port: query.get("HealthCheckPort").unwrap_or(&present.port).into(),
        path: query.get("HealthCheckPath").map(Into::into).or(kept_path),
        interval: query.number_or("HealthCheckIntervalSeconds", present.interval)?,
        healthy_threshold: query.number_or("HealthyThresholdCount", present.healthy_threshold)?,
        unhealthy_threshold: query.number_or("UnhealthyThresholdCount", present.unhealthy_threshold)?,
    };
    let thresholds = [check.healthy_threshold, check.unhealthy_threshold];
    if !(5..=300).contains(&check.interval) || thresholds.iter().any(|count| !(2..=10).contains(count)) {
        return refuse("ValidationError", "the interval or a threshold is out of range");
    }
    let default_timeout = if check.protocol == "HTTP" { 6 } else { 10 };
    if query.number("HealthCheckTimeoutSeconds").unwrap_or(default_timeout) > check.interval {
        refuse("ValidationError", "the interval must be greater than the timeout")
    } else if check.protocol == "TCP" && check.path.is_some() {
        refuse("ValidationError", "a TCP check has no path")
    } else {
        Ok(check)
    }
}
