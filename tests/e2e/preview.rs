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
