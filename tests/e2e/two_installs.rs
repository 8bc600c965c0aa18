//! A labeler or a health install beside a full one.

use crate::prelude::*;

const LABELER: [&str; 2] = ["--leader-elect", "--controllers=node-topology"];

#[test]
fn a_labeler_stands_down_while_a_full_install_leads() {
    let sandbox = Sandbox::default();
    let mut full = sandbox.start(&["--leader-elect"]);
    let gpu = sandbox.join(P5);
    sandbox.released(&gpu.dns);
    let labeler = sandbox.start(&LABELER);
    wait::until("the labeler to stand down", || labeler.log().contains("node-topology-controller stands down"));
    let asked = sandbox.ec2.calls(TOPOLOGY).len();
    wait::holds(2, "the labeler asks nothing", || sandbox.ec2.calls(TOPOLOGY).len() == asked);
    assert_has(
        &stdout_of(sandbox.command().args(["doctor", &sandbox.config("")])),
        &["node-health, service, as the leader"],
    );

    full.signal(Signal::TERM);
    wait::some("the full install to exit", || full.exit_status());
    let next = sandbox.ec2.launch(P5);
    sandbox.register(Node::of(&next).in_service());
    sandbox.node_until(&next.dns, "the labeler's layers", |node| node.layers() == next.layers);
    assert_has(&stdout_of(sandbox.command().args(["doctor", &sandbox.config("")])), &[" node-topology, as the leader"]);
}

#[test]
fn two_installs_that_cannot_see_each_other_ask_ec2_before_they_undo_a_change() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().buckets.remove(TOPOLOGY);
    let gpu = sandbox.ec2.launch(P5);
    sandbox.ec2.impair(&gpu, "system-status");
    sandbox.register(Node::of(&gpu).in_service());
    // The first install goes on believing its first answers, since its periods are the default ones.
    let _slow = sandbox.start(&[]);
    sandbox.node_until(&gpu.dns, "the marks", |node| node.layers() == gpu.layers && node.taints().len() == 1);

    sandbox.ec2.edit(&gpu, |gpu| {
        gpu.layers[2] = "nn-moved".into();
        gpu.checks.clear();
        gpu.interfaces[0].ipv4.push("10.9.9.9".into());
    });
    let before = writes(&sandbox);
    let _fresh = sandbox.start(&[]);
    let is_current = |node: &Node| {
        let is_healthy = node.taints().is_empty() && node.condition("EC2SystemImpaired").is_empty();
        is_healthy && node.layers()[2] == "nn-moved" && node.addresses().contains(&"InternalIP=10.9.9.9".into())
    };
    sandbox.node_until(&gpu.dns, "the news", is_current);
    wait::holds(4, "nothing is undone", || is_current(&sandbox.node(&gpu.dns)));
    assert!(writes(&sandbox) - before <= 12, "four changes, and some conflicts among them");
}
