//! Deleting all that was made for a Service, and nothing else.

use super::*;

#[test]
fn only_our_own_group_is_deleted_and_waiting_for_it_holds_up_no_other_service() {
    let cluster = Cluster::new();
    cluster.ec2.add_group("sg-extra", cluster_tags(), []);
    let before = cluster.aws();
    let _ccm = cluster.start(&[CONTROLLERS, SHORT_LAG, "--concurrent-service-syncs=1"]);
    let old = cluster.serve("old", &[], json!({}));
    cluster.ec2.cloud().elb.now.classics.get_mut(&old.balancer).unwrap().balancer.groups.insert("sg-extra".into());

    cluster.ec2.fail("DeleteSecurityGroup", "DependencyViolation");
    cluster.begin_deleting(&old);
    assert_has(&cluster.event("old", FAILED), &["ec2:DeleteSecurityGroup", "DependencyViolation"]);
    let new = cluster.serve("new", &[NLB], json!({}));

    cluster.heal();
    cluster.remove(&[&new]);
    wait::until("the finalizer to go", || cluster.get(&old).is_none());
    assert_eq!(cluster.aws(), before);
}

#[test]
fn the_annotations_of_the_day_make_no_difference() {
    let cluster = Cluster::new();
    let before = cluster.aws();
    let _ccm = cluster.run();
    let classic = cluster.serve("classic", &[], json!({}));
    let network = cluster.serve("network", &[NLB], json!({}));
    let retyped = cluster.serve("retyped", &[NLB], json!({}));
    cluster.annotate(&classic, &[("type", "external")]);
    cluster.annotate(&network, &[("type", ""), ("healthcheck-interval", "often")]);
    cluster.unwatch(&retyped, 80);
    cluster.edit(&retyped, json!({ "spec": { "type": "ClusterIP" } }));

    cluster.remove(&[&classic, &network]);
    wait::until("the finalizer to go", || cluster.get(&retyped).unwrap()["metadata"]["finalizers"].is_null());
    assert_eq!(cluster.hostname(&retyped), None);
    assert_eq!(cluster.aws(), before);
}

#[test]
fn another_controllers_service_is_released_without_any_right_in_aws() {
    let cluster = Cluster::new();
    cluster.ec2.fail("DescribeLoadBalancers", elb::DENIED);
    let _ccm = cluster.run();
    let classed = cluster.create("classed", &[], json!({ "loadBalancerClass": "example.com/lb" }));
    let external = cluster.create("external", &[("type", "external")], json!({}));
    wait::until("the finalizer", || cluster.get(&external).unwrap()["metadata"]["finalizers"][0] == FINALIZER);
    assert!(cluster.ec2.calls("DescribeLoadBalancers").is_empty());
    cluster.remove(&[&external]);
    assert_eq!(cluster.get(&classed).unwrap()["metadata"]["finalizers"], Value::Null);
    assert_eq!(cluster.aws_writes(), [""; 0]);
}

#[test]
fn what_a_failed_creation_left_is_found_without_a_load_balancer() {
    let cluster = Cluster::new();
    cluster.ec2.cloud().elb.now.groups.get_mut(NODE_GROUP).unwrap().tags.clear();
    let before = cluster.aws();
    let first = cluster.run();
    let missing = ("ssl-cert", "arn:aws:acm:us-west-2:111122223333:certificate/missing");
    let services =
        [cluster.create("classic", &[missing], json!({})), cluster.create("network", &[NLB, missing], json!({}))];
    for service in &services {
        assert_has(&cluster.event(&service.name, FAILED), &["CertificateNotFound"]);
    }
    drop(first);
    cluster.ec2.cloud().elb.now.networks.clear();
    let left = cluster.aws();
    assert_eq!((left.groups.len(), left.target_groups.len(), left.groups[NODE_GROUP].rules.len()), (2, 1, 4));

    for service in &services {
        cluster.begin_deleting(service);
    }
    let _second = cluster.run();
    wait::until("the finalizers to go", || services.iter().all(|service| cluster.get(service).is_none()));
    assert_eq!(cluster.aws(), before);
}

#[test]
fn one_job_at_a_time_works_from_the_newest_copy_and_makes_nothing_for_a_terminating_service() {
    let cluster = Cluster::new();
    let doomed = cluster.create("doomed", &[], json!({}));
    cluster.edit(&doomed, json!({ "metadata": { "finalizers": [FINALIZER, "example.com/hold"] } }));
    cluster.begin_deleting(&doomed);
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], ports(&[80, 81]));

    // Each Node joins while a sync is at work on the ports.
    cluster.ec2.cloud().latency = std::time::Duration::from_millis(200);
    let first_port = cluster.get(&web).unwrap()["spec"]["ports"][0].take();
    for port in 82..86 {
        let created = cluster.ec2.calls("CreateTargetGroup").len();
        cluster.edit(&web, json!({ "spec": { "ports": [first_port, ports(&[port])["ports"][0]] } }));
        wait::until("the sync to begin", || cluster.ec2.calls("CreateTargetGroup").len() > created);
        cluster.join(M5);
    }
    wait::until("only the newest ports", || {
        let aws = cluster.aws();
        aws.networks[&web.balancer].listeners.keys().eq(&[80, 85])
            && aws.target_groups.values().map(|group| group.targets.len()).eq([6, 6])
    });
    assert_eq!(cluster.get(&doomed).unwrap()["metadata"]["finalizers"], json!(["example.com/hold"]));
    assert!(cluster.aws().classics.is_empty() && cluster.ec2.calls("CreateSecurityGroup").is_empty());
    assert!(cluster.events("web").iter().all(|event| event.starts_with("Normal")), "{:?}", cluster.events("web"));
}
