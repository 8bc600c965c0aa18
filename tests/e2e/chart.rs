//! What the chart renders, and where a real scheduler puts its pods and those of the overlays.

use std::process::Command;

use crate::{
    manifests::{helm, manifests},
    prelude::*,
    sandbox::{control_plane::ControlPlane, process::Scratch, tools::tool},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";

struct Rendered(Vec<Value>);

impl Rendered {
    fn by(command: &mut Command) -> Self {
        Self(serde_saphyr::from_multiple(&stdout_of(command)).unwrap())
    }

    fn chart(values: &Value) -> Self {
        Self::by(&mut helm("template", values))
    }

    fn find(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind)
    }

    fn spec(&self, kind: &str) -> &Value {
        &self.find(kind).unwrap()["spec"]
    }

    fn pod(&self) -> &Value {
        &self.spec("Deployment")["template"]["spec"]
    }
}

fn labeler() -> Value {
    json!({ "controllers.cloudNode": false, "controllers.lifecycle": false })
}

#[test]
fn pods_find_the_control_plane_of_any_distribution_and_the_labeler_needs_none() {
    let sandbox = Sandbox::on(ControlPlane::start(true));
    let worker = |name: &str| Node::of(&sandbox.ec2.launch(M5)).named(name).in_service();
    sandbox.register(worker("kubeadm").labelled(CONTROL_PLANE, "").tainted(CONTROL_PLANE).tainted(UNINITIALIZED));
    sandbox.register(worker("k3s").labelled(CONTROL_PLANE, "true"));
    sandbox.register(worker("older").labelled(CONTROL_PLANE, "").tainted(MASTER));
    sandbox.register(worker("worker"));
    let overlay = |path| Rendered::by(Command::new(tool("kubectl")).args(["kustomize", &manifests(path)]));
    let installs = [
        (overlay("base"), false),
        (Rendered::chart(&json!({})), false),
        (overlay("overlays/topology-only"), true),
        (Rendered::chart(&labeler()), true),
        (Rendered::chart(&json!({ "nodeSelector": { CONTROL_PLANE: null } })), true),
    ];
    let pods = "/api/v1/namespaces/default/pods";
    for (number, (install, runs_anywhere)) in installs.iter().enumerate() {
        for node in ["kubeadm", "k3s", "older", "worker"] {
            let mut spec = install.pod().clone();
            spec["nodeSelector"]["kubernetes.io/hostname"] = json!(node);
            spec["serviceAccountName"] = json!("default");
            spec["containers"][0]["ports"] = Value::Null;
            let name = format!("{node}-{number}");
            sandbox.api.must("POST", pods, &json!({ "metadata": { "name": name }, "spec": spec }));
            let verdict = wait::some("the scheduler", || {
                sandbox.api.get(&format!("{pods}/{name}"))?["status"]["conditions"][0]["status"]
                    .as_str()
                    .map(String::from)
            });
            assert_eq!(verdict == "True", *runs_anywhere || node != "worker", "{name}");
        }
    }
}

#[test]
fn beside_another_ccm_it_has_a_port_and_alerts_of_its_own() {
    let health =
        json!({ "controllers": { "cloudNode": false, "lifecycle": false, "topology": false, "health": true } });
    for (mut values, port, install) in [
        (json!({}), 10258, ""),
        (labeler(), 10268, "topology"),
        (health, 10269, "health"),
        (json!({ "dryRun": true }), 10278, "dry-run"),
    ] {
        values["serviceMonitor.enabled"] = json!(true);
        values["prometheusRule.enabled"] = json!(true);
        let chart = Rendered::chart(&values);
        let container = &chart.pod()["containers"][0];
        assert_has(&container["args"].to_string(), &[&format!("--secure-port={port}")]);
        assert_eq!([&container["ports"][0]["containerPort"], &chart.spec("Service")["ports"][0]["port"]], [port; 2]);
        let monitor = chart.spec("ServiceMonitor");
        assert_eq!(monitor["selector"]["matchLabels"], chart.find("Service").unwrap()["metadata"]["labels"]);
        assert_eq!(monitor["endpoints"][0]["relabelings"][0]["replacement"].as_str().unwrap_or_default(), install);
        assert_eq!(chart.find("PrometheusRule").is_none(), install == "dry-run");
        for rule in chart
            .find("PrometheusRule")
            .iter()
            .flat_map(|rules| rules["spec"]["groups"][0]["rules"].as_array().unwrap())
        {
            assert_has(rule["expr"].as_str().unwrap(), &[&format!("install={install:?}")]);
        }
    }
}

#[test]
fn each_value_reaches_its_place() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let spread = json!({ "preferredDuringSchedulingIgnoredDuringExecution": [] });
    let chart = Rendered::chart(&json!({
        "image": { "digest": digest, "pullPolicy": "Never" },
        "cloudConfig": "[Global]",
        "extraVolumes": [{ "name": "ca" }], "extraVolumeMounts": [{ "name": "ca", "mountPath": "/ca" }],
        "affinity.podAntiAffinity": spread, "nodeSelector.pool": "system", "podLabels.team": "ml",
        "serviceAccount": { "create": false, "name": "existing" },
        "dashboard.enabled": true,
        "tagLabels": ["team", "example.com/*"],
    }));
    let pod = chart.pod();
    let container = &pod["containers"][0];
    assert_has(&container["args"].to_string(), &["\"--tag-labels=team,example.com/*\""]);
    assert_eq!([&container["image"], &container["imagePullPolicy"]], [&format!("aws-ccm@{digest}"), "Never"]);
    assert_eq!([&pod["volumes"][1]["name"], &container["volumeMounts"][1]["name"]], ["ca"; 2]);
    assert!(pod["affinity"]["podAntiAffinity"] == spread && pod["affinity"]["nodeAffinity"].is_object());
    assert_eq!(pod["nodeSelector"], json!({ "pool": "system" }));
    assert_eq!(chart.spec("Deployment")["template"]["metadata"]["labels"]["team"], "ml");
    assert_eq!(chart.spec("PodDisruptionBudget")["selector"], chart.spec("Deployment")["selector"]);
    assert!(chart.find("ServiceAccount").is_none());
    let subject = |kind| &chart.find(kind).unwrap()["subjects"][0]["name"];
    assert_eq!([&pod["serviceAccountName"], subject("RoleBinding"), subject("ClusterRoleBinding")], ["existing"; 3]);
    let dashboard = chart.0.iter().find(|object| object["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    assert_eq!(dashboard["data"]["aws-ccm.json"], include_str!("../../manifests/chart/files/dashboard.json"));
}

/// `helm upgrade --reuse-values` renders the new templates with the old defaults, and with none of the new ones.
#[test]
fn the_first_releases_values_are_enough() {
    let scratch = Scratch::default();
    stdout_of(Command::new("cp").args(["-R", &manifests("chart")]).arg(scratch.path()));
    std::fs::write(scratch.path().join("chart/values.yaml"), include_str!("../released/values-0.1.0.yaml")).unwrap();
    let chart =
        Rendered::by(Command::new(tool("helm")).args(["template", "aws-ccm"]).arg(scratch.path().join("chart")));
    assert_eq!(chart.find("ServiceAccount").unwrap()["metadata"]["name"], chart.pod()["serviceAccountName"]);
    assert_has(
        &chart.pod()["containers"][0]["args"].to_string(),
        &["--secure-port=10258", "=cloud-controller-manager"],
    );
}

#[test]
fn it_renders_without_any_one_block_of_values() {
    let scratch = Scratch::default();
    stdout_of(Command::new("cp").args(["-R", &manifests("chart")]).arg(scratch.path()));
    let defaults: Value = serde_saphyr::from_str(include_str!("../../manifests/chart/values.yaml")).unwrap();
    for block in defaults.as_object().unwrap().keys() {
        let mut values = defaults.clone();
        values.as_object_mut().unwrap().remove(block);
        std::fs::write(scratch.path().join("chart/values.yaml"), values.to_string()).unwrap();
        let chart = Rendered::by(Command::new(tool("helm")).args(["template", "a"]).arg(scratch.path().join("chart")));
        assert_has(&chart.pod()["containers"][0]["args"].to_string(), &["cloud-node,node-health,cloud-node-lifecycle"]);
    }
}

#[test]
fn health_follows_cloud_node_unless_it_is_set() {
    for (values, expected) in [
        (json!({}), Some("impaired")),
        (json!({ "health.taints": [] }), Some("")),
        (json!({ "controllers.health": false }), None),
        (labeler(), None),
        (json!({ "controllers.cloudNode": false, "controllers.health": true }), Some("impaired")),
    ] {
        let args: Vec<String> =
            serde_json::from_value(Rendered::chart(&values).pod()["containers"][0]["args"].clone()).unwrap();
        assert_eq!(args[0].contains("node-health"), expected.is_some(), "{values}");
        assert_eq!(args.iter().find_map(|arg| arg.strip_prefix("--health-taints=")), expected, "{values}");
    }
}

#[test]
fn bad_values_are_refused_and_the_notes_warn_of_those_without_effect() {
    for (values, named) in [
        (json!({ "controllers.routes": true }), "routes"),
        (json!({ "controllers.route": true }), "clusterCIDR"),
        (json!({ "controllers.tagging": true }), "needs tags"),
        (json!({ "image.digest": "latest" }), "digest"),
    ] {
        assert_has(&String::from_utf8(helm("template", &values).output().unwrap().stderr).unwrap(), &[named]);
    }

    let plane = ControlPlane::start(false);
    let notes = |values: &Value| {
        let output = stdout_of(helm("install", values).args(["--dry-run=client", "--kubeconfig", &plane.kubeconfig]));
        output.split_once("NOTES:").unwrap().1.to_owned()
    };
    let plain = notes(&json!({ "controllers.tagging": true, "tags.team": "ml" }));
    assert!(plain.contains("aws-ccm doctor --leader-elect-resource-name=") && !plain.contains("WARNING"), "{plain}");
    let idle = json!({
        "tags.team": "ml", "clusterCIDR": "10.244.0.0/16", "serviceCIDR": "10.96.0.0/16",
        "health.taints": ["maintenance"], "controllers.health": false,
        "leaseName": "other", "dryRun": true, "securePort": 10258, "serviceMonitor.labels.team": "ml",
    });
    let warned =
        ["tags", "clusterCIDR", "serviceCIDR", "health.taints", "leaseName", "securePort", "serviceMonitor.labels"];
    assert_has(&notes(&idle), &warned.map(|key| format!("WARNING: {key} ")).each_ref().map(String::as_str));
}
