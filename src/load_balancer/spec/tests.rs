//! The names and defaults that the Go CCM's load balancers have, and what is refused.

use serde_json::{Value, json};

use super::{
    KindSpec, Refusal, SourceRanges, Spec,
    clb::ClbSpec,
    health_check, names,
    nlb::NlbSpec,
    policy::{BalancerPolicy, SharedProbe},
    subnets::{self, Discovery},
};
use crate::{
    load_balancer::{
        families::Families,
        model::{
            clb::ClbChange,
            service::ANNOTATION_PREFIX,
            subnet::{Subnet, VpcLayout},
        },
        testing::{NLB, cluster, service},
    },
    model::family::Family,
};

const CERTIFICATE: (&str, &str) = ("ssl-cert", "arn:certificate");

fn local() -> Value {
    json!({ "externalTrafficPolicy": "Local", "healthCheckNodePort": 32000 })
}

fn parse(annotations: &[(&str, &str)], spec: Value) -> Result<Spec, Refusal> {
    Spec::parse(&service(annotations, spec), &cluster(), &BalancerPolicy::default(), Families::default())
}

fn classic(annotations: &[(&str, &str)], spec: Value) -> ClbSpec {
    let KindSpec::Clb(classic) = parse(annotations, spec).unwrap().kind else { panic!("not Classic") };
    classic
}

fn network(annotations: &[(&str, &str)], spec: Value) -> NlbSpec {
    let KindSpec::Nlb(network) = parse(&[annotations, &[NLB]].concat(), spec).unwrap().kind else {
        panic!("not Network")
    };
    network
}

#[test]
fn names_are_the_go_ccms() {
    let web = service(&[], json!({}));
    assert_eq!(&*web.balancer_name, "a0f8fad5bd9cb469fa16570867728950");
    assert_eq!(names::clb_group(&web).name, "k8s-elb-a0f8fad5bd9cb469fa16570867728950");
    assert_eq!(names::managed_group(&web, "kubernetes").name, "k8s-ingressn-webfront-92c14bc366");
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
    assert!(matches!(parse(&[("type", "NLB")], json!({})).unwrap().kind, KindSpec::Clb(_)));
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
        match Spec::parse(&web, &cluster(), &policy, Families::default()).unwrap().kind {
            KindSpec::Clb(classic) => classic.health_check.to_string(),
            KindSpec::Nlb(network) => network.health_check.to_string(),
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
        ("", "scheme", "private"),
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
    let ranges = |annotations: &[(&str, &str)], given: Value| {
        parse(annotations, json!({ "loadBalancerSourceRanges": given })).unwrap().source_ranges
    };
    let list = |ranges: SourceRanges| crate::text::list(ranges.0);
    assert!(
        ranges(&[], json!([])).admit_all_of(Family::Ipv4) && !ranges(&[], json!(["::/0"])).admit_all_of(Family::Ipv4)
    );
    assert_eq!(list(ranges(&[], json!([" 192.0.2.7/24", "192.0.2.0/24"]))), "192.0.2.0/24");
    assert_eq!(list(ranges(&[("source-ranges", "10.0.0.0/8")], json!([]))), "10.0.0.0/8");
}

#[test]
fn either_key_makes_a_load_balancer_internal() {
    let is_internal =
        |scheme, internal| parse(&[("scheme", scheme), ("internal", internal)], json!({})).unwrap().is_internal;
    assert!(is_internal("internal", "false") && is_internal("Internal", "") && is_internal("internet-facing", "true"));
    assert!(!is_internal("internet-facing", ""));
}

#[test]
fn what_has_no_effect_gets_a_warning() {
    let proxy = ("target-group-attributes", "proxy_protocol_v2.enabled=true");
    let warnings = |annotations: &[(&str, &str)], spec| parse(annotations, spec).unwrap().warnings.concat();
    assert!(warnings(&[("internl", "true")], json!({})).ends_with(&format!("nearest is {ANNOTATION_PREFIX}internal.")));
    assert!(warnings(&[NLB, proxy], local()).contains("PROXY header"));
    assert_eq!(warnings(&[NLB, proxy, ("nlb-target-type", "instance")], json!({})), "");
}

#[test]
fn an_nlb_gets_a_timeout_only_where_the_one_that_it_would_have_does_not_fit() {
    let timeout = |interval, current, annotated| {
        let check = network(&[("healthcheck-interval", interval)], json!({})).health_check;
        health_check::timeout_to_send(&check, current, annotated)
    };
    assert_eq!([timeout("10", None, Some(3)), timeout("30", Some(20), None)], [None, None]);
    assert_eq!(
        [timeout("5", None, None), timeout("5", None, Some(2)), timeout("15", Some(20), None)],
        [4, 2, 10].map(Some)
    );
}

fn subnet(id: &str, zone: &str, tags: &[&str]) -> Subnet {
    Subnet {
        id: id.into(),
        zone: zone.into(),
        ranges: vec!["10.0.0.0/24".parse().unwrap()],
        is_on_an_outpost: false,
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
        Subnet { is_on_an_outpost: true, ..subnet("outpost", "d", &[]) },
        Subnet { ranges: vec!["2001:db8::/64".parse().unwrap()], ..subnet("ipv6", "e", &[]) },
    ];
    let layout = VpcLayout {
        is_public: [("c1".into(), false)].into(),
        is_public_by_default: true,
        special_zones: ["local".into()].into(),
    };
    let choose = |is_internal, attached: &[&str]| {
        let discovery = Discovery { layout: &layout, cluster: &cluster(), fallback: None, prefers_ipv6: false };
        let chosen = discovery.choose(&all, is_internal, &attached.iter().map(|&id| id.into()).collect()).unwrap();
        crate::text::list(chosen.iter().map(|subnet| &subnet.id))
    };
    assert_eq!(choose(false, &[]), "a3");
    assert_eq!(choose(true, &[]), "a2, c1");
    assert_eq!(choose(false, &["a1", "c1"]), "a1, c1");
}

#[test]
fn a_classic_load_balancer_is_never_left_without_a_subnet() {
    use ClbChange::{AttachSubnet, DetachSubnet};
    let all = [subnet("a1", "a", &[]), subnet("a2", "a", &[]), subnet("b1", "b", &[])];
    let attached = ["a1".into()].into();
    let moves = subnets::moves(&attached, &all[1..], &all);
    assert_eq!(moves, Ok(vec![AttachSubnet("b1".into()), DetachSubnet("a1".into()), AttachSubnet("a2".into())]));
    assert!(subnets::moves(&attached, &all[1..2], &all).is_err());
}
