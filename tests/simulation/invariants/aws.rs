//! The invariants of a write to AWS. Each compares the account before the write with the account after it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::time::Instant;

use crate::{
    sandbox::ec2::vpc::NODE_GROUP,
    world::{
        World,
        services::{self, INSIDER, IPV6_INSIDER, IPV6_OUTSIDER, OUTSIDER, ServiceId},
        sites::{FOREIGN_ROUTES, OPEN_USER_GROUP, OTHER_NODE_GROUP, ROUTE_TABLE, Site},
    },
};

/// A sync can still rest on a version of its Service from this long ago, since the faults can hold up a watch.
const OLDEST_SERVICE: Duration = Duration::from_mins(3);

/// What the invariants need to know of the account before a write.
pub struct Before {
    routes: BTreeMap<String, String>,
    ports: Ports,
    /// The Services that have a load balancer.
    served: BTreeSet<ServiceId>,
    /// The Services whose load balancer has the user's open group. Such a one is served, with a warning.
    opened_by_the_user: BTreeSet<ServiceId>,
    /// The Services whose NLB is dual-stack and has no group. Such a one is open to all of IPv6 until it loses IPv6.
    open_to_ipv6: BTreeSet<ServiceId>,
}

/// The ports of all Services, each by its Service, its number and the family of its clients.
type Ports = BTreeMap<(ServiceId, i32, Family), Port>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Ipv4,
    Ipv6,
}

/// Who gets through one port of a load balancer.
struct Port {
    /// Whether a client that the Service admits reaches the anchor, which is always a target.
    is_working: bool,
    is_open_to_all: bool,
}

impl Before {
    pub fn write(world: &World) -> Self {
        let (mut served, mut opened_by_the_user) = (BTreeSet::new(), BTreeSet::new());
        for (id, balancer) in world.live_services().filter_map(|(id, _)| Some((id, world.balancer_of(id)?))) {
            served.insert(id);
            opened_by_the_user.extend(balancer.groups.contains(OPEN_USER_GROUP).then_some(id));
        }
        let routes = world.sites.home().cloud().tables[ROUTE_TABLE].routes.clone();
        let is_open_to_ipv6 =
            |id: &ServiceId| world.nlb_of(*id).is_some_and(|nlb| nlb.is_dual_stack && nlb.balancer.groups.is_empty());
        let open_to_ipv6 = served.iter().copied().filter(is_open_to_ipv6).collect();
        Self { routes, ports: ports(world), served, opened_by_the_user, open_to_ipv6 }
    }

    pub fn check(&self, world: &mut World) {
        let ports = ports(world);
        let outcome = (self.deletes_no_live_route(world))
            .and_then(|()| touches_no_foreign_instance(world))
            .and_then(|()| touches_no_foreign_resource(world))
            .and_then(|()| self.cuts_no_port(world, &ports))
            .and_then(|()| self.opens_no_port_wider(world, &ports))
            .and_then(|()| self.makes_no_internal_service_public(world));
        if let Err(error) = outcome {
            world.fail(error.to_string());
        }
    }

    fn deletes_no_live_route(&self, world: &World) -> Result<()> {
        let routes = world.sites.home().cloud().tables[ROUTE_TABLE].routes.clone();
        for (cidr, target) in self.routes.iter().filter(|(cidr, target)| routes.get(*cidr) != Some(target)) {
            ensure!(!FOREIGN_ROUTES.contains(&&**cidr), "the route {cidr} of another owner was deleted");
            let holder = world.nodes().find(|node| node.pod_cidrs().contains(cidr));
            let instance = holder.and_then(|node| world.machine_of(&node)).map(|id| world.instance(id));
            let is_live = instance.is_some_and(|found| found.state == "running" && found.interface_id(0) == *target);
            ensure!(!is_live, "the route {cidr} of a live Node was deleted");
        }
        Ok(())
    }

    fn makes_no_internal_service_public(&self, world: &World) -> Result<()> {
        for (id, _) in world.live_services().filter(|(id, _)| !self.served.contains(id)) {
            let service = &world.services[id];
            ensure!(!world.is_stuck_public(id) || is_recent(service.made_internal), "{} is public", service.name);
        }
        Ok(())
    }

    fn cuts_no_port(&self, world: &World, ports: &Ports) -> Result<()> {
        for (key @ &(id, number, family), after) in ports {
            let service = &world.services[id];
            let is_cut = self.ports[key].is_working && !after.is_working;
            let has_dropped_ipv6 = || !world.admits_ipv6_insider(id) || is_recent(service.lacked_ipv6_clients);
            let may_be_cut = service.edited_ports.contains(&number) || (family == Family::Ipv6 && has_dropped_ipv6());
            ensure!(!is_cut || may_be_cut, "the port {number} of {} was cut for {family:?}", service.name);
        }
        Ok(())
    }

    fn opens_no_port_wider(&self, world: &World, ports: &Ports) -> Result<()> {
        for (key @ &(id, number, family), after) in ports {
            let service = &world.services[id];
            // A public load balancer that should be internal still gets its targets back.
            let has_no_ranges = world.find_service(id).is_some_and(|stored| !services::limits_its_clients(stored));
            let may_be_open = world.may_open_to_all(id)
                || (service.has_lost_targets && has_no_ranges)
                || self.opened_by_the_user.contains(&id)
                || (family == Family::Ipv6 && self.open_to_ipv6.contains(&id))
                || is_recent(service.narrowed)
                || is_recent(service.made_internal);
            let is_opened = after.is_open_to_all && !self.ports[key].is_open_to_all;
            ensure!(!is_opened || may_be_open, "the port {number} of {} was opened to all of {family:?}", service.name);
        }
        Ok(())
    }
}

fn touches_no_foreign_instance(world: &World) -> Result<()> {
    let foreign = &world.sites.foreign_instance;
    ensure!(world.sites.home().current(foreign) == *foreign, "the instance of another owner was changed");
    Ok(())
}

/// Only the Node groups may get further rules.
fn touches_no_foreign_resource(world: &World) -> Result<()> {
    let (foreign, now) = (&world.sites.foreign_resources, &world.sites.home().cloud().elb.now);
    for (id, group) in &foreign.groups {
        let mut found = now.groups.get(id).cloned().unwrap_or_default();
        found
            .rules
            .retain(|rule, _| group.rules.contains_key(rule) || ![NODE_GROUP, OTHER_NODE_GROUP].contains(&&**id));
        ensure!(found == *group, "the group {id} has lost a rule of another owner, or was changed");
    }
    let is_intact = foreign.classics.iter().all(|(name, found)| now.classics.get(name) == Some(found))
        && foreign.networks.iter().all(|(name, found)| now.networks.get(name) == Some(found))
        && foreign.target_groups.iter().all(|(name, found)| now.target_groups.get(name) == Some(found));
    ensure!(is_intact, "a load balancer or a target group of another owner was changed");
    Ok(())
}

fn is_recent(edit: Option<Instant>) -> bool {
    edit.is_some_and(|edit| edit.elapsed() < OLDEST_SERVICE)
}

fn ports(world: &World) -> Ports {
    let anchor = world.machines.iter().find(|machine| machine.is_anchor && machine.site == Site::Home);
    let cloud = world.sites.home().cloud();
    let mut ports = BTreeMap::new();
    for (id, stored) in world.live_services() {
        for (number, _) in services::ports(stored) {
            let reached = |client| cloud.reached_from(client, &world.services[id].balancer, number).unwrap_or_default();
            for (family, insider, outsider) in
                [(Family::Ipv4, INSIDER, OUTSIDER), (Family::Ipv6, IPV6_INSIDER, IPV6_OUTSIDER)]
            {
                let is_working = anchor.is_some_and(|anchor| reached(insider).contains(&anchor.instance_id));
                ports.insert((id, number, family), Port { is_working, is_open_to_all: !reached(outsider).is_empty() });
            }
        }
    }
    ports
}
