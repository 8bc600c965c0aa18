//! Changing a load balancer that carries traffic.

use super::*;

#[test]
fn a_health_check_changes_in_place_or_else_the_new_target_group_is_prepared_first() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({}));
    cluster.annotate(&web, &[("healthcheck-protocol", "HTTP"), ("healthcheck-interval", "10")]);
    wait::until("the new check", || cluster.target_group(&web, 80).check.interval == 10);
    assert_eq!(cluster.ec2.calls("CreateTargetGroup").len(), 1);

    let mut cloud = cluster.ec2.cloud();
    cloud.elb.has_fixed_health_checks = true;
    let old = cloud.elb.now.target_groups.values_mut().next().unwrap();
    old.attributes.insert("proxy_protocol_v2.enabled".into(), "true".into());
    drop(cloud);
    let earlier = cluster.aws_writes().len();
    cluster.annotate(&web, &[("healthcheck-interval", "20")]);
    wait::until("the old group to go", || {
        cluster.aws().target_groups.values().map(|group| group.check.interval).eq([20])
    });
    assert_eq!(
        cluster.aws_writes()[earlier..],
        [
            "ModifyTargetGroup",
            "CreateTargetGroup",
            "ModifyTargetGroupAttributes",
            "RegisterTargets",
            "ModifyListener",
            "DeleteTargetGroup"
        ]
    );
    assert_eq!(cluster.target_group(&web, 80).attributes["proxy_protocol_v2.enabled"], "true");
}

#[test]
fn a_classic_certificate_is_swapped_in_place_and_a_bad_one_is_given_up() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[("ssl-cert", CERTIFICATE)], json!({}));
    let certificate = || cluster.classic(&web).listeners[&80].certificate.clone().unwrap();
    cluster.ec2.heal();
    let renewed = format!("{CERTIFICATE}-renewed");
    cluster.annotate(&web, &[("ssl-cert", &renewed)]);
    wait::until("the new certificate", || certificate() == renewed);

    // Where IAM forbids that, the port has to close for a moment.
    cluster.heal();
    cluster.unwatch(&web, 80);
    cluster.annotate(&web, &[("ssl-cert", "arn:mistyped")]);
    assert_has(&cluster.event("web", FAILED), &["CertificateNotFound"]);
    wait::within(90, "the last try", || cluster.events("web").concat().contains("Port 80 keeps its listener"));
    assert_eq!((certificate(), cluster.ec2.calls("DeleteLoadBalancerListeners").len()), (renewed, 3));
}

#[test]
fn listeners_follow_tls_on_and_off_and_swapped_node_ports() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB, ("ssl-ports", "p443")], ports(&[80, 443]));
    cluster.watch(&web, 443);
    for (certificate, protocol) in [(CERTIFICATE, "TLS"), ("", "TCP")] {
        cluster.annotate(&web, &[("ssl-cert", certificate)]);
        wait::until(protocol, || cluster.network(&web).listeners[&443].protocol == protocol);
    }

    let swapped = [cluster.node_port(&web, 1), cluster.node_port(&web, 0)];
    let mut spec = ports(&[80, 443]);
    spec["ports"][0]["nodePort"] = json!(swapped[0]);
    spec["ports"][1]["nodePort"] = json!(swapped[1]);
    cluster.edit(&web, json!({ "spec": spec }));
    wait::until("the swap", || [80, 443].map(|port| cluster.target_group(&web, port).port) == swapped);
}

#[test]
fn each_field_of_a_health_check_is_compared_and_its_rules_go_with_it() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({}));
    let plain = cluster.ec2.rules_of(NODE_GROUP);
    cluster.annotate(&web, &[("healthcheck-unhealthy-threshold", "5")]);
    wait::until("the threshold", || cluster.target_group(&web, 80).check.unhealthy_threshold == 5);

    cluster.annotate(&web, &[("healthcheck-port", "10256")]);
    wait::until("the port", || cluster.target_group(&web, 80).check.port == "10256");
    assert_eq!(cluster.ec2.rules_of(NODE_GROUP).len(), plain.len() + 2);
    cluster.annotate(&web, &[("healthcheck-port", "traffic-port")]);
    wait::until("the health rules to go", || cluster.ec2.rules_of(NODE_GROUP) == plain);
}

#[test]
fn addresses_are_paired_in_the_annotations_order_and_never_again() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let addresses = ("eip-allocations", "eipalloc-1, eipalloc-2");
    let named = cluster.serve("named", &[NLB, addresses, ("subnets", "subnet-b, subnet-a")], json!({}));
    let discovered = cluster.serve("discovered", &[NLB, addresses], json!({}));
    assert_eq!(cluster.network(&named).allocations["subnet-b"], "eipalloc-1");
    assert_eq!(cluster.network(&discovered).allocations["subnet-b"], "eipalloc-2");

    cluster.annotate(&named, &[("eip-allocations", "eipalloc-3,eipalloc-4")]);
    assert_has(&cluster.event("named", IGNORED), &["keeps the subnets and addresses"]);
    assert_eq!(cluster.network(&named).allocations["subnet-b"], "eipalloc-1");
}

#[test]
fn a_load_balancer_stays_where_it_is_unless_it_must_move_and_is_never_made_again() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let classic = cluster.serve("classic", &[], json!({}));
    let network = cluster.serve("network", &[NLB], json!({}));
    let subnets = || Vec::from_iter(cluster.classic(&classic).balancer.subnets);

    cluster.ec2.add_subnet("subnet-0", "us-west-2a", [("kubernetes.io/role/elb".into(), "1".into())].into());
    cluster.ec2.add_subnet("subnet-c", "us-west-2c", cluster_tags());
    cluster.annotate(&classic, &[("internal", "true")]);
    assert_has(&cluster.event("classic", IGNORED), &["STILL PUBLIC"]);
    assert_has(&cluster.event("classic", FAILED), &["only edits that narrow access"]);
    assert_eq!(subnets(), ["subnet-a", "subnet-b"]);
    cluster.annotate(&classic, &[("internal", "false")]);
    wait::until("the new zone", || subnets() == ["subnet-a", "subnet-b", "subnet-c"]);
    cluster.annotate(&classic, &[("subnets", "subnet-0")]);
    wait::until("the move", || subnets() == ["subnet-0"]);

    cluster.ec2.cloud().tables.remove("rtb-public");
    cluster.annotate(&network, &[("cross-zone-load-balancing-enabled", "true")]);
    wait::until("a sync that needs no discovery", || cluster.syncs(&network) == 2);
    assert_eq!(cluster.ec2.calls("CreateLoadBalancer").len(), 2);
    assert!(cluster.ec2.calls("DetachLoadBalancerFromSubnets").iter().all(|call| call.outcome == "ok"));
}

#[test]
fn an_edit_of_the_tags_reaches_everything_and_removes_none() {
    let cluster = Cluster::new();
    let _ccm = cluster.run_with("NLBSecurityGroupMode = Managed");
    let first = ("additional-resource-tags", "team=ml,cost=1");
    for service in [cluster.serve("classic", &[first], json!({})), cluster.serve("network", &[NLB, first], json!({}))] {
        cluster.annotate(&service, &[("additional-resource-tags", "team=web,kubernetes.io/cluster/demo=shared")]);
    }
    let all_tags = || {
        let Resources { mut groups, classics, networks, target_groups } = cluster.aws();
        groups.remove(NODE_GROUP);
        let mut all: Vec<_> = groups.into_values().map(|group| group.tags).collect();
        all.extend(classics.into_values().map(|classic| classic.balancer.tags));
        all.extend(
            networks.into_values().flat_map(|network| [network.listeners[&80].tags.clone(), network.balancer.tags]),
        );
        all.extend(target_groups.into_values().map(|group| group.tags));
        all
    };
    wait::until("all six to have the new value", || {
        all_tags().iter().filter(|tags| tags["team"] == "web").count() == 6
    });
    assert!(all_tags().iter().all(|tags| tags["cost"] == "1" && tags["kubernetes.io/cluster/demo"] == "owned"));
}

#[test]
fn a_new_leader_does_not_go_by_listings_that_lack_the_last_ones_changes() {
    let cluster = Cluster::new();
    cluster.ec2.cloud().elb.lag = std::time::Duration::from_millis(1900);
    let first = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({}));
    wait::until("a sync that removes", || cluster.syncs(&web) == 1);
    let plain = cluster.ec2.rules_of(NODE_GROUP);
    cluster.annotate(&web, &[("healthcheck-port", "10256")]);
    wait::until("the port", || cluster.target_group(&web, 80).check.port == "10256");
    drop(first);

    cluster.annotate(&web, &[("healthcheck-port", "traffic-port")]);
    let _second = cluster.run();
    wait::until("the old port and rules", || {
        cluster.target_group(&web, 80).check.port == "traffic-port" && cluster.ec2.rules_of(NODE_GROUP) == plain
    });
}
