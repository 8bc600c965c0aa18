//! What the log says about a scale-up.

use crate::{prelude::*, sandbox::Ccm};

/// The lines of a log in JSON that have this message.
fn lines(ccm: &Ccm, message: &str) -> Vec<Value> {
    let log = ccm.log();
    log.lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|line| line["message"] == message)
        .collect()
}

#[test]
fn an_initialized_node_gets_one_line_which_is_a_warning_if_it_lacks_layers() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.join(P5);
    let unplaced = sandbox.ec2.launch_with(P5, |gpu| gpu.layers.clear());
    sandbox.register(Node::of(&unplaced));
    let ccm = sandbox.start(&["--logging-format=json"]);

    let line = wait::some("the line", || lines(&ccm, "initialized").pop());
    assert_eq!(
        [&line["node"], &line["instance"], &line["instance_type"], &line["layers"]],
        [&gpu.dns, &gpu.id, P5, &gpu.layers.join("/")]
    );
    assert!(line["wait"].as_str().unwrap().ends_with('s'));
    assert_eq!(line["spans"][0]["id"], "cloud-node");
    assert_eq!(ccm.log().matches(&gpu.dns).count(), 1);

    let warning = wait::some("the warning", || lines(&ccm, "initialized without layers").pop());
    assert_eq!([&warning["level"], &warning["node"]], ["WARN", &unplaced.dns]);
}

#[test]
fn throttled_nodes_are_summed_up_and_not_logged_one_by_one() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gpus = fleet(&sandbox, P5, 20);
    let ccm = sandbox.start(&["--logging-format=json"]);

    wait::until("the summary", || {
        lines(&ccm, "Nodes are waiting to be initialized").iter().any(|line| line["blocked"] == "Throttled: 20")
    });
    let log = ccm.log();
    assert!(gpus.iter().all(|gpu| !log.contains(&gpu.dns)), "{log}");
}
