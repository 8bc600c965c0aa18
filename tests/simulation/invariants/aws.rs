//! The invariants of a write to AWS. Each compares the account before the write with the account after it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};

use super::balancers::BalancerInvariant;
use crate::{
    sandbox::ec2::{
        elb::Resources,
        vpc::{NODE_GROUP, Rule},
    },
    world::{
        World,
        services::{self, INSIDER, OUTSIDER, ServiceId, annotation},
        sites::{CONTROL_PLANE_GROUP, FOREIGN_ROUTES, ROUTE_TABLE, Site, USER_GROUPS},
    },
};

/// A sync can still rest on a version of its Service from this long ago, since the faults can hold up a watch.
const OLDEST_SERVICE: Duration = Duration::from_mins(3);

/// What the invariants need to know of the account before a write.
pub struct Before {
    routes: BTreeMap<String, String>,
    ports: Ports,
    resources: Resources,
}

/// The ports of all Services, each by its Service and its number.
type Ports = BTreeMap<(ServiceId, i32), Port>;

/// Who gets through one port of a load balancer.
struct Port {
    /// Whether a client that the Service admits reaches the anchor, which is always a target.
    is_working: bool,
    is_open_to_all: bool,
}

impl Before {
    pub fn write(world: &World) -> Self {
        let ports = ports(world);
        let cloud = world.sites.home().cloud();
        Self { routes: cloud.tables[ROUTE_TABLE].routes.clone(), ports, resources: cloud.elb.now.clone() }
    }

    pub fn check(&self, world: &mut World) {
        let for_nodes = self.deletes_no_live_route(world).and_then(|()| touches_no_foreign_instance(world));
        if let Err(error) = for_nodes {
            world.fail(error.to_string());
        }
        let ports = ports(world);
        for (invariant, outcome) in [
            (BalancerInvariant::NothingForeignTouched, self.touches_no_foreign_group(world)),
            (BalancerInvariant::NoPortCut, self.cuts_no_port(world, &ports)),
            (BalancerInvariant::NoneWiderThanAsked, self.opens_no_port_wider(world, &ports)),
            (BalancerInvariant::NoneWiderThanAsked, makes_no_internal_service_public(world)),
        ] {
            if let Err(error) = outcome {
                world.breach(invariant, error.to_string());
            }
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

    fn touches_no_foreign_group(&self, world: &World) -> Result<()> {
        let after = &world.sites.home().cloud().elb.now;
        for id in USER_GROUPS.into_iter().chain([CONTROL_PLANE_GROUP]) {
            ensure!(
                after.groups.get(id) == self.resources.groups.get(id),
                "the group {id} of another owner was changed"
            );
        }
        for source in [NODE_GROUP, CONTROL_PLANE_GROUP] {
            let stands = after.groups[NODE_GROUP].rules.contains_key(&Rule::all_from(source));
            ensure!(stands, "the rule of another owner, from {source}, was revoked");
        }
        Ok(())
    }

    fn cuts_no_port(&self, world: &World, ports: &Ports) -> Result<()> {
        for (&(id, number), after) in ports {
            let service = &world.services[id];
            let is_cut = self.ports[&(id, number)].is_working && !after.is_working;
            ensure!(!is_cut || service.edited_ports.contains(&number), "the port {number} of {} was cut", service.name);
        }
        Ok(())
    }

    fn opens_no_port_wider(&self, world: &World, ports: &Ports) -> Result<()> {
        for (&(id, number), after) in ports {
            let service = &world.services[id];
            let may_be_open = services::admits_outsider(world.find_service(id).unwrap())
                || service.narrowed.is_some_and(|narrowed| narrowed.elapsed() < OLDEST_SERVICE);
            let is_opened = after.is_open_to_all && !self.ports[&(id, number)].is_open_to_all;
            ensure!(!is_opened || may_be_open, "the port {number} of {} was opened to all", service.name);
        }
        Ok(())
    }
}

fn touches_no_foreign_instance(world: &World) -> Result<()> {
    let foreign = &world.sites.foreign_instance;
    ensure!(world.sites.home().current(foreign) == *foreign, "the instance of another owner was changed");
    Ok(())
}

fn makes_no_internal_service_public(world: &World) -> Result<()> {
    let resources = &world.sites.home().cloud().elb.now;
    for (id, stored) in world.live_services() {
        let name = &world.services[id].balancer;
        let classic = resources.classics.get(name).map(|classic| &classic.balancer);
        let balancer = classic.or(resources.networks.get(name).map(|network| &network.balancer));
        let wants_internal = annotation(stored, "internal") == "true" || annotation(stored, "scheme") == "internal";
        let is_public = balancer.is_some_and(|balancer| !balancer.is_internal);
        ensure!(!(wants_internal && is_public), "{} is public", world.services[id].name);
    }
    Ok(())
}

fn ports(world: &World) -> Ports {
    let anchor = world.machines.iter().find(|machine| machine.is_anchor && machine.site == Site::Home);
    let cloud = world.sites.home().cloud();
    let mut ports = BTreeMap::new();
    for (id, stored) in world.live_services() {
        for (number, _) in services::ports(stored) {
            let reached = |client| cloud.reached_from(client, &world.services[id].balancer, number).unwrap_or_default();
            let is_working = anchor.is_some_and(|anchor| reached(INSIDER).contains(&anchor.instance_id));
            ports.insert((id, number), Port { is_working, is_open_to_all: !reached(OUTSIDER).is_empty() });
        }
    }
    ports
}
