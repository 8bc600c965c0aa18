//! Calls that never return, and calls that keep failing.

use crate::{prelude::*, sandbox::proxy::Proxy};

#[test]
fn while_a_zone_is_down_nodes_of_the_others_go_into_service_and_none_is_deleted() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().outage = Some("us-west-2a".into());
    let elsewhere = |visible| {
        let gpu = sandbox.ec2.launch_with(P5, |gpu| (gpu.zone, gpu.visible) = ("us-west-2b".into(), visible));
        sandbox.register(Node::of(&gpu));
        gpu
    };
    let cut_off = sandbox.join(P5);
    let unlisted = elsewhere(false);
    let healthy = elsewhere(true);
    for gpu in [&cut_off, &unlisted].iter() {
        sandbox.set_ready(&gpu.dns, false);
    }
    let _ccm = sandbox.start(&["--node-monitor-period=200ms", "--node-missing-grace-period=1s"]);
    assert_released_with_layers(&sandbox, &[healthy]);
    for gpu in [&cut_off, &unlisted] {
        assert_has(&sandbox.reported(&gpu.dns, BLOCKED, "True EC2Error"), &["Unavailable"]);
    }
    assert_released_with_layers(&sandbox, &[elsewhere(true)]);

    sandbox.ec2.edit(&unlisted, |gpu| gpu.visible = true);
    sandbox.ec2.cloud().outage = None;
    assert_released_with_layers(&sandbox, &[cut_off, unlisted]);
}

#[test]
fn a_dead_zone_with_more_nodes_than_fit_a_call_starves_no_other() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().outage = Some("us-west-2a".into());
    fleet(&sandbox, M5, 200);
    let _ccm = sandbox.start(&[]);
    await_calls(&sandbox, INSTANCES, 10);
    let healthy = sandbox.ec2.launch_with(M5, |healthy| healthy.zone = "us-west-2b".into());
    sandbox.released(&sandbox.register(Node::of(&healthy)));
    let calls = sandbox.ec2.calls(INSTANCES);
    assert!(calls.iter().filter(|call| call.ids.contains(&healthy.id)).all(|call| call.ids.len() == 1));
}

#[test]
fn an_instance_that_spoils_every_call_it_is_in_holds_up_only_its_own_node() {
    for fault in ["InternalError", "NeverHeardOfIt", CUT] {
        let sandbox = Sandbox::default();
        let gpus = fleet(&sandbox, P5, 6);
        sandbox.ec2.fail_for(TOPOLOGY, &gpus[0], fault);
        let _ccm = sandbox.start(&[]);
        assert_released_with_layers(&sandbox, &gpus[1..]);
        sandbox.reported(&gpus[0].dns, BLOCKED, "True EC2Error");
        sandbox.ec2.heal();
        assert_released_with_layers(&sandbox, &gpus);
    }
}

#[test]
fn a_connection_that_goes_silent_during_a_list_or_a_watch_is_replaced() {
    let sandbox = Sandbox::default();
    let proxy = Proxy::to(sandbox.plane.port);
    // One for the Nodes, and one for the check of Services.
    proxy.silence_next_connections(2);
    let ccm = sandbox.start(&["--kubeconfig", &sandbox.plane.kubeconfig_for(proxy.port, "ccm")]);
    for instance in fleet(&sandbox, M5, 8).iter() {
        sandbox.released(&instance.dns);
    }
    assert_has(&ccm.log(), &["did not answer in 20s"]);

    proxy.silence_open_connections();
    assert_released_with_layers(&sandbox, &[sandbox.join(P5)]);
    assert_has(&ccm.log(), &["did not answer in 40s"]);
}

#[test]
fn a_write_that_is_refused_again_and_again_is_reported_on_the_node() {
    let sandbox = Sandbox::default();
    let rule = |resource: &str, verbs: &[&str]| json!({ "apiGroups": [""], "resources": [resource], "verbs": verbs });
    let role = json!({ "rules": [rule("nodes", &["list", "watch"]), rule("events", &["create"])] });
    sandbox.api.must("PATCH", "/apis/rbac.authorization.k8s.io/v1/clusterroles/ccm", &role);
    let _ccm = sandbox.start(&[]);
    assert_has(&sandbox.event(&sandbox.join(M5).dns, "Warning NodeWriteFailed"), &["nodes/status", "RBAC"]);
    assert!(writes(&sandbox) < 15);
}
