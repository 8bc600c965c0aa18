//! `topology` on fleets as GPU clusters really have them.

use std::collections::BTreeSet;

use crate::{prelude::*, sandbox::control_plane::ControlPlane};

const GB200: &str = "p6e-gb200.36xlarge";
const PODS: &str = "/api/v1/namespaces/default/pods";
const BLOCK: &str = "topology.k8s.aws/capacity-block-id";
const CLIQUE: &str = "nvidia.com/gpu.clique";

/// A Node in service, on the switch `nn-SWITCH`.
fn placed(sandbox: &Sandbox, name: &str, kind: &str, switch: &str) -> Node {
    let node = Node::of(&sandbox.ec2.launch(kind))
        .named(name)
        .in_service()
        .labelled(INSTANCE_TYPE, kind)
        .labelled(ZONE_ID, "usw2-az1");
    node.labelled(&format!("{LAYER}1"), "nn-top").labelled(&format!("{LAYER}2"), &format!("nn-{switch}"))
}

fn offering(mut node: Node, resources: Value) -> Node {
    let mut all = json!({ "cpu": "96", "memory": "512Gi", "pods": "110" });
    all.as_object_mut().unwrap().extend(resources.as_object().unwrap().clone());
    node.0["status"]["capacity"] = all.clone();
    node.0["status"]["allocatable"] = all;
    node
}

fn pod(sandbox: &Sandbox, mut spec: Value, job: &str, limits: &Value) {
    spec["containers"] = json!([{ "name": "main", "image": "job", "resources": { "limits": limits } }]);
    sandbox.api.must(
        "POST",
        PODS,
        &json!({ "metadata": { "generateName": "pod-", "labels": { "job": job } }, "spec": spec }),
    );
}

/// Standard output and standard error.
#[track_caller]
fn topology(sandbox: &Sandbox, line: &str) -> (String, String) {
    let output = sandbox.command().arg("topology").args(line.split(' ')).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{line}: {stderr}");
    (stdout, stderr)
}

#[test]
fn every_pod_of_a_job_pasted_from_a_fit_is_bound_inside_one_ultraserver() {
    let sandbox = Sandbox::on(ControlPlane::start(true));
    let gb200 = |name: &str, switch: &str| {
        placed(&sandbox, name, GB200, switch)
            .labelled(CLIQUE, &name[..1])
            .labelled("team", "ml")
            .tainted("nvidia.com/gpu")
            .tainted("pool")
    };
    // The UltraServers a and b share a switch, and each has two usable Nodes. Only c has four, and one that is sick.
    let mut nodes: Vec<_> = [
        ("a1", "x"),
        ("a2", "x"),
        ("b1", "x"),
        ("b2", "x"),
        ("c1", "y"),
        ("c2", "y"),
        ("c3", "y"),
        ("c4", "y"),
        ("a-busy", "x"),
    ]
    .map(|(name, switch)| gb200(name, switch))
    .into();
    nodes.extend([
        gb200("a-doomed", "x").tainted("karpenter.sh/disrupted"),
        gb200("a-reserved", "x").tainted("someone-else"),
        gb200("a-down", "x").starting(),
        offering(gb200("b-none", "x"), json!({})),
        offering(gb200("b-few", "x"), json!({ "nvidia.com/gpu": "7" })),
        offering(gb200("b-mig", "x"), json!({ "nvidia.com/mig-1g.10gb": "56" })),
        gb200("b-other-team", "x").labelled("team", "web"),
        gb200("c-sick", "y").with_condition("EC2AcceleratorImpaired", "True", "Impaired"),
        offering(
            placed(&sandbox, "trainium", "trn2.48xlarge", "x").labelled("team", "ml"),
            json!({ "aws.amazon.com/neuron": "16" }),
        ),
    ]);
    for node in nodes {
        sandbox.register(node);
    }
    let all_gpus = json!({ "nvidia.com/gpu": "8" });
    pod(&sandbox, json!({ "nodeName": "a-busy" }), "other", &all_gpus);

    let (pasted, notes) = topology(&sandbox, "--fit 4 -l team=ml -o affinity");
    assert_has(
        &notes,
        &[
            "Left out 9 Nodes",
            "1 short of accelerators",
            "1 offering its accelerators in an unusual form",
            "1 without accelerators",
            "1 tainted karpenter.sh/disrupted",
            "1 tainted someone-else",
            "1 not Ready",
            "1 impaired",
            "1 busy",
            "1 of another type",
            &format!("The fit is of {GB200}"),
        ],
    );
    // One more than fits, which must not end up on the sick Node.
    for _ in 0..5 {
        pod(&sandbox, serde_saphyr::from_str(&pasted).unwrap(), "llm", &all_gpus);
    }
    wait::until("four pods to be bound, and one refused", || {
        let pods = sandbox.api.list(&format!("{PODS}?labelSelector=job=llm"));
        let mut bound: Vec<_> = pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
        bound.sort_unstable();
        bound == ["c1", "c2", "c3", "c4"]
            && pods.iter().any(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
    });

    let (tree, notes) = topology(&sandbox, "--pods job=llm");
    assert!(tree.contains("nn-y") && !tree.contains("nn-x") && tree.contains("UltraServer  1"), "{tree}");
    assert_has(&notes, &["1 pod on no Node yet"]);
    assert_eq!(
        topology(&sandbox, "--pods job=llm -n default -o hostfile").0,
        "c1 slots=8\nc2 slots=8\nc3 slots=8\nc4 slots=8\n"
    );
    assert_has(
        &topology(&sandbox, "--fit 3 -l team=ml --tolerate someone-else -o hostfile").0,
        &["a1", "a2", "a-reserved"],
    );
}

#[test]
fn neuron_cores_and_dra_claims_take_devices_and_hyperpod_nodes_are_placed() {
    const DRA: &str = "/apis/resource.k8s.io/v1";
    let sandbox = Sandbox::default();
    let neuron = json!({ "aws.amazon.com/neuron": "16", "aws.amazon.com/neuroncore": "64" });
    sandbox.register(offering(placed(&sandbox, "cores", "trn2.48xlarge", "x"), neuron));
    pod(&sandbox, json!({ "nodeName": "cores" }), "small", &json!({ "aws.amazon.com/neuroncore": "5" }));
    let hyperpod = offering(placed(&sandbox, "hyperpod", "ml.p5.48xlarge", "x"), json!({ "nvidia.com/gpu": "8" }));
    sandbox.register(hyperpod.with_provider_id("aws:///usw2-az1/sagemaker/cluster/hyperpod-abc-i-0abc"));
    sandbox.register(offering(placed(&sandbox, "dra", P5, "x"), json!({})));
    for (name, driver) in [("gpus", "gpu.nvidia.com"), ("cards", "dra.net")] {
        let spec = json!({
            "driver": driver, "nodeName": "dra", "devices": [{ "name": "d0" }, { "name": "d1" }],
            "pool": { "name": "dra", "generation": 1, "resourceSliceCount": 1 },
        });
        sandbox.api.must(
            "POST",
            &format!("{DRA}/resourceslices"),
            &json!({ "metadata": { "name": name }, "spec": spec }),
        );
    }
    let claims = format!("{DRA}/namespaces/default/resourceclaims");
    let request = json!({ "name": "gpu", "exactly": { "deviceClassName": "gpu.nvidia.com" } });
    sandbox.api.must(
        "POST",
        &claims,
        &json!({ "metadata": { "name": "c" }, "spec": { "devices": { "requests": [request] } } }),
    );
    let result = json!({ "request": "gpu", "driver": "gpu.nvidia.com", "pool": "dra", "device": "d0" });
    sandbox.api.must(
        "PATCH",
        &format!("{claims}/c/status"),
        &json!({ "status": { "allocation": { "devices": { "results": [result] } } } }),
    );

    let report: Value = serde_json::from_str(&topology(&sandbox, "-o json").0).unwrap();
    let nodes = report["zones"][0]["switches"][0]["switches"][0]["nodes"].as_array().unwrap();
    let figures: Vec<_> = nodes
        .iter()
        .map(|node| json!([node["name"], node["state"], node["freeAccelerators"], node["accelerators"]]))
        .collect();
    assert_eq!(
        json!(figures),
        json!([["hyperpod", "free", 8, 8], ["dra", "partial", 1, 2], ["cores", "partial", 14, 16]])
    );
    assert_eq!(topology(&sandbox, "--type p5 --fit 1 -o hostfile").0, "hyperpod slots=8\n");
    assert_has(&stdout_of(sandbox.command().args(["explain", "i-0abc"])), &["hyperpod", "HyperPod manages"]);
}

#[test]
fn a_filter_says_when_it_matches_nothing_and_hides_no_waiting_node() {
    let sandbox = Sandbox::default();
    sandbox.register(placed(&sandbox, "gpu", P5, "x"));
    sandbox.join(P5);
    let (tree, notes) = topology(&sandbox, "--type p4d");
    assert_has(&notes, &["No Node matches", "p5.48xlarge (1)"]);
    assert_has(&tree, &["1 Node lacks layers (Initializing)"]);
    assert_has(&topology(&sandbox, "-o slurm").1, &["Left out 1 Node: 1 lacking layers"]);
}

#[test]
fn watching_follows_a_scale_up() {
    let sandbox = Sandbox::default();
    let watch = sandbox.spawn(sandbox.command().args(["topology", "--watch", "--fit=2"]));
    let gpus = fleet(&sandbox, P5, 2);
    wait::until("the waiting Nodes", || watch.log().contains("2 Nodes lack layers"));
    assert_has(&watch.log(), &["no room for 2 Nodes"]);
    let _ccm = sandbox.start(&[]);
    wait::until("the fit", || {
        watch.log().lines().any(|line| line.contains(&gpus[0].layers[2]) && line.contains("best fit"))
    });
}

#[test]
fn the_pods_of_a_fit_with_segments_land_in_equal_segments_and_leave_the_spare_free() {
    let sandbox = Sandbox::on(ControlPlane::start(true));
    for (server, size) in [("a", 6), ("b", 6), ("c", 3)] {
        for number in 0..size {
            let node = placed(&sandbox, &format!("{server}{number}"), GB200, "x").labelled(BLOCK, server);
            // The clique label of each UltraServer's first Node is late.
            sandbox.register(if number == 0 { node } else { node.labelled(CLIQUE, server) });
        }
    }
    // While a Node of the fit still has its not-ready taint, a pod rightly takes the spare.
    let is_untainted = |node: Value| Node(node).taints().is_empty();
    wait::until("every Node to take pods", || sandbox.api.list("/api/v1/nodes").into_iter().all(is_untainted));
    let (pasted, notes) = topology(&sandbox, "--fit 8 --segment 4 --spares 1 -o affinity");
    assert_has(&notes, &["The spares are a4."]);
    for _ in 0..8 {
        pod(&sandbox, serde_saphyr::from_str(&pasted).unwrap(), "llm", &json!({ "nvidia.com/gpu": "8" }));
    }
    let bound = wait::some("eight pods to be bound", || {
        let pods = sandbox.api.list(&format!("{PODS}?labelSelector=job=llm"));
        pods.iter().map(|pod| pod["spec"]["nodeName"].as_str().map(String::from)).collect::<Option<BTreeSet<_>>>()
    });
    assert_eq!(Vec::from_iter(bound), ["a0", "a1", "a2", "a3", "b0", "b1", "b2", "b3"]);

    let refusal = |flags: &[&str]| last_words(sandbox.command().arg("topology").args(flags));
    assert_has(&refusal(&["--fit=4", "--segment=4"]), &["in segments of 4", "at most 0"]);
    assert_has(&refusal(&["--fit=6", "--segment=4"]), &["no multiple"]);
}

#[test]
fn a_fit_keeps_to_one_zone_unless_it_may_spread_and_then_says_so() {
    let sandbox = Sandbox::default();
    sandbox.register(placed(&sandbox, "here", P5, "x"));
    sandbox.register(placed(&sandbox, "there", P5, "y").labelled(ZONE_ID, "usw2-az2"));
    assert_has(&last_words(sandbox.command().args(["topology", "--fit=2"])), &["one zone and VPC", "--spread"]);
    let (hostfile, notes) = topology(&sandbox, "--fit 2 --spread -o hostfile");
    assert_eq!(hostfile, "here slots=8\nthere slots=8\n");
    assert_has(&notes, &["EFA"]);
}

#[test]
fn a_jobs_hostfile_has_a_slot_for_each_claimed_gpu_and_names_its_impaired_hosts() {
    let sandbox = Sandbox::default();
    let node = offering(placed(&sandbox, "dra", P5, "x"), json!({}));
    sandbox.register(node.with_condition("AcceleratedHardwareReady", "False", "NvidiaXID79Error"));
    let spec = json!({ "nodeName": "dra", "resourceClaims": [{ "name": "gpus", "resourceClaimName": "gpus" }] });
    pod(&sandbox, spec, "llm", &json!({}));
    let metadata = sandbox.api.list(PODS).remove(0)["metadata"].take();

    let claims = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
    let request = json!({ "name": "all", "exactly": { "deviceClassName": "gpu.nvidia.com", "count": 4 } });
    let claim = json!({ "metadata": { "name": "gpus" }, "spec": { "devices": { "requests": [request] } } });
    sandbox.api.must("POST", claims, &claim);
    let held = |number| {
        json!({
            "request": "all", "driver": "gpu.nvidia.com", "pool": "dra", "device": format!("gpu-{number}"),
        })
    };
    let status = json!({
        "reservedFor": [{ "resource": "pods", "name": metadata["name"], "uid": metadata["uid"] }],
        "allocation": { "devices": { "results": Vec::from_iter((0..4).map(held)) } },
    });
    sandbox.api.must("PATCH", &format!("{claims}/gpus/status"), &json!({ "status": status }));

    let (hostfile, notes) = topology(&sandbox, "--pods job=llm -o hostfile");
    assert_eq!(hostfile, "dra slots=4\n");
    assert_has(&notes, &["impaired hosts: dra (failing AcceleratedHardwareReady)"]);
    for command in [&["explain", "dra"][..], &["at-risk"], &["topology", "--nodes"]] {
        assert_has(&stdout_of(sandbox.command().args(command)), &["AcceleratedHardwareReady"]);
    }
    assert_has(
        &stdout_of(sandbox.command().args(["capacity", &sandbox.config("")])),
        &["1 failing AcceleratedHardwareReady"],
    );
}

#[test]
fn applying_an_export_with_prune_removes_the_hypernode_of_a_switch_that_is_gone_and_no_other() {
    let sandbox = Sandbox::default();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({
        "metadata": { "name": "hypernodes.topology.volcano.sh" },
        "spec": {
            "group": "topology.volcano.sh", "scope": "Cluster",
            "names": { "kind": "HyperNode", "plural": "hypernodes" },
            "versions": [{ "name": "v1alpha1", "served": true, "storage": true, "schema": schema }],
        },
    });
    sandbox.api.must("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    sandbox.plane.kubectl(&["wait", "--for=condition=Established", "crd/hypernodes.topology.volcano.sh"]);
    let by_hand =
        json!({ "apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode", "metadata": { "name": "own" } });
    sandbox.plane.kubectl(&["apply", "-f", &sandbox.plane.scratch.write("own.json", by_hand.to_string())]);
    let apply = || {
        let export = sandbox.plane.scratch.write("export.yaml", topology(&sandbox, "-o volcano").0);
        let prune = [
            "--prune",
            "-l=app.kubernetes.io/managed-by=aws-ccm",
            "--prune-allowlist=topology.volcano.sh/v1alpha1/HyperNode",
        ];
        sandbox.plane.kubectl(&[&["apply", "-f", &export][..], &prune].concat());
        sandbox.plane.kubectl(&["get", "hypernodes", "-o=jsonpath={.items[*].metadata.name}"])
    };
    for switch in ["x", "y"] {
        sandbox.register(placed(&sandbox, switch, P5, switch));
    }
    assert_eq!(apply(), "nn-top nn-x nn-y own");
    sandbox.delete("y");
    assert_eq!(apply(), "nn-top nn-x own");
}
