//! The API for Classic Load Balancers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Balancer, Resources, certificate, entries, number_in, page};
use crate::sandbox::ec2::{
    Cloud, Tags,
    actions::Answer,
    vpc::VPC,
    wire::{Query, Refusal, named, refuse},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classic {
    pub balancer: Balancer,
    pub listeners: BTreeMap<i32, Listener>,
    /// The fields of the request that set it.
    pub health_check: Tags,
    pub instances: BTreeSet<String>,
    pub policies: BTreeSet<String>,
    pub listener_policies: BTreeMap<i32, Vec<String>>,
    pub backend_policies: BTreeMap<i32, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub protocol: String,
    pub node_port: i32,
    pub node_protocol: String,
    pub certificate: Option<String>,
}

pub fn dns_name(name: &str) -> String {
    format!("{name}-1234567890.us-west-2.elb.amazonaws.com")
}

impl Resources {
    fn classic(&self, query: &Query) -> Result<(&String, &Classic), Refusal> {
        let name = query.get("LoadBalancerName").or(query.get("LoadBalancerNames.member.1")).unwrap_or_default();
        self.classics.get_key_value(name).map_or_else(|| refuse("LoadBalancerNotFound", name), Ok)
    }

    pub(super) fn read_classic(&self, action: &str, query: &Query, page_size: usize) -> Answer {
        match action {
            "DescribeLoadBalancers" => {
                let classics = named(&self.classics, &query.members("LoadBalancerNames"), "LoadBalancerNotFound")?;
                let all = classics.into_iter().map(|(name, classic)| (name.clone(), classic.describe(name)));
                Ok(page("LoadBalancerDescriptions", all, query, page_size))
            }
            "DescribeLoadBalancerAttributes" => {
                let mut attributes = json!({});
                for (path, value) in &self.classic(query)?.1.balancer.attributes {
                    let (part, field) = path.split_once('.').unwrap();
                    attributes[part][field] = json!(value);
                }
                Ok(json!({ "LoadBalancerAttributes": attributes }))
            }
            "DescribeLoadBalancerPolicies" => {
                let classic = self.classic(query)?.1;
                let wanted = classic.named_policies(query)?;
                let names = classic.policies.iter().filter(|name| wanted.is_empty() || wanted.contains(name));
                Ok(json!({ "PolicyDescriptions": names.map(|name| json!({ "PolicyName": name })).collect::<Value>() }))
            }
            "DescribeTags" => {
                Ok(json!({ "TagDescriptions": [{ "Tags": entries(&self.classic(query)?.1.balancer.tags) }] }))
            }
            _ => refuse("InvalidAction", action),
        }
    }
}

impl Cloud {
    /// A change is made to a copy, so that one which fails leaves no trace.
    pub(super) fn write_classic(&mut self, action: &str, query: &Query) -> Answer {
        match action {
            "CreateLoadBalancer" => return self.create_classic(query),
            "DeleteLoadBalancer" => {
                self.elb.now.classics.remove(query.require("LoadBalancerName")?);
            }
            _ => {
                let (name, classic) = self.elb.now.classic(query)?;
                let (name, mut classic) = (name.clone(), classic.clone());
                self.change_classic(&mut classic, action, query)?;
                self.elb.now.classics.insert(name, classic);
            }
        }
        Ok(json!({}))
    }

    fn create_classic(&mut self, query: &Query) -> Answer {
        let name = query.require("LoadBalancerName")?;
        let mut new = Classic { balancer: self.new_balancer(query, query.members("Subnets"))?, ..Classic::default() };
        new.add_listeners(query)?;
        let defaults = [
            ("CrossZoneLoadBalancing.Enabled", "false"),
            ("AccessLog.Enabled", "false"),
            ("AccessLog.EmitInterval", "60"),
            ("ConnectionDraining.Enabled", "false"),
            ("ConnectionDraining.Timeout", "300"),
            ("ConnectionSettings.IdleTimeout", "60"),
        ];
        new.balancer.attributes = defaults.map(|(key, value)| (key.into(), value.into())).into();
        let Some(first) = new.listeners.values().next() else { return refuse("ValidationError", "no listener") };
        let target = format!("TCP:{}", first.node_port);
        let check = [
            ("Target", &*target),
            ("Interval", "30"),
            ("Timeout", "5"),
            ("HealthyThreshold", "10"),
            ("UnhealthyThreshold", "2"),
        ];
        new.health_check = check.map(|(key, value)| (key.into(), value.into())).into();
        let stored = self.elb.now.classics.entry(name.into()).or_insert_with(|| new.clone());
        if !stored.balancer.is_placed_like(&new.balancer) || stored.listeners != new.listeners {
            return refuse("DuplicateLoadBalancerName", name);
        }
        Ok(json!({ "DNSName": dns_name(name) }))
    }

    fn change_classic(&self, classic: &mut Classic, action: &str, query: &Query) -> Result<(), Refusal> {
        let instances = || query.list("Instances.member", ".InstanceId");
        match action {
            "CreateLoadBalancerListeners" => classic.add_listeners(query)?,
            "DeleteLoadBalancerListeners" => {
                let is_named = |port: &i32| query.members("LoadBalancerPorts").contains(&port.to_string());
                classic.listeners.retain(|port, _| !is_named(port));
                classic.listener_policies.retain(|port, _| !is_named(port));
            }
            "SetLoadBalancerListenerSSLCertificate" => {
                classic.listener(query)?.certificate = certificate(query.get("SSLCertificateId"), true)?;
            }
            "ConfigureHealthCheck" => {
                let check = query.within("HealthCheck");
                let interval = number_in(&check, "Interval", 5..=300)?;
                number_in(&check, "Timeout", 2..=60.min(interval - 1))?;
                number_in(&check, "HealthyThreshold", 2..=10)?;
                number_in(&check, "UnhealthyThreshold", 2..=10)?;
                classic.health_check = check.0.into_iter().collect();
            }
            "ModifyLoadBalancerAttributes" => {
                classic.balancer.attributes.extend(query.within("LoadBalancerAttributes").0)
            }
            "AttachLoadBalancerToSubnets" => classic.balancer.subnets.extend(query.members("Subnets")),
            "DetachLoadBalancerFromSubnets" => {
                classic.balancer.subnets.retain(|id| !query.members("Subnets").contains(id))
            }
            "ApplySecurityGroupsToLoadBalancer" => {
                classic.balancer.groups = query.members("SecurityGroups").into_iter().collect();
                self.check_groups(&classic.balancer.groups)?;
            }
            "CreateLoadBalancerPolicy" => {
                if !classic.policies.insert(query.require("PolicyName")?.into()) {
                    return refuse("DuplicatePolicyName", "the policy exists");
                }
            }
            "SetLoadBalancerPoliciesOfListener" => {
                classic.listener(query)?;
                classic.listener_policies.insert(query.number("LoadBalancerPort")?, classic.named_policies(query)?);
            }
            "SetLoadBalancerPoliciesForBackendServer" => {
                classic.backend_policies.insert(query.number("InstancePort")?, classic.named_policies(query)?);
                classic.backend_policies.retain(|_, names| !names.is_empty());
            }
            "AddTags" => classic.balancer.tags.extend(query.pairs("Tags.member")),
            "RegisterInstancesWithLoadBalancer" => {
                classic.instances = self.with_targets(&classic.instances, instances(), 0, "InvalidInstance")?;
            }
            "DeregisterInstancesFromLoadBalancer" => classic.instances.retain(|id| !instances().contains(id)),
            _ => return refuse("InvalidAction", action),
        }
        self.check_subnets(&classic.balancer.subnets)
    }
}

impl Classic {
    fn add_listeners(&mut self, query: &Query) -> Result<(), Refusal> {
        for fields in query.structs("Listeners.member") {
            let protocol = fields.require("Protocol")?.to_uppercase();
            let listener = Listener {
                certificate: certificate(fields.get("SSLCertificateId"), matches!(&*protocol, "SSL" | "HTTPS"))?,
                protocol,
                node_port: fields.number("InstancePort")?,
                node_protocol: fields.require("InstanceProtocol")?.to_uppercase(),
            };
            if *self.listeners.entry(fields.number("LoadBalancerPort")?).or_insert(listener.clone()) != listener {
                return refuse("DuplicateListener", "the port has another listener");
            }
        }
        Ok(())
    }

    fn listener(&mut self, query: &Query) -> Result<&mut Listener, Refusal> {
        let port = query.number("LoadBalancerPort")?;
        self.listeners.get_mut(&port).map_or_else(|| refuse("ListenerNotFound", port.to_string()), Ok)
    }

    fn named_policies(&self, query: &Query) -> Result<Vec<String>, Refusal> {
        let names = query.members("PolicyNames");
        match names.iter().find(|name| !self.policies.contains(*name)) {
            Some(name) => refuse("PolicyNotFound", name),
            None => Ok(names),
        }
    }

    fn describe(&self, name: &str) -> Value {
        let listener = |(port, listener): (&i32, &Listener)| {
            let fields = json!({
                "LoadBalancerPort": port, "Protocol": listener.protocol, "SSLCertificateId": listener.certificate,
                "InstancePort": listener.node_port, "InstanceProtocol": listener.node_protocol,
            });
            json!({ "Listener": fields, "PolicyNames": self.listener_policies.get(port) })
        };
        let backend = |(port, names)| json!({ "InstancePort": port, "PolicyNames": names });
        json!({
            "LoadBalancerName": name, "DNSName": dns_name(name), "Scheme": self.balancer.scheme(), "VPCId": VPC,
            "Subnets": self.balancer.subnets, "SecurityGroups": self.balancer.groups, "HealthCheck": self.health_check,
            "ListenerDescriptions": self.listeners.iter().map(listener).collect::<Value>(),
            "Instances": self.instances.iter().map(|id| json!({ "InstanceId": id })).collect::<Value>(),
            "Policies": { "OtherPolicies": self.policies },
            "BackendServerDescriptions": self.backend_policies.iter().map(backend).collect::<Value>(),
        })
    }
}
