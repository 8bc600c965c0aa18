//! `node-health-controller` and `capacity`.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        control_plane::ControlPlane,
        ec2::health::{BLOCK_STATUS, BLOCKS, Bought, CHECKS, RESERVATIONS, STATUS, from_now},
    },
};

const UNTIL: &str = "aws-ccm.k8s.aws/available-until";
const CAPACITY_TYPE: &str = "aws-ccm.k8s.aws/capacity-type";
const IMPAIRED: &str = "aws-ccm.k8s.aws/impaired";
const SYSTEM: &str = "EC2SystemImpaired";
const PLANNED: &str = "MaintenancePlanned";
const DAY: Duration = Duration::from_hours(24);

fn start(sandbox: &Sandbox, flags: &[&str]) -> Ccm {
    sandbox.start(&[&["--health-poll-period=300ms"], flags].concat())
}

#[track_caller]
fn await_date(sandbox: &Sandbox, instance: &Instance, date: Option<Timestamp>) {
    let seconds = date.map(|date| date.as_second().to_string());
    sandbox.node_until(&instance.dns, "the date", |node| node.label(UNTIL) == seconds.as_deref());
}

#[track_caller]
fn await_clear(sandbox: &Sandbox, instance: &Instance, kind: &str) {
    sandbox.node_until(&instance.dns, "the condition to go", |node| node.condition(kind).is_empty());
}

#[test]
fn each_check_has_a_condition_with_one_event_which_goes_when_the_check_passes() {
    for rejects_managed_parameter in [false, true] {
        let sandbox = Sandbox::default();
        sandbox.ec2.cloud().quirks.rejects_managed_parameter = rejects_managed_parameter;
        sandbox.ec2.cloud().quirks.instance_page = 1;
        let gpus = fleet(&sandbox, P5, 4);
        let kinds = [SYSTEM, "EC2InstanceImpaired", "EC2StorageImpaired", "EC2AcceleratorImpaired"];
        sandbox.ec2.edit(&gpus[1], |gpu| gpu.managed = true);
        for (gpu, check) in gpus.iter().zip(CHECKS) {
            sandbox.ec2.impair(gpu, check);
            sandbox.ec2.impair(&sandbox.ec2.launch(P5), check);
        }
        let _ccm = start(&sandbox, &[]);
        assert_released_with_layers(&sandbox, &gpus);

        for ((gpu, kind), check) in gpus.iter().zip(kinds).zip(CHECKS) {
            let since = sandbox.ec2.current(gpu).checks[check].since.to_string();
            assert_has(&sandbox.reported(&gpu.dns, kind, "True Impaired"), &[&since]);
            sandbox.event(&gpu.dns, &format!("Warning {kind}"));
        }
        assert_has(&sandbox.node(&gpus[3].dns).condition(kinds[3]), &["EC2's remedy: reboot"]);
        assert_has(
            &stdout_of(sandbox.command().args(["explain", &gpus[0].dns])),
            &["host as impaired", "Stop and start"],
        );

        sandbox.ec2.edit(&gpus[0], |gpu| gpu.checks.get_mut(CHECKS[0]).unwrap().status = "insufficient-data");
        sandbox.reported(&gpus[0].dns, SYSTEM, "Unknown InsufficientData");
        for (gpu, kind) in gpus.iter().zip(kinds) {
            sandbox.ec2.edit(gpu, |gpu| gpu.checks.clear());
            await_clear(&sandbox, gpu, kind);
            assert_eq!((sandbox.events(&gpu.dns).len(), sandbox.node(&gpu.dns).taints().len()), (1, 0));
        }
    }
}

#[test]
fn the_earliest_event_counts_until_it_is_over_in_whichever_way() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.join(P5);
    let _ccm = start(&sandbox, &[]);
    let codes = ["instance-retirement", "system-reboot", "instance-stop", "system-maintenance"];
    let starts: Vec<_> = (1..).zip(codes).map(|(days, code)| sandbox.ec2.schedule(&gpu, code, DAY * days)).collect();
    sandbox.ec2.edit(&gpu, |gpu| gpu.events[1].end = None);
    assert_has(
        &sandbox.reported(&gpu.dns, PLANNED, "True InstanceRetirement"),
        &["instance-event-", &format!("between {}", starts[0])],
    );

    for (index, mark) in ["[Completed]", "[Canceled]", "[Cancelled]"].into_iter().enumerate() {
        await_date(&sandbox, &gpu, Some(starts[index]));
        sandbox.ec2.edit(&gpu, |gpu| gpu.events[index].description.insert_str(0, mark));
    }
    sandbox.reported(&gpu.dns, PLANNED, "True SystemMaintenance");
    // The maintenance moves the instance, and its Node never turns unready.
    sandbox.ec2.edit(&gpu, |gpu| {
        gpu.events.clear();
        gpu.layers[2] = "nn-moved".into();
    });
    await_date(&sandbox, &gpu, None);
    await_clear(&sandbox, &gpu, PLANNED);
    sandbox.node_until(&gpu.dns, "the new layers", |node| node.layers()[2] == "nn-moved");
}

#[test]
fn a_node_says_how_it_was_bought_and_a_block_when_it_ends() {
    for names_on_demand in [false, true] {
        let sandbox = Sandbox::default();
        sandbox.ec2.cloud().quirks.names_on_demand = names_on_demand;
        let gpus = [(); 6].map(|()| sandbox.ec2.launch(P5));
        let end = from_now(DAY * 3);
        let [block, ultraserver, _] = [(0, Bought::Block), (1, Bought::UltraServer), (2, Bought::Reserved)]
            .map(|(index, bought)| sandbox.ec2.reserve(&gpus[index..=index], bought, end));
        sandbox.ec2.edit(&gpus[3], |gpu| gpu.spot = true);
        sandbox.ec2.edit(&gpus[5], |gpu| gpu.interruptible = true);
        let _ccm = start(&sandbox, &[]);
        for (gpu, expected) in
            gpus.iter().zip(["capacity-block", "capacity-block", "reserved", "spot", "on-demand", "interruptible"])
        {
            sandbox.node_until(&sandbox.register(Node::of(gpu)), expected, |node| {
                node.label(CAPACITY_TYPE) == Some(expected)
            });
        }
        assert_eq!(sandbox.node(&gpus[0].dns).label("aws-ccm.k8s.aws/capacity-reservation-id"), Some(&*block));
        await_date(&sandbox, &gpus[0], Some(end - Duration::from_mins(30)));
        await_date(&sandbox, &gpus[1], Some(end - Duration::from_hours(1)));

        sandbox.ec2.cloud().reservations.get_mut(&block).unwrap().end = end + DAY;
        sandbox.ec2.cloud().reservations.get_mut(&ultraserver).unwrap().interconnect = Some("impaired");
        await_date(&sandbox, &gpus[0], Some(end + DAY - Duration::from_mins(30)));
        sandbox.reported(&gpus[1].dns, "EC2InterconnectImpaired", "True");
        assert_eq!(sandbox.node(&gpus[2].dns).label(UNTIL), None);
    }
}

#[test]
fn a_listing_that_is_denied_or_missing_costs_only_its_own_rows() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.rejects_performance_filter = true;
    sandbox.ec2.fail(BLOCKS, "InvalidAction");
    sandbox.ec2.fail(BLOCK_STATUS, DENIED);
    let gpu = sandbox.join(P5);
    let end = from_now(DAY);
    let block = sandbox.ec2.reserve(std::slice::from_ref(&gpu), Bought::UltraServer, end);
    sandbox.ec2.impair(&gpu, CHECKS[0]);
    let _ccm = start(&sandbox, &[]);
    sandbox.reported(&gpu.dns, SYSTEM, "True");
    await_date(&sandbox, &gpu, Some(end - Duration::from_hours(1)));

    sandbox.ec2.fail(STATUS, DENIED);
    sandbox.reported(&gpu.dns, SYSTEM, "Unknown PollFailed");
    sandbox.ec2.cloud().reservations.get_mut(&block).unwrap().end = end + DAY;
    await_date(&sandbox, &gpu, Some(end + DAY - Duration::from_hours(1)));
    let doctor = sandbox.command().args(["doctor", "--controllers=node-health", &sandbox.config("")]).output().unwrap();
    assert_has(
        &String::from_utf8(doctor.stdout).unwrap(),
        &["Allow DescribeInstanceStatus", "Allow DescribeCapacityBlockStatus", "does not offer"],
    );
}

#[test]
fn taints_keep_to_the_limit_and_a_restart_or_a_dry_run_writes_nothing() {
    let sandbox = Sandbox::default();
    let gpus = fleet(&sandbox, P5, 20);
    for gpu in &gpus[..5] {
        sandbox.ec2.impair(gpu, CHECKS[0]);
    }
    let tainted =
        || sandbox.api.list("/api/v1/nodes").into_iter().filter(|node| Node(node.clone()).has_taint(IMPAIRED)).count();
    let ccm = start(&sandbox, &[]);
    for gpu in &gpus {
        sandbox.node_until(&gpu.dns, "the label", |node| node.label(CAPACITY_TYPE).is_some());
    }
    for gpu in &gpus[..5] {
        sandbox.event(&gpu.dns, "Warning EC2SystemImpaired");
    }
    wait::until("the taints", || tainted() == 2);
    await_calls(&sandbox, STATUS, 25);
    drop(ccm);

    // Under this role each new leader tries the history once, and is denied.
    let writes = |sandbox: &Sandbox| {
        sandbox.plane.requests().iter().filter(|request| request.is_write() && request.resource != "configmaps").count()
    };
    let before = writes(&sandbox);
    let ccm = start(&sandbox, &[]);
    await_calls(&sandbox, STATUS, 25);
    drop(ccm);
    let dry_run = start(&sandbox, &["--dry-run", "--health-taints="]);
    wait::until("the log", || dry_run.log().contains(&format!("old=\"taint {IMPAIRED}\"")));
    assert_eq!((writes(&sandbox), tainted()), (before, 2));
    assert!(sandbox.ec2.calls(BLOCK_STATUS).is_empty(), "no Node is in a block");

    let _ccm = start(&sandbox, &["--health-taints="]);
    wait::until("the taints to go once they are switched off", || tainted() == 0);
}

#[test]
fn a_pod_with_the_documented_affinity_avoids_a_node_that_ends_too_soon() {
    const PODS: &str = "/api/v1/namespaces/default/pods";
    let sandbox = Sandbox::on(ControlPlane::start(true));
    let gpus = fleet(&sandbox, P5, 4);
    let soon = sandbox.ec2.schedule(&gpus[0], "instance-retirement", DAY);
    let late = sandbox.ec2.schedule(&gpus[1], "instance-retirement", DAY * 9);
    sandbox.ec2.impair(&gpus[3], CHECKS[3]);
    let _ccm = start(&sandbox, &["--health-taints="]);
    assert_released_with_layers(&sandbox, &gpus);
    await_date(&sandbox, &gpus[0], Some(soon));
    await_date(&sandbox, &gpus[1], Some(late));
    sandbox.reported(&gpus[3].dns, "EC2AcceleratorImpaired", "True");

    let example = include_str!("../../docs/concepts/health.md")
        .split("```yaml\n")
        .find(|block| block.starts_with("affinity:"))
        .unwrap();
    let documented =
        example.split("```").next().unwrap().replace("1798761600", &from_now(DAY * 3).as_second().to_string());
    let fitted = stdout_of(sandbox.command().args(["topology", "--fit=2", "--for=72h", "-o", "affinity"]));
    for (affinity, expected) in [(documented, &gpus[1..]), (fitted, &gpus[1..3])] {
        for gpu in &gpus {
            sandbox.set_ready(&gpu.dns, true);
        }
        let mut spec: Value = serde_saphyr::from_str(&affinity).unwrap();
        spec["containers"] =
            json!([{ "name": "main", "image": "job", "resources": { "limits": { "nvidia.com/gpu": "8" } } }]);
        for _ in &gpus {
            sandbox.api.must("POST", PODS, &json!({ "metadata": { "generateName": "job-" }, "spec": spec }));
        }
        wait::until("the scheduler to bind some pods and refuse the others", || {
            let pods = sandbox.api.list(PODS);
            let mut bound: Vec<_> = pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
            bound.sort_unstable();
            let refused = pods.iter().filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable").count();
            bound.iter().eq(expected.iter().map(|gpu| &gpu.dns)) && refused == gpus.len() - expected.len()
        });
        sandbox.api.must("DELETE", &format!("{PODS}?gracePeriodSeconds=0"), &Value::Null);
    }
}

#[test]
fn capacity_counts_each_reservation_and_names_what_never_joined() {
    let sandbox = Sandbox::default();
    let gpus = [(); 7].map(|()| sandbox.ec2.launch(P5));
    let end = from_now(DAY * 3);
    let block = sandbox.ec2.reserve(&gpus[..6], Bought::Block, end);
    let unused = sandbox.ec2.reserve(&gpus[6..], Bought::Reserved, end + DAY);
    sandbox.ec2.reserve(&[sandbox.ec2.launch_with(P5, |stranger| stranger.tags.clear())], Bought::Block, end);
    sandbox.register(Node::of(&gpus[0]));
    sandbox.register(Node::of(&gpus[1]).not_ready());
    sandbox.ec2.impair(&gpus[1], CHECKS[1]);
    sandbox.ec2.edit(&gpus[3], |untagged| untagged.tags.clear());
    sandbox.ec2.edit(&gpus[4], |theirs| theirs.tags = [("kubernetes.io/cluster/other".into(), String::new())].into());
    sandbox.ec2.edit(&gpus[5], |gone| gone.state = "terminated");

    let capacity = |format: &str| stdout_of(sandbox.command().args(["capacity", &sandbox.config(""), "-o", format]));
    let report: Value = serde_json::from_str(&capacity("json")).unwrap();
    let rows = report["capacity"].as_array().unwrap();
    let figures = |row: &Value| {
        ["bought", "launched", "joined", "ready", "impaired", "inOtherClusters"].map(|key| row[key].as_u64().unwrap())
    };
    assert_eq!(rows.iter().map(figures).collect::<Vec<_>>(), [[6, 5, 2, 1, 1, 1], [1, 1, 0, 0, 0, 0]]);
    assert_eq!(rows[0]["availableUntil"], json!(end - Duration::from_mins(30)));
    let text = capacity("text");
    assert_has(
        &text,
        &[
            &block,
            &unused,
            "capacity-block",
            "2d",
            &gpus[2].id,
            &gpus[3].id,
            &gpus[6].id,
            "Other clusters have 1 instance",
        ],
    );
    assert!(!text.contains(&gpus[0].id) && !text.contains(&gpus[4].id), "{text}");

    sandbox.ec2.fail(RESERVATIONS, DENIED);
    assert_has(&capacity("text"), &[&block, &gpus[2].id]);
}

#[test]
fn capacity_shows_the_blocks_with_nothing_launched_unless_they_are_over() {
    let sandbox = Sandbox::default();
    let [empty, upcoming, expired] = [DAY * 3, DAY * 9, Duration::ZERO].map(|left| {
        let never_launched = [(); 4].map(|()| sandbox.ec2.launch_with(P5, |gpu| gpu.visible = false));
        sandbox.ec2.reserve(&never_launched, Bought::Block, from_now(left))
    });
    sandbox.ec2.cloud().reservations.get_mut(&upcoming).unwrap().start = from_now(DAY * 5 + DAY / 2);
    let text = stdout_of(sandbox.command().args(["capacity", &sandbox.config("")]));
    assert_has(&text, &[&format!("{empty} is paid for"), &upcoming, "starts in 5d", P5]);
    assert!(!text.contains(&expired) && text.matches("is paid for").count() == 1, "{text}");
}
