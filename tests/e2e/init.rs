//! Initializing Nodes.

use crate::prelude::*;

#[test]
fn a_node_gets_its_addresses_and_then_everything_else_in_one_write() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch_with("p6-b200.48xlarge", |gpu| gpu.zone = "us-west-2b".into());
    let name = sandbox.register(Node::of(&gpu).with_provider_id("").labelled("team", "ml").tainted("nvidia.com/gpu"));
    let _ccm = sandbox.start(&[]);

    let node = sandbox.released(&name);
    assert_eq!(
        (node.provider_id(), node.layers(), node.taints()),
        (gpu.provider_id(), gpu.layers.clone(), vec!["nvidia.com/gpu".into()])
    );
    assert_eq!(node.addresses()[0], format!("InternalIP={}", gpu.ip()));
    for (key, value) in [
        (INSTANCE_TYPE, "p6-b200.48xlarge"),
        ("beta.kubernetes.io/instance-type", "p6-b200.48xlarge"),
        ("topology.kubernetes.io/zone", "us-west-2b"),
        ("failure-domain.beta.kubernetes.io/zone", "us-west-2b"),
        ("topology.kubernetes.io/region", "us-west-2"),
        ("failure-domain.beta.kubernetes.io/region", "us-west-2"),
        (ZONE_ID, "usw2-az2"),
        ("team", "ml"),
    ] {
        assert_eq!(node.label(key), Some(value), "{key}");
    }
    wait::holds(2, "two writes are all", || writes(&sandbox) <= 2);
    assert!(sandbox.plane.requests().iter().all(|request| request.verb != "get"));
}

#[test]
fn a_scale_up_fills_its_topology_calls() {
    let sandbox = Sandbox::default();
    let gpus = fleet(&sandbox, P5, 250);
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, &gpus);
    let answered: Vec<_> =
        sandbox.ec2.calls(TOPOLOGY).iter().filter(|call| call.outcome == "ok").map(|call| call.ids.len()).collect();
    assert!(answered.len() <= 4 && answered.iter().sum::<usize>() == 250, "{answered:?}");
    assert_eq!(sandbox.ec2.calls(INSTANCES).len(), 2);
    assert_eq!(sandbox.api.list("/api/v1/events?fieldSelector=involvedObject.kind=Node"), [Value::Null; 0]);
}

#[test]
fn short_and_empty_pages_are_followed() {
    let sandbox = Sandbox::default();
    let quirks = |quirks: &mut crate::sandbox::ec2::Quirks| {
        quirks.topology_page = 7;
        quirks.instance_page = 4;
        quirks.empty_pages = true;
        quirks.empty_entries = true;
    };
    quirks(&mut sandbox.ec2.cloud().quirks);
    let nodes = [fleet(&sandbox, M5, 3), fleet(&sandbox, P5, 12)].concat();
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, &nodes);
}

#[test]
fn when_ids_are_answered_in_pages_of_twenty_a_listing_takes_over() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.topology_page = 20;
    let gpus = fleet(&sandbox, P5, 400);
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, &gpus);
    let calls = sandbox.ec2.calls(TOPOLOGY).iter().filter(|call| call.outcome == "ok").count();
    assert!(calls <= 14, "{calls} calls, where asking by ID alone takes 20");
}

#[test]
fn a_listing_full_of_other_clusters_instances_is_given_up() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.topology_page = 20;
    for _ in 0..2000 {
        sandbox.ec2.launch(P5);
    }
    let gpus = fleet(&sandbox, P5, 180);
    let _ccm = sandbox.start(&[]);
    assert_released_with_layers(&sandbox, &gpus);
    let listed = sandbox.ec2.calls(TOPOLOGY).iter().filter(|call| call.outcome == "ok" && call.ids.is_empty()).count();
    assert!((1..=2).contains(&listed), "{listed} pages were listed");
}

#[test]
fn a_malformed_provider_id_says_why_and_holds_up_no_other_node() {
    let sandbox = Sandbox::default();
    let broken = sandbox.register(Node::of(&sandbox.ec2.launch(P5)).with_provider_id("aws:///us-west-2a/i-*"));
    let bare = sandbox.ec2.launch(P5);
    sandbox.register(Node::of(&bare).with_provider_id(&bare.id));
    let _ccm = sandbox.start(&[]);
    assert_eq!(sandbox.released(&bare.dns).provider_id(), bare.id);
    assert_has(&sandbox.reported(&broken, BLOCKED, "True InvalidProviderID"), &["--provider-id"]);
}

#[test]
fn a_local_zone_enabled_after_the_start_gets_its_id() {
    let sandbox = Sandbox::default();
    let _ccm = sandbox.start(&[]);
    sandbox.see_one_through();
    sandbox.ec2.cloud().zones.insert("us-west-2-lax-1a".into(), "usw2-lax1-az1".into());
    let name =
        sandbox.register(Node::of(&sandbox.ec2.launch_with(M5, |instance| instance.zone = "us-west-2-lax-1a".into())));
    let node = sandbox.node_until(&name, "the zone ID", |node| node.label(ZONE_ID) == Some("usw2-lax1-az1"));
    assert_eq!(node.label("topology.kubernetes.io/region"), Some("us-west-2"));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("us-west-2-lax-1a"));
}

#[test]
fn a_zone_id_that_comes_with_the_instance_costs_no_call() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().quirks.zone_id_in_placement = true;
    let _ccm = sandbox.start(&[]);
    assert_eq!(sandbox.released(&sandbox.join(M5).dns).label(ZONE_ID), Some("usw2-az1"));
    assert!(sandbox.ec2.calls(ZONES).is_empty());
}

#[test]
fn an_explicit_rate_limit_is_honoured() {
    let sandbox = Sandbox::default();
    let nodes = fleet(&sandbox, M5, 5);
    let _ccm = sandbox.start(&["--kube-api-qps=0.001", "--kube-api-burst=3", "--concurrent-node-syncs=1"]);
    wait::until("the burst", || writes(&sandbox) == 3);
    wait::holds(3, "nothing goes beyond the burst", || writes(&sandbox) == 3);
    assert!(nodes.iter().any(|node| sandbox.release(&node.dns).is_none()));
}

#[test]
fn a_dry_run_logs_its_changes_and_makes_none() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch(P5);
    sandbox.register(Node::of(&gpu).with_pod_cidrs(&["10.244.0.0/24"]));
    let dead = sandbox
        .register(Node::of(&sandbox.ec2.launch_with(M5, |dead| dead.state = "terminated")).in_service().not_ready());
    let ccm = sandbox.start(&[
        "--dry-run",
        "--leader-elect",
        "--use-service-account-credentials",
        "--controllers=*,tagging,nodeipam",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.244.0.0/16",
        "--tags=team=ml",
        "--node-monitor-period=200ms",
    ]);
    let deletion = format!("would delete Node node={dead}");
    let expected =
        [&*deletion, &gpu.layers[2], "value=\"10.244.0.0/24 to i-", "would add tags", "value=\"10.244.1.0/24\""];
    wait::until("every change to be logged", || expected.iter().all(|line| ccm.log().contains(line)));
    await_calls(&sandbox, INSTANCES, 3);
    assert_eq!((ccm.log().matches(&deletion).count(), writes(&sandbox)), (1, 0));
    assert!(sandbox.ec2.cloud().calls.iter().all(|call| call.action.starts_with("Describe")));
}

#[test]
fn a_slow_instance_look_up_does_not_cost_the_first_node_its_zone_id() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail_next(INSTANCES, "InternalError", 4);
    let _ccm = sandbox.start(&[]);
    assert_eq!(sandbox.released(&sandbox.join(M5).dns).label(ZONE_ID), Some("usw2-az1"));
}

#[test]
fn a_new_node_shares_no_look_up_with_the_routine_checks_of_the_others() {
    let sandbox = Sandbox::default();
    let others: Vec<_> = (0..250).map(|_| sandbox.ec2.launch(M5)).collect();
    in_parallel(&others, |other| drop(sandbox.register(Node::of(other).in_service())));
    let _ccm = sandbox.start(&["--controllers=cloud-node", "--node-status-update-frequency=100ms"]);
    await_calls(&sandbox, INSTANCES, 3);

    let new = sandbox.join(M5);
    sandbox.released(&new.dns);
    let calls = sandbox.ec2.calls(INSTANCES);
    let first = calls.iter().find(|call| call.ids.contains(&new.id)).unwrap();
    assert!(first.ids.len() < 10, "only witnesses may ride along: {:?}", first.ids);
    assert!(calls.iter().any(|call| call.ids.len() >= 100));
}
