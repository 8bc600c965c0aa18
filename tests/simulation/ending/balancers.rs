//! What the load balancers should be in the end.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{AFTER_A_BACKOFF, AFTER_A_ROUTINE_CHECK, Differences};
use crate::{
    sandbox::ec2::elb::{Resources, network::Listener},
    world::{
        World,
        services::{self, INSIDER, IPV6_INSIDER, IPV6_OUTSIDER, OUTSIDER, ServiceId, annotation},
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
    let nlb = world.nlb_of(id);
    let is_dual_stack = nlb.as_ref().is_some_and(|nlb| nlb.is_dual_stack);
    let (should_be_dual_stack, should_be_open) = (should_be_dual_stack(world, id), should_be_open(world, id));
    let admits_ipv6_insider = is_dual_stack && world.admits_ipv6_insider(id);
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
        let reached = cloud.reached_from(IPV6_INSIDER, &service.balancer, port).unwrap_or_default();
        expect(!admits_ipv6_insider || reached == targets, &format!("reach all targets over IPv6 on port {port}"));
        for outsider in [OUTSIDER].into_iter().chain(is_dual_stack.then_some(IPV6_OUTSIDER)) {
            let is_open = cloud.reached_from(outsider, &service.balancer, port).is_ok();
            expect(should_be_open != Some(!is_open), &format!("have port {port} just as open to {outsider} as asked"));
        }
    }
    expect(should_be_dual_stack != Some(!is_dual_stack), "have the address type that it asks for");
    if let Some(nlb) = nlb.filter(|_| world.manages_nlb_groups) {
        let users_groups =
            nlb.balancer.groups.iter().filter(|id| [OPEN_USER_GROUP, NARROW_USER_GROUP].contains(&&***id));
        let has_its_groups =
            nlb.balancer.groups.len() == 1 && users_groups.cloned().collect::<String>() == world.users_group(id);
        expect(has_its_groups, "have the group that it names, or else a managed one");
    }
}

/// A user's group decides in place of the source ranges. Behind an NLB's open group, the Nodes' rules keep some clients
/// out but not all, so either outcome will do.
fn should_be_open(world: &World, id: ServiceId) -> Option<bool> {
    let is_limited = services::limits_its_clients(world.find_service(id).unwrap());
    match world.users_group(id) {
        OPEN_USER_GROUP if is_limited && world.nlb_of(id).is_some() => None,
        OPEN_USER_GROUP => Some(true),
        NARROW_USER_GROUP => Some(false),
        _ => Some(!is_limited),
    }
}

/// It is `None` where the NLB keeps the address type that it has.
fn should_be_dual_stack(world: &World, id: ServiceId) -> Option<bool> {
    let (stored, nlb) = (world.find_service(id).unwrap(), world.nlb_of(id)?);
    let is_ipv6 =
        |listener: &Listener| world.sites.home().cloud().elb.now.target_groups[&listener.target_group].is_ipv6;
    match annotation(stored, "ip-address-type") {
        _ if world.cannot_limit_ipv6(id) => Some(false),
        _ if nlb.listeners.values().any(is_ipv6) => Some(true),
        "ipv4" => Some(false),
        "dualstack" => should_be_open(world, id).map(|_| true),
        _ => None,
    }
}

/// Its load balancer may lack much, but it must be as narrow as asked, and a port that works must have all targets.
fn compare_refused_service(world: &World, id: ServiceId, stored: &Value, differences: &mut Differences) {
    let Some(balancer) = world.balancer_of(id) else { return };
    let (service, targets) = (&world.services[id], targets(world));
    let cloud = world.sites.home().cloud();
    let may_be_open = !services::limits_its_clients(stored) || balancer.groups.contains(OPEN_USER_GROUP);
    let is_open =
        [OUTSIDER, IPV6_OUTSIDER].iter().any(|client| cloud.reached_from(client, &service.balancer, 80).is_ok());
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
