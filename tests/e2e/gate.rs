//! The topology gate, row by row.

use crate::prelude::*;

#[test]
fn while_ec2_throttles_a_gpu_node_waits_and_says_why_and_others_do_not() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gpus = fleet(&sandbox, P5, 3);
    let plain = sandbox.join(M5);
    let labelled = sandbox.register(Node::of(&sandbox.ec2.launch(P5)).labelled(&format!("{LAYER}1"), "nn-known"));
    let _ccm = sandbox.start(&[]);
    sandbox.released(&plain.dns);
    assert_eq!(sandbox.released(&labelled).layers(), ["nn-known"]);
    assert_has(&sandbox.reported(&gpus[0].dns, BLOCKED, "True Throttled"), &[THROTTLED, "quota"]);
    assert!(sandbox.release(&gpus[0].dns).is_none());
    assert!(sandbox.ec2.calls(TOPOLOGY).iter().all(|call| call.ids.len() >= 3), "throttling split a batch");

    sandbox.ec2.heal();
    assert_released_with_layers(&sandbox, &gpus);
    let node = sandbox.released(&gpus[0].dns);
    assert_eq!((node.condition(BLOCKED), node.condition("Ready")), (String::new(), "True : ".into()));
    assert_has(&sandbox.event(&gpus[0].dns, "Warning Throttled"), &[THROTTLED]);
    assert_eq!(sandbox.events(&gpus[0].dns).len(), 1);
}

#[test]
fn nothing_for_a_running_gpu_instance_releases_it_and_is_asked_again_soon() {
    let sandbox = Sandbox::default();
    let late = sandbox.ec2.launch_with(P5, |late| late.layers.clear());
    sandbox.register(Node::of(&late));
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, std::slice::from_ref(&late));
    sandbox.reported(&late.dns, UNAVAILABLE, "True NoTopology");
    assert_released_with_layers(&sandbox, &[sandbox.join(P5)]);

    sandbox.ec2.edit(&late, |late| late.layers = vec!["nn-late".into()]);
    sandbox.node_until(&late.dns, "the layers", |node| {
        node.layers() == ["nn-late"] && node.condition(UNAVAILABLE).is_empty()
    });
}

#[test]
fn nothing_for_an_instance_that_is_not_running_proves_nothing() {
    let sandbox = Sandbox::default();
    let [gated, other] =
        [P5, "g6e.xlarge"].map(|kind| sandbox.ec2.launch_with(kind, |instance| instance.state = "pending"));
    for instance in [&gated, &other] {
        sandbox.register(Node::of(instance));
    }
    let _ccm = sandbox.start(&["--topology-instance-types=^p5"]);
    sandbox.released(&other.dns);
    sandbox.reported(&gated.dns, BLOCKED, "True InstanceNotRunning");
    assert_eq!(sandbox.ec2.asked(TOPOLOGY, &gated), 1);

    for instance in [&gated, &other] {
        sandbox.ec2.edit(instance, |instance| instance.state = "running");
    }
    assert_released_with_layers(&sandbox, &[gated]);
    sandbox.node_until(&other.dns, "the backfill", |node| node.layers() == other.layers);
}

#[test]
fn an_instance_that_stops_while_its_question_waits_is_not_released() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gpu = sandbox.join(P5);
    let _ccm = sandbox.start(&[]);
    await_calls(&sandbox, TOPOLOGY, 1);
    sandbox.ec2.edit(&gpu, |gpu| gpu.state = "stopping");
    sandbox.ec2.heal();
    sandbox.reported(&gpu.dns, BLOCKED, "True InstanceNotRunning");
    assert!(sandbox.release(&gpu.dns).is_none());
}

#[test]
fn a_type_without_a_topology_is_asked_about_once_until_the_cache_expires() {
    let sandbox = Sandbox::default();
    let ccm = sandbox.start(&[]);
    sandbox.join(M5);
    wait::until("the type to be cached", || ccm.log().contains("this type has no topology"));
    for _ in 0..3 {
        sandbox.released(&sandbox.join(M5).dns);
    }
    assert_eq!(sandbox.ec2.calls(TOPOLOGY).len(), 1);

    drop(ccm);
    let _ccm = sandbox.start(&["--topology-cache-ttl=1s", "--topology-sync-period=1s"]);
    await_calls(&sandbox, TOPOLOGY, 3);
}

#[test]
fn an_unsupported_region_releases_nodes_and_is_asked_no_more() {
    for code in ["UnsupportedOperation", "InvalidAction"] {
        let sandbox = Sandbox::default();
        sandbox.ec2.fail(TOPOLOGY, code);
        let _ccm = sandbox.start(&["--topology-sync-period=500ms"]);
        for _ in 0..3 {
            sandbox.reported(&sandbox.join(P5).dns, UNAVAILABLE, "True UnsupportedRegion");
        }
        wait::holds(2, "there is one call", || sandbox.ec2.calls(TOPOLOGY).len() == 1);
    }
}

#[test]
fn the_allowlist_may_be_typed_as_the_help_prints_it_and_a_name_that_matches_nothing_is_reported() {
    let sandbox = Sandbox::default();
    let help = stdout_of(sandbox.command().arg("--help")).split_whitespace().collect::<Vec<_>>().join(" ");
    let printed = help.split("wait for their topology [default: ").nth(1).unwrap().split(']').next().unwrap();
    let flag = format!("--topology-instance-types={printed}, q9");
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gated = sandbox.join(P5);
    let other = sandbox.join(M5);
    let ccm = sandbox.start(&[&flag]);
    sandbox.released(&other.dns);
    sandbox.reported(&gated.dns, BLOCKED, "True Throttled");
    assert_has(&ccm.log(), &["WARN the allowlist has [\"q9\"]"]);
}

#[test]
fn a_reply_that_is_cut_short_or_endless_is_no_answer() {
    for (fault, code, cause) in
        [(CUT, "BadResponse", "not a whole XML document"), (FLOOD, "ReplyTooLarge", "larger than 64 MiB")]
    {
        let sandbox = Sandbox::default();
        sandbox.ec2.fail(TOPOLOGY, fault);
        let gpu = sandbox.join(P5);
        let ccm = sandbox.start(&[]);
        assert_has(&sandbox.reported(&gpu.dns, BLOCKED, "True EC2Error"), &[code]);
        assert_has(&ccm.log(), &[cause]);
        sandbox.ec2.heal();
        assert_released_with_layers(&sandbox, &[gpu]);
    }
}

#[test]
fn the_labels_gate_outlasts_a_denial_until_the_timeout_and_no_gate_waits_for_nothing() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, DENIED);
    let name = sandbox.join(P5).dns;
    let ccm = sandbox.start(&["--topology-gate=labels"]);
    sandbox.reported(&name, BLOCKED, "True Unauthorized");
    wait::holds(2, "the Node waits", || sandbox.release(&name).is_none());

    drop(ccm);
    let ccm = sandbox.start(&["--topology-gate=labels", "--topology-wait-timeout=5s"]);
    sandbox.released(&name);

    drop(ccm);
    sandbox.ec2.fail(TOPOLOGY, HANG);
    let _ccm = sandbox.start(&["--topology-gate=none"]);
    sandbox.released(&sandbox.join(P5).dns);
}

#[test]
fn an_id_that_fails_a_whole_call_holds_up_only_its_own_node() {
    let sandbox = Sandbox::default();
    for unknown in [UnknownId::FailsAndIsNamed, UnknownId::FailsUnnamed] {
        sandbox.ec2.cloud().quirks.unknown_id = unknown;
        sandbox.ec2.fail(TOPOLOGY, THROTTLED);
        let gpus = fleet(&sandbox, P5, 4);
        let _ccm = sandbox.start(&["--controllers=cloud-node"]);
        await_calls(&sandbox, TOPOLOGY, 1);
        sandbox.ec2.edit(&gpus[0], |gpu| gpu.visible = false);
        sandbox.ec2.heal();
        assert_released_with_layers(&sandbox, &gpus[1..]);
        assert!(sandbox.release(&gpus[0].dns).is_none());
        sandbox.ec2.edit(&gpus[0], |gpu| gpu.visible = true);
        assert_released_with_layers(&sandbox, &gpus);
    }
}
