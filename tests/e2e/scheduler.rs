//! Beside the real kube-scheduler and kube-controller-manager.

use crate::{prelude::*, sandbox::control_plane::ControlPlane};

const PODS: &str = "/api/v1/namespaces/default/pods";
const PRESSURE: &str = "node.kubernetes.io/pid-pressure";

#[test]
fn a_pod_waits_for_the_gate_and_then_lands_by_its_layer() {
    let sandbox = Sandbox::on(ControlPlane::start(true));
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gpus = ["nn-wanted", "nn-other", "nn-strained"]
        .map(|switch| sandbox.ec2.launch_with(P5, |gpu| gpu.layers[2] = switch.into()));
    let [wanted, _, strained] = gpus.each_ref().map(|gpu| sandbox.register(Node::of(gpu)));
    let pressure = json!({ "status": { "conditions": [{ "type": "PIDPressure", "status": "True" }] } });
    sandbox.api.must("PATCH", &format!("/api/v1/nodes/{strained}/status"), &pressure);
    let heartbeat = || gpus.iter().for_each(|gpu| sandbox.set_ready(&gpu.dns, true));
    let _ccm = sandbox.start(&[]);

    let layer =
        json!({ "matchExpressions": [{ "key": format!("{LAYER}3"), "operator": "In", "values": ["nn-wanted"] }] });
    let affinity = json!({
        "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [layer] } },
    });
    for (name, affinity) in [("anywhere", Value::Null), ("placed", affinity)] {
        let spec = json!({ "affinity": affinity, "containers": [{ "name": "main", "image": "job" }] });
        sandbox.api.must("POST", PODS, &json!({ "metadata": { "name": name }, "spec": spec }));
    }
    let pod = |name: &str| sandbox.api.get(&format!("{PODS}/{name}")).unwrap();
    sandbox.node_until(&strained, "the controller manager's taint", |node| node.taints() == [UNINITIALIZED, PRESSURE]);
    sandbox.reported(&wanted, BLOCKED, "True Throttled");
    wait::until("the scheduler to refuse", || pod("anywhere")["status"]["conditions"][0]["reason"] == "Unschedulable");

    heartbeat();
    sandbox.ec2.heal();
    wait::until("the pods to be bound", || {
        pod("placed")["spec"]["nodeName"] == *wanted && pod("anywhere")["spec"]["nodeName"].is_string()
    });
    assert_eq!(sandbox.released(&strained).taints(), [PRESSURE]);
    let history = sandbox.history.read();
    let versions = history.versions.iter().filter(|version| version.node.name() == strained);
    assert!(
        versions
            .skip_while(|version| !version.node.has_taint(PRESSURE))
            .all(|version| version.node.has_taint(PRESSURE))
    );
}

#[test]
fn the_base_is_scheduled_on_a_cluster_with_no_network_and_no_initialized_node() {
    let sandbox = Sandbox::on(ControlPlane::start(true));
    let role = "node-role.kubernetes.io/control-plane";
    let node = Node::of(&sandbox.ec2.launch(M5)).labelled(role, "").tainted(role).starting();
    let name = sandbox.register(node.with_condition("NetworkUnavailable", "True", "NoNetwork"));
    sandbox.node_until(&name, "all four taints", |node| node.taints().len() >= 4);
    sandbox.plane.kubectl(&["apply", "-k", concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/base")]);
    wait::until("a pod to be bound", || {
        sandbox.api.list("/api/v1/namespaces/kube-system/pods").iter().any(|pod| pod["spec"]["nodeName"] == *name)
    });
}
