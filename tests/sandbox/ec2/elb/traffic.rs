//! Whether a client gets through a load balancer to a Node. It is worked out from the resources alone.

use std::collections::BTreeSet;

use super::{classic::Classic, network::Network};
use crate::sandbox::ec2::{Cloud, Instance, vpc::Subnet, wire::Query};

/// Where the client is.
const CLIENT: &str = "192.0.2.1/32";

impl Cloud {
    /// The running instances that traffic to a port reaches. An `Err` says why there are none.
    pub fn reached(&self, balancer: &str, port: i32) -> Result<BTreeSet<String>, &'static str> {
        self.reached_from(CLIENT, balancer, port)
    }

    /// Like `reached`, for a `client` in another range.
    pub fn reached_from(&self, client: &str, balancer: &str, port: i32) -> Result<BTreeSet<String>, &'static str> {
        let has_ipv6 = self.elb.now.networks.get(balancer).is_some_and(|network| network.is_dual_stack);
        if client.contains(':') && !has_ipv6 {
            return Err("there is no load balancer with IPv6");
        }
        let reached = match (self.elb.now.classics.get(balancer), self.elb.now.networks.get(balancer)) {
            (Some(classic), _) => self.through_classic(client, classic, port)?,
            (_, Some(network)) => self.through_network(client, network, port)?,
            _ => return Err("there is no load balancer"),
        };
        if reached.is_empty() { Err("no running target lets it in") } else { Ok(reached) }
    }

    /// Notes each watched port that carries no traffic after `request`.
    pub(in crate::sandbox::ec2) fn check_watched_ports(&mut self, request: &Query) {
        for (balancer, port) in self.elb.watched.clone() {
            if let Err(why) = self.reached(&balancer, port) {
                self.elb.outages.push(format!("port {port} of {balancer}: {why}, after {:?}", request.0));
            }
        }
    }

    fn through_classic(&self, client: &str, classic: &Classic, port: i32) -> Result<BTreeSet<String>, &'static str> {
        let listener = classic.listeners.get(&port).ok_or("there is no listener")?;
        let groups = &classic.balancer.groups;
        if !self.admits(groups, "tcp", port, client) {
            return Err("the load balancer's groups are closed");
        }
        Ok(self.running(&classic.instances, |target| {
            groups.iter().any(|group| self.admits(&target.groups, "tcp", listener.node_port, group))
        }))
    }

    /// A target must let in the health checks from each subnet, and the client. A client of another family than the
    /// target group's comes from the subnets too.
    fn through_network(&self, client: &str, network: &Network, port: i32) -> Result<BTreeSet<String>, &'static str> {
        let listener = network.listeners.get(&port).ok_or("there is no listener")?;
        let protocol = if listener.protocol == "UDP" { "udp" } else { "tcp" };
        let groups = &network.balancer.groups;
        if !groups.is_empty() && !self.admits(groups, protocol, port, client) {
            return Err("the load balancer's groups are closed");
        }
        let pool = &self.elb.now.target_groups[&listener.target_group];
        let checked_port = pool.check.port.parse().unwrap_or(pool.port);
        let range_of = |subnet: &Subnet| {
            if pool.is_ipv6 { subnet.ipv6_range.unwrap().to_string() } else { subnet.range.to_string() }
        };
        let subnets: Vec<String> = network.balancer.subnets.iter().map(|id| range_of(&self.subnets[id])).collect();
        let sources = if client.contains(':') == pool.is_ipv6 { vec![client.into()] } else { subnets.clone() };
        Ok(self.running(&pool.targets, |target| {
            sources.iter().all(|source| self.admits(&target.groups, protocol, pool.port, source))
                && subnets.iter().all(|range| self.admits(&target.groups, "tcp", checked_port, range))
        }))
    }

    fn running(&self, ids: &BTreeSet<String>, is_open: impl Fn(&Instance) -> bool) -> BTreeSet<String> {
        let instances = ids.iter().filter_map(|id| self.instances.get(id));
        instances
            .filter(|instance| instance.state == "running" && is_open(instance))
            .map(|instance| instance.id.clone())
            .collect()
    }

    fn admits(&self, groups: &BTreeSet<String>, protocol: &str, port: i32, source: &str) -> bool {
        let groups = groups.iter().filter_map(|id| self.elb.now.groups.get(id));
        groups.flat_map(|group| group.rules.keys()).any(|rule| rule.admits(protocol, port, source))
    }
}
