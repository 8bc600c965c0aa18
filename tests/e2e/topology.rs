//! Keeping labels true on Nodes in service.

use crate::prelude::*;

#[test]
fn after_a_stop_and_a_resize_the_labels_follow_as_soon_as_the_node_is_ready() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch("p6-b200.48xlarge");
    let name = sandbox.register(Node::of(&gpu).labelled("team", "ml"));
    let _ccm = sandbox.start(&["--node-monitor-period=200ms"]);
    assert_eq!(sandbox.released(&name).layers().len(), 4);

    sandbox.ec2.edit(&gpu, |gpu| gpu.state = "stopped");
    sandbox.set_ready(&name, false);
    assert_eq!(sandbox.node_until(&name, "the shutdown taint", |node| node.has_taint(SHUTDOWN)).layers(), gpu.layers);
    sandbox.ec2.edit(&gpu, |gpu| {
        gpu.kind = P5.into();
        gpu.restart_under(&["nn-x", "nn-y", "nn-z"]);
    });
    sandbox.set_ready(&name, true);
    let followed = |node: &Node| {
        node.layers() == ["nn-x", "nn-y", "nn-z"] && node.label(INSTANCE_TYPE) == Some(P5) && node.taints().is_empty()
    };
    let node = sandbox.node_until(&name, "the labels to follow", followed);
    assert_eq!((node.label("team"), node.label("beta.kubernetes.io/instance-type")), (Some("ml"), Some(P5)));
}

/// Stops the instance, and waits for the shutdown taint.
fn stop(sandbox: &Sandbox, instance: &Instance) {
    sandbox.released(&instance.dns);
    sandbox.ec2.edit(instance, |instance| instance.state = "stopped");
    sandbox.set_ready(&instance.dns, false);
    sandbox.node_until(&instance.dns, "the shutdown taint", |node| node.has_taint(SHUTDOWN));
}

fn start_elsewhere(sandbox: &Sandbox, instance: &Instance) {
    sandbox.ec2.edit(instance, |instance| instance.restart_under(&["nn-new"]));
    sandbox.set_ready(&instance.dns, true);
}

/// The first version of the Node that has lost the shutdown taint.
fn back_in_service(sandbox: &Sandbox, name: &str) -> Node {
    wait::some("the shutdown taint to go", || {
        let history = sandbox.history.read();
        let versions = history.versions.iter().map(|version| &*version.node).filter(|node| node.name() == name);
        versions.skip_while(|node| !node.has_taint(SHUTDOWN)).find(|node| !node.has_taint(SHUTDOWN)).cloned()
    })
}

#[test]
fn a_restarted_gpu_node_waits_for_its_new_layers_and_says_why_and_others_do_not() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.join(P5);
    let plain = sandbox.join(M5);
    let _ccm = sandbox.start(&["--node-monitor-period=200ms"]);
    for instance in [&gpu, &plain].iter() {
        stop(&sandbox, instance);
    }
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    for instance in [&gpu, &plain].iter() {
        start_elsewhere(&sandbox, instance);
    }
    back_in_service(&sandbox, &plain.dns);
    sandbox.reported(&gpu.dns, UNAVAILABLE, "True Throttled");
    assert_has(&stdout_of(sandbox.command().args(["explain", &gpu.dns])), &[THROTTLED, "has started again"]);

    sandbox.ec2.heal();
    assert_eq!(back_in_service(&sandbox, &gpu.dns).layers(), ["nn-new"]);
    sandbox.node_until(&gpu.dns, "the condition to go", |node| node.condition(UNAVAILABLE).is_empty());
}

#[test]
fn a_restarted_gpu_node_that_passes_the_gate_without_layers_loses_its_old_ones() {
    for (action, fault) in [(TOPOLOGY, DENIED), (TOPOLOGY, THROTTLED), (INSTANCES, THROTTLED)] {
        let sandbox = Sandbox::default();
        let gpu = sandbox.join(P5);
        let timeout = if fault == DENIED { "--topology-wait-timeout=0" } else { "--topology-wait-timeout=6s" };
        let _ccm = sandbox.start(&["--node-monitor-period=200ms", timeout]);
        sandbox.node_until(&gpu.dns, "the layers", |node| node.layers() == gpu.layers);
        stop(&sandbox, &gpu);
        sandbox.ec2.fail(action, fault);
        start_elsewhere(&sandbox, &gpu);
        assert_eq!(back_in_service(&sandbox, &gpu.dns).layers(), [""; 0], "{action} with {fault}");
    }
}

#[test]
fn a_node_resized_to_a_type_without_a_topology_loses_its_layers_even_across_a_restart_of_the_controller() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.join(P5);
    let ccm = sandbox.start(&[]);
    sandbox.released(&gpu.dns);
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    sandbox.set_ready(&gpu.dns, false);
    sandbox.ec2.edit(&gpu, |gpu| {
        gpu.kind = M5.into();
        gpu.restart_under(&[]);
    });
    sandbox.set_ready(&gpu.dns, true);
    let node = sandbox.node_until(&gpu.dns, "the new type", |node| node.label(INSTANCE_TYPE) == Some(M5));
    assert_eq!(node.layers(), gpu.layers);

    drop(ccm);
    sandbox.ec2.heal();
    let ccm = sandbox.start(&[]);
    let node = sandbox.node_until(&gpu.dns, "the layers to go", |node| node.layers().is_empty());
    assert_eq!(node.0["metadata"]["annotations"], Value::Null);
    assert_has(&ccm.log(), &["this type has no topology"]);
}

#[test]
fn one_empty_answer_does_not_write_off_a_type_that_has_shown_layers() {
    let sandbox = Sandbox::default();
    let kind = "g6e.xlarge";
    let odd = sandbox.ec2.launch_with(kind, |odd| odd.layers.clear());
    let sibling = sandbox.join(kind);
    sandbox.register(Node::of(&odd));
    let _ccm = sandbox.start(&["--topology-instance-types=^p5"]);
    sandbox.released(&odd.dns);
    for sibling in [sibling, sandbox.join(kind)] {
        sandbox.node_until(&sibling.dns, "the layers", |node| node.layers() == sibling.layers);
    }
}

#[test]
fn beside_another_ccm_only_topology_labels_are_written_and_lost_ones_return_at_once() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch(P5);
    let waiting = sandbox.join(P5);
    let before = Node::of(&gpu).in_service().labelled(&format!("{LAYER}4"), "nn-surplus");
    let name = sandbox.register(before.clone());
    let _ccm = sandbox.start(&["--controllers=node-topology-controller", "--cloud-config="]);
    let node = sandbox.node_until(&name, "the layers", |node| node.layers() == gpu.layers);
    assert_eq!(
        (node.label(ZONE_ID), node.label(INSTANCE_TYPE), node.addresses()),
        (Some("usw2-az1"), None, before.addresses())
    );

    sandbox.patch(&name, json!({ "metadata": { "labels": { format!("{LAYER}2"): null } } }));
    sandbox.node_until(&name, "the label to return", |node| node.layers() == gpu.layers);
    assert!(sandbox.node(&waiting.dns).layers().is_empty() && sandbox.release(&waiting.dns).is_none());
}

#[test]
fn errors_and_empty_answers_remove_no_label_and_nothing_is_written_at_rest() {
    let sandbox = Sandbox::default();
    let nodes = [sandbox.join(P5), sandbox.join(M5)];
    let _ccm = sandbox.start(&["--topology-sync-period=500ms", "--node-status-update-frequency=500ms"]);
    assert_released_with_layers(&sandbox, &nodes);
    sandbox.ec2.fail_next(TOPOLOGY, "InternalError", 1);
    sandbox.ec2.edit(&nodes[0], |gpu| gpu.layers.clear());
    sandbox.set_ready(&nodes[0].dns, true);
    await_calls(&sandbox, TOPOLOGY, 3);
    assert_eq!((sandbox.node(&nodes[0].dns).layers(), writes(&sandbox)), (nodes[0].layers.clone(), 4));
}

#[test]
fn a_blocked_node_goes_ahead_of_a_backlog_of_rechecks() {
    let sandbox = Sandbox::default();
    let old: Vec<_> = (0..250).map(|_| sandbox.ec2.launch(P5)).collect();
    in_parallel(&old, |instance| drop(sandbox.register(Node::of(instance).in_service())));
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let _ccm = sandbox.start(&[]);
    await_calls(&sandbox, TOPOLOGY, 1);
    let new = sandbox.join(P5);
    sandbox.node_until(&new.dns, "its addresses", |node| node.addresses().len() > 1);
    sandbox.ec2.heal();
    sandbox.released(&new.dns);
    let first = sandbox.ec2.calls(TOPOLOGY).into_iter().find(|call| call.outcome == "ok").unwrap();
    assert_eq!((&first.ids[0], first.ids.len()), (&new.id, 100));
}

#[test]
fn a_blocked_node_that_ec2_rejected_still_goes_ahead_of_endless_rechecks() {
    let sandbox = Sandbox::default();
    let old: Vec<_> = (0..250).map(|_| sandbox.ec2.launch(P5)).collect();
    in_parallel(&old, |instance| drop(sandbox.register(Node::of(instance).in_service())));
    let _ccm = sandbox.start(&["--topology-sync-period=1s"]);
    await_calls(&sandbox, TOPOLOGY, 3);
    let new = sandbox.ec2.launch(P5);
    sandbox.ec2.fail_for(TOPOLOGY, &new, "InvalidInstanceID.NotFound");
    sandbox.register(Node::of(&new));
    sandbox.reported(&new.dns, BLOCKED, "True EC2Error");
    sandbox.ec2.heal();
    assert_released_with_layers(&sandbox, &[new]);
}

#[test]
fn extra_labels_are_set_and_an_illegal_value_blocks_nothing() {
    const BLOCK: &str = "topology.k8s.aws/capacity-block-id";
    const GROUP: &str = "topology.k8s.aws/placement-group";
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.null_capacity_block = true;
    let good = sandbox
        .ec2
        .launch_with(P5, |gpu| (gpu.capacity_block, gpu.placement_group) = (Some("cb-1".into()), Some("train".into())));
    let bad = sandbox.ec2.launch_with(P5, |gpu| gpu.placement_group = Some("my <group>".into()));
    for gpu in [&good, &bad] {
        sandbox.register(Node::of(gpu));
    }
    let _ccm = sandbox.start(&["--topology-extra-labels=placement-group"]);
    assert_released_with_layers(&sandbox, &[good.clone(), bad.clone()]);
    let labels = |gpu: &Instance| [BLOCK, GROUP].map(|key| sandbox.released(&gpu.dns).label(key).map(str::to_owned));
    assert_eq!((labels(&good), labels(&bad)), ([Some("cb-1".into()), Some("train".into())], [None, None]));
    assert_has(&sandbox.event(&bad.dns, "Warning InvalidLabelValue"), &["my <group>"]);
}

#[test]
fn the_slinky_path_comes_with_the_untaint_and_follows_the_layers() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch_with(P5, |gpu| gpu.restart_under(&["a", "b", "c"]));
    sandbox.register(Node::of(&gpu));
    let _ccm = sandbox.start(&["--slinky-topology=aws", "--topology-sync-period=2s"]);
    let path = |node: &Node| node.0["metadata"]["annotations"]["topology.slinky.slurm.net/spec"].clone();
    assert_eq!(path(&sandbox.released(&gpu.dns)), "aws:root:usw2-az1:a:b:c:c-nodes");
    sandbox.ec2.edit(&gpu, |gpu| gpu.restart_under(&["a", "b", "d"]));
    sandbox.node_until(&gpu.dns, "the new path", |node| path(node) == "aws:root:usw2-az1:a:b:d:d-nodes");
}
