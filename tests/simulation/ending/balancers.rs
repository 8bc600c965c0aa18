//! What the load balancers should be in the end.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{AFTER_A_BACKOFF, AFTER_A_ROUTINE_CHECK, Differences};
use crate::{
    invariants::balancers::BalancerInvariant::{EveryServiceServed, NothingLeftBehind},
    sandbox::ec2::elb::Resources,
    world::{
        World,
        services::{self, INSIDER, OUTSIDER, ServiceId, UNREADABLE_INTERVAL, annotation},
        sites::{Site, Sites},
    },
};

pub fn compare(world: &World, differences: &mut Differences) {
    for (id, stored) in world.live_services() {
        if annotation(stored, "healthcheck-interval") != UNREADABLE_INTERVAL {
            differences.add_breaches(EveryServiceServed, |found| compare_service(world, id, stored, found));
        }
    }
    differences.add_breaches(NothingLeftBehind, |found| look_for_leftovers(world, found));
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
    if world.live_services().next().is_none() && !world.services.is_empty() {
        let untouched = Sites::lay_out().home().cloud().elb.now.clone();
        differences.expect(resources == untouched, AFTER_A_BACKOFF, &format!("{resources:?}"), "be as at the start");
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
        expect(is_open_to_all == services::admits_outsider(stored), &format!("have port {port} just as open as asked"));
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
