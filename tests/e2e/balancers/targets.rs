//! Keeping the right Nodes registered.

use super::*;
use crate::sandbox::ec2::LOST;

#[test]
fn services_share_their_listings_and_a_new_node_costs_one_call_for_each() {
    let cluster = Cluster::new();
    let services: Vec<_> = (0..12)
        .map(|n| cluster.create(&format!("web-{n}"), if n % 2 == 0 { &[NLB] } else { &[] }, json!({})))
        .collect();
    let _ccm = cluster.run();
    wait::until("every sync", || services.iter().all(|service| cluster.syncs(service) == 1));
    assert!(cluster.ec2.calls("DescribeSecurityGroups").len() <= 2);

    // Each of the three shared listings then takes one call.
    cluster.ec2.cloud().elb.page_size = 400;
    cluster.ec2.cloud().calls.clear();
    let new = cluster.join(M5);
    for service in &services {
        cluster.await_targets(service, &[&cluster.nodes[0], &cluster.nodes[1], &new]);
    }
    let calls = cluster.ec2.cloud().calls.clone();
    let listings = calls.iter().filter(|call| !call.ids.contains(&new.id) && call.action != INSTANCES);
    assert!(listings.count() <= 3, "{calls:?}");
    assert!(cluster.ec2.calls(INSTANCES).iter().all(|call| !call.ids.is_empty()));
    assert_eq!(cluster.aws_writes().len(), services.len());
}

#[test]
fn one_bad_instance_keeps_no_other_out_and_a_failed_look_up_takes_none_out() {
    let cluster = Cluster::new();
    let [first, second] = &cluster.nodes;
    let stopped = cluster.ec2.launch_with(M5, |instance| instance.state = "stopped");
    cluster.register(Node::of(&stopped));
    cluster.ec2.fail_for("RegisterTargets", second, "InvalidTarget");
    let ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], ports(&[80, 443]));
    assert_eq!(cluster.ec2.cloud().reached(&web.balancer, 443), Ok([first.id.clone()].into()));
    assert_has(&cluster.event("web", FAILED), &["InvalidTarget", &second.id]);
    assert_eq!(cluster.ec2.asked("RegisterTargets", &stopped), 0);
    cluster.heal();
    cluster.await_targets(&web, &[first, second]);

    drop(ccm);
    cluster.ec2.fail(INSTANCES, "InternalError");
    let _ccm = cluster.run();
    await_calls(&cluster, "DescribeTargetHealth", 2);
    wait::holds(3, "both stay", || cluster.ec2.calls("DeregisterTargets").is_empty());
}

#[test]
fn a_change_whose_reply_was_lost_is_undone_when_its_node_changes_back() {
    let cluster = Cluster::new();
    let [steady, returning] = &cluster.nodes;
    // No listing is believed for that long, so only the controller's memory can put things right.
    let _ccm = cluster.start(&[CONTROLLERS, "--load-balancer-listing-lag=1h"]);
    let web = cluster.serve("web", &[NLB], json!({}));

    cluster.ec2.fail("RegisterTargets", LOST);
    let passing = cluster.join(M5);
    cluster.await_targets(&web, &[steady, returning, &passing]);
    cluster.delete(&passing.dns);
    cluster.await_targets(&web, &[steady, returning]);

    cluster.heal();
    cluster.ec2.fail("DeregisterTargets", LOST);
    cluster.delete(&returning.dns);
    cluster.await_targets(&web, &[steady]);
    cluster.register(Node::of(returning));
    cluster.await_targets(&web, &[steady, returning]);
}

#[test]
fn in_a_full_pool_the_old_make_room_for_the_new() {
    let cluster = Cluster::new();
    cluster.ec2.cloud().elb.targets_per_balancer = 2;
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({}));
    let new = cluster.join(M5);
    assert_has(&cluster.event("web", "Warning UpdateLoadBalancerFailed"), &["TooManyTargets", "target-node-labels"]);
    cluster.delete(&cluster.nodes[0].dns);
    cluster.await_targets(&web, &[&cluster.nodes[1], &new]);
}

#[test]
fn every_input_of_the_choice_is_followed() {
    let cluster = Cluster::new();
    let [steady, changing] = &cluster.nodes;
    let label = |key: &str, value: Value| json!({ "metadata": { "labels": { key: value } } });
    for node in &cluster.nodes {
        cluster.patch(&node.dns, label("pool", json!("web")));
    }
    cluster.set_ready(&steady.dns, false);
    let untagged = cluster.ec2.launch_with(M5, |instance| instance.tags.clear());
    cluster.register(Node::of(&untagged).labelled("pool", "web"));
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[("target-node-labels", "pool=web")], json!({}));
    cluster.event(&untagged.dns, "Warning NotALoadBalancerTarget");

    let taints = |taints: Value| json!({ "spec": { "taints": taints } });
    let exclusion = "node.kubernetes.io/exclude-from-external-load-balancers";
    for (leave, come_back) in [
        (taints(json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }])), taints(json!([]))),
        (label("pool", json!("batch")), label("pool", json!("web"))),
        (label(exclusion, json!("")), label(exclusion, json!("false"))),
    ] {
        cluster.patch(&changing.dns, leave);
        cluster.await_targets(&web, &[steady]);
        cluster.patch(&changing.dns, come_back);
        cluster.await_targets(&web, &[steady, changing]);
    }
    cluster.patch(&changing.dns, json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    cluster.delete(&changing.dns);
    cluster.await_targets(&web, &[steady]);
}
