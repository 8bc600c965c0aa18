//! Deleting Nodes, and not deleting them.

use std::time::Duration;

use crate::prelude::*;

const OFTEN: &str = "--node-monitor-period=200ms";
const ALONE: &str = "--controllers=cloud-node-lifecycle";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn unready(sandbox: &Sandbox, change: impl FnOnce(&mut Instance)) -> Instance {
    let instance = sandbox.ec2.launch_with(M5, change);
    sandbox.register(Node::of(&instance).in_service().not_ready());
    instance
}

#[track_caller]
fn await_deletion(sandbox: &Sandbox, name: &str) {
    wait::until("the Node to be deleted", || sandbox.find(name).is_none());
}

fn deletes(sandbox: &Sandbox) -> usize {
    sandbox.plane.requests().iter().filter(|request| request.verb == "delete").count()
}

#[test]
fn a_terminated_instances_node_goes_once_it_is_not_ready_and_is_seldom_looked_up_before() {
    let sandbox = Sandbox::default();
    let reason = "Server.SpotInstanceTermination";
    let dead = sandbox.ec2.launch_with(M5, |dead| (dead.state, dead.state_reason) = ("terminated", Some(reason)));
    let name = sandbox.register(Node::of(&dead).in_service());
    let _ccm = sandbox.start(&[OFTEN, ALONE]);
    await_calls(&sandbox, INSTANCES, 1);
    wait::holds(2, "a Ready Node stays", || sandbox.find(&name).is_some() && sandbox.ec2.calls(INSTANCES).len() == 1);
    sandbox.set_ready(&name, false);
    await_deletion(&sandbox, &name);
    assert_has(&sandbox.event(&name, "Normal DeletingNode"), &["terminated", reason]);
}

#[test]
fn a_stopped_instances_node_is_tainted_until_it_is_ready_and_an_operators_taint_stays() {
    let sandbox = Sandbox::default();
    let name = unready(&sandbox, |stopped| stopped.state = "stopped").dns;
    let drained =
        sandbox.register(Node::of(&sandbox.ec2.launch(M5)).in_service().tainted(OUT_OF_SERVICE).tainted(SHUTDOWN));
    let ccm = sandbox.start(&[OFTEN]);
    sandbox.node_until(&name, "the shutdown taint", |node| node.taints() == [SHUTDOWN]);
    drop(ccm);
    let _ccm = sandbox.start(&[OFTEN, "--out-of-service-taint"]);
    sandbox.node_until(&name, "both taints", |node| node.taints() == [SHUTDOWN, OUT_OF_SERVICE]);
    sandbox.set_ready(&name, true);
    sandbox.node_until(&name, "the taints to go", |node| node.taints().is_empty());
    sandbox.node_until(&drained, "only the operator's taint", |node| node.taints() == [OUT_OF_SERVICE]);
}

#[test]
fn the_taints_follow_the_instance_down_and_go_once_it_runs_and_the_kubelet_reports() {
    let sandbox = Sandbox::default();
    let instance = unready(&sandbox, |_| {});
    let _ccm = sandbox.start(&[OFTEN, "--out-of-service-taint"]);
    for (state, ready, taints) in [
        ("stopping", "Unknown", &[SHUTDOWN][..]),
        ("stopped", "Unknown", &[SHUTDOWN, OUT_OF_SERVICE]),
        ("pending", "Unknown", &[SHUTDOWN]),
        ("running", "Unknown", &[SHUTDOWN]),
        ("running", "False", &[]),
        ("shutting-down", "False", &[SHUTDOWN]),
    ] {
        sandbox.ec2.edit(&instance, |instance| instance.state = state);
        sandbox.set_ready_status(&instance.dns, ready);
        await_calls(&sandbox, INSTANCES, 3);
        sandbox.node_until(&instance.dns, &format!("{taints:?} while {state}"), |node| node.taints() == taints);
    }
}

#[test]
fn a_missing_instances_node_is_kept_while_its_kubelet_reports() {
    let sandbox = Sandbox::default();
    sandbox.join(M5);
    let elsewhere = sandbox.ec2.launch_with(M5, |elsewhere| elsewhere.visible = false);
    let name = sandbox.register(Node::of(&elsewhere).in_service().starting());
    let _ccm = sandbox.start(&[OFTEN, "--node-missing-grace-period=1s"]);
    assert_has(&sandbox.event(&name, "Warning DeletionWithheld"), &["kubelet reports", "--node-selector"]);
    assert_eq!(deletes(&sandbox), 0);
    sandbox.set_ready(&name, false);
    await_deletion(&sandbox, &name);
}

#[test]
fn a_ready_node_of_a_terminated_instance_and_two_nodes_of_one_instance_are_reported_and_kept() {
    let sandbox = Sandbox::default();
    let dead = sandbox.join(M5);
    let shared = sandbox.join(M5);
    let explain = |name: &str| stdout_of(sandbox.command().args(["explain", name]));
    let ccm = sandbox.start(&[]);
    sandbox.released(&dead.dns);
    sandbox.released(&shared.dns);
    let renamed = sandbox.register(Node::of(&shared).named("renamed"));
    for (name, twin) in [(&renamed, &shared.dns), (&shared.dns, &renamed)] {
        assert_has(&sandbox.event(name, "Warning InstanceShared"), &[twin]);
        assert_has(&explain(name), &[&format!("Node {twin} names the same instance")]);
    }

    drop(ccm);
    sandbox.ec2.edit(&dead, |dead| dead.state = "terminated");
    let _ccm = sandbox.start(&[OFTEN]);
    sandbox.event(&dead.dns, "Warning InstanceTerminated");
    assert_has(&explain(&dead.dns), &["is terminated", "delete the Node"]);
    assert_has(&stdout_of(sandbox.command().args(["doctor", &sandbox.config("")])), &["several Nodes name"]);
    assert_eq!(deletes(&sandbox), 0);
}

#[test]
fn missing_instances_count_only_after_the_grace_period_and_once_ec2_knows_another() {
    let sandbox = Sandbox::default();
    let witness = sandbox.ec2.launch_with(M5, |witness| witness.visible = false);
    sandbox.register(Node::of(&witness).in_service());
    let vanished = unready(&sandbox, |vanished| vanished.visible = false).dns;
    let stillborn = sandbox.ec2.launch_with(M5, |stillborn| stillborn.state = "terminated");
    let stillborn = sandbox.register(Node::of(&stillborn).with_provider_id("").not_ready());
    let started = tokio::time::Instant::now();
    let _ccm = sandbox.start(&[OFTEN, ALONE, "--node-missing-grace-period=3s"]);
    for name in [&vanished, &stillborn] {
        assert_has(&sandbox.event(name, "Warning DeletionWithheld"), &["account"]);
    }
    assert!(started.elapsed() >= Duration::from_secs(3) && deletes(&sandbox) == 0);

    sandbox.ec2.edit(&witness, |witness| witness.visible = true);
    await_deletion(&sandbox, &vanished);
    await_deletion(&sandbox, &stillborn);
}

#[test]
fn a_node_held_by_a_finalizer_is_deleted_once() {
    let sandbox = Sandbox::default();
    let name = unready(&sandbox, |dead| dead.state = "terminated").dns;
    sandbox.patch(&name, json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    unready(&sandbox, |_| {});
    for _ in 0..2 {
        let _ccm = sandbox.start(&[OFTEN, ALONE]);
        await_calls(&sandbox, INSTANCES, 6);
    }
    assert_eq!((deletes(&sandbox), sandbox.events(&name).len()), (1, 1));
}

#[test]
fn a_node_recreated_under_the_same_name_unseen_survives() {
    let sandbox = Sandbox::default();
    let proxy = crate::sandbox::proxy::Proxy::to(sandbox.plane.port);
    let old = unready(&sandbox, |_| ());
    let _ccm = sandbox.start(&[ALONE, OFTEN, "--kubeconfig", &sandbox.plane.kubeconfig_for(proxy.port, "ccm")]);
    await_calls(&sandbox, INSTANCES, 5);
    // With its watch silent the controller cannot know, so only the precondition can save the new Node.
    proxy.silence_open_connections();
    sandbox.delete(&old.dns);
    let new = unready(&sandbox, |new| new.dns = old.dns.clone());
    sandbox.ec2.edit(&old, |old| old.state = "terminated");
    wait::until("the refused delete", || {
        sandbox.plane.requests().iter().any(|request| request.verb == "delete" && request.code == 409)
    });
    assert_eq!(sandbox.node(&old.dns).provider_id(), new.provider_id());
}
