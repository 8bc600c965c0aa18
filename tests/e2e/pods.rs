//! What pods are told about their Nodes, and `at-risk`.

use std::time::Duration;

use crate::{
    manifests::manifests,
    prelude::*,
    sandbox::{
        ec2::health::{Bought, CHECKS, from_now},
        pod::Pod,
    },
};

const HOUR: Duration = Duration::from_hours(1);
const FAST_POLLS: &str = "--health-poll-period=300ms";

fn annotations(sandbox: &Sandbox, pod: &str) -> Value {
    sandbox.api.get(&format!("/api/v1/namespaces/default/pods/{pod}")).unwrap()["metadata"]["annotations"].take()
}

#[test]
fn a_jobs_pods_get_one_warning_for_a_fault_and_one_for_an_end_also_across_a_restart() {
    let sandbox = Sandbox::default();
    sandbox.plane.grant_to_ccm("pods", "list");
    let gpus = fleet(&sandbox, P5, 3);
    for (number, gpu) in gpus.iter().enumerate() {
        sandbox.run(Pod::on(&gpu.dns, &format!("rank-{number}")).owned_by("Job", "llm"));
    }
    sandbox.run(Pod::on(&gpus[0].dns, "agent").owned_by("DaemonSet", "agent"));
    sandbox.ec2.impair(&gpus[0], CHECKS[3]);
    sandbox.ec2.reserve(&gpus[1..2], Bought::Block, from_now(HOUR * 12));

    let first = sandbox.start(&[FAST_POLLS]);
    assert_has(&sandbox.event("rank-0", "Warning NodeImpaired"), &[&gpus[0].dns, "EC2AcceleratorImpaired"]);
    assert_has(&sandbox.event("rank-1", "Warning NodeEnding"), &["Capacity Block"]);
    sandbox.event(&gpus[1].dns, "Warning CapacityBlockEnding");
    drop(first);
    let _second = sandbox.start(&[FAST_POLLS]);
    wait::until("the second leader to find its events there", || {
        sandbox.plane.requests().iter().filter(|request| request.resource == "events" && request.code == 409).count()
            == 3
    });
    assert_eq!(["rank-0", "rank-1", "rank-2", "agent"].map(|pod| sandbox.events(pod).len()), [1, 1, 0, 0]);
}

#[test]
fn the_example_job_learns_its_place_its_date_and_its_faults_and_cleanup_takes_them_back() {
    let sandbox = Sandbox::default();
    sandbox.plane.grant_to_ccm("pods", "list watch");
    sandbox.plane.grant_to_ccm("pods/status", "patch");
    let gpu = sandbox.join(P5);
    sandbox.plane.kubectl(&["apply", "--validate=strict", "-k", &manifests("examples/checkpointing-job")]);
    let mut pod = sandbox.api.get("/apis/batch/v1/namespaces/default/jobs/train").unwrap()["spec"]["template"].take();
    pod["metadata"]["name"] = json!("train-0");
    pod["spec"]["nodeName"] = json!(gpu.dns);
    let mounted = pod["spec"]["volumes"].to_string();
    sandbox.run(Pod(pod));
    sandbox.run(Pod::on(&gpu.dns, "other"));

    let ccm = sandbox.start(&[FAST_POLLS, "--controllers=*,pod-info"]);
    let path = format!("{}/{}", sandbox.released(&gpu.dns).label(ZONE_ID).unwrap(), gpu.layers.join("/"));
    let date = sandbox.ec2.schedule(&gpu, "instance-retirement", HOUR * 48).as_second().to_string();
    sandbox.ec2.impair(&gpu, CHECKS[0]);
    sandbox.ec2.impair(&gpu, CHECKS[3]);
    let expected = json!({
        "aws-ccm.k8s.aws/path": path,
        "aws-ccm.k8s.aws/available-until": date,
        "aws-ccm.k8s.aws/faults": "EC2AcceleratorImpaired,EC2SystemImpaired",
    });
    wait::until("all three annotations", || annotations(&sandbox, "train-0") == expected);
    assert_has(&mounted, &Vec::from_iter(expected.as_object().unwrap().keys().map(String::as_str)));

    sandbox.ec2.edit(&gpu, |gpu| (gpu.checks, gpu.events) = Default::default());
    wait::until("only the path", || annotations(&sandbox, "train-0") == json!({ "aws-ccm.k8s.aws/path": path }));
    assert_eq!(annotations(&sandbox, "other"), Value::Null);

    drop(ccm);
    assert_has(&stdout_of(sandbox.command().args(["cleanup", "--yes"])), &["Pod default/train-0"]);
    let preview = stdout_of(&mut sandbox.controller(&["--controllers=pod-info", "--dry-run", "--once"]));
    assert_has(&preview, &["Pod default/train-0", &path]);
    assert_eq!(annotations(&sandbox, "train-0"), Value::Null);
}

#[test]
fn under_the_go_ccms_role_each_missing_right_costs_only_its_own_part_and_says_so_once() {
    let sandbox = Sandbox::default();
    let sick = fleet(&sandbox, P5, 2);
    sick.iter().for_each(|gpu| sandbox.ec2.impair(gpu, CHECKS[0]));
    let ccm = sandbox.start(&[FAST_POLLS, "--controllers=*,pod-info"]);
    let complaints = ["cannot warn the pods", "cannot write the history", "pod-info-controller does nothing"];
    wait::until("the complaints", || complaints.iter().all(|complaint| ccm.log().contains(complaint)));
    sandbox.see_one_through();
    wait::holds(6, "each is made once", || {
        complaints.iter().all(|complaint| ccm.log().matches(complaint).count() == 1)
    });

    let doctor = stdout_of(sandbox.command().args(["doctor", "--as=ccm", &sandbox.config("")]));
    assert_has(&doctor, &["may not create configmaps aws-ccm-history", "may not list pods"]);
}

#[test]
fn at_risk_shows_a_user_of_one_namespace_their_workloads_and_calls_no_busy_node_idle() {
    let sandbox = Sandbox::default();
    let gpus = fleet(&sandbox, P5, 4);
    sandbox.api.must("POST", "/api/v1/namespaces", &json!({ "metadata": { "name": "other" } }));
    sandbox.run(Pod::on(&gpus[0].dns, "rank-0").owned_by("Job", "llm"));
    sandbox.run(Pod::on(&gpus[1].dns, "web-0").owned_by("StatefulSet", "web").in_namespace("other"));
    sandbox.run(Pod::on(&gpus[2].dns, "agent").owned_by("DaemonSet", "agent"));
    sandbox.run(Pod::on(&gpus[2].dns, "done"));
    sandbox.api.must(
        "PATCH",
        "/api/v1/namespaces/default/pods/done/status",
        &json!({ "status": { "phase": "Succeeded" } }),
    );
    let at_risk = |flags: &[&str]| sandbox.command().arg("at-risk").args(flags).output().unwrap();
    assert_has(&String::from_utf8(at_risk(&[]).stderr).unwrap(), &["faults and dates may be unknown"]);

    sandbox.ec2.schedule(&gpus[0], "instance-retirement", HOUR * 30);
    gpus[1..3].iter().for_each(|gpu| sandbox.ec2.impair(gpu, CHECKS[0]));
    let _ccm = sandbox.start(&[FAST_POLLS]);
    assert_released_with_layers(&sandbox, &gpus);
    let summary = |flags: &[&str]| {
        let risks: Value = serde_json::from_slice(&at_risk(&[flags, &["-o=json"]].concat()).stdout).unwrap();
        let names = |list: &str| risks[list].as_array().unwrap().iter().map(|entry| entry["name"].clone()).collect();
        Value::Array(vec![names("workloads"), names("idleNodes")])
    };
    assert_eq!(summary(&[]), json!([["web"], [gpus[2].dns]]));
    assert_eq!(summary(&["--within=2d"]), json!([["web", "llm"], [gpus[2].dns]]));
    assert_eq!(summary(&["--within=2d", "-n=default"]), json!([["llm"], [gpus[2].dns]]));
    assert_has(&stdout_of(sandbox.command().args(["explain", &gpus[0].dns])), &["Job default/llm"]);

    sandbox.plane.kubectl(&["create", "role", "pods", "--verb=list", "--resource=pods"]);
    sandbox.plane.kubectl(&["create", "rolebinding", "pods", "--role=pods", "--user=ccm"]);
    let as_user = format!("--kubeconfig={}", sandbox.plane.kubeconfig_for(sandbox.plane.port, "ccm"));
    assert_has(&last_words(sandbox.command().args(["at-risk", &as_user])), &["add -n"]);
    wait::until("the role", || at_risk(&["-n=default", &as_user]).status.success());
    assert_eq!(summary(&["--within=2d", "-n=default", &as_user]), json!([["llm"], []]));
}
