//! Which VPC routes to create and delete, and what to tell each Node about its pod network.

use std::{collections::HashMap, sync::Arc};

use ipnet::IpNet;

use super::Plan;
use crate::model::{
    ec2_error::Ec2Error,
    instance::{Instance, State},
    node::Node,
    problem::{Condition, ConditionType::NetworkUnavailable, Notice},
    route::{Route, RouteChange, RouteTable, Target},
};

/// A Node with pod CIDRs, and its instance if the Node is ours and EC2 has described it.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: Arc<Node>,
    pub instance: Option<Arc<Instance>>,
}

impl Host {
    /// All that its routes depend on. While this stays the same, a change to the Node is no reason for a pass.
    pub fn essence(&self) -> impl PartialEq {
        (&self.node.uid, &self.node.pod_cidrs, self.target(), self.instance.as_ref().map(|instance| instance.state))
    }

    fn target(&self) -> Option<Target> {
        let instance = self.instance.as_ref()?;
        Some(Target { instance: instance.id.clone(), interface: instance.interfaces.first()?.id.clone() })
    }

    fn is_reached_by(&self, route: &Route) -> bool {
        self.target().is_some_and(|target| match &route.interface {
            Some(interface) => *interface == target.interface,
            None => route.instance == Some(target.instance),
        })
    }

    fn is_in(&self, state: State) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.state == state)
    }
}

fn is_inside(cidr: &IpNet, cluster: &[IpNet]) -> bool {
    cluster.iter().any(|range| range.contains(cidr))
}

/// The changes that bring `tables` in line with `hosts`. Deletions come first, because they make room.
///
/// A wrong route is deleted now and created by a later plan: existing IAM policies do not allow ReplaceRoute.
pub fn changes(tables: &[RouteTable], hosts: &[Host], cluster: &[IpNet]) -> Vec<RouteChange> {
    let mut owners: HashMap<IpNet, Vec<&Host>> = HashMap::new();
    for host in hosts {
        host.node.pod_cidrs.iter().for_each(|cidr| owners.entry(cidr.trunc()).or_default().push(host));
    }
    let mut changes = Vec::new();
    for table in tables {
        for (cidr, route) in table.routes.iter().filter(|(cidr, _)| is_inside(cidr, cluster)) {
            if is_obsolete(route, owners.get(cidr).map_or(&[], Vec::as_slice)) {
                changes.push(RouteChange::Delete { table: table.id.clone(), cidr: *cidr });
            }
        }
    }
    for host in hosts.iter().filter(|host| host.is_in(State::Running)) {
        let (Some(target), Some(instance)) = (host.target(), &host.instance) else { continue };
        let cidrs: Vec<IpNet> =
            host.node.pod_cidrs.iter().map(IpNet::trunc).filter(|cidr| is_inside(cidr, cluster)).collect();
        if instance.checks_source_dest && !cidrs.is_empty() {
            changes
                .push(RouteChange::Forward { target: target.clone(), only_interface: instance.interfaces.len() == 1 });
        }
        for table in tables {
            let missing = cidrs.iter().filter(|cidr| !table.routes.contains_key(cidr));
            changes.extend(missing.map(|&cidr| RouteChange::Create {
                table: table.id.clone(),
                cidr,
                target: target.clone(),
            }));
        }
    }
    changes
}

fn is_obsolete(route: &Route, owners: &[&Host]) -> bool {
    // A live route to a gateway or a peering was made by somebody else.
    let could_be_ours = route.blackhole || route.instance.is_some() || route.interface.is_some();
    // Without its instance we cannot tell that a Node's route is wrong. A stopped one's route revives by itself.
    let wants_it =
        |host: &&Host| host.instance.is_none() || (host.is_reached_by(route) && !host.is_in(State::Terminated));
    could_be_ours && !owners.iter().any(wants_it)
}

/// Keeps `NetworkUnavailable` true to the tables. `failure` is why a change for this Node last failed.
pub fn report(host: &Host, tables: &[RouteTable], cluster: &[IpNet], failure: Option<&Ec2Error>) -> Plan {
    let mut plan = Plan::default();
    let Some(instance) = &host.instance else { return plan };
    let reaches = |table: &RouteTable, cidr: &IpNet| {
        table.routes.get(&cidr.trunc()).is_some_and(|route| !route.blackhole && host.is_reached_by(route))
    };
    let mut wanted = tables.iter().flat_map(|table| host.node.pod_cidrs.iter().map(move |cidr| (table, cidr)));
    let obstacle = match wanted.find(|(table, cidr)| !reaches(table, cidr)) {
        Some((_, cidr)) if !is_inside(cidr, cluster) => Some(format!("{cidr} is outside --cluster-cidr.")),
        Some((table, cidr)) => Some(format!("{cidr} has no route to this Node in {}.", table.id)),
        None if instance.checks_source_dest && failure.is_some() => Some("The source/destination check is on.".into()),
        None => None,
    };
    if let (Some(obstacle), Some(error)) = (&obstacle, failure) {
        let message = format!("{obstacle} ec2:{} failed with {}. {}", error.action, error.code, error.remedy());
        plan.notices.push(Notice::warning("FailedToCreateRoute", message));
    }
    let (holds, reason, message) = match obstacle {
        Some(obstacle) => (true, "NoRouteCreated", obstacle),
        None => (false, "RouteCreated", "Every route table has a route to this Node's pods.".into()),
    };
    // A CNI may have cleared the condition in its own words. There is nothing to win by arguing.
    if holds || host.node.condition(NetworkUnavailable).is_none_or(|condition| condition.holds) {
        plan.set_condition(&host.node, Condition { kind: NetworkUnavailable, holds, reason: reason.into(), message });
    }
    plan
}

#[cfg(test)]
mod tests {
    use proptest::{collection, option, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::testing;

    fn cidr() -> impl Strategy<Value = IpNet> {
        let texts = "10.244.0.0/24 10.244.1.0/24 10.244.2.0/24 10.244.2.128/25 10.244.0.0/15 10.245.0.0/24 \
            0.0.0.0/0 fd00::/64 fd01::/64";
        prop::sample::select(texts.split(' ').map(|text| text.parse().unwrap()).collect::<Vec<_>>())
    }

    fn route() -> impl Strategy<Value = Route> {
        (option::of(0..4usize), any::<bool>(), any::<bool>()).prop_map(|(number, blackhole, names_instance)| {
            let instance = number.map(testing::instance);
            let interface = instance.as_ref().map(|instance| instance.interfaces[0].id.clone());
            Route { instance: instance.filter(|_| names_instance).map(|instance| instance.id), interface, blackhole }
        })
    }

    fn hosts() -> impl Strategy<Value = Vec<Host>> {
        let state = prop::sample::select(vec![State::Running, State::Running, State::Stopped, State::Terminated]);
        collection::btree_map(cidr(), option::of(state), 0..4).prop_map(|hosts| {
            let host = |(number, (cidr, state)): (usize, (IpNet, Option<State>))| Host {
                node: Arc::new(testing::node(&json!({ "spec": { "podCIDRs": [cidr] } }))),
                instance: state.map(|state| Arc::new(Instance { state, ..testing::instance(number) })),
            };
            hosts.into_iter().enumerate().map(host).collect()
        })
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn settles_without_touching_a_route_that_is_not_ours(
            routes in collection::btree_map(cidr(), route(), 0..8),
            hosts in hosts(),
        ) {
            let cluster: [IpNet; 2] = ["10.244.0.0/16".parse().unwrap(), "fd00::/56".parse().unwrap()];
            let inside = |cidr: &IpNet| cidr.prefix_len() >= 16 && ["10.244.", "fd00:"].iter()
                .any(|p| cidr.to_string().starts_with(p));
            let mut tables = [RouteTable { id: "rtb-1".into(), routes: routes.clone() }];
            for _ in 0..2 {
                changes(&tables, &hosts, &cluster).iter().for_each(|change| change.apply_to(&mut tables[0]));
            }
            prop_assert_eq!(changes(&tables, &hosts, &cluster), []);

            let after = &tables[0].routes;
            for cidr in routes.keys().chain(after.keys()) {
                let gateway = routes.get(cidr).is_some_and(|route| route.interface.is_none() && !route.blackhole);
                let unknown = hosts.iter().any(|host| host.instance.is_none() && host.node.pod_cidrs.contains(cidr));
                if !inside(cidr) || gateway || unknown {
                    prop_assert_eq!(after.get(cidr), routes.get(cidr), "{}", cidr);
                }
            }
            for host in hosts.iter().filter(|host| host.is_in(State::Running) && inside(&host.node.pod_cidrs[0])) {
                let route = &after[&host.node.pod_cidrs[0]];
                prop_assert!(host.is_reached_by(route) || (route.interface.is_none() && !route.blackhole));
            }
        }
    }
}
