//! Security groups, above all the Nodes', which every Service shares.

use super::*;

#[test]
fn the_rule_for_a_shared_group_goes_with_its_last_load_balancer() {
    let cluster = Cluster::new();
    cluster.ec2.add_group("sg-shared", [].into(), [Rule::tcp(80, ANYWHERE)]);
    let before = cluster.aws();
    let _ccm = cluster.run_with("ElbSecurityGroup = sg-shared");
    let [first, second] = ["first", "second"].map(|name| cluster.serve(name, &[], json!({})));
    cluster.remove(&[&first]);
    assert!(cluster.ec2.rules_of(NODE_GROUP).contains(&Rule::all_from("sg-shared")));
    cluster.remove(&[&second]);
    assert_eq!(cluster.aws(), before);
}

#[test]
fn a_change_of_groups_opens_first_and_then_revokes_only_the_old_source() {
    let cluster = Cluster::new();
    for id in ["sg-old", "sg-new"] {
        cluster.ec2.add_group(id, [].into(), [Rule::tcp(80, ANYWHERE)]);
    }
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[], json!({}));
    for id in ["sg-old", "sg-new"] {
        cluster.annotate(&web, &[("security-groups", id)]);
        let wanted = [Rule::all_from(NODE_GROUP), Rule::all_from(id)].into();
        wait::until(id, || cluster.ec2.rules_of(NODE_GROUP) == wanted);
    }
    assert!(cluster.aws().groups.keys().eq(["sg-new", NODE_GROUP, "sg-old"]));
}

#[test]
fn a_shared_health_rule_outlives_the_load_balancer_it_is_named_after() {
    let cluster = Cluster::new();
    let foreign = (Rule::tcp(29999, "10.9.0.0/16"), "kubernetes.io/rule/nlb/health=another-clusters".into());
    cluster.ec2.cloud().elb.now.groups.get_mut(NODE_GROUP).unwrap().rules.extend([foreign]);
    let before = cluster.aws();
    let run = || cluster.run_with("ClusterServiceLoadBalancerHealthProbeMode = Shared");
    let ccm = run();
    let [first, second] = ["first", "second"].map(|name| cluster.serve(name, &[NLB], json!({})));
    cluster.remove(&[&first]);
    assert!(cluster.aws().groups[NODE_GROUP].rules[&Rule::tcp(10256, "10.0.0.0/20")].ends_with(&first.balancer));

    drop(ccm);
    let _ccm = run();
    cluster.remove(&[&second]);
    assert_eq!(cluster.aws(), before);
}

#[test]
fn a_node_with_ambiguous_groups_is_reported_and_served_too() {
    let cluster = Cluster::new();
    for id in ["sg-1", "sg-2"] {
        cluster.ec2.add_group(id, cluster_tags(), []);
    }
    let odd = cluster.ec2.launch_with(M5, |odd| odd.groups = ["sg-1".into(), "sg-2".into()].into());
    cluster.register(Node::of(&odd));
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[], json!({}));
    cluster.await_targets(&web, &[&cluster.nodes[0], &cluster.nodes[1], &odd]);
    assert_has(&cluster.event("web", "Warning AmbiguousSecurityGroups"), &["sg-1, sg-2", "rules are on sg-1"]);
    assert!(cluster.ec2.rules_of("sg-2").is_empty());
}

#[test]
fn only_the_managed_group_is_edited_even_under_another_cluster_name() {
    let cluster = Cluster::new();
    cluster.ec2.add_group("sg-0", cluster_tags(), [Rule::tcp(22, ANYWHERE)]);
    let before = cluster.aws();
    let config = cluster.config("NLBSecurityGroupMode = Managed");
    let first = cluster.start(&[CONTROLLERS, SHORT_LAG, &config]);
    let web = cluster.serve("web", &[NLB, ("ssl-cert", CERTIFICATE)], json!({}));
    let managed = cluster.network(&web).balancer.groups.pop_first().unwrap();
    drop(first);

    cluster.ec2.cloud().elb.now.networks.get_mut(&web.balancer).unwrap().balancer.groups.insert("sg-0".into());
    cluster.edit(&web, json!({ "spec": { "loadBalancerSourceRanges": ["192.0.2.0/24"] } }));
    let _second = cluster.start(&[CONTROLLERS, SHORT_LAG, &config, "--cluster-name=renamed"]);
    wait::until("the new range alone", || {
        cluster.ec2.rules_of(&managed).iter().all(|rule| rule.source == "192.0.2.0/24")
    });
    cluster.remove(&[&web]);
    assert_eq!(cluster.aws(), before);
}

#[test]
fn ipv6_ranges_are_skipped_and_never_open_a_port_to_all() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    cluster.serve("mixed", &[NLB], json!({ "loadBalancerSourceRanges": ["2001:db8::/32", "192.0.2.0/24"] }));
    for (name, annotations) in [("classic", &[][..]), ("network", &[NLB])] {
        let service = cluster.create(name, annotations, json!({ "loadBalancerSourceRanges": ["2001:db8::/32"] }));
        assert_has(&cluster.event(name, IGNORED), &["2001:db8::/32 is left out"]);
        wait::until("a hostname", || cluster.hostname(&service).is_some());
    }
    assert!(cluster.aws().groups.values().flat_map(|group| group.rules.keys()).all(|rule| rule.source != ANYWHERE));
}

#[test]
fn new_rules_come_before_old_ones_go_unless_the_group_is_full() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({ "loadBalancerSourceRanges": ["192.0.2.0/24"] }));
    let narrow_to = |range: &str| {
        cluster.edit(&web, json!({ "spec": { "loadBalancerSourceRanges": [range] } }));
        wait::until(range, || {
            let rules = cluster.ec2.rules_of(NODE_GROUP);
            rules.iter().filter(|rule| rule.source.starts_with("192.")).map(|rule| &*rule.source).eq([range, range])
        });
    };
    narrow_to("192.0.2.0/25");

    cluster.unwatch(&web, 80);
    let rules = cluster.ec2.rules_of(NODE_GROUP).len();
    cluster.ec2.cloud().elb.rules_per_group = rules;
    narrow_to("192.0.2.0/26");
}

#[test]
fn the_nodes_groups_can_be_left_alone() {
    let cluster = Cluster::new();
    cluster.ec2.add_group(NODE_GROUP, cluster_tags(), [Rule::all_from(ANYWHERE)]);
    let rules = cluster.ec2.rules_of(NODE_GROUP);
    let _ccm = cluster.run_with("DisableSecurityGroupIngress = true");
    cluster.serve("web", &[NLB], json!({}));
    assert_eq!(cluster.ec2.rules_of(NODE_GROUP), rules);
}

/// Replaces all Nodes by one with a security group of its own.
fn replace_the_nodes(cluster: &Cluster) -> Instance {
    cluster.ec2.add_group("sg-new-nodes", cluster_tags(), []);
    let new = cluster.ec2.launch_with(M5, |new| new.groups = ["sg-new-nodes".into()].into());
    cluster.register(Node::of(&new));
    for old in &cluster.nodes {
        cluster.delete(&old.dns);
    }
    new
}

#[test]
fn new_nodes_get_the_rules_in_use_while_an_edit_is_refused_or_keeps_failing() {
    let cluster = Cluster::new();
    let first = cluster.run();
    let port = ("healthcheck-port", "10256");
    let [classic, network, failing] = [("classic", ("type", "")), ("network", NLB), ("failing", NLB)]
        .map(|(name, kind)| cluster.serve(name, &[kind, port], json!({})));
    drop(first);
    cluster.annotate(&classic, &[("healthcheck-interval", "often")]);
    cluster.annotate(&network, &[("healthcheck-interval", "often")]);
    cluster.annotate(&failing, &[("healthcheck-port", "traffic-port")]);
    cluster.ec2.fail("ModifyTargetGroup", elb::DENIED);
    let new = replace_the_nodes(&cluster);
    let _second = cluster.run();
    for service in [&classic, &network, &failing] {
        cluster.await_targets(service, &[&new]);
    }
}

#[test]
fn new_nodes_are_registered_before_a_switch_that_only_their_group_allows() {
    let cluster = Cluster::new();
    cluster.ec2.add_group("sg-given", [].into(), [Rule::tcp(80, ANYWHERE)]);
    let first = cluster.run();
    let [classic, network] =
        [("classic", ("type", "")), ("network", NLB)].map(|(name, kind)| cluster.serve(name, &[kind], json!({})));
    drop(first);
    cluster.annotate(&classic, &[("security-groups", "sg-given")]);
    cluster.annotate(&network, &[("healthcheck-port", "10256")]);
    let new = replace_the_nodes(&cluster);
    let _second = cluster.run();
    wait::until("both switches", || {
        cluster.classic(&classic).balancer.groups.contains("sg-given")
            && cluster.target_group(&network, 80).check.port == "10256"
    });
    for service in [&classic, &network] {
        cluster.await_targets(service, &[&new]);
    }
}

#[test]
fn old_nodes_stay_for_as_long_as_the_new_ones_cannot_be_reached() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[], json!({}));
    cluster.ec2.fail("AuthorizeSecurityGroupIngress", DENIED);
    let new = replace_the_nodes(&cluster);
    await_calls(&cluster, "DescribeLoadBalancerAttributes", 1);
    assert!(cluster.classic(&web).instances.contains(&new.id));
    cluster.heal();
    cluster.await_targets(&web, &[&new]);
}
