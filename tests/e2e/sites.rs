//! One cluster in several accounts and regions.

use std::time::Duration;

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        ec2::{Ec2, PARTNER, PARTNER_SITE, REGION, health::CHECKS},
    },
};

const FAST_DELETION: [&str; 2] = ["--node-monitor-period=200ms", "--node-missing-grace-period=1s"];

fn config(sandbox: &Sandbox) -> String {
    sandbox.config(&format!("{PARTNER_SITE}[Site \"ireland\"]\nRegion = eu-west-1\n"))
}

/// The partner's account in the home region, and the home account in Ireland.
fn add_sites(sandbox: &Sandbox) -> [Ec2; 2] {
    [sandbox.ec2.add_site(Some(PARTNER), REGION, "usw2-az4"), sandbox.ec2.add_site(None, "eu-west-1", "euw1-az1")]
}

fn start(sandbox: &Sandbox, flags: &[&str]) -> Ccm {
    sandbox.start(&[&[&*config(sandbox)], flags].concat())
}

fn join(sandbox: &Sandbox, site: &Ec2) -> Instance {
    let instance = site.launch(P5);
    sandbox.register(Node::of(&instance));
    instance
}

#[test]
fn every_controller_works_in_every_site_and_a_found_node_is_asked_about_only_there() {
    let sandbox = Sandbox::default();
    let [partner, ireland] = add_sites(&sandbox);
    let port = free_port();
    let flags = [
        "--controllers=*,node-health,tagging",
        "--tags=team=ml",
        "--health-poll-period=300ms",
        "--node-status-update-frequency=300ms",
        "--topology-sync-period=2s",
        &format!("--secure-port={port}"),
        "--authorization-always-allow-paths=/metrics",
    ];
    let _ccm = start(&sandbox, &flags);
    for (site, region, zone_id) in
        [(&sandbox.ec2, REGION, "usw2-az1"), (&partner, REGION, "usw2-az4"), (&ireland, "eu-west-1", "euw1-az1")]
    {
        let gpu = join(&sandbox, site);
        let node = sandbox.released(&gpu.dns);
        assert_eq!(
            (node.layers(), node.label(ZONE_ID), node.label("topology.kubernetes.io/region")),
            (gpu.layers.clone(), Some(zone_id), Some(region))
        );
        site.impair(&gpu, CHECKS[0]);
        sandbox.reported(&gpu.dns, "EC2SystemImpaired", "True");
        wait::until("the tag", || site.current(&gpu).tags.contains_key("team"));
        site.edit(&gpu, |gpu| gpu.layers[2] = "nn-moved".into());
        sandbox.node_until(&gpu.dns, "the repair", |node| node.layers()[2] == "nn-moved");

        let elsewhere = || {
            [&sandbox.ec2, &partner, &ireland]
                .map(|other| if other.is(site) { 0 } else { other.asked(INSTANCES, &gpu) })
        };
        let before = elsewhere();
        let asked = site.asked(INSTANCES, &gpu);
        wait::until("more look-ups", || site.asked(INSTANCES, &gpu) > asked + 2);
        assert_eq!(elsewhere(), before);
        assert_eq!(before[2], 0, "another region is never asked");
    }

    let metrics = stdout_of(std::process::Command::new("curl").args([
        "-sk",
        "--noproxy",
        "*",
        &format!("https://127.0.0.1:{port}/metrics"),
    ]));
    assert_has(
        &metrics,
        &["request=\"describe_instance\",site=\"home\"}", "request=\"create_tags\",site=\"ireland\"}"],
    );
    let tree = stdout_of(sandbox.command().arg("topology"));
    assert_has(&tree, &["usw2-az1", "usw2-az4", "euw1-az1"]);
    let capacity: Value =
        serde_json::from_str(&stdout_of(sandbox.command().args(["capacity", "-o", "json", &config(&sandbox)])))
            .unwrap();
    assert_eq!(
        capacity["capacity"].as_array().unwrap().iter().map(|row| &row["site"]).collect::<Vec<_>>(),
        ["home", "partner", "ireland"]
    );
}

#[test]
fn a_site_that_is_denied_throttled_or_hanging_slows_no_other_and_is_named() {
    for fault in [DENIED, THROTTLED, HANG] {
        let sandbox = Sandbox::default();
        let [partner, _] = add_sites(&sandbox);
        partner.fail(INSTANCES, fault);
        let waiting = join(&sandbox, &partner);
        let ccm = start(&sandbox, &["--leader-elect"]);
        assert_released_with_layers(&sandbox, &fleet(&sandbox, P5, 3));
        assert!(sandbox.release(&waiting.dns).is_none());

        assert_has(&sandbox.reported(&waiting.dns, BLOCKED, "True"), &["in the site partner"]);
        assert_has(&ccm.log(), &["site{name=partner}"]);
        assert_has(&stdout_of(sandbox.command().args(["explain", &waiting.dns])), &["in the sites home, partner\n"]);
        assert!(sandbox.ec2.asked(INSTANCES, &waiting) < 30, "the site that answers is not asked in a loop");
    }
}

#[test]
fn a_node_is_deleted_only_once_every_site_of_its_region_has_missed_it() {
    let sandbox = Sandbox::default();
    let [partner, ireland] = add_sites(&sandbox);
    let silent = |instance: &Instance| sandbox.register(Node::of(instance).in_service().not_ready());
    sandbox.register(Node::of(&sandbox.ec2.launch(M5)).in_service());
    let alive = silent(&partner.launch(M5));
    let vanishing = sandbox.ec2.launch(M5);
    silent(&vanishing);
    let dead = silent(&ireland.launch_with(M5, |dead| dead.state = "terminated"));
    let unwitnessed = silent(&ireland.launch_with(M5, |gone| gone.visible = false));
    partner.fail(INSTANCES, "InternalError");
    let _ccm = start(&sandbox, &FAST_DELETION);

    wait::until("the terminated Node to go", || sandbox.find(&dead).is_none());
    await_calls(&sandbox, INSTANCES, 2);
    sandbox.ec2.edit(&vanishing, |gone| gone.visible = false);
    wait::holds(4, "nothing of the region goes while one of its sites cannot answer", || {
        sandbox.find(&alive).is_some() && sandbox.find(&vanishing.dns).is_some()
    });
    assert_has(&sandbox.event(&vanishing.dns, "Warning DeletionWithheld"), &["the site partner cannot be asked"]);
    partner.heal();
    wait::until("the vanished Node to go", || sandbox.find(&vanishing.dns).is_none());
    assert_has(&sandbox.event(&unwitnessed, "Warning DeletionWithheld"), &["in the site ireland"]);
    std::thread::sleep(Duration::from_secs(1));
    assert!(sandbox.find(&alive).is_some());
}

#[test]
fn doctor_checks_each_site_and_only_the_home_sites_nodes_get_routes() {
    let sandbox = Sandbox::default();
    let [partner, ireland] = add_sites(&sandbox);
    let theirs = sandbox.register(Node::of(&partner.launch(M5)).with_pod_cidrs(&["10.244.1.0/24"]));
    let ours = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_pod_cidrs(&["10.244.0.0/24"]));
    let _ccm = start(&sandbox, &["--cluster-cidr=10.244.0.0/16"]);
    sandbox.released(&theirs);
    sandbox.reported(&ours, "NetworkUnavailable", "False");
    assert_eq!(sandbox.ec2.calls("CreateRoute").len() + partner.calls("CreateRoute").len(), 1);

    ireland.fail(TOPOLOGY, DENIED);
    let output = sandbox
        .command()
        .args(["doctor", "-o", "json", "--cluster-cidr=10.244.0.0/16", &config(&sandbox)])
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let named = |status: &str| {
        checks
            .iter()
            .filter(|check| check["status"] == status)
            .map(|check| check["name"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(named("fail"), ["ireland: ec2:DescribeInstanceTopology"]);
    assert!(
        ["account", "partner: account", "partner: AWS identity"].iter().all(|name| named("ok").contains(name)),
        "{report}"
    );
}

#[test]
fn a_whole_name_in_a_slow_site_beats_a_shortened_one_in_a_quick_site() {
    let sandbox = Sandbox::default();
    let [_, ireland] = add_sites(&sandbox);
    let namesake = sandbox.ec2.launch(P5);
    let abroad = ireland.launch_with(P5, |gpu| {
        gpu.dns = namesake.dns.replace(REGION, "eu-west-1");
        gpu.visible = false;
    });
    ireland.cloud().latency = Duration::from_millis(300);
    let _ccm = start(&sandbox, &[]);
    sandbox.register(Node::of(&abroad).with_provider_id(""));
    assert_has(&sandbox.reported(&abroad.dns, BLOCKED, "True InstanceAmbiguous"), &["the site ireland", &namesake.id]);
    ireland.edit(&abroad, |gpu| gpu.visible = true);
    assert_eq!(sandbox.released(&abroad.dns).provider_id(), abroad.provider_id());
}

#[test]
fn a_role_is_assumed_through_the_home_regions_sts() {
    let sandbox = Sandbox::default();
    let jakarta = sandbox.ec2.add_site(Some(PARTNER), "ap-southeast-3", "apse3-az1");
    let _ccm = sandbox.start(&[&sandbox.config(&format!("{PARTNER_SITE}Region = ap-southeast-3\n"))]);
    assert_released_with_layers(&sandbox, &[join(&sandbox, &jakarta)]);
    let regions: Vec<String> = sandbox.ec2.calls("AssumeRole").iter().map(|call| call.signed[1].clone()).collect();
    assert_eq!(regions, [REGION]);
}

#[test]
fn a_machine_in_an_account_without_a_site_is_reported_and_outlasts_its_kubelet_and_a_restart() {
    const RECORD: &str = "aws-ccm.k8s.aws/out-of-sight-since";
    let sandbox = Sandbox::default();
    let [partner, _] = add_sites(&sandbox);
    sandbox.register(Node::of(&sandbox.ec2.launch(M5)).in_service());
    let unseen = sandbox.register(Node::of(&partner.launch(M5)).in_service());
    let doctor = stdout_of(sandbox.command().args(["doctor", &sandbox.config("")]));
    assert_has(&doctor, &["1 of 2 Ready Nodes", &unseen]);

    let flags = [&FAST_DELETION[..], &["--node-status-update-frequency=300ms"]].concat();
    let ccm = sandbox.start(&flags);
    let is_on_record = |node: &Node| node.0["metadata"]["annotations"][RECORD].is_string();
    wait::until("the record", || {
        sandbox.set_ready(&unseen, true);
        is_on_record(&sandbox.node(&unseen))
    });
    drop(ccm);
    sandbox.set_ready(&unseen, false);
    let ccm = sandbox.start(&flags);
    assert_has(&sandbox.event(&unseen, "Warning DeletionWithheld"), &["another account"]);
    drop(ccm);

    let _ccm = start(&sandbox, &flags);
    sandbox.node_until(&unseen, "a sighting to clear the record", |node| !is_on_record(node));
}
