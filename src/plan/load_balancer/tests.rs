//! The names and defaults that the Go CCM's load balancers have, and the rules that keep traffic flowing.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    BalancerPolicy, Refusal, SharedProbe,
    classic::ClassicSpec,
    hosts::Targets,
    identity::{self, ClusterTag},
    network::NetworkSpec,
    node_groups::{Access, NodeGroups, RuleClaim},
    spec::{KindSpec, Spec},
    subnets::{self, Discovery},
    targets,
};
use crate::{
    model::{
        balancer::{
            classic::ClassicChange,
            security_group::{GroupChange, Rule, SecurityGroup, SecurityGroups, Traffic},
            subnet::{Subnet, VpcLayout},
        },
        ids::{InstanceId, SecurityGroupId},
        service::{ANNOTATION_PREFIX, Service},
    },
    testing::seeded,
};

const NLB: (&str, &str) = ("type", "nlb");
const CERTIFICATE: (&str, &str) = ("ssl-cert", "arn:certificate");

fn cluster() -> ClusterTag {
    ClusterTag { id: "prod".into(), is_legacy: false }
}

/// With one port, 443 to 31443, unless `spec` has others.
fn service(annotations: &[(&str, &str)], mut spec: Value) -> Service {
    spec["type"] = json!("LoadBalancer");
    if spec["ports"].is_null() {
        spec["ports"] = json!([{ "name": "https", "port": 443, "nodePort": 31443 }]);
    }
    let annotations: BTreeMap<_, _> =
        annotations.iter().map(|(key, value)| (format!("{ANNOTATION_PREFIX}{key}"), value)).collect();
    let metadata = json!({
        "namespace": "ingress-nginx", "name": "web-front", "uid": "0f8fad5b-d9cb-469f-a165-70867728950e",
        "annotations": annotations,
    });
    serde_json::from_value::<k8s_openapi::api::core::v1::Service>(json!({ "metadata": metadata, "spec": spec }))
        .unwrap()
        .into()
}

fn local() -> Value {
    json!({ "externalTrafficPolicy": "Local", "healthCheckNodePort": 32000 })
}

fn parse(annotations: &[(&str, &str)], spec: Value) -> Result<Spec, Refusal> {
    Spec::parse(&service(annotations, spec), &cluster(), &BalancerPolicy::default())
}

fn classic(annotations: &[(&str, &str)], spec: Value) -> ClassicSpec {
    let KindSpec::Classic(classic) = parse(annotations, spec).unwrap().kind else { panic!("not Classic") };
    classic
}

fn network(annotations: &[(&str, &str)], spec: Value) -> NetworkSpec {
    let KindSpec::Network(network) = parse(&[annotations, &[NLB]].concat(), spec).unwrap().kind else {
        panic!("not Network")
    };
    network
}

#[test]
fn names_are_the_go_ccms() {
    let web = service(&[], json!({}));
    assert_eq!(&*identity::balancer_name(&web), "a0f8fad5bd9cb469fa16570867728950");
    assert_eq!(identity::classic_group_name(&web), "k8s-elb-a0f8fad5bd9cb469fa16570867728950");
    assert_eq!(identity::managed_group_name(&web, "kubernetes"), "k8s-ingressn-webfront-92c14bc366");
    assert_eq!(&*network(&[], json!({})).ports[0].group_name, "k8s-ingressn-webfront-9ed4416f91");
    assert_eq!(&*network(&[], local()).ports[0].group_name, "k8s-ingressn-webfront-d4a8b44327");
}

#[test]
fn protocols_follow_the_certificate_and_the_backend() {
    let table = [
        // The backend, then Classic with and without TLS, then Network with TLS.
        ("", "SSL/TCP", "TCP/TCP", "TLS/TCP"),
        ("tcp", "SSL/TCP", "TCP/TCP", "TLS/TCP"),
        ("http", "HTTPS/HTTP", "HTTP/HTTP", "TLS/TCP"),
        ("https", "HTTPS/HTTPS", "TCP/TCP", "TLS/TCP"),
        ("ssl", "SSL/SSL", "TCP/TCP", "TLS/TLS"),
    ];
    for (backend, classic_tls, classic_plain, network_tls) in table {
        let backend = ("backend-protocol", backend);
        let of_classic = |annotations: &[(&str, &str)]| {
            let listener = classic(annotations, json!({})).listeners.remove(0);
            format!("{}/{}", listener.protocol, listener.node_protocol)
        };
        let port = network(&[backend, CERTIFICATE], json!({})).ports.remove(0);
        assert_eq!(of_classic(&[backend, CERTIFICATE]), classic_tls);
        assert_eq!(of_classic(&[backend]), classic_plain);
        assert_eq!(format!("{}/{}", port.protocol, port.node_protocol), network_tls);
    }
}

#[test]
fn the_go_ccms_oddities_that_traffic_depends_on_are_kept() {
    assert!(matches!(parse(&[("type", "NLB")], json!({})).unwrap().kind, KindSpec::Classic(_)));
    let is_internal = |value| parse(&[("internal", value)], json!({})).unwrap().is_internal;
    assert_eq!(["", "false", "False", "0.0.0.0/0"].map(is_internal), [false, false, true, true]);
    let has_tls = |ports| classic(&[CERTIFICATE, ("ssl-ports", ports)], json!({})).listeners[0].certificate.is_some();
    assert_eq!(["*", "80,443", "https", "80, 443"].map(has_tls), [true, true, true, false]);
    assert!(
        network(&[("proxy-protocol", "yes"), ("healthcheck-timeout", "1")], json!({}))
            .target_group_attributes
            .is_empty()
    );
}

#[test]
fn health_checks_have_the_go_ccms_defaults() {
    let of_classic = |annotations, spec| classic(annotations, spec).health_check.to_string();
    let of_network = |annotations, spec| network(annotations, spec).health_check.to_string();
    assert_eq!(of_classic(&[], json!({})), "TCP:31443 every 10s within 5s, healthy after 2, unhealthy after 6");
    assert!(of_classic(&[("backend-protocol", "HTTPS")], json!({})).starts_with("SSL:31443 "));
    assert!(of_classic(&[], local()).starts_with("HTTP:32000/healthz "));
    assert!(of_classic(&[("healthcheck-protocol", "http")], json!({})).starts_with("HTTP:31443/ "));
    assert_eq!(of_network(&[], json!({})), "TCP:traffic-port every 30s, healthy after 3, unhealthy after 3");
    assert_eq!(of_network(&[], local()), "HTTP:32000/healthz every 10s, healthy after 2, unhealthy after 2");
}

#[test]
fn a_shared_probe_wins_over_annotations_only_on_a_network_load_balancer() {
    let probe = SharedProbe { port: 10256, path: "/healthz".into() };
    let policy = BalancerPolicy { shared_probe: Ok(Some(probe)), ..BalancerPolicy::default() };
    let check = |kind| {
        let web = service(&[("type", kind), ("healthcheck-path", "/ready")], json!({}));
        match Spec::parse(&web, &cluster(), &policy).unwrap().kind {
            KindSpec::Classic(classic) => classic.health_check.to_string(),
            KindSpec::Network(network) => network.health_check.to_string(),
        }
    };
    assert!(check("").starts_with("HTTP:10256/ready "));
    assert!(check("nlb").starts_with("HTTP:10256/healthz "));
}

#[test]
fn a_bad_annotation_is_named_with_its_value() {
    for (kind, key, value) in [
        ("", "proxy-protocol", "true"),
        ("", "backend-protocol", "grpc"),
        ("", "access-log-enabled", "maybe"),
        ("", "connection-idle-timeout", "1m"),
        ("", "healthcheck-interval", "4"),
        ("", "healthcheck-timeout", ""),
        ("", "subnets", " , "),
        ("", "target-group-attributes", ""),
        ("nlb", "healthcheck-protocol", "SSL"),
        ("nlb", "healthcheck-port", "70000"),
        ("nlb", "extra-security-groups", ""),
        ("nlb", "target-group-attributes", "stickiness.enabled=true"),
    ] {
        let Refusal(why) = parse(&[("type", kind), CERTIFICATE, (key, value)], json!({})).unwrap_err();
        assert!(why.contains(&format!("{ANNOTATION_PREFIX}{key} is {value:?}")), "{why}");
    }
}

#[test]
fn what_aws_cannot_do_is_refused() {
    let ports = |protocols: &[&str]| {
        let port = |protocol| json!({ "port": 53, "nodePort": 30053, "protocol": protocol });
        json!({ "ports": protocols.iter().map(port).collect::<Value>() })
    };
    for (spec, words) in [
        (ports(&[]), "no ports"),
        (ports(&["UDP"]), "has no UDP"),
        (ports(&["SCTP"]), "have no SCTP"),
        (ports(&["TCP", "UDP"]), "mixed protocols"),
        (json!({ "loadBalancerIP": "192.0.2.1" }), "loadBalancerIP"),
        (json!({ "loadBalancerSourceRanges": ["office"] }), "\"office\""),
    ] {
        assert!(parse(&[], spec).unwrap_err().0.contains(words), "{words}");
    }
}

#[test]
fn source_ranges_are_masked_and_never_fall_back_to_anywhere() {
    let ranges = |given: Value| {
        let spec = parse(&[], json!({ "loadBalancerSourceRanges": given })).unwrap();
        crate::text::list(spec.source_ranges)
    };
    assert_eq!(ranges(json!([])), "0.0.0.0/0");
    assert_eq!(ranges(json!([" 192.0.2.7/24", "192.0.2.0/24", "::/0"])), "192.0.2.0/24");
    assert_eq!(ranges(json!(["::/0"])), "");
}

fn subnet(id: &str, zone: &str, tags: &[&str]) -> Subnet {
    Subnet {
        id: id.into(),
        zone: zone.into(),
        range: None,
        tags: tags.iter().map(|&key| (key.into(), String::new())).collect(),
    }
}

#[test]
fn discovery_takes_one_eligible_subnet_in_each_zone() {
    let all = [
        subnet("a1", "a", &[]),
        subnet("a2", "a", &["kubernetes.io/cluster/prod"]),
        subnet("a3", "a", &["kubernetes.io/role/elb"]),
        subnet("b1", "b", &["kubernetes.io/cluster/other", "kubernetes.io/role/elb"]),
        subnet("c1", "c", &[]),
        subnet("local", "local", &[]),
    ];
    let layout = VpcLayout {
        is_public: [("c1".into(), false)].into(),
        is_public_by_default: true,
        special_zones: ["local".into()].into(),
    };
    let choose = |is_internal, attached: &[&str]| {
        let discovery = Discovery { layout: &layout, cluster: &cluster(), fallback: None };
        let chosen = discovery.choose(&all, is_internal, &attached.iter().map(|&id| id.into()).collect()).unwrap();
        crate::text::list(chosen.iter().map(|subnet| &subnet.id))
    };
    assert_eq!(choose(false, &[]), "a3");
    assert_eq!(choose(true, &[]), "a2, c1");
    assert_eq!(choose(false, &["a1", "c1"]), "a1");
}

#[test]
fn a_classic_load_balancer_is_never_left_without_a_subnet() {
    use ClassicChange::{AttachSubnet, DetachSubnet};
    let all = [subnet("a1", "a", &[]), subnet("a2", "a", &[]), subnet("b1", "b", &[])];
    let attached = ["a1".into()].into();
    let moves = subnets::moves(&attached, &[&all[1], &all[2]], &all);
    assert_eq!(moves, Ok(vec![AttachSubnet("b1".into()), DetachSubnet("a1".into()), AttachSubnet("a2".into())]));
    assert!(subnets::moves(&attached, &[&all[1]], &all).is_err());
}

#[test]
fn the_last_working_targets_stay_until_a_replacement_works() {
    let ids = |names: &[&str]| names.iter().map(|&name| InstanceId::from(name)).collect::<BTreeSet<_>>();
    let allowing = |names| Targets { allowed: ids(names), ..Targets::default() };
    let both = ids(&["old", "new"]);
    assert_eq!(targets::to_deregister(&both, &both, &allowing(&["new"])), ["old".into()]);
    assert_eq!(targets::to_deregister(&both, &ids(&["old"]), &allowing(&["new"])), []);
    assert_eq!(targets::to_deregister(&both, &both, &allowing(&[])).len(), 2);
}

/// That of a Network Load Balancer with one of a few health ports and ranges, so that claims overlap.
fn claim(number: usize, health_port: u8, range: u8) -> RuleClaim {
    let name = format!("lb{number}").as_str().into();
    let ports = json!({ "ports": [{ "port": 80, "nodePort": 30000 + number }] });
    let spec = network(&[("healthcheck-port", &format!("1025{health_port}"))], ports);
    let clients = [format!("192.0.{range}.0/24").parse().unwrap()].into();
    RuleClaim {
        access: Access::of_network(&name, &spec, &clients, &["10.0.0.0/20".parse().unwrap()]),
        names: [name].into(),
        group_sets: [vec!["sg-nodes".into()]].into(),
        ..RuleClaim::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn pruning_keeps_what_any_service_needs_and_in_the_end_leaves_only_foreign_rules(
        choices in prop::collection::vec((0..3u8, 0..3u8), 1..6),
    ) {
        let id = SecurityGroupId::from("sg-nodes");
        let foreign = Rule::from_range(Traffic::Tcp(22), "10.9.0.0/16".parse().unwrap());
        let description = "kubernetes.io/rule/nlb/client=other".to_owned();
        let rules = [(Rule::all_from(&id), String::new()), (foreign, description)].into();
        let group = SecurityGroup { id: id.clone(), tags: cluster().tags(), rules, ..SecurityGroup::default() };
        let before = SecurityGroups::from([(id.clone(), group)]);
        let mut groups = before.clone();
        let mut claims: Vec<_> =
            choices.iter().enumerate().map(|(number, &(port, range))| claim(number, port, range)).collect();
        let missing = |groups: &SecurityGroups, claims: &[RuleClaim]| {
            NodeGroups { groups, cluster: &cluster() }.missing(claims)
        };
        for (id, rules) in missing(&groups, &claims) {
            GroupChange::Authorize(id, rules).apply_to(&mut groups);
        }
        for leaving in 0..claims.len() {
            claims[leaving].give_up();
            let listed = groups.clone();
            let node_groups = NodeGroups { groups: &listed, cluster: &cluster() };
            for (_, rule) in node_groups.surplus(&Vec::from_iter(&claims), &BTreeSet::new()) {
                GroupChange::Revoke(id.clone(), rule.clone()).apply_to(&mut groups);
            }
            prop_assert_eq!(missing(&groups, &claims), BTreeMap::new());
        }
        prop_assert_eq!(groups, before);
    }
}
