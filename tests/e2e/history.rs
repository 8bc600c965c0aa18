//! The history in a real ConfigMap, and the commands that read it.

use crate::{prelude::*, sandbox::ec2::health::CHECKS};

const HISTORY: &str = "/api/v1/namespaces/kube-system/configmaps/aws-ccm-history";

fn records(sandbox: &Sandbox, flags: &[&str]) -> Value {
    serde_json::from_str(&stdout_of(sandbox.command().args(["history", "-o=json"]).args(flags))).unwrap()
}

#[test]
fn a_deleted_node_is_explained_after_its_events_and_its_controller_have_gone() {
    let sandbox = Sandbox::default();
    sandbox.plane.grant_to_ccm("configmaps", "create patch");
    assert_eq!(records(&sandbox, &[])["records"], json!([]));
    let gpus = fleet(&sandbox, P5, 2);
    let mut ccm = sandbox.start(&["--health-poll-period=300ms", "--node-monitor-period=300ms"]);
    assert_released_with_layers(&sandbox, &gpus);
    sandbox.ec2.impair(&gpus[0], CHECKS[3]);
    wait::until("the fault's record", || records(&sandbox, &[])["records"][0]["kind"] == "fault");

    sandbox.delete(&gpus[1].dns);
    sandbox.ec2.edit(&gpus[0], |gpu| gpu.state = "terminated");
    sandbox.set_ready(&gpus[0].dns, false);
    sandbox.event(&gpus[0].dns, "Normal DeletingNode");
    ccm.signal(Signal::TERM);
    assert!(wait::some("the controller to exit", || ccm.exit_status()).success());
    sandbox.api.must("DELETE", "/api/v1/namespaces/default/events", &Value::Null);

    let explain = |name: &str| stdout_of(sandbox.command().args(["explain", name]));
    assert_has(&explain(&gpus[0].id), &["its instance is terminated", "EC2AcceleratorImpaired", &gpus[0].layers[2]]);
    assert_has(&explain(&gpus[1].dns), &["Another client deleted it"]);
    let by_switch = records(&sandbox, &["--by=switch", "--since=7d"]);
    assert_eq!(by_switch["records"].as_array().unwrap().len(), 3);
    assert_eq!([&by_switch["groups"][0]["key"], &by_switch["groups"][1]], [&json!(gpus[0].layers[2]), &Value::Null]);
    // The simulator dates a fault ten minutes back.
    assert_eq!(records(&sandbox, &["--since=9m"])["records"].as_array().unwrap().len(), 2);
}

#[test]
fn a_history_that_cannot_be_read_is_reported_everywhere_and_left_as_it_is() {
    for (data, cause) in
        [(json!({ "version": "2" }), "it has version 2"), (json!({ "version": "1", "records": "[" }), "damaged")]
    {
        let sandbox = Sandbox::default();
        sandbox.plane.grant_to_ccm("configmaps", "create patch");
        let config_map = json!({ "metadata": { "name": "aws-ccm-history" }, "data": data });
        let stored = sandbox.api.must("POST", "/api/v1/namespaces/kube-system/configmaps", &config_map);
        let machines = fleet(&sandbox, M5, 2);
        let mut ccm = sandbox.start(&[]);
        sandbox.released(&machines[0].dns);
        sandbox.delete(&machines[0].dns);
        wait::until("the complaint", || ccm.log().contains(cause));
        ccm.signal(Signal::TERM);
        wait::some("the controller to exit", || ccm.exit_status());
        assert_eq!(sandbox.api.get(HISTORY), Some(stored));

        assert_has(&last_words(sandbox.command().arg("history")), &[cause, "delete it"]);
        assert_has(&stdout_of(sandbox.command().args(["doctor", &sandbox.config("")])), &[cause]);
        let explained = sandbox.command().args(["explain", &machines[0].dns]).output().unwrap();
        assert_has(&String::from_utf8(explained.stderr).unwrap(), &["leaves out the history", cause]);
    }
}
