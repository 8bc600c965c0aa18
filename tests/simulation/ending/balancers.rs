//! What the load balancers should be in the end.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{AFTER_A_BACKOFF, AFTER_A_ROUTINE_CHECK, Differences};
use crate::{
    sandbox::ec2::elb::Resources,
    world::{
        World,
        services::{self, INSIDER, OUTSIDER, ServiceId, annotation},
        sites::{NARROW_USER_GROUP, OPEN_USER_GROUP, Site},
    },
};

pub fn compare(world: &World, differences: &mut Differences) {
    for (id, stored) in world.live_services() {
        if world.is_refused(id) {
            compare_refused_service(world, id, stored, differences);
        } else {
            compare_service(world, id, stored, differences);
        }
    }
    look_for_leftovers(world, differences);
}

fn look_for_leftovers(world: &World, differences: &mut Differences) {
    let resources = world.sites.home().cloud().elb.now.clone();
    for (id, service) in world.services.iter().enumerate().filter(|(_, service)| service.is_withdrawn) {
        let is_released = world.find_service(id).is_none_or(|stored| stored["metadata"]["finalizers"].is_null());
        let is_gone =
            !resources.classics.contains_key(&service.balancer) && !resources.networks.contains_key(&service.balancer);
        differences.expect(is_released, AFTER_A_BACKOFF, &service.name, "have lost its finalizer");
        differences.expect(is_gone, AFTER_A_BACKOFF, &service.name, "have left no load balancer");
    }
    for stored in world.api.all("services").filter(|stored| stored["spec"]["type"] == "ClusterIP") {
        let name = stored["metadata"]["name"].as_str().unwrap();
        differences.expect(stored["metadata"]["finalizers"].is_null(), AFTER_A_BACKOFF, name, "have no finalizer");
    }
    if world.live_services().next().is_none() && !world.services.is_empty() {
        let is_untouched = resources == world.sites.foreign_resources;
        differences.expect(is_untouched, AFTER_A_BACKOFF, &format!("{resources:?}"), "be as at the start");
    }
}

fn compare_service(world: &World, id: ServiceId, stored: &Value, differences: &mut Differences) {
    let service = &world.services[id];
    let targets = targets(world);
    let cloud = world.sites.home().cloud();
    let may_last = if service.was_changed_by_hand { AFTER_A_ROUTINE_CHECK } else { AFTER_A_BACKOFF };
    let mut expect = |holds, expectation: &str| differences.expect(holds, may_last, &service.name, expectation);

    expect(stored["status"]["loadBalancer"]["ingress"][0]["hostname"].is_string(), "have a hostname");
    let has_tls = !annotation(stored, "ssl-cert").is_empty();
    let ports = services::ports(stored);
    let wanted: BTreeSet<_> =
        ports.iter().map(|&(port, node_port)| (port, node_port, has_tls && port == 443)).collect();
    let found = listeners(&cloud.elb.now, &service.balancer);
    expect(found == wanted, &format!("have the listeners {wanted:?}, and not {found:?}"));
    for (port, _) in ports {
        let reached = cloud.reached_from(INSIDER, &service.balancer, port).unwrap_or_default();
        expect(reached == targets, &format!("reach {targets:?} on port {port}, and not {reached:?}"));
        let is_open_to_all = cloud.reached_from(OUTSIDER, &service.balancer, port).is_ok();
        expect(is_open_to_all == asks_to_be_open(stored), &format!("have port {port} just as open as asked"));
    }
}

/// A user's group decides in place of the source ranges.
fn asks_to_be_open(stored: &Value) -> bool {
    match annotation(stored, "security-groups") {
        OPEN_USER_GROUP => true,
        NARROW_USER_GROUP => false,
        _ => !services::limits_its_clients(stored),
    }
}

/// Its load balancer may lack much, but it must be as narrow as asked, and a port that works must have all targets.
fn compare_refused_service(world: &World, id: ServiceId, stored: &Value, differences: &mut Differences) {
    let Some(balancer) = world.balancer_of(id) else { return };
    let (service, targets) = (&world.services[id], targets(world));
    let cloud = world.sites.home().cloud();
    let may_be_open = !services::limits_its_clients(stored) || balancer.groups.contains(OPEN_USER_GROUP);
    let is_open = cloud.reached_from(OUTSIDER, &service.balancer, 80).is_ok();
    differences.expect(may_be_open || !is_open, AFTER_A_BACKOFF, &service.name, "be narrowed, although it is refused");
    if let Ok(reached) = cloud.reached_from(INSIDER, &service.balancer, 80) {
        let may_last = if service.was_changed_by_hand { AFTER_A_ROUTINE_CHECK } else { AFTER_A_BACKOFF };
        differences.expect(
            reached == targets,
            may_last,
            &service.name,
            &format!("reach {targets:?}, and not {reached:?}"),
        );
    }
}

/// The running instances of the home site's Nodes.
fn targets(world: &World) -> BTreeSet<String> {
    let is_target = |id: &usize| {
        let stays = world.node_is(*id, |node| node.0["metadata"]["deletionTimestamp"].is_null());
        stays && world.machines[*id].site == Site::Home && world.instance(*id).state == "running"
    };
    (0..world.machines.len()).filter(is_target).map(|id| world.machines[id].instance_id.clone()).collect()
}

/// Each listener as its port, its nodePort, and whether it has a certificate.
fn listeners(resources: &Resources, balancer: &str) -> BTreeSet<(i32, i32, bool)> {
    let mut found = BTreeSet::new();
    for (&port, listener) in resources.classics.get(balancer).iter().flat_map(|classic| &classic.listeners) {
        found.insert((port, listener.node_port, listener.certificate.is_some()));
    }
    for (&port, listener) in resources.networks.get(balancer).iter().flat_map(|network| &network.listeners) {
        found.insert((port, resources.target_groups[&listener.target_group].port, listener.certificate.is_some()));
    }
    found
}
