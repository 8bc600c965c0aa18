//! Taking over load balancers that exist: the Go CCM's, and our own after a restart.

use super::*;
use crate::sandbox::ec2::{
    Tags,
    elb::{Balancer, classic, network, target_groups::HealthCheck},
};

fn texts<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn in_both_zones() -> Balancer {
    Balancer { subnets: ["subnet-a".into(), "subnet-b".into()].into(), ..Balancer::default() }
}

fn path_mtu() -> Rule {
    Rule { protocol: "icmp".into(), ports: Some((3, 4)), source: ANYWHERE.into() }
}

fn publish(cluster: &Cluster, service: &Service, hostname: &str) {
    let status = json!({ "loadBalancer": { "ingress": [{ "hostname": hostname }] } });
    let patch = json!({ "metadata": { "finalizers": [FINALIZER] }, "status": status });
    cluster.api.must("PATCH", &format!("{SERVICES}/{}/status", service.name), &patch);
}

/// As the Go CCM leaves one, with the health check's protocol in the annotation's letter case.
fn go_classic(cluster: &Cluster) -> Service {
    let service = cluster.create("classic", &[("healthcheck-protocol", "tcp")], json!({}));
    let node_port = cluster.node_port(&service, 0);
    cluster.ec2.add_group("sg-elb", cluster_tags(), [Rule::tcp(80, ANYWHERE), path_mtu()]);
    let listener =
        classic::Listener { protocol: "TCP".into(), node_port, node_protocol: "TCP".into(), certificate: None };
    let target = format!("tcp:{node_port}");
    let classic = Classic {
        balancer: Balancer {
            groups: ["sg-elb".into()].into(),
            attributes: texts([("ConnectionSettings.IdleTimeout", "60"), ("ConnectionDraining.Timeout", "300")]),
            ..in_both_zones()
        },
        listeners: [(80, listener)].into(),
        health_check: texts([
            ("Target", &target),
            ("Interval", "10"),
            ("Timeout", "5"),
            ("HealthyThreshold", "2"),
            ("UnhealthyThreshold", "6"),
        ]),
        instances: cluster.nodes.iter().map(|node| node.id.clone()).collect(),
        ..Classic::default()
    };
    publish(cluster, &service, &classic::dns_name(&service.balancer));
    let aws = &mut cluster.ec2.cloud().elb.now;
    aws.groups.get_mut("sg-elb").unwrap().name = format!("k8s-elb-{}", service.balancer);
    aws.groups.get_mut(NODE_GROUP).unwrap().rules.insert(Rule::all_from("sg-elb"), String::new());
    aws.classics.insert(service.balancer.clone(), classic);
    service
}

/// As an old release left one: its target group has another name, no tags, and an attribute that was set by hand.
fn go_network(cluster: &Cluster) -> Service {
    let service = cluster.create("network", &[NLB, ("proxy-protocol", "*")], json!({}));
    let port = cluster.node_port(&service, 0);
    let check = HealthCheck {
        protocol: "TCP".into(),
        port: "traffic-port".into(),
        path: None,
        interval: 30,
        healthy_threshold: 3,
        unhealthy_threshold: 3,
    };
    let group = TargetGroup {
        port,
        protocol: "TCP".into(),
        check,
        attributes: texts([("proxy_protocol_v2.enabled", "true")]),
        targets: cluster.nodes.iter().map(|node| node.id.clone()).collect(),
        ..TargetGroup::default()
    };
    let listener = network::Listener {
        protocol: "TCP".into(),
        certificate: None,
        tls_policy: None,
        target_group: "k8s-tg-old".into(),
        tags: Tags::new(),
    };
    let attributes = texts([("load_balancing.cross_zone.enabled", "false"), ("access_logs.s3.enabled", "false")]);
    let network = Network {
        balancer: Balancer { attributes, ..in_both_zones() },
        state: "active",
        listeners: [(80, listener)].into(),
        ..Network::default()
    };
    publish(cluster, &service, &network::dns_name(&service.balancer));
    let aws = &mut cluster.ec2.cloud().elb.now;
    aws.groups.get_mut(NODE_GROUP).unwrap().rules.extend([
        (Rule::tcp(port, ANYWHERE), format!("kubernetes.io/rule/nlb/client={}", service.balancer)),
        (path_mtu(), "kubernetes.io/rule/nlb/mtu".into()),
    ]);
    aws.target_groups.insert("k8s-tg-old".into(), group);
    aws.networks.insert(service.balancer.clone(), network);
    service
}

fn preview(cluster: &Cluster) -> String {
    stdout_of(cluster.command().args([CONTROLLERS, "--dry-run", "--once", &cluster.config("")]))
}

#[test]
fn the_go_ccms_load_balancers_are_adopted_with_no_write_and_can_be_deleted() {
    let cluster = Cluster::new();
    let before = cluster.aws();
    let services = [go_classic(&cluster), go_network(&cluster)];
    // Release 0.1.0 kept notes in these annotations.
    let notes = json!({ "aws-ccm.k8s.aws/to-clean-up": NODE_GROUP, "aws-ccm.k8s.aws/rules-of-gone": "" });
    for service in &services {
        cluster.edit(service, json!({ "metadata": { "annotations": notes } }));
    }
    let stored = services.each_ref().map(|service| cluster.get(service));
    assert_has(&preview(&cluster), &["would change nothing"]);

    let _ccm = cluster.run();
    wait::until("the first pass", || services.iter().all(|service| cluster.syncs(service) == 1));
    assert_eq!(cluster.aws_writes(), [""; 0]);
    assert_eq!(services.each_ref().map(|service| cluster.get(service)), stored);

    cluster.remove(&services.each_ref());
    assert_eq!(cluster.aws(), before);
}

#[test]
fn a_preview_shows_what_would_be_made_and_makes_nothing() {
    let cluster = Cluster::new();
    let new = cluster.create("new", &[NLB], json!({}));
    let old = go_classic(&cluster);
    cluster.annotate(&old, &[("connection-idle-timeout", "90")]);
    let stored = cluster.get(&new);
    assert_has(
        &preview(&cluster),
        &[
            "public Network Load Balancer in subnet-a, subnet-b",
            &cluster.nodes[1].id,
            "ConnectionSettings.IdleTimeout=90",
        ],
    );
    assert_eq!((cluster.aws_writes(), cluster.get(&new)), (Vec::new(), stored));
}

#[test]
fn no_difference_means_no_write() {
    let cluster = Cluster::new();
    let common = [
        ("ssl-cert", CERTIFICATE),
        ("ssl-ports", "443"),
        ("additional-resource-tags", "team=ml"),
        ("cross-zone-load-balancing-enabled", "true"),
        ("access-log-enabled", "true"),
        ("access-log-s3-bucket-name", "logs"),
        ("healthcheck-protocol", "http"),
    ];
    let of_classic =
        [("proxy-protocol", "*"), ("ssl-negotiation-policy", "Strict"), ("connection-draining-enabled", "true")];
    let of_network = [NLB, ("target-group-attributes", "proxy_protocol_v2.enabled=true")];
    let first = cluster.run();
    let classic = cluster.serve("classic", &[&common[..], &of_classic].concat(), ports(&[80, 443]));
    let network = cluster.serve("network", &[&common[..], &of_network].concat(), ports(&[80, 81, 82, 443]));
    let await_syncs = |count| {
        wait::until("both syncs", || [&classic, &network].iter().all(|service| cluster.syncs(service) == count))
    };
    await_syncs(1);
    assert_eq!(cluster.classic(&classic).listener_policies[&443], ["k8s-SSLNegotiationPolicy-Strict"]);
    assert_eq!(cluster.classic(&classic).backend_policies.len(), 2);
    assert_eq!(cluster.classic(&classic).balancer.attributes["AccessLog.S3BucketName"], "logs");
    assert_eq!(cluster.network(&network).balancer.attributes["access_logs.s3.bucket"], "logs");
    assert_eq!(cluster.target_group(&network, 443).attributes["proxy_protocol_v2.enabled"], "true");

    drop(first);
    let writes = cluster.aws_writes();
    let _second = cluster.run();
    await_syncs(2);
    assert_eq!(cluster.aws_writes(), writes);
}

#[test]
fn an_impaired_load_balancer_keeps_its_hostname_and_a_failed_one_is_reported() {
    let cluster = Cluster::new();
    let web = go_network(&cluster);
    let set_state = |state| cluster.ec2.cloud().elb.now.networks.get_mut(&web.balancer).unwrap().state = state;
    set_state("active_impaired");
    let _ccm = cluster.run();
    wait::until("the sync", || cluster.syncs(&web) == 1);
    assert_eq!(cluster.hostname(&web), Some(network::dns_name(&web.balancer)));
    assert!(cluster.events("network").iter().all(|event| event.starts_with("Normal")));

    set_state("failed");
    cluster.annotate(&web, &[("healthcheck-interval", "10")]);
    assert_has(&cluster.event("network", "Warning UnAvailableLoadBalancer"), &["could not set the load balancer up"]);
}

#[test]
fn a_change_of_kind_is_refused_and_the_targets_stay_current() {
    let cluster = Cluster::new();
    let before = cluster.aws();
    let web = go_classic(&cluster);
    let hostname = cluster.hostname(&web);
    cluster.annotate(&web, &[NLB]);
    let _ccm = cluster.run();
    assert_has(&cluster.event("classic", FAILED), &["cannot become a Network Load Balancer"]);
    assert!(cluster.aws().networks.is_empty());

    // An older Go CCM would have made the second one.
    let second = Network { balancer: in_both_zones(), state: "active", ..Network::default() };
    cluster.ec2.cloud().elb.now.networks.insert(web.balancer.clone(), second);
    cluster.annotate(&web, &[("connection-idle-timeout", "90")]);
    wait::until("the refusal", || cluster.events("classic").concat().contains("Both a Classic and a Network"));
    cluster.await_targets(&web, &[&cluster.nodes[0], &cluster.nodes[1], &cluster.join(M5)]);
    assert_eq!(cluster.hostname(&web), hostname);

    cluster.remove(&[&web]);
    assert_eq!(cluster.aws(), before);
}
