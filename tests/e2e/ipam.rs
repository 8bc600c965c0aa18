//! Allocating pod CIDRs.

use crate::{prelude::*, sandbox::proxy::Proxy};

const IPAM: [&str; 2] = ["--controllers=node-ipam-controller", "--allocate-node-cidrs"];

#[track_caller]
fn cidrs(sandbox: &Sandbox, name: &str) -> Vec<String> {
    sandbox.node_until(name, "pod CIDRs", |node| !node.pod_cidrs().is_empty()).pod_cidrs()
}

#[test]
fn when_one_family_runs_out_the_node_says_so_and_nothing_leaks() {
    let sandbox = Sandbox::default();
    let old = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&["fd00::/64", "10.244.0.0/25"]));
    let first = sandbox.join(M5).dns;
    let ranges = [
        "--cluster-cidr=fd00::/60,10.244.0.0/23",
        "--node-cidr-mask-size-ipv4=25",
        "--service-cluster-ip-range=10.244.1.0/24",
    ];
    let _ccm = sandbox.start(&[&IPAM[..], &ranges].concat());
    assert_eq!(cidrs(&sandbox, &first), ["fd00:0:0:1::/64", "10.244.0.128/25"]);
    assert_eq!(sandbox.node(&first).0["metadata"]["annotations"], Value::Null);

    let second = sandbox.join(M5).dns;
    assert_has(&sandbox.reported(&second, "PodCIDRUnavailable", "True CIDRNotAvailable"), &["10.244.0.0/23"]);
    sandbox.event(&second, "Warning CIDRNotAvailable");
    sandbox.delete(&old);
    assert_eq!(cidrs(&sandbox, &second), ["fd00:0:0:2::/64", "10.244.0.0/25"]);
    sandbox.node_until(&second, "the condition to go", |node| node.condition("PodCIDRUnavailable").is_empty());
}

#[test]
fn a_deletion_that_only_a_new_listing_shows_frees_the_block() {
    let sandbox = Sandbox::default();
    let port = free_port();
    let server = sandbox.plane.api_server(port);
    let _ccm = sandbox.start(
        &[&IPAM[..], &["--cluster-cidr=10.244.0.0/24", "--kubeconfig", &sandbox.plane.kubeconfig_for(port, "ccm")]]
            .concat(),
    );
    let old = sandbox.join(M5).dns;
    cidrs(&sandbox, &old);
    drop(server);
    sandbox.delete(&old);
    let new = sandbox.join(M5).dns;
    let _server = sandbox.plane.api_server(port);
    assert_eq!(cidrs(&sandbox, &new), ["10.244.0.0/24"]);
}

#[test]
fn a_standby_whose_cache_is_stale_hands_out_no_block_twice() {
    let sandbox = Sandbox::default();
    let proxy = Proxy::to(sandbox.plane.port);
    let flags =
        [&IPAM[..], &["--cluster-cidr=10.244.0.0/16", "--leader-elect", "--leader-elect-renew-deadline=5s"]].concat();
    // The standby knows this Node, which the leader leaves to it, and never hears of the one that the leader serves.
    let leader = sandbox.start(&[&flags[..], &["--node-selector=!turn"]].concat());
    wait::until("a leader", || leader.log().contains("leading"));
    let second = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).labelled("turn", "second"));
    let via_proxy = sandbox.plane.kubeconfig_for(proxy.port, "ccm");
    let standby = sandbox.start(&[&flags[..], &["--kubeconfig", &via_proxy]].concat());
    wait::until("a standby", || standby.log().contains("waiting for the Lease"));
    wait::holds(1, "it stands by", || !standby.log().contains("leading"));
    proxy.silence_open_connections();
    assert_eq!(cidrs(&sandbox, &sandbox.join(M5).dns), ["10.244.0.0/24"]);
    leader.signal(Signal::TERM);
    assert_eq!(cidrs(&sandbox, &second), ["10.244.1.0/24"]);
}
