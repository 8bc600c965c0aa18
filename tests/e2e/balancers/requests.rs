//! What cannot be had, and what an operator sees of that.

use std::time::Duration;

use super::*;
use crate::sandbox::ec2::Bucket;

#[test]
fn a_bad_request_gets_a_warning_with_the_remedy_and_no_write() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let refused: [(Annotations<'_>, Value, &[&str]); 5] = [
        (&[("healthcheck-interval", "often")], json!({}), &["healthcheck-interval is \"often\"", "5 to 300 seconds"]),
        (&[("subnets", "subnet-a,nowhere")], json!({}), &["subnets has \"nowhere\""]),
        (&[NLB, ("eip-allocations", "eipalloc-1")], json!({}), &["one for each of subnet-a, subnet-b"]),
        (&[NLB, ("security-groups", "sg-1")], json!({}), &["security-groups", "NLBSecurityGroupMode = Managed"]),
        (&[], json!({ "sessionAffinity": "ClientIP" }), &["Set spec.sessionAffinity to None"]),
    ];
    for (number, (annotations, spec, words)) in refused.into_iter().enumerate() {
        let service = cluster.create(&format!("bad-{number}"), annotations, spec);
        assert_has(&cluster.event(&service.name, FAILED), words);
    }
    assert_eq!(cluster.aws_writes(), [""; 0]);

    cluster.serve("modern", &[NLB, ("nlb-target-type", "ip")], json!({}));
    assert_has(&cluster.event("modern", IGNORED), &["The targets are instances"]);
}

#[test]
fn throttling_lag_and_lost_replies_only_delay() {
    let cluster = Cluster::new();
    let before = cluster.aws();
    let creations = ["CreateLoadBalancer", "CreateSecurityGroup", "CreateTargetGroup", "CreateListener"];
    for action in creations {
        cluster.ec2.fail_next(action, crate::sandbox::ec2::LOST, 1);
        cluster.ec2.cloud().buckets.insert(action.into(), Bucket::new(1.0, 1.0));
    }
    cluster.ec2.cloud().elb.lag = Duration::from_secs(3);
    let services: Vec<_> =
        (0..6).map(|n| cluster.create(&format!("web-{n}"), if n % 2 == 0 { &[NLB] } else { &[] }, json!({}))).collect();
    let _ccm = cluster.start(&[CONTROLLERS]);
    for service in &services {
        cluster.await_service(service);
    }
    assert!(cluster.ec2.calls("CreateLoadBalancer").iter().any(|call| call.outcome == elb::THROTTLED));
    cluster.remove(&Vec::from_iter(&services));
    assert_eq!(cluster.aws(), before);
}

#[test]
fn doctor_checks_the_rights_for_load_balancers() {
    let cluster = Cluster::new();
    cluster.create("web", &[], json!({}));
    let doctor = |user: &str| {
        let output =
            cluster.command().args(["doctor", CONTROLLERS, &cluster.config(""), "--as", user]).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (passes, report) = doctor("ccm");
    assert!(passes, "{report}");

    cluster.ec2.fail("DescribeLoadBalancers", elb::DENIED);
    cluster.ec2.fail("DescribeSecurityGroups", DENIED);
    let (passes, report) = doctor("nobody");
    assert!(!passes);
    assert_has(
        &report,
        &["elasticloadbalancing:DescribeLoadBalancers", "Allow DescribeSecurityGroups", "patch services/status"],
    );
    assert!(cluster.aws().classics.is_empty());
}

#[test]
fn doctor_compares_targets_and_rules_with_the_default_quotas() {
    let cluster = Cluster::new();
    cluster.create("web", &[NLB, ("cross-zone-load-balancing-enabled", "true")], ports(&Vec::from_iter(1..=200)));
    for node in &cluster.nodes {
        cluster.set_ready(&node.dns, true);
    }
    let rules = (1000..1055).map(|port| Rule::tcp(port, ANYWHERE));
    cluster.ec2.add_group("sg-crowded", cluster_tags(), rules);
    let output = cluster.command().args(["doctor", CONTROLLERS, &cluster.config("")]).output().unwrap();
    assert_has(
        &String::from_utf8(output.stdout).unwrap(),
        &["default/web has 400, and AWS's default quota is 500", "sg-crowded has 55, and AWS's default quota is 60"],
    );
}

#[test]
fn explain_tells_what_a_service_asks_for_and_what_stands_in_the_way() {
    let cluster = Cluster::new();
    let explain = |arguments: &[&str]| stdout_of(cluster.command().arg("explain").args(arguments));
    let web = cluster.create("web", &[NLB], json!({ "loadBalancerSourceRanges": ["192.0.2.0/24"] }));
    assert_has(&explain(&["service/web"]), &["waiting for its load balancer", "No aws-ccm holds a Lease"]);

    let _ccm = cluster.start(&[CONTROLLERS, SHORT_LAG, "--leader-elect"]);
    wait::until("the sync", || cluster.syncs(&web) == 1);
    let text = explain(&["-n", "default", "svc/web"]);
    assert_has(&text, &["served", "a public Network Load Balancer", &web.balancer, "192.0.2.0/24", "2 Nodes"]);
    assert!(!text.contains("Cause"), "{text}");

    cluster.ec2.fail("ModifyTargetGroup", elb::DENIED);
    cluster.annotate(&web, &[("healthcheck-interval", "10")]);
    cluster.event("web", FAILED);
    let report: Value = serde_json::from_str(&explain(&["service/web", "-o", "json"])).unwrap();
    assert_eq!(report["services"][0]["phase"], "Failing");
    assert_has(&report["services"][0]["causes"].to_string(), &["elasticloadbalancing:ModifyTargetGroup"]);
    assert_has(&last_words(cluster.command().args(["explain", "service/other"])), &["there is no Service"]);
}

#[test]
fn without_the_controller_services_are_neither_watched_nor_served() {
    let cluster = Cluster::new();
    let web = cluster.create("web", &[], json!({}));
    let ccm = cluster.start(&["--controllers=*,-service"]);
    cluster.see_one_through();
    wait::until("the warning", || ccm.log().contains("service-lb-controller is off"));
    drop(ccm);
    let requests = cluster.plane.requests();
    assert!(requests.iter().filter(|request| request.resource == "services").all(|request| request.verb == "list"));
    assert!(cluster.hostname(&web).is_none() && cluster.ec2.calls("DescribeLoadBalancers").is_empty());
}
