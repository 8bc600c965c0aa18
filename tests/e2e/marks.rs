//! Health's marks are there before a Node takes pods, stay true whatever fails, and go when nobody keeps them.

use std::time::Duration;

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        ec2::health::{Bought, CHECKS, RESERVATIONS, STATUS, from_now},
    },
};

const OURS: &str = "aws-ccm.k8s.aws/";
const UNTIL: &str = "aws-ccm.k8s.aws/available-until";
const IMPAIRED: &str = "aws-ccm.k8s.aws/impaired";
const SYSTEM: &str = "EC2SystemImpaired";
const FAST_POLLS: &str = "--health-poll-period=300ms";
const DAY: Duration = Duration::from_hours(24);

/// Starts a controller, and waits until it has tainted and dated a new Node.
fn start_with_marked_node(sandbox: &Sandbox, flags: &[&str]) -> (Ccm, Instance) {
    let gpu = sandbox.ec2.launch(P5);
    sandbox.ec2.impair(&gpu, CHECKS[0]);
    sandbox.ec2.schedule(&gpu, "instance-retirement", DAY);
    sandbox.register(Node::of(&gpu).labelled("pool", "a").tainted("nvidia.com/gpu"));
    let ccm = sandbox.start(&[&[FAST_POLLS], flags].concat());
    sandbox.node_until(&gpu.dns, "the marks", is_marked);
    (ccm, gpu)
}

fn is_marked(node: &Node) -> bool {
    node.has_taint(IMPAIRED) && node.label(UNTIL).is_some() && !node.condition(SYSTEM).is_empty()
}

fn is_bare(node: &Node) -> bool {
    let conditions = [SYSTEM, "MaintenancePlanned"].map(|kind| node.condition(kind));
    let marks = json!([node.0["metadata"]["labels"], node.0["metadata"]["annotations"], node.taints()]);
    !marks.to_string().contains(OURS) && conditions == ["", ""]
}

fn stop(mut ccm: Ccm) {
    ccm.signal(Signal::TERM);
    wait::some("the controller to exit", || ccm.exit_status());
}

#[test]
fn with_no_setting_a_new_node_has_its_marks_before_it_takes_pods_and_a_healthy_one_costs_two_writes() {
    let sandbox = Sandbox::default();
    let sick = sandbox.ec2.launch(P5);
    sandbox.ec2.impair(&sick, CHECKS[3]);
    let _ccm = sandbox.start(&[]);
    let healthy = sandbox.join(P5);
    assert_eq!(sandbox.released(&healthy.dns).label("aws-ccm.k8s.aws/capacity-type"), Some("on-demand"));
    wait::holds(2, "its addresses and its release are all the writes", || writes(&sandbox) <= 2);

    sandbox.register(Node::of(&sick));
    assert!(sandbox.released(&sick.dns).has_taint(IMPAIRED));
    let in_block = sandbox.ec2.launch(P5);
    sandbox.ec2.reserve(std::slice::from_ref(&in_block), Bought::Block, from_now(DAY));
    sandbox.register(Node::of(&in_block));
    assert!(sandbox.released(&in_block.dns).label(UNTIL).is_some());
}

#[test]
fn under_the_go_ccms_policy_nodes_look_as_before_and_the_right_is_asked_for_seldom() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(STATUS, DENIED);
    sandbox.ec2.fail(RESERVATIONS, DENIED);
    let gpu = sandbox.ec2.launch(P5);
    sandbox.ec2.reserve(std::slice::from_ref(&gpu), Bought::Block, from_now(DAY));
    sandbox.register(Node::of(&gpu));
    let port = free_port();
    let serving = [&format!("--secure-port={port}"), "--authorization-always-allow-paths=/metrics"];
    let ccm = sandbox.start(&[&[FAST_POLLS][..], &serving].concat());
    sandbox.released(&gpu.dns);
    wait::holds(3, "nothing is written or asked for", || {
        is_bare(&sandbox.node(&gpu.dns)) && sandbox.ec2.calls(STATUS).len() <= 5
    });
    assert_eq!(ccm.log().matches("ec2:DescribeInstanceStatus failed").count(), 1);
    let url = format!("https://127.0.0.1:{port}/metrics");
    let metrics = stdout_of(std::process::Command::new("curl").args(["-sk", "--noproxy", "*", &url]));
    assert_has(&metrics, &["aws_ccm_denied_actions{action=\"ec2:DescribeInstanceStatus\"} 1"]);
    assert_has(&stdout_of(sandbox.command().args(["doctor", &sandbox.config("")])), &["Allow DescribeInstanceStatus"]);
    stdout_of(sandbox.command().args(["--dry-run", "--once", &sandbox.config("")]));
    drop(ccm);

    let _ccm = sandbox.start(&[FAST_POLLS, "--topology-denied-ttl=1s"]);
    await_calls(&sandbox, STATUS, 5);
    sandbox.ec2.heal();
    sandbox.node_until(&gpu.dns, "the date, once the right is there", |node| node.label(UNTIL).is_some());
}

#[test]
fn only_the_word_of_the_instances_own_site_clears_a_fault() {
    let sandbox = Sandbox::default();
    let (ccm, gpu) = start_with_marked_node(&sandbox, &[]);
    let await_doubt = |reason: &str| {
        sandbox.reported(&gpu.dns, SYSTEM, &format!("Unknown {reason}"));
        assert!(is_marked(&sandbox.node(&gpu.dns)));
    };
    drop(ccm);
    // To another account's credentials, the instance and its faults are not there.
    sandbox.ec2.edit(&gpu, |gpu| gpu.visible = false);
    let _ccm = sandbox.start(&[FAST_POLLS]);
    await_doubt("InstanceNotFound");
    sandbox.ec2.edit(&gpu, |gpu| gpu.visible = true);
    sandbox.reported(&gpu.dns, SYSTEM, "True");

    sandbox.ec2.edit(&gpu, |gpu| gpu.state = "stopped");
    await_doubt("NotChecked");
    sandbox.ec2.edit(&gpu, |gpu| {
        gpu.state = "running";
        gpu.checks.get_mut(CHECKS[0]).unwrap().status = "initializing";
    });
    await_calls(&sandbox, STATUS, 25);
    await_doubt("NotChecked");
    sandbox.ec2.edit(&gpu, |gpu| gpu.checks.clear());
    sandbox
        .node_until(&gpu.dns, "the fault to go", |node| !node.has_taint(IMPAIRED) && node.condition(SYSTEM).is_empty());
}

#[test]
fn at_the_limit_a_sick_node_keeps_its_taint_and_one_that_leaves_makes_room() {
    let sandbox = Sandbox::default();
    let (_ccm, first) = start_with_marked_node(&sandbox, &[]);
    let older = sandbox.ec2.launch(P5);
    sandbox.ec2.impair(&older, CHECKS[1]);
    sandbox.ec2.edit(&older, |gpu| gpu.checks.get_mut(CHECKS[1]).unwrap().since -= DAY);
    sandbox.register(Node::of(&older).in_service());
    sandbox.reported(&older.dns, "EC2InstanceImpaired", "True");
    let tainted = || [&first, &older].map(|gpu| sandbox.node(&gpu.dns).has_taint(IMPAIRED));

    sandbox.ec2.fail(STATUS, "InternalError");
    sandbox.reported(&first.dns, SYSTEM, "Unknown PollFailed");
    sandbox.ec2.heal();
    wait::holds(3, "the taint stays where it is", || tainted() == [true, false]);

    sandbox.patch(&first.dns, json!({ "metadata": { "finalizers": ["example.com/drain"] } }));
    sandbox.delete(&first.dns);
    wait::until("the place to be handed on", || tainted() == [true, true]);
}

#[test]
fn the_marks_go_from_a_node_that_leaves_the_selector() {
    let sandbox = Sandbox::default();
    let (_ccm, gpu) = start_with_marked_node(&sandbox, &["--node-selector=pool=a"]);
    sandbox.patch(&gpu.dns, json!({ "metadata": { "labels": { "pool": "b" } } }));
    assert_eq!(sandbox.node_until(&gpu.dns, "the marks to go", is_bare).layers(), gpu.layers);
}

#[test]
fn a_leader_without_health_removes_the_marks_even_outside_its_own_selector() {
    let sandbox = Sandbox::default();
    let (ccm, gpu) = start_with_marked_node(&sandbox, &["--leader-elect"]);
    stop(ccm);
    let _ccm = sandbox.start(&["--leader-elect", "--controllers=*,-node-health", "--node-selector=pool=b"]);
    assert_eq!(sandbox.node_until(&gpu.dns, "the marks to go", is_bare).layers(), gpu.layers);
}

#[test]
fn cleanup_lists_the_marks_and_removes_them_once_no_leader_would_write_them_back() {
    const SERVICE: &str = "/api/v1/namespaces/default/services/web";
    let sandbox = Sandbox::default();
    let (ccm, gpu) = start_with_marked_node(&sandbox, &["--leader-elect"]);
    sandbox.plane.kubectl(&["create", "service", "clusterip", "web", "--tcp=80"]);
    sandbox.plane.kubectl(&["annotate", "service", "web", "aws-ccm.k8s.aws/to-clean-up=x", "team=ml"]);
    let cleanup = |flags: &[&str]| {
        let mut command = sandbox.command();
        command.arg("cleanup").args(flags);
        command
    };
    assert_has(&last_words(&mut cleanup(&["--yes"])), &["nothing was removed", "node-health-controller"]);
    stop(ccm);
    assert_has(&stdout_of(&mut cleanup(&[])), &[&gpu.dns, IMPAIRED, UNTIL, SYSTEM, "Service default/web"]);
    assert!(is_marked(&sandbox.node(&gpu.dns)));

    stdout_of(&mut cleanup(&["--yes"]));
    let node = sandbox.node(&gpu.dns);
    assert!(is_bare(&node));
    assert_eq!((node.layers(), node.taints()), (gpu.layers, vec!["nvidia.com/gpu".into()]));
    assert_eq!(sandbox.api.get(SERVICE).unwrap()["metadata"]["annotations"], json!({ "team": "ml" }));
    assert_has(&stdout_of(&mut cleanup(&[])), &["No Node, Service or pod"]);
}
