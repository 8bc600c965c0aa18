//! Keeping the Node cache true, and knowing when it is not.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    prelude::*,
    sandbox::{
        control_plane::ControlPlane,
        interposer::{Interposer, Request, Verdict},
    },
};

/// A younger control plane stands in for the backup: its resourceVersions are lower.
#[test]
fn after_etcd_is_restored_new_nodes_are_seen() {
    let restored = Sandbox::default();
    let original = ControlPlane::start(false);
    let busy = Node::of(&restored.ec2.launch(M5)).in_service();
    original.api.must("POST", "/api/v1/nodes", &busy.0);
    for number in 0..200 {
        let patch = json!({ "metadata": { "labels": { "number": number.to_string() } } });
        original.api.must("PATCH", &format!("/api/v1/nodes/{}", busy.name()), &patch);
    }
    let hop = Interposer::before(&original);
    let _ccm = restored.start(&[&hop.flag]);
    wait::until("its write to the original", || original.requests().iter().any(|request| request.verb == "patch"));
    hop.switch_to(&restored.plane);
    hop.break_watches();
    restored.see_one_through();
}

#[test]
fn a_new_leader_deletes_no_node_before_it_has_listed_again() {
    let sandbox = Sandbox::default();
    let dead = sandbox.ec2.launch_with(M5, |dead| dead.state = "terminated");
    let name = sandbox.register(Node::of(&dead).in_service().not_ready());
    let hop = Interposer::before(&sandbox.plane);
    let mut listings = 0;
    let slow = Duration::from_secs(3);
    hop.set_rule(move |request| {
        listings += usize::from(request.lists_nodes());
        if request.lists_nodes() && listings == 2 { Verdict::Delay(slow) } else { Verdict::Pass }
    });
    let _ccm = sandbox.start(&[&hop.flag, "--leader-elect", "--node-monitor-period=200ms"]);
    wait::until("the deletion", || sandbox.find(&name).is_none());
    let deletion = &hop.requests(|request| request.method == "DELETE")[0];
    assert!(deletion.at >= hop.requests(Request::lists_nodes)[1].at + slow);
}

#[test]
fn a_leader_that_cannot_follow_nodes_for_two_minutes_makes_way() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let mut blind = sandbox.start(&[&hop.flag, "--leader-elect", "--leader-elect-lease-duration=1h"]);
    sandbox.see_one_through();
    let _standby = sandbox.start(&["--leader-elect"]);
    hop.set_rule(|request| if request.is_watch() { Verdict::Refuse(403) } else { Verdict::Pass });
    let since = Instant::now();
    hop.break_watches();
    wait::within(240, "the leader to exit", || blind.exit_status().is_some());
    assert!(since.elapsed() >= Duration::from_mins(2));
    assert_eq!(blind.exit_status().unwrap().code(), Some(1));
    assert_has(&blind.tail(), &["cannot follow Nodes for 2m", "RBAC"]);
    sandbox.see_one_through();
}
