//! VPC routes for pod CIDRs.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    prelude::*,
    sandbox::{
        ec2::{RouteTable, cluster_tags},
        interposer::{Interposer, Request, Verdict},
        proxy::Proxy,
    },
};

const NETWORK: &str = "NetworkUnavailable";
const CIDRS: &str = "--cluster-cidr=10.244.0.0/16,fd00::/56";
const OFTEN: &str = "--route-reconciliation-period=300ms";
const TABLES: &str = "DescribeRouteTables";

fn routes(sandbox: &Sandbox, table: &str) -> BTreeMap<String, String> {
    sandbox.ec2.cloud().tables[table].routes.clone()
}

fn map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(cidr, target)| (cidr.into(), target.into())).into()
}

fn add_route(sandbox: &Sandbox, cidr: &str, instance: &Instance) {
    sandbox.ec2.cloud().tables.get_mut("rtb-1").unwrap().routes.insert(cidr.into(), instance.interface_id(0));
}

fn add_tagged_table(sandbox: &Sandbox, id: &str) {
    sandbox.ec2.cloud().tables.insert(id.into(), RouteTable { tags: cluster_tags(), ..RouteTable::default() });
}

fn join_with_cidr(sandbox: &Sandbox, instance: &Instance, cidr: &str) -> String {
    sandbox.register(Node::of(instance).with_pod_cidrs(&[cidr]))
}

fn no_node_was_ever_marked(sandbox: &Sandbox) -> bool {
    sandbox.history.read().versions.iter().all(|version| !version.node.condition(NETWORK).starts_with("True"))
}

#[test]
fn every_tagged_table_gets_both_families_and_the_node_is_cleared_only_then() {
    let sandbox = Sandbox::default();
    let squatter = map([("10.244.1.0/24", "pcx-1")]);
    let tables = [
        ("rtb-2".into(), RouteTable { tags: cluster_tags(), routes: squatter.clone(), ..RouteTable::default() }),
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
    await_calls(&sandbox, TABLES, 1);
    let names: Vec<_> = (0..70)
        .map(|n| sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&[&format!("10.244.{n}.0/24")])))
        .collect();
    for name in names.iter() {
        sandbox.reported(name, NETWORK, "False RouteCreated");
    }
    assert_eq!((routes(&sandbox, "rtb-named").len(), routes(&sandbox, "rtb-1").len()), (70, 0));
    assert_eq!([sandbox.ec2.calls("CreateRoute").len(), sandbox.ec2.calls("ModifyInstanceAttribute").len()], [70, 70]);
}

#[test]
fn a_dry_run_logs_every_route_however_many_there_are() {
    let sandbox = Sandbox::default();
    let stale = (0..200).map(|n| (format!("10.244.{n}.0/24"), "eni-gone".into()));
    sandbox.ec2.cloud().tables.get_mut("rtb-1").unwrap().routes = stale.collect();
    let ccm = sandbox.start(&[CIDRS, "--dry-run"]);
    wait::until("all deletions to be logged", || ccm.log().matches("would delete route").count() == 200);
    assert_eq!(routes(&sandbox, "rtb-1").len(), 200);
}

#[test]
fn only_a_live_route_to_our_own_clusters_instance_is_deleted_and_any_pod_cidr_is_routed() {
    let sandbox = Sandbox::default();
    let neighbour = sandbox.ec2.launch_with(M5, |neighbour| {
        neighbour.tags = [("kubernetes.io/cluster/next-door".into(), "owned".into())].into();
    });
    let [former, outside, squeezed] = [(); 3].map(|()| sandbox.ec2.launch(M5));
    add_route(&sandbox, "10.244.7.0/24", &neighbour);
    add_route(&sandbox, "10.244.8.0/24", &neighbour);
    add_route(&sandbox, "10.244.9.0/24", &former);
    // While its tags cannot be read, even our own instance's route stays.
    sandbox.ec2.fail_for(INSTANCES, &former, "InternalError");
    let _ccm = sandbox.start(&[CIDRS, OFTEN]);
    sandbox.reported(&join_with_cidr(&sandbox, &outside, "172.16.0.0/24"), NETWORK, "False RouteCreated");
    await_calls(&sandbox, TABLES, 3);
    assert!(sandbox.ec2.calls("DeleteRoute").is_empty());

    sandbox.ec2.heal();
    let squeezed = join_with_cidr(&sandbox, &squeezed, "10.244.8.0/24");
    assert_has(&sandbox.event(&squeezed, "Warning FailedToCreateRoute"), &["leads elsewhere", "pod range of its own"]);
    let theirs = neighbour.interface_id(0);
    let ours = outside.interface_id(0);
    let expected = map([("10.244.7.0/24", &theirs), ("10.244.8.0/24", &theirs), ("172.16.0.0/24", &ours)]);
    wait::until("our stale route to go", || routes(&sandbox, "rtb-1") == expected);
}

#[test]
fn a_new_leader_keeps_the_route_of_a_node_that_it_has_not_heard_of() {
    let sandbox = Sandbox::default();
    let flags = [CIDRS, OFTEN, "--leader-elect", "--leader-elect-retry-period=300ms"];
    let proxy = Proxy::to(sandbox.plane.port);
    let leader = sandbox.start(&flags);
    sandbox.see_one_through();
    let via_proxy = sandbox.plane.kubeconfig_for(proxy.port, "ccm");
    let standby = sandbox.start(&[&flags[..], &["--kubeconfig", &via_proxy]].concat());
    wait::until("a standby", || standby.log().contains("waiting for the Lease"));
    wait::holds(1, "it stands by", || !standby.log().contains("leading"));
    proxy.silence_open_connections();
    let name = join_with_cidr(&sandbox, &sandbox.ec2.launch(M5), "10.244.1.0/24");
    sandbox.reported(&name, NETWORK, "False RouteCreated");

    leader.signal(Signal::TERM);
    wait::until("the takeover", || standby.log().contains("leading"));
    await_calls(&sandbox, TABLES, 5);
    assert!(sandbox.ec2.calls("DeleteRoute").is_empty());
}

#[test]
fn no_route_is_deleted_while_the_nodes_are_being_listed_again() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let _ccm = sandbox.start(&[CIDRS, OFTEN, &hop.flag]);
    sandbox.see_one_through();
    hop.set_rule(|request| if request.lists_nodes() { Verdict::Delay(Duration::from_secs(5)) } else { Verdict::Pass });
    hop.break_watches();
    wait::until("the slow listing", || hop.requests(Request::lists_nodes).len() == 2);
    hop.set_rule(|_| Verdict::Pass);

    let returning = sandbox.ec2.launch(M5);
    let name = join_with_cidr(&sandbox, &returning, "10.244.1.0/24");
    add_route(&sandbox, "10.244.1.0/24", &returning);
    sandbox.reported(&name, NETWORK, "False RouteCreated");
    assert!(sandbox.ec2.calls("DeleteRoute").is_empty());
}

#[test]
fn a_new_table_or_a_passing_error_marks_no_serving_node_and_a_blackhole_does() {
    let sandbox = Sandbox::default();
    let _ccm = sandbox.start(&[CIDRS, OFTEN]);
    let nodes: Vec<_> = (0..60).map(|_| sandbox.ec2.launch(M5)).collect();
    for (number, instance) in nodes.iter().enumerate() {
        join_with_cidr(&sandbox, instance, &format!("10.244.{number}.0/24"));
    }
    for instance in nodes.iter() {
        sandbox.reported(&instance.dns, NETWORK, "False RouteCreated");
    }
    sandbox.ec2.fail_next("CreateRoute", "InternalError", 2);
    add_tagged_table(&sandbox, "rtb-2");
    wait::until("the second table's routes", || routes(&sandbox, "rtb-2").len() == nodes.len());
    assert!(no_node_was_ever_marked(&sandbox));

    sandbox.ec2.edit(&nodes[0], |instance| instance.state = "stopped");
    assert_has(&sandbox.reported(&nodes[0].dns, NETWORK, "True NoRouteCreated"), &["blackhole"]);
}

#[test]
fn an_overlay_cluster_is_warned_that_routing_would_start_and_stays_schedulable_if_it_fails() {
    let sandbox = Sandbox::default();
    add_tagged_table(&sandbox, "rtb-2");
    let node = Node::of(&sandbox.ec2.launch(M5)).in_service().with_pod_cidrs(&["10.244.1.0/24"]);
    let name = sandbox.register(node.with_condition(NETWORK, "False", "OverlayIsUp"));
    let doctor = || stdout_of(sandbox.command().args(["doctor", CIDRS, &sandbox.config("")]));
    let warning = ["starts routing in rtb-1, rtb-2", "--configure-cloud-routes=false"];
    assert_has(&doctor(), &warning);

    sandbox.ec2.cloud().routes_per_table = 0;
    let ccm = sandbox.start(&[CIDRS, OFTEN]);
    sandbox.event(&name, "Warning FailedToCreateRoute");
    await_calls(&sandbox, TABLES, 3);
    assert!(no_node_was_ever_marked(&sandbox));
    assert_has(&ccm.log(), &warning);

    sandbox.ec2.cloud().routes_per_table = 1;
    wait::until("the routes", || ["rtb-1", "rtb-2"].iter().all(|table| routes(&sandbox, table).len() == 1));
    assert!(!doctor().contains("starts routing"));
}

#[test]
fn a_node_gets_its_network_while_the_changes_for_others_are_denied_or_hang() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail("ModifyNetworkInterfaceAttribute", HANG);
    let gpus: Vec<_> = (0..20)
        .map(|_| sandbox.ec2.launch_with(P5, |gpu| gpu.interfaces.push(Interface { card: 1, ..Interface::default() })))
        .collect();
    for (number, gpu) in gpus.iter().enumerate() {
        sandbox.ec2.fail_for("CreateRoute", gpu, DENIED);
        join_with_cidr(&sandbox, gpu, &format!("10.244.{number}.0/24"));
    }
    let _ccm = sandbox.start(&[CIDRS]);
    for gpu in gpus.iter() {
        sandbox.reported(&gpu.dns, NETWORK, "True NoRouteCreated");
    }
    let plain = join_with_cidr(&sandbox, &sandbox.ec2.launch(M5), "10.244.200.0/24");
    sandbox.reported(&plain, NETWORK, "False RouteCreated");
    assert!(
        sandbox.ec2.calls("ModifyNetworkInterfaceAttribute").len() < gpus.len(),
        "it waited for the calls that hang"
    );
}

#[test]
fn an_instance_of_full_size_gets_its_addresses_and_a_route_to_its_primary_interface() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.shuffle = true;
    let _ccm = sandbox.start(&["--cluster-cidr=10.244.0.0/16"]);
    for (all_have_addresses, addresses, cidr) in [(false, 1, "10.244.0.0/24"), (true, 32, "10.244.1.0/24")] {
        let gpu = sandbox.ec2.launch_with(P5, |gpu| gpu.grow_to_full_size(all_have_addresses));
        sandbox.register(Node::of(&gpu).with_provider_id("").with_pod_cidrs(&[cidr]));
        let node = sandbox.released(&gpu.dns);
        assert_eq!(node.addresses().iter().filter(|address| address.starts_with("InternalIP")).count(), addresses);
        sandbox.reported(&gpu.dns, "NetworkUnavailable", "False RouteCreated");
        assert_eq!(sandbox.ec2.cloud().tables["rtb-1"].routes[cidr], gpu.interface_id(0));
    }
    assert!(sandbox.ec2.cloud().calls.iter().all(|call| call.outcome != "InvalidInstanceID"));
}

#[test]
fn routes_stay_off_where_nodes_have_long_worked_without_until_they_are_named() {
    const FLAGS: [&str; 2] = ["--cluster-cidr=10.244.0.0/16", "--leader-elect"];
    let sandbox = Sandbox::default();
    let mut old = Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&["10.244.0.0/24"]).in_service();
    old.0["status"]["conditions"][0]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    let old = sandbox.register(old);
    let new = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&["10.244.1.0/24"]));
    // The second leader knows from the Lease what the old Node has shown.
    for _ in 0..2 {
        let mut ccm = sandbox.start(&FLAGS);
        wait::until("the decision", || ccm.log().contains("routes stay off: Nodes with pod CIDRs"));
        sandbox.released(&new);
        assert_has(&stdout_of(sandbox.command().args(["doctor", FLAGS[0], &sandbox.config("")])), &["routes stay off"]);
        ccm.signal(Signal::TERM);
        wait::some("the controller to exit", || ccm.exit_status());
        if sandbox.find(&old).is_some() {
            sandbox.delete(&old);
        }
    }
    assert!(sandbox.ec2.cloud().calls.iter().all(|call| !call.is_write() || call.outcome == "DryRunOperation"));

    let _ccm = sandbox.start(&[&FLAGS[..], &["--controllers=*,route"]].concat());
    sandbox.reported(&new, "NetworkUnavailable", "False RouteCreated");
}
