//! VPC routes for pod CIDRs.

use std::collections::BTreeMap;

use crate::{
    prelude::*,
    sandbox::ec2::{RouteTable, cluster_tags},
};

const NETWORK: &str = "NetworkUnavailable";
const CIDRS: &str = "--cluster-cidr=10.244.0.0/16,fd00::/56";

fn routes(sandbox: &Sandbox, table: &str) -> BTreeMap<String, String> {
    sandbox.ec2.cloud().tables[table].routes.clone()
}

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(cidr, target)| (cidr.into(), target.into())).into()
}

#[test]
fn every_tagged_table_gets_both_families_and_the_node_is_cleared_only_then() {
    let sandbox = Sandbox::default();
    let squatter = map([("10.244.1.0/24", "pcx-1")]);
    let tables = [
        ("rtb-2".into(), RouteTable { tags: cluster_tags(), routes: squatter.clone() }),
        ("rtb-untagged".into(), RouteTable::default()),
    ];
    sandbox.ec2.cloud().tables.extend(tables);
    sandbox.ec2.cloud().quirks.shuffle = true;
    let _ccm = sandbox.start(&[CIDRS, "--route-reconciliation-period=500ms"]);
    let gpu = sandbox
        .ec2
        .launch_with(P5, |gpu| gpu.interfaces.extend((1..4).map(|card| Interface { card, ..Interface::default() })));
    let name = sandbox.register(Node::of(&gpu).with_pod_cidrs(&["10.244.1.0/24", "fd00:0:0:1::/64"]));
    assert_has(&sandbox.reported(&name, NETWORK, "True NoRouteCreated"), &["10.244.1.0/24", "rtb-2"]);
    assert_eq!(routes(&sandbox, "rtb-2")["10.244.1.0/24"], "pcx-1");

    sandbox.ec2.cloud().tables.get_mut("rtb-2").unwrap().routes.remove("10.244.1.0/24");
    sandbox.reported(&name, NETWORK, "False RouteCreated");
    let primary = gpu.interface_id(0);
    let expected = map([("10.244.1.0/24", &primary), ("fd00:0:0:1::/64", &primary)]);
    assert_eq!(
        ["rtb-1", "rtb-2", "rtb-untagged"].map(|table| routes(&sandbox, table)),
        [expected.clone(), expected, map([])]
    );
    assert!(!sandbox.ec2.current(&gpu).checks_source_dest);

    sandbox.delete(&name);
    wait::until("the routes to go", || routes(&sandbox, "rtb-1").is_empty() && routes(&sandbox, "rtb-2").is_empty());
}

#[test]
fn in_a_full_table_only_our_blackholes_go_and_the_node_that_does_not_fit_is_told() {
    let sandbox = Sandbox::default();
    let nat = sandbox.ec2.launch(M5).interface_id(0);
    let foreign = map([("0.0.0.0/0", &nat), ("10.244.0.0/15", "eni-gone"), ("192.168.0.0/24", "eni-gone")]);
    let ours = map([("10.244.8.0/24", "eni-gone")]);
    sandbox.ec2.cloud().tables.get_mut("rtb-1").unwrap().routes = foreign.clone().into_iter().chain(ours).collect();
    sandbox.ec2.cloud().routes_per_table = 4;
    let _ccm = sandbox.start(&[CIDRS]);
    let [fits, surplus] =
        ["10.244.1.0/24", "10.244.2.0/24"].map(|cidr| Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&[cidr]));
    sandbox.reported(&sandbox.register(fits), NETWORK, "False RouteCreated");
    let surplus = sandbox.register(surplus);
    assert_has(
        &sandbox.event(&surplus, "Warning FailedToCreateRoute"),
        &["RouteLimitExceeded", "Routes per route table"],
    );
    sandbox.reported(&surplus, NETWORK, "True NoRouteCreated");
    let mut left = routes(&sandbox, "rtb-1");
    assert!(left.remove("10.244.1.0/24").is_some());
    assert_eq!(left, foreign);
}

#[test]
fn new_nodes_get_routes_without_waiting_for_the_period_and_within_the_quota() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().tables.insert("rtb-named".into(), RouteTable::default());
    sandbox.ec2.cloud().quirks.identical_route_succeeds = true;
    let _ccm = sandbox.start(&[
        CIDRS,
        "--controllers=route",
        "--route-reconciliation-period=1h",
        &sandbox.config("RouteTableID = rtb-named"),
    ]);
    await_calls(&sandbox, "DescribeRouteTables", 1);
    let names: Vec<_> = (0..70)
        .map(|n| sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&[&format!("10.244.{n}.0/24")])))
        .collect();
    names.iter().for_each(|name| drop(sandbox.reported(name, NETWORK, "False RouteCreated")));
    assert_eq!((routes(&sandbox, "rtb-named").len(), routes(&sandbox, "rtb-1").len()), (70, 0));
    assert_eq!([sandbox.ec2.calls("CreateRoute").len(), sandbox.ec2.calls("ModifyInstanceAttribute").len()], [70, 70]);
}

#[test]
fn a_dry_run_logs_every_route_however_many_there_are() {
    let sandbox = Sandbox::default();
    let stale = (0..200).map(|n| (format!("10.244.{n}.0/24"), "eni-gone".into()));
    sandbox.ec2.cloud().tables.get_mut("rtb-1").unwrap().routes = stale.collect();
    let ccm = sandbox.start(&[CIDRS, "--dry-run"]);
    wait::until("all deletions to be logged", || ccm.log().matches("would delete the route").count() == 200);
    assert_eq!(routes(&sandbox, "rtb-1").len(), 200);
}
