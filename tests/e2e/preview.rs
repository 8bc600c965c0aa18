//! `--dry-run --once`.

use crate::prelude::*;

#[test]
fn a_preview_prints_each_change_once_with_totals_and_ends() {
    let sandbox = Sandbox::default();
    let new = sandbox.ec2.launch(P5);
    sandbox.register(Node::of(&new).with_pod_cidrs(&["10.244.0.0/24"]));
    let moved = sandbox.ec2.launch(P5);
    sandbox.register(Node::of(&moved).in_service().labelled(&format!("{LAYER}1"), "nn-stale"));
    sandbox.register(Node::of(&sandbox.ec2.launch_with(M5, |dead| dead.state = "terminated")).in_service().not_ready());

    // With no --kubeconfig, and with the default port, which a preview does not open.
    let preview = || {
        let flags =
            ["--dry-run", "--once", "--cluster-cidr=10.244.0.0/16", "--bind-address=127.0.0.1", &sandbox.config("")];
        sandbox.command().args(flags).output().unwrap()
    };
    let output = preview();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    assert_has(
        &text,
        &[
            &format!("old: {LAYER}1=nn-stale"),
            &format!("old: taint {UNINITIALIZED}"),
            "new: 10.244.0.0/24 to i-",
            "is terminated",
            "aws-ccm would make",
        ],
    );
    assert_eq!(text.matches(&new.layers[2]).count(), 2, "once for each of the two Nodes:\n{text}");
    assert!(sandbox.release(&new.dns).is_none() && sandbox.ec2.calls("CreateRoute").is_empty());

    sandbox.ec2.fail(TOPOLOGY, "InternalError");
    let output = preview();
    assert_eq!(output.status.code(), Some(1));
    assert_has(
        &String::from_utf8(output.stderr).unwrap(),
        &["the preview is incomplete: ec2:DescribeInstanceTopology"],
    );
}

#[test]
fn a_preview_begins_with_what_it_would_delete_or_taint_even_after_a_grace_period() {
    let sandbox = Sandbox::default();
    let sick = sandbox.ec2.launch(P5);
    sandbox.ec2.impair(&sick, "performance-status");
    sandbox.register(Node::of(&sick).in_service());
    let vanished = sandbox.ec2.launch_with(M5, |gone| gone.visible = false);
    sandbox.register(Node::of(&vanished).in_service().not_ready());

    let output = stdout_of(sandbox.command().args(["--dry-run", "--once", "-o", "json", &sandbox.config("")]));
    let preview: Value = serde_json::from_str(&output).unwrap();
    let changes = preview["changes"].as_array().unwrap();
    let disruptive: Vec<&Value> = changes.iter().take_while(|change| change["disruptive"] == true).collect();
    assert_eq!(Vec::from_iter(disruptive.iter().map(|change| &change["name"])), [&sick.dns, &vanished.dns], "{output}");
    assert_has(disruptive[0]["new"].as_str().unwrap(), &["taint aws-ccm.k8s.aws/impaired"]);
    assert_has(disruptive[1]["why"].as_str().unwrap(), &["once that has lasted for 5m"]);
}

#[test]
fn a_labelers_preview_ends_although_it_cannot_search_for_a_node() {
    let sandbox = Sandbox::default();
    sandbox.register(Node::of(&sandbox.ec2.launch(P5)).with_provider_id("").in_service());
    let preview = stdout_of(sandbox.command().args(["--dry-run", "--once", "--controllers=node-topology"]));
    assert_eq!(preview, "aws-ccm would change nothing.\n");
}
