//! Which VPC routes to create and delete.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    model::{
        ids::{InstanceId, Uid},
        instance::{Instance, State},
        lookup::{Ask, Finding, Lookup, Urgency},
        node::Node,
        problem::ConditionType::NetworkUnavailable,
        route::{Route, RouteChange, RouteTable, Target},
        time::Now,
    },
    timing,
};

/// A Node with pod CIDRs, and its instance if the Node is ours and EC2 has described it.
#[derive(Clone, Debug)]
pub struct RoutedNode {
    pub node: Arc<Node>,
    pub instance: Option<Arc<Instance>>,
    /// Whether it is known to be in another site.
    pub is_elsewhere: bool,
}

/// All that a Node's routes depend on. While this stays the same, a change to the Node is no reason for a pass.
#[derive(PartialEq)]
pub struct RouteInputs {
    node: Uid,
    pod_cidrs: Vec<IpNet>,
    target: Option<Target>,
    state: Option<State>,
    checks_source_dest: bool,
    is_elsewhere: bool,
}

/// Whether an instance has our cluster's tag, for those that EC2 has been asked about.
pub type Membership = BTreeMap<InstanceId, bool>;

/// The changes to make, and what has to be found out for the rest.
#[derive(Debug, Default)]
pub struct RoutePlan {
    pub changes: Vec<RouteChange>,
    /// The instances whose [`Membership`] decides whether a route is deleted.
    pub to_check: BTreeSet<InstanceId>,
}

/// What becomes of a route that is in a table.
enum Fate {
    /// A Node needs it, or may.
    Wanted,
    Deleted,
    /// The route is not ours to delete.
    Foreign,
    Undecided,
}

impl RoutedNode {
    pub fn route_inputs(&self) -> RouteInputs {
        let instance = self.instance.as_deref();
        RouteInputs {
            node: self.node.uid.clone(),
            pod_cidrs: self.node.pod_cidrs.clone(),
            target: instance.and_then(Target::of),
            state: instance.map(|instance| instance.state),
            checks_source_dest: instance.is_some_and(|instance| instance.checks_source_dest),
            is_elsewhere: self.is_elsewhere,
        }
    }

    /// Whether the Node wants to keep the route. Without its instance we cannot tell that a route is wrong, and a
    /// stopped instance's route revives by itself.
    fn wants(&self, route: &Route) -> bool {
        if self.is_elsewhere {
            // Somebody else routes to it. A blackhole is left from a Node that had its pod CIDR before.
            return !route.blackhole;
        }

        self.instance.as_ref().is_none_or(|instance| route.leads_to(instance) && instance.state != State::Terminated)
    }
}

/// Whether the Node's instance is needed for routes. One without a providerID has not been identified yet.
pub fn needs_instance(node: &Node) -> bool {
    node.query().is_some() && node.provider.is_some() && !node.pod_cidrs.is_empty()
}

/// The question to ask, if what is known of the Node's instance is too old to route by.
pub fn instance_question(node: &Node, lookup: &Lookup<Finding>, now: Now) -> Option<Ask> {
    let is_running = lookup.found().is_some_and(|instance| instance.is_running());
    let period = if is_running { timing::RUNNING_INSTANCE_AGE } else { timing::IDLE_INSTANCE_AGE };
    let fresh = now.slot(now.at, period).max(node.timeline.readiness_changed);
    if lookup.since(fresh).is_some() {
        return None;
    }
    Some(Ask::Instance { query: node.query()?, urgency: Urgency::Lacking, fresh })
}

/// The changes that bring `tables` in line with `nodes`.
///
/// A wrong route is deleted now and created by a later plan: existing IAM policies do not allow ReplaceRoute.
pub fn plan(tables: &[RouteTable], nodes: &[RoutedNode], cluster: &[IpNet], membership: &Membership) -> RoutePlan {
    if tables.is_empty() {
        return RoutePlan::default();
    }
    let mut owners: BTreeMap<IpNet, Vec<&RoutedNode>> = BTreeMap::new();
    for routed in nodes {
        for cidr in &routed.node.pod_cidrs {
            owners.entry(cidr.trunc()).or_default().push(routed);
        }
    }
    let mut plan = RoutePlan::default();
    let mut fate = |cidr: &IpNet, route: &Route| {
        if owners.get(cidr).is_some_and(|owners| owners.iter().any(|routed| routed.wants(route))) {
            return Fate::Wanted;
        }
        if !route.is_static || !cluster.iter().any(|range| range.contains(cidr)) {
            return Fate::Foreign;
        }
        if route.blackhole {
            return Fate::Deleted;
        }
        // Two clusters can share a table and the same default range.
        let Some(instance) = &route.instance else { return Fate::Foreign };
        plan.to_check.insert(instance.clone());
        match membership.get(instance) {
            Some(true) => Fate::Deleted,
            Some(false) => Fate::Foreign,
            None => Fate::Undecided,
        }
    };

    let mut changes = Vec::new();
    for table in tables {
        let obsolete = table.routes.iter().filter(|(cidr, route)| matches!(fate(cidr, route), Fate::Deleted));
        changes.extend(obsolete.map(|(&cidr, _)| RouteChange::Delete { table: table.id.clone(), cidr }));
    }
    for RoutedNode { node, instance, .. } in nodes {
        let Some(instance) = instance.as_ref().filter(|instance| instance.is_running()) else { continue };
        let Some(target) = Target::of(instance) else { continue };
        if let Some(change) = RouteChange::disable_source_dest_check(instance) {
            changes.push(change);
        }
        for table in tables {
            for cidr in node.pod_cidrs.iter().map(IpNet::trunc) {
                // A static route overrides a propagated one. For any other in the way, EC2's refusal tells the Node.
                if table.routes.get(&cidr).is_none_or(|route| matches!(fate(&cidr, route), Fate::Foreign)) {
                    changes.push(RouteChange::Create { table: table.id.clone(), cidr, target: target.clone() });
                }
            }
        }
    }
    RoutePlan { changes, ..plan }
}

/// Whether the Node was running pods before we came to it.
pub fn was_serving(node: &Node) -> bool {
    let has_network = node.condition(NetworkUnavailable).is_none_or(|condition| !condition.holds());
    node.is_ours() && node.ready && node.timeline.taint_changed.is_none() && !node.pod_cidrs.is_empty() && has_network
}

/// A warning if we would start to route where nothing does today. Routes are on by default, and the Go CCM sits idle
/// for several reasons, so a cluster with an overlay network may have them on without anybody knowing.
pub fn first_routes_warning(tables: &[RouteTable], nodes: &[&Node]) -> Option<String> {
    let cidrs: Vec<IpNet> = nodes.iter().flat_map(|node| &node.pod_cidrs).map(IpNet::trunc).collect();
    let is_unused = |table: &&RouteTable| cidrs.iter().all(|cidr| !table.routes.contains_key(cidr));
    let unused: Vec<&str> = tables.iter().filter(is_unused).map(|table| &*table.id).collect();
    if unused.is_empty() {
        return None;
    }
    let why = match tables.len() {
        1 if nodes.iter().any(|node| was_serving(node)) => "although Nodes are in service",
        1 => return None,
        _ => "and the Go CCM sits idle when several tables have the cluster's tag",
    };
    Some(format!("aws-ccm starts routing in {}: no Node has a route there, {why}", unused.join(", ")))
}

pub const FIRST_ROUTES_REMEDY: &str = "If your CNI needs no VPC routes, set --configure-cloud-routes=false.";

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::{collection, option, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::{model::lookup::Answer, testing};

    fn cidr() -> impl Strategy<Value = IpNet> {
        let texts = "10.244.0.0/24 10.244.1.0/24 10.244.2.0/24 10.244.2.128/25 10.244.0.0/15 10.245.0.0/24 \
            0.0.0.0/0 fd00::/64 fd01::/64";
        prop::sample::select(texts.split(' ').map(|text| text.parse().unwrap()).collect::<Vec<_>>())
    }

    fn route() -> impl Strategy<Value = Route> {
        let parts = (option::of(0..6usize), any::<bool>(), any::<bool>(), prop::bool::weighted(0.8));
        parts.prop_map(|(number, blackhole, names_instance, is_static)| {
            let instance = number.map(testing::instance);
            let interface = instance.as_ref().map(|instance| instance.interfaces[0].id.clone());
            let instance = instance.filter(|_| names_instance).map(|instance| instance.id);
            Route { instance, interface, blackhole, is_static }
        })
    }

    fn nodes() -> impl Strategy<Value = Vec<RoutedNode>> {
        let state = prop::sample::select(vec![State::Running, State::Running, State::Stopped, State::Terminated]);
        collection::btree_map(cidr(), option::of(state), 0..4).prop_map(|nodes| {
            let routed = |(number, (cidr, state)): (usize, (IpNet, Option<State>))| RoutedNode {
                node: Arc::new(testing::node(&json!({ "spec": { "podCIDRs": [cidr] } }))),
                instance: state.map(|state| Arc::new(Instance { state, ..testing::instance(number) })),
                is_elsewhere: false,
            };
            nodes.into_iter().enumerate().map(routed).collect()
        })
    }

    #[test]
    fn an_instance_is_asked_about_sooner_while_it_is_not_running_and_when_its_node_changes_readiness() {
        let node = testing::node(&json!({}));
        let origin = node.timeline.first_seen;
        let is_due = |node: &Node, state, seconds| {
            let instance = Arc::new(Instance { state, ..testing::instance(1) });
            let answer =
                Answer { at: origin, value: Finding::Found { instance, since: origin, quality: Default::default() } };
            let now = Now { at: origin + Duration::from_secs(seconds), wall: Default::default(), origin };
            instance_question(node, &Lookup { answer: Some(answer), failure: None }, now).is_some()
        };
        assert_eq!([9, 10].map(|seconds| is_due(&node, State::Stopped, seconds)), [false, true]);
        assert_eq!([299, 300].map(|seconds| is_due(&node, State::Running, seconds)), [false, true]);

        let mut restarted = node.clone();
        restarted.timeline.readiness_changed += Duration::from_secs(1);
        assert!(is_due(&restarted, State::Running, 1));
    }

    #[test]
    fn a_node_in_another_site_keeps_any_route_but_a_blackhole() {
        let cidr: IpNet = "10.244.1.0/24".parse().unwrap();
        let node = Arc::new(testing::node(&json!({ "spec": { "podCIDRs": [cidr] } })));
        let is_deleted = |is_elsewhere, blackhole| {
            let gateway = testing::instance(1).id;
            let route = Route { instance: Some(gateway.clone()), interface: None, blackhole, is_static: true };
            let tables = [RouteTable { id: "rtb-1".into(), routes: [(cidr, route)].into() }];
            let nodes = [RoutedNode { node: node.clone(), instance: None, is_elsewhere }];
            !plan(&tables, &nodes, &[cidr], &[(gateway, true)].into()).changes.is_empty()
        };
        assert!(is_deleted(true, true));
        assert!(!is_deleted(true, false));
        assert!(!is_deleted(false, true));
    }

    /// Makes the changes that EC2 would accept, and returns how many those are.
    fn apply(changes: &[RouteChange], table: &mut RouteTable) -> usize {
        let mut accepted = 0;
        for change in changes {
            if !matches!(change, RouteChange::Create { cidr, .. } if table.routes.contains_key(cidr)) {
                change.apply_to(table);
                accepted += 1;
            }
        }
        accepted
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn settles_without_touching_a_route_that_is_not_ours(
            routes in collection::btree_map(cidr(), route(), 0..8),
            nodes in nodes(),
            membership in collection::btree_map((0..6usize).prop_map(|n| testing::instance(n).id), any::<bool>(), 0..6),
        ) {
            let cluster: [IpNet; 2] = ["10.244.0.0/16".parse().unwrap(), "fd00::/56".parse().unwrap()];
            let mut tables = [RouteTable { id: "rtb-1".into(), routes: routes.clone() }];
            let accepted =
                [(); 3].map(|()| apply(&plan(&tables, &nodes, &cluster, &membership).changes, &mut tables[0]));
            prop_assert_eq!(accepted[2], 0);

            let may_go = |cidr: &IpNet, route: &Route| {
                let text = cidr.to_string();
                let inside = cidr.prefix_len() >= 16 && (text.starts_with("10.244.") || text.starts_with("fd00:"));
                let tagged = route.instance.as_ref().is_some_and(|id| membership.get(id) == Some(&true));
                let holds = |routed: &RoutedNode| routed.node.pod_cidrs.contains(cidr);
                let unknown = nodes.iter().any(|routed| routed.instance.is_none() && holds(routed));
                inside && route.is_static && (route.blackhole || tagged) && !unknown
            };
            let after = &tables[0].routes;
            for (cidr, route) in routes.iter().filter(|(cidr, route)| !may_go(cidr, route)) {
                prop_assert_eq!(after.get(cidr), Some(route), "{}", cidr);
            }
            for (cidr, route) in after.iter().filter(|(cidr, route)| may_go(cidr, route)) {
                prop_assert!(nodes.iter().any(|routed| routed.node.pod_cidrs.contains(cidr) && routed.wants(route)));
            }
            for RoutedNode { node, instance, .. } in &nodes {
                if let Some(instance) = instance.as_ref().filter(|instance| instance.is_running()) {
                    let cidr = &node.pod_cidrs[0];
                    let route = &after[&node.pod_cidrs[0]];
                    prop_assert!(route.leads_to(instance) || !may_go(cidr, route));
                }
            }
        }
    }
}
