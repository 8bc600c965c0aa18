//! Whether a cluster needs VPC routes at all.
//!
//! Routes are on by default, and the Go CCM sits idle for several reasons. So a cluster with an overlay network may
//! have them on without anybody knowing, and a new image must not begin to write them.

use ipnet::IpNet;
use jiff::Timestamp;

use super::condition;
use crate::{
    model::{node::Node, problem::ConditionType::NetworkUnavailable, route::RouteTable, time},
    timing,
};

pub const STAY_OFF: &str = "routes stay off: Nodes with pod CIDRs have long worked without any";
pub const STAY_OFF_REMEDY: &str = "If your CNI needs VPC routes after all, name route in --controllers.";

/// Whether routes stay off. `stayed_off_before` is what an earlier leader found, whose Nodes may be gone by now.
pub fn stay_off(tables: &[RouteTable], nodes: &[&Node], stayed_off_before: bool, now: Timestamp) -> bool {
    let has_long_worked = |node: &&Node| {
        let is_old = node.ready_since.is_some_and(|since| time::between(since, now) >= timing::ROUTELESS_TIME);
        is_old && node.is_ours() && !node.is_uninitialized() && !node.pod_cidrs.is_empty()
    };
    let has_route = |cidr: &IpNet| {
        let mut routes = tables.iter().filter_map(|table| table.routes.get(&cidr.trunc()));
        routes.any(|route| route.is_static && !route.blackhole)
    };
    let is_routed = |node: &&Node| {
        node.pod_cidrs.iter().any(has_route) || node.condition(NetworkUnavailable).is_some_and(condition::is_a_ccms)
    };
    (stayed_off_before || nodes.iter().any(has_long_worked)) && !nodes.iter().any(is_routed)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{model::route::Route, testing};

    #[test]
    fn routes_stay_off_only_where_an_old_node_works_and_nothing_shows_that_they_are_used() {
        const CIDR: &str = "10.244.1.0/24";
        let now = Timestamp::constant(100_000, 0);
        // How many minutes the Node has been Ready, its condition's reason, its route, and the earlier finding.
        for (minutes, reason, route, stayed_off_before, expected) in [
            (60, "", "none", false, true),
            (59, "", "none", false, false),
            (1, "", "none", true, true),
            (60, "CalicoIsUp", "none", false, true),
            (60, "", "blackhole", false, true),
            (60, "RouteCreated", "none", false, false),
            (60, "NoRouteCreated", "none", true, false),
            (60, "", "active", true, false),
        ] {
            let conditions = json!([
                { "type": "Ready", "status": "True", "lastTransitionTime": now - Duration::from_mins(minutes) },
                { "type": "NetworkUnavailable", "status": "False", "reason": reason },
            ]);
            let node =
                testing::node(&json!({ "spec": { "podCIDRs": [CIDR] }, "status": { "conditions": conditions } }));
            let present = Route { blackhole: route == "blackhole", is_static: true, ..Route::default() };
            let routes = (route != "none").then(|| (CIDR.parse().unwrap(), present)).into_iter().collect();
            let tables = [RouteTable { id: "rtb-1".into(), routes }];
            assert_eq!(stay_off(&tables, &[&node], stayed_off_before, now), expected, "{minutes}, {reason}, {route}");
        }
    }
}
