//! `topology`, `explain` and `doctor`.

use std::process::Stdio;

use crate::prelude::*;

/// The exit code, and both outputs together.
fn run(sandbox: &Sandbox, line: &str) -> (i32, String) {
    let output = sandbox.command().args(line.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn expect(sandbox: &Sandbox, line: &str, code: i32, parts: &[&str]) -> String {
    let (actual, text) = run(sandbox, line);
    assert_eq!(actual, code, "{line}:\n{text}");
    assert_has(&text, parts);
    text
}

#[test]
fn topology_counts_what_is_free_and_finds_the_tightest_fit() {
    let sandbox = Sandbox::default();
    let gpus = fleet(&sandbox, P5, 13);
    let others = [sandbox.join("p6-b200.48xlarge"), sandbox.join(M5)];
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, &[&gpus[..], &others].concat());
    sandbox.occupy(&gpus[0].dns, 2);
    sandbox.patch(&gpus[8].dns, json!({ "spec": { "unschedulable": true } }));
    sandbox.set_ready(&gpus[9].dns, false);

    let report: Value =
        serde_json::from_str(&stdout_of(sandbox.command().args("topology -o json --type P5 --fit 3".split(" "))))
            .unwrap();
    assert_eq!(
        report["zones"][0]["totals"],
        json!({
            "nodes": 13, "freeNodes": 10, "accelerators": 104, "freeAccelerators": 86,
            "impairedNodes": 0, "datedNodes": 0, "availableUntil": null,
        })
    );
    assert_eq!(report["fit"]["nodes"], json!(gpus[10..].iter().map(|gpu| &gpu.dns).collect::<Vec<_>>()));
    assert_eq!(
        serde_saphyr::from_str::<Value>(&stdout_of(
            sandbox.command().args("topology -o yaml --type P5 --fit 3".split(" "))
        ))
        .unwrap(),
        report
    );
    let tree = expect(&sandbox, "--context sandbox topology --fit 4", 0, &["usw2-az1", &others[0].layers[3]]);
    assert!(
        tree.lines().any(|line| line.contains(&gpus[0].layers[2]) && line.ends_with("← best fit"))
            && !tree.contains('\u{1b}'),
        "{tree}"
    );
    expect(&sandbox, "topology --fit 12", 1, &["at most 10 of p5.48xlarge"]);
    let selected = run(&sandbox, &format!("topology -o hostfile -l {LAYER}4"));
    assert_eq!(selected, (0, format!("{} slots=8\n", others[0].dns)));
    expect(&sandbox, "topology -o affinity --fit 5", 0, &[&gpus[0].layers[2]]);
    expect(&sandbox, "topology -o affinity", 2, &["--fit"]);
    expect(&sandbox, "topology -o slurm --type m5", 1, &["nothing to export"]);
    expect(&sandbox, "topology --context elsewhere", 1, &["contexts are [sandbox]"]);
    let no_pods = format!("topology --kubeconfig {}", sandbox.plane.kubeconfig_for(sandbox.plane.port, "ccm"));
    expect(&sandbox, &no_pods, 1, &["--ignore-pods"]);
    expect(&sandbox, &format!("{no_pods} --ignore-pods"), 0, &["usw2-az1"]);
    expect(&sandbox, "completions bash", 0, &["--fit"]);

    let coloured = |no_color: &str| {
        stdout_of(sandbox.command().arg("topology").envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", no_color)]))
    };
    assert!(coloured("").contains('\u{1b}') && !coloured("1").contains('\u{1b}'));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let piped = sandbox.command().arg("topology").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(piped.status.success() && piped.stderr == b"Left out 1 Node: 1 with no topology.\n");
}

#[test]
fn explain_says_why_a_node_waits_and_where_it_is_once_it_does_not() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let gpus = fleet(&sandbox, P5, 2);
    expect(&sandbox, &format!("explain {}", gpus[0].id), 0, &[UNINITIALIZED, "no controller is running"]);
    let _ccm = sandbox.start(&[]);
    for gpu in gpus.iter() {
        sandbox.reported(&gpu.dns, BLOCKED, "True Throttled");
    }
    expect(&sandbox, "explain ip-10-0-0-4", 0, &[UNINITIALIZED, THROTTLED, "To do", "quota"]);
    expect(&sandbox, "topology", 0, &["2 Nodes lack layers (Throttled)"]);
    expect(&sandbox, &format!("doctor {}", sandbox.config("")), 1, &["2 (Throttled)", "cloud-controller-manager"]);

    sandbox.ec2.heal();
    assert_released_with_layers(&sandbox, &gpus);
    expect(&sandbox, "explain ip-10-0-0-4", 0, &["in service", &gpus[0].layers.join(" / "), &gpus[1].dns]);
    expect(&sandbox, "explain ip-10-0-0-55", 1, &[&format!("closest names are {}", gpus[1].dns)]);
}

#[test]
fn explain_gives_the_true_cause_for_ignored_leaderless_and_deleted_nodes() {
    let sandbox = Sandbox::default();
    let unselected = sandbox.join(M5);
    let ours = |instance: &Instance| sandbox.register(Node::of(instance).labelled("pool", "ours").not_ready());
    let abroad = ours(&sandbox.ec2.launch_with(M5, |abroad| abroad.zone = "eu-west-1a".into()));
    let dead = sandbox.ec2.launch_with(M5, |dead| {
        dead.state = "terminated";
        dead.state_reason = Some("Server.SpotInstanceTermination");
    });
    ours(&dead);
    let mut ccm = sandbox.start(&["--leader-elect", "--node-selector=pool=ours"]);
    sandbox.event(&dead.dns, "Normal DeletingNode");

    expect(&sandbox, &format!("explain {}", dead.id), 0, &["deleted", "SpotInstanceTermination", "s ago"]);
    let report = expect(
        &sandbox,
        &format!("explain -o json {} {abroad} {}", unselected.ip(), dead.ip()),
        0,
        &["--node-selector", "is in eu-west-1"],
    );
    let report: Value = serde_json::from_str(&report).unwrap();
    let reasons: Vec<_> = report["nodes"].as_array().unwrap().iter().map(|node| &node["causes"][0]["reason"]).collect();
    assert_eq!(reasons, ["Ignored", "Ignored", "DeletingNode"]);

    ccm.signal(Signal::TERM);
    wait::some("the controller to exit", || ccm.exit_status());
    expect(
        &sandbox,
        &format!("explain {} nobody", unselected.dns),
        1,
        &["Nobody holds the Lease", "no Node \"nobody\""],
    );
}

#[test]
fn doctor_names_its_identity_a_cluster_id_that_nothing_carries_and_missing_credentials() {
    let sandbox = Sandbox::default();
    sandbox.register(Node::of(&sandbox.ec2.launch(P5)).in_service().labelled(INSTANCE_TYPE, P5));
    let config = sandbox.config("KubernetesClusterID = typo");
    expect(
        &sandbox,
        &format!("doctor {config}"),
        0,
        &["user/dummy", "no instance carries kubernetes.io/cluster/typo", "is tagged for demo", "1 (no reason given)"],
    );

    let output = sandbox.command().env_remove("AWS_ACCESS_KEY_ID").args(["doctor", &config]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let failures: Vec<_> = text.lines().filter(|line| line.starts_with("fail")).collect();
    assert!(matches!(failures[..], [line] if line.contains("AWS credentials") && line.len() < 300), "{text}");
}

#[test]
fn doctor_prints_the_flags_that_cluster_autoscaler_lacks_until_it_has_them() {
    const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";
    let sandbox = Sandbox::default();
    let doctor = format!("doctor {}", sandbox.config(""));
    let deployment = |flags: &[&str]| {
        let labels = json!({ "app": "scaler" });
        let container = json!({ "name": "main", "image": "example.com/cluster-autoscaler:v1", "args": flags });
        let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        json!({ "metadata": { "name": "scaler" }, "spec": spec })
    };
    let mut flags = vec!["--balance-similar-node-groups"];
    sandbox.api.must("POST", DEPLOYMENTS, &deployment(&flags));
    let lacking = ["--status-taint=aws-ccm.k8s.aws/impaired", "--balancing-ignore-label=topology.k8s.aws/zone-id"];
    let report = expect(&sandbox, &doctor, 0, &lacking);

    flags.extend(report.split("Give it these flags: ").nth(1).unwrap().lines().next().unwrap().split(' '));
    sandbox.api.must("PATCH", &format!("{DEPLOYMENTS}/scaler"), &deployment(&flags));
    expect(&sandbox, &doctor, 0, &["kube-system/scaler has the flags"]);
}

#[test]
fn doctor_fails_only_for_real_problems_and_changes_nothing() {
    let sandbox = Sandbox::default();
    sandbox.join(P5);
    let line = format!(
        "doctor {} --controllers=*,tagging --tags=a=b --cluster-cidr=10.244.0.0/16",
        sandbox.config("Typo = 1")
    );
    for spends in [true, false] {
        sandbox.ec2.cloud().quirks.dry_run_spends_token = spends;
        expect(
            &sandbox,
            &line,
            0,
            &[
                "us-west-2, from Region on line 2",
                "demo, from KubernetesClusterID",
                "Typo",
                "nobody holds",
                "ec2:DeleteTags",
            ],
        );
    }
    assert!(sandbox.ec2.cloud().calls.iter().all(|call| call.action.starts_with("Describe")
        || call.action == "GetCallerIdentity"
        || call.outcome == "DryRunOperation"));

    sandbox.ec2.fail("CreateRoute", DENIED);
    sandbox.ec2.cloud().tables.clear();
    let service =
        json!({ "metadata": { "name": "web" }, "spec": { "type": "LoadBalancer", "ports": [{ "port": 80 }] } });
    sandbox.api.must("POST", "/api/v1/namespaces/default/services", &service);
    let report: Value =
        serde_json::from_str(&expect(&sandbox, &format!("{line} --as nobody -o json"), 1, &[])).unwrap();
    let failed = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "fail" && check["remedy"].is_string());
    assert_eq!(failed.map(|check| &check["name"]).collect::<Vec<_>>(), ["route tables", "ec2:CreateRoute", "RBAC"]);
    expect(&sandbox, &format!("doctor --controllers=*,-service {}", sandbox.config("")), 1, &["web has no address"]);
    expect(&sandbox, &format!("doctor {}", sandbox.config("RoleARN = me")), 1, &["line 6: RoleARN"]);
}
