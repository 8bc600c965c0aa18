//! The manifests, applied to a real API server, with the binary run just as their Deployment would run it.

use std::process::Command;

use crate::{
    prelude::*,
    sandbox::{Ccm, tools::tool},
};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

pub fn manifests(path: &str) -> String {
    format!("{}/manifests/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs `helm template`, or another such command, on the chart.
pub fn helm(command: &str, values: &Value) -> Command {
    let mut helm = Command::new(tool("helm"));
    helm.args([command, "aws-ccm", &manifests("chart"), "--namespace=kube-system"]);
    helm.args(values.as_object().unwrap().iter().map(|(key, value)| format!("--set-json={key}={value}")));
    helm
}

/// Runs the Deployment's arguments under its ServiceAccount. Only what a kubelet would provide is added or replaced.
fn deploy(sandbox: &Sandbox, source: &str, path: &str) -> Ccm {
    sandbox.plane.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", source, path]);
    let deployments = sandbox.api.list(DEPLOYMENTS);
    let ours = deployments.iter().find(|found| found["metadata"]["name"].as_str().unwrap().starts_with("aws-ccm"));
    let pod = &ours.unwrap()["spec"]["template"]["spec"];
    let account = pod["serviceAccountName"].as_str().unwrap();
    let token = sandbox.plane.kubectl(&["create", "token", "--namespace=kube-system", account]);
    let kubeconfig = sandbox.plane.kubeconfig_for(sandbox.plane.port, token.trim());
    let mut args: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    args.push(match pod["volumes"][0]["configMap"]["name"].as_str() {
        Some(name) => {
            let mounted = sandbox.api.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}")).unwrap();
            sandbox.raw_config(mounted["data"]["cloud.conf"].as_str().unwrap())
        }
        None => sandbox.config(""),
    });
    let user = format!("--as=system:serviceaccount:kube-system:{account}");
    let report = stdout_of(sandbox.command().args(["doctor", &user]).args(&args));
    assert!(report.contains("has all") && !report.contains("may not"), "{report}");
    args.extend(
        ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
            .map(|flag| format!("--{flag}={kubeconfig}")),
    );
    sandbox.spawn(sandbox.command().args(args).args([
        "--bind-address=127.0.0.1",
        "--secure-port",
        &free_port().to_string(),
    ]))
}

fn deploy_chart(sandbox: &Sandbox, values: &Value) -> Ccm {
    deploy(sandbox, "-f", &sandbox.plane.scratch.write("chart.yaml", stdout_of(&mut helm("template", values))))
}

#[track_caller]
fn assert_nothing_forbidden(sandbox: &Sandbox, mut ccm: Ccm) {
    ccm.signal(Signal::TERM);
    assert!(wait::some("the controller to exit", || ccm.exit_status()).success());
    assert_has(&ccm.log(), &["released the Lease"]);
    let forbidden: Vec<_> = sandbox.plane.requests().into_iter().filter(|request| request.code == 403).collect();
    assert!(forbidden.is_empty(), "{forbidden:?}");
}

fn exercise_node_controllers(sandbox: &Sandbox) {
    let blocked = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_node_ip("192.0.2.1"));
    let dead = sandbox
        .register(Node::of(&sandbox.ec2.launch_with(M5, |dead| dead.state = "terminated")).in_service().not_ready());
    assert_released_with_layers(sandbox, &[sandbox.join(P5)]);
    sandbox.event(&blocked, "Warning NodeIPMismatch");
    sandbox.event(&dead, "Normal DeletingNode");
    wait::until("the departure's record", || stdout_of(sandbox.command().arg("history")).contains(&dead));

    // The quickstart runs these commands in the controller's pod.
    let token = sandbox.plane.kubectl(&["create", "token", "--namespace=kube-system", "aws-ccm"]);
    let in_pod = format!("--kubeconfig={}", sandbox.plane.kubeconfig_for(sandbox.plane.port, token.trim()));
    for args in [&["explain", &blocked, &dead][..], &["history"], &["at-risk"]] {
        let output = sandbox.command().args(args).arg(&in_pod).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

fn exercise_labeler(sandbox: &Sandbox) {
    let [gpu, empty] = [3, 0].map(|depth| sandbox.ec2.launch_with(P5, |gpu| gpu.layers.truncate(depth)));
    for gpu in [&gpu, &empty] {
        sandbox.register(Node::of(gpu).in_service());
    }
    sandbox.node_until(&gpu.dns, "the layers", |node| node.layers() == gpu.layers);
    sandbox.event(&empty.dns, "Warning NoTopology");
    assert!(
        sandbox
            .api
            .get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager")
            .is_none()
    );
}

#[test]
fn the_base_and_its_full_overlays_run_under_their_own_account() {
    for path in ["base", "overlays/cloud-config", "overlays/go-load-balancers", "overlays/pod-info"] {
        let sandbox = Sandbox::default();
        let ccm = deploy(&sandbox, "-k", &manifests(path));
        exercise_node_controllers(&sandbox);
        assert_nothing_forbidden(&sandbox, ccm);
    }
}

#[test]
fn the_chart_and_the_manifests_serve_services_with_no_setting() {
    for directory in ["chart", "base", "overlays/load-balancers"] {
        let sandbox = Sandbox::default();
        sandbox.ec2.lay_out_vpc();
        let ccm = match directory {
            "chart" => deploy_chart(&sandbox, &json!({})),
            _ => deploy(&sandbox, "-k", &manifests(directory)),
        };
        sandbox.see_one_through();
        sandbox.plane.kubectl(&["create", "service", "loadbalancer", "web", "--tcp=80"]);
        sandbox.event("web", "Normal EnsuredLoadBalancer");
        assert_nothing_forbidden(&sandbox, ccm);
    }
}

#[test]
fn the_labeler_runs_on_a_lease_of_its_own_and_may_delete_nothing() {
    let labeler = json!({ "controllers.cloudNode": false, "controllers.lifecycle": false });
    for from_chart in [false, true] {
        let sandbox = Sandbox::default();
        let ccm = if from_chart {
            deploy_chart(&sandbox, &labeler)
        } else {
            deploy(&sandbox, "-k", &manifests("overlays/topology-only"))
        };
        exercise_labeler(&sandbox);
        assert_nothing_forbidden(&sandbox, ccm);
        let account = if from_chart { "aws-ccm" } else { "aws-ccm-topology" };
        let user = format!("--as=system:serviceaccount:kube-system:{account}");
        let doctor = sandbox.command().args(["doctor", &user, &sandbox.config("")]).output();
        assert_has(&String::from_utf8(doctor.unwrap().stdout).unwrap(), &["may not", "delete nodes"]);
    }
}

#[test]
fn health_and_topology_run_beside_another_ccm() {
    let values = json!({
        "controllers.cloudNode": false, "controllers.lifecycle": false,
        "controllers.health": true,
    });
    for from_chart in [false, true] {
        let sandbox = Sandbox::default();
        let sick = sandbox.ec2.launch(P5);
        sandbox.ec2.impair(&sick, "system-status");
        sandbox.register(Node::of(&sick).in_service());
        let ccm = if from_chart {
            deploy_chart(&sandbox, &values)
        } else {
            deploy(&sandbox, "-k", &manifests("overlays/health-and-topology"))
        };
        exercise_labeler(&sandbox);
        sandbox.event(&sick.dns, "Warning EC2SystemImpaired");
        sandbox.node_until(&sick.dns, "the taint", |node| node.has_taint("aws-ccm.k8s.aws/impaired"));
        assert_nothing_forbidden(&sandbox, ccm);
    }
}

#[test]
fn an_overlay_for_beside_another_ccm_replaces_nothing_of_a_full_install() {
    let sandbox = Sandbox::default();
    sandbox.plane.kubectl(&["apply", "-k", &manifests("base")]);
    let full_install = || sandbox.plane.kubectl(&["get", "-k", &manifests("base"), "-o", "json"]);
    let before = full_install();
    for overlay in ["overlays/topology-only", "overlays/health-and-topology"] {
        sandbox.plane.kubectl(&["apply", "-k", &manifests(overlay)]);
        assert_eq!(full_install(), before);
    }
    let selectors: Vec<Value> =
        sandbox.api.list(DEPLOYMENTS).iter().map(|found| found["spec"]["selector"].clone()).collect();
    assert!(selectors.len() == 2 && selectors[0] != selectors[1], "{selectors:?}");
}

#[test]
fn the_chart_runs_with_every_controller_switched_on() {
    let sandbox = Sandbox::default();
    let values = json!({
        "controllers.route": true, "controllers.ipam": true, "controllers.tagging": true, "controllers.podInfo": true,
        "clusterCIDR": "10.244.0.0/16", "tags": { "owners": "a,b", "query": "x=1,y" },
        "cloudConfig": "[Global]\r\nRegion = us-west-2\r\nKubernetesClusterID = demo\r\n",
        "serviceAccount.annotations": { "eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/aws-ccm" },
    });
    let ccm = deploy_chart(&sandbox, &values);
    exercise_node_controllers(&sandbox);
    let instance = sandbox.join(M5);
    sandbox.reported(&instance.dns, "NetworkUnavailable", "False RouteCreated");
    sandbox.node_until(&instance.dns, "the marker", |node| node.label("k8s.io/cloud-provider-aws").is_some());
    let tags = sandbox.ec2.current(&instance).tags;
    assert_eq!((&*tags["owners"], &*tags["query"]), ("a,b", "x=1,y"));
    assert_nothing_forbidden(&sandbox, ccm);
}
