//! Services of type LoadBalancer, as their owners create, edit and delete them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    World,
    neighbour::hostile_annotations,
    sites::{NARROW_USER_GROUP, OPEN_USER_GROUP, OTHER_NODE_GROUP},
};
use crate::sandbox::ec2::{
    elb::{Balancer, network::Network},
    vpc::NODE_GROUP,
};

const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";
/// A client that every source range here admits, and one that none of them does.
pub const INSIDER: &str = "192.0.2.1/32";
pub const OUTSIDER: &str = "198.51.100.1/32";
/// A client that the [`IPV6_SOURCE_RANGE`] admits, and one that it does not.
pub const IPV6_INSIDER: &str = "2001:db8:1::1/128";
pub const IPV6_OUTSIDER: &str = "2001:db8:2::1/128";
pub const IPV6_SOURCE_RANGE: &str = "2001:db8:1::/48";
pub const SOURCE_RANGES: [&str; 2] = ["192.0.2.0/24", "192.0.0.0/16"];
/// A health check's interval that no Service can have.
pub const UNREADABLE_INTERVAL: &str = "often";

/// The position of a Service in the world's list.
pub type ServiceId = usize;

/// What the invariants need to know of a Service's past.
pub struct Service {
    pub name: String,
    /// The name of its load balancer.
    pub balancer: String,
    uid: String,
    /// The ports that have been edited or removed, and so may be closed for a while.
    pub edited_ports: BTreeSet<i32>,
    /// When it last stopped asking for a public load balancer that is open to all.
    pub narrowed: Option<Instant>,
    /// When it last stopped asking for a public load balancer.
    pub made_internal: Option<Instant>,
    /// When it was last edited while it had no claim to IPv6 clients.
    pub lacked_ipv6_clients: Option<Instant>,
    /// True once it has been deleted, or has stopped being of type LoadBalancer.
    pub is_withdrawn: bool,
    /// True if somebody has changed its load balancer in AWS, which only a routine check can find.
    pub was_changed_by_hand: bool,
    /// True if that change has taken its targets out.
    pub has_lost_targets: bool,
}

/// The value of the annotation whose key ends in `suffix`, or an empty text.
pub fn annotation<'a>(service: &'a Value, suffix: &str) -> &'a str {
    service["metadata"]["annotations"][format!("{PREFIX}{suffix}")].as_str().unwrap_or_default()
}

/// Each port with its nodePort.
pub fn ports(service: &Value) -> Vec<(i32, i32)> {
    let number = |value: &Value| i32::try_from(value.as_i64().unwrap()).unwrap();
    let ports = service["spec"]["ports"].as_array().unwrap();
    ports.iter().map(|port| (number(&port["port"]), number(&port["nodePort"]))).collect()
}

pub fn wants_internal(service: &Value) -> bool {
    annotation(service, "internal") == "true" || annotation(service, "scheme") == "internal"
}

pub fn limits_its_clients(service: &Value) -> bool {
    !service["spec"]["loadBalancerSourceRanges"].is_null()
}

fn prefixed(annotations: &[(&str, &str)]) -> Value {
    Value::Object(annotations.iter().map(|(suffix, value)| (format!("{PREFIX}{suffix}"), json!(value))).collect())
}

impl World {
    /// Creates a Service with the ports 80 and 443. The keys of `annotations` lack their prefix.
    pub fn create_service(&mut self, annotations: &[(&str, &str)], source_ranges: &[&str]) -> ServiceId {
        self.create_service_in(&["IPv4"], annotations, source_ranges)
    }

    /// Creates a Service with these address `families`, the primary one first.
    pub fn create_service_in(
        &mut self,
        families: &[&str],
        annotations: &[(&str, &str)],
        source_ranges: &[&str],
    ) -> ServiceId {
        let name = format!("web-{}", self.services.len());
        let service = json!({
            "metadata": { "name": name, "annotations": prefixed(annotations) },
            "spec": {
                "type": "LoadBalancer",
                "ipFamilies": families,
                "ports": [self.new_port(80), self.new_port(443)],
                "loadBalancerSourceRanges": source_ranges,
            },
        });
        let uid = self.kubectl("POST", SERVICES, service).unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
        let balancer = format!("a{:.31}", uid.replace('-', ""));
        self.trace
            .step(format_args!("{name} is created as {balancer}: {families:?}, {annotations:?}, {source_ranges:?}"));
        self.services.push(Service {
            name,
            balancer,
            uid,
            edited_ports: BTreeSet::new(),
            narrowed: None,
            made_internal: None,
            lacked_ipv6_clients: None,
            is_withdrawn: false,
            was_changed_by_hand: false,
            has_lost_targets: false,
        });
        self.services.len() - 1
    }

    /// The Service as it is stored, unless it is gone.
    pub fn find_service(&self, id: ServiceId) -> Option<&Value> {
        let Service { name, uid, .. } = &self.services[id];
        self.api
            .get("services", "default", name)
            .map(|service| &**service)
            .filter(|found| found["metadata"]["uid"] == **uid)
    }

    /// The Services that want a load balancer, each with its stored object.
    pub fn live_services(&self) -> impl Iterator<Item = (ServiceId, &Value)> {
        let live = (0..self.services.len()).filter(|&id| !self.services[id].is_withdrawn);
        live.map(|id| (id, self.find_service(id).unwrap()))
    }

    pub fn edit_service(&mut self, id: ServiceId, patch: Value) {
        self.trace.step(format_args!("{} is edited: {patch}", self.services[id].name));
        let (was_open, was_internal) = (self.may_open_to_all(id), wants_internal(self.find_service(id).unwrap()));
        if !self.admits_ipv6_insider(id) {
            self.services[id].lacked_ipv6_clients = Some(Instant::now());
        }
        let edited = self.kubectl("PATCH", &format!("{SERVICES}/{}", self.services[id].name), patch).unwrap();
        if was_open && !self.may_open_to_all(id) {
            self.services[id].narrowed = Some(Instant::now());
        }
        if !was_internal && wants_internal(&edited) {
            self.services[id].made_internal = Some(Instant::now());
        }
    }

    /// The Service's load balancer of either kind.
    pub fn balancer_of(&self, id: ServiceId) -> Option<Balancer> {
        let (resources, name) = (&self.sites.home().cloud().elb.now, &self.services[id].balancer);
        let of_classic = resources.classics.get(name).map(|classic| classic.balancer.clone());
        of_classic.or_else(|| resources.networks.get(name).map(|network| network.balancer.clone()))
    }

    pub fn nlb_of(&self, id: ServiceId) -> Option<Network> {
        self.sites.home().cloud().elb.now.networks.get(&self.services[id].balancer).cloned()
    }

    /// The user's group that the Service names, if its load balancer is to have that.
    pub fn users_group(&self, id: ServiceId) -> &str {
        let stored = self.find_service(id).unwrap();
        let is_ignored = annotation(stored, "type") == "nlb" && !self.manages_nlb_groups;
        if is_ignored { "" } else { annotation(stored, "security-groups") }
    }

    /// Whether the Service limits its clients while its NLB has no group that could hold IPv6 clients to that.
    pub fn cannot_limit_ipv6(&self, id: ServiceId) -> bool {
        limits_its_clients(self.find_service(id).unwrap())
            && self.nlb_of(id).is_some_and(|nlb| nlb.balancer.groups.is_empty())
    }

    /// Whether the [`IPV6_INSIDER`] is to get through, for as long as the Service's NLB is dual-stack.
    pub fn admits_ipv6_insider(&self, id: ServiceId) -> bool {
        let stored = self.find_service(id).unwrap();
        let ranges = stored["spec"]["loadBalancerSourceRanges"].as_array();
        ranges.is_none_or(|ranges| ranges.contains(&json!(IPV6_SOURCE_RANGE)))
            && annotation(stored, "ip-address-type") != "ipv4"
            && self.users_group(id) != NARROW_USER_GROUP
            && !self.cannot_limit_ipv6(id)
    }

    /// Whether the Service asks to be internal, although its load balancer is public.
    pub fn is_stuck_public(&self, id: ServiceId) -> bool {
        wants_internal(self.find_service(id).unwrap()) && self.balancer_of(id).is_some_and(|found| !found.is_internal)
    }

    /// Whether a write may open the Service's load balancer to the [`OUTSIDER`].
    pub fn may_open_to_all(&self, id: ServiceId) -> bool {
        !limits_its_clients(self.find_service(id).unwrap()) && !self.is_stuck_public(id)
    }

    /// Whether the Service asks for something that it cannot have, so that no edit but a narrowing is applied.
    pub fn is_refused(&self, id: ServiceId) -> bool {
        let stored = self.find_service(id).unwrap();
        let cannot_get_its_group =
            self.users_group(id) != annotation(stored, "security-groups") && self.nlb_of(id).is_none();
        let would_open_wider = self.users_group(id) == OPEN_USER_GROUP
            && limits_its_clients(stored)
            && self.balancer_of(id).is_none_or(|found| !found.groups.contains(OPEN_USER_GROUP));
        would_open_wider
            || cannot_get_its_group
            || self.is_stuck_public(id)
            || annotation(stored, "healthcheck-interval") == UNREADABLE_INTERVAL
    }

    pub fn annotate_with_hostility(&mut self, id: ServiceId) {
        self.edit_service(id, json!({ "metadata": { "annotations": hostile_annotations() } }));
    }

    /// Creates a ClusterIP Service that has our finalizer, and so gets a cleanup.
    pub fn create_hostile_service(&mut self) {
        let name = format!("hostile-{}", self.new_node_port());
        self.trace.step(format_args!("{name} is created"));
        let finalizers = ["service.kubernetes.io/load-balancer-cleanup"];
        let metadata = json!({ "name": name, "finalizers": finalizers, "annotations": hostile_annotations() });
        self.kubectl("POST", SERVICES, json!({ "metadata": metadata, "spec": { "type": "ClusterIP" } })).unwrap();
    }

    pub fn annotate(&mut self, id: ServiceId, annotations: &[(&str, &str)]) {
        self.edit_service(id, json!({ "metadata": { "annotations": prefixed(annotations) } }));
    }

    pub fn set_source_ranges(&mut self, id: ServiceId, ranges: &[&str]) {
        self.edit_service(id, json!({ "spec": { "loadBalancerSourceRanges": ranges } }));
    }

    pub fn set_local_traffic_policy(&mut self, id: ServiceId, is_local: bool) {
        let health_port = is_local.then(|| self.new_node_port());
        let policy = if is_local { "Local" } else { "Cluster" };
        self.edit_service(
            id,
            json!({ "spec": { "externalTrafficPolicy": policy, "healthCheckNodePort": health_port } }),
        );
    }

    /// Removes the port, and with `adds_it_again` gives it a new nodePort.
    pub fn replace_port(&mut self, id: ServiceId, port: i32, adds_it_again: bool) {
        self.services[id].edited_ports.insert(port);
        let mut ports = self.find_service(id).unwrap()["spec"]["ports"].as_array().unwrap().clone();
        ports.retain(|other| other["port"] != port);
        if adds_it_again {
            ports.push(self.new_port(port));
        }
        self.edit_service(id, json!({ "spec": { "ports": ports } }));
    }

    /// Sets the certificate of port 443. An empty one is none.
    pub fn set_certificate(&mut self, id: ServiceId, arn: &str) {
        self.services[id].edited_ports.insert(443);
        self.annotate(id, &[("ssl-ports", "443"), ("ssl-cert", arn)]);
    }

    pub fn delete_service(&mut self, id: ServiceId) {
        self.services[id].is_withdrawn = true;
        self.trace.step(format_args!("{} is deleted", self.services[id].name));
        self.kubectl("DELETE", &format!("{SERVICES}/{}", self.services[id].name), Value::Null).unwrap();
    }

    /// Makes it a ClusterIP Service. `kubectl replace` does so without the finalizer and the annotations.
    pub fn make_cluster_ip(&mut self, id: ServiceId, by_replacing: bool) {
        self.services[id].is_withdrawn = true;
        let metadata = if by_replacing { json!({ "finalizers": null, "annotations": null }) } else { json!({}) };
        self.edit_service(id, json!({ "metadata": metadata, "spec": { "type": "ClusterIP" } }));
    }

    /// Somebody takes every target out of the Service's load balancer, in AWS's console.
    pub fn remove_targets_by_hand(&mut self, id: ServiceId) {
        let service = &mut self.services[id];
        service.was_changed_by_hand = true;
        service.has_lost_targets = true;
        self.trace.step(format_args!("somebody removes the targets of {}", service.name));
        let resources = &mut self.sites.home().cloud().elb.now;
        if let Some(classic) = resources.classics.get_mut(&service.balancer) {
            classic.instances.clear();
        }
        for listener in resources.networks.get(&service.balancer).iter().flat_map(|network| network.listeners.values())
        {
            resources.target_groups.get_mut(&listener.target_group).unwrap().targets.clear();
        }
    }

    /// A tool that owns the Node groups revokes every rule that it has not made.
    pub fn wipe_node_groups_by_hand(&mut self) {
        self.trace.step("somebody revokes the load balancers' rules");
        self.services.iter_mut().for_each(|service| service.was_changed_by_hand = true);
        for id in [NODE_GROUP, OTHER_NODE_GROUP] {
            self.sites.home().cloud().elb.now.groups.insert(id.into(), self.sites.foreign_resources.groups[id].clone());
        }
    }

    /// Somebody deletes the listener of port 443, in AWS's console.
    pub fn delete_listener_by_hand(&mut self, id: ServiceId) {
        let service = &mut self.services[id];
        service.was_changed_by_hand = true;
        self.trace.step(format_args!("somebody deletes a listener of {}", service.name));
        let resources = &mut self.sites.home().cloud().elb.now;
        resources.classics.get_mut(&service.balancer).map(|classic| classic.listeners.remove(&443));
        resources.networks.get_mut(&service.balancer).map(|network| network.listeners.remove(&443));
    }

    fn new_port(&mut self, port: i32) -> Value {
        json!({ "name": format!("p{port}"), "protocol": "TCP", "port": port, "nodePort": self.new_node_port() })
    }

    fn new_node_port(&mut self) -> u16 {
        self.node_ports_given += 1;
        30_000 + self.node_ports_given
    }
}
