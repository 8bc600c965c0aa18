//! Snapshots of every rendering of one fleet of mixed depths.

use std::collections::HashMap;

use insta::assert_snapshot;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{explain, svg, tree};
use crate::{
    fleet::{exports, fit, pods::Pod, tree::Fleet},
    model::{allowlist::Allowlist, node::Node},
    testing::{self, member, placed_node_json},
};

fn now() -> Timestamp {
    "2026-01-01T00:05:00Z".parse().unwrap()
}

fn allowlist() -> Allowlist {
    Allowlist::DEFAULT.parse().unwrap()
}

fn nodes() -> Vec<Node> {
    let mut nodes = [
        placed_node_json("a1", "p5.48xlarge", "az1/nn-1/nn-a/nn-a1"),
        placed_node_json("a2", "p5.48xlarge", "az1/nn-1/nn-a/nn-a1"),
        placed_node_json("a3", "p5.48xlarge", "az1/nn-1/nn-a/nn-a2"),
        placed_node_json("b1", "p6-b200.48xlarge", "az1/nn-1/nn-a/nn-a2/nn-deep"),
        placed_node_json("c1", "p5.48xlarge", "az1/nn-1/nn-c/nn-c1"),
        placed_node_json("d1", "p5.48xlarge", "az2/nn-2/nn-d/nn-a1"),
        placed_node_json("denied", "p5.48xlarge", "az1"),
        placed_node_json("plain", "m5.large", "az1"),
        placed_node_json("sick", "p5.48xlarge", "az1/nn-1/nn-c/nn-c1"),
    ];
    nodes[5]["spec"] = json!({ "unschedulable": true });
    let message = "ec2:X failed.\u{1b}[2J Really. Allow it.";
    nodes[6]["status"]["conditions"] =
        json!([{ "type": "TopologyUnavailable", "status": "True", "reason": "Unauthorized", "message": message }]);
    let fault = json!({ "type": "EC2SystemImpaired", "status": "True", "reason": "Impaired", "message": "It is down. Stop it." });
    nodes[8]["status"]["conditions"].as_array_mut().unwrap().push(fault);
    nodes[8]["metadata"]["labels"]["aws-ccm.k8s.aws/available-until"] =
        json!((now().as_second() + 5 * 86_400).to_string());
    nodes.iter().map(testing::node).collect()
}

fn fleet() -> Fleet {
    let gpus = |count: u32| json!({ "resources": { "requests": { "nvidia.com/gpu": count.to_string() } } });
    let pod = json!({ "spec": { "nodeName": "c1", "containers": [gpus(1), gpus(2)], "initContainers": [gpus(4)] } });
    let mut usage = HashMap::new();
    serde_json::from_value::<Pod>(pod).unwrap().add_to(&mut usage);
    Fleet::new(&nodes(), &usage, &allowlist(), None)
}

fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

fn yaml(objects: &[Value]) -> String {
    serde_saphyr::to_string_multiple(objects).unwrap()
}

#[test]
fn renderings_of_a_fleet_of_mixed_depths() {
    let fleet = fleet();
    let fit = fit::best(&fleet, 3);
    assert_snapshot!(
        "tree",
        plain(&tree::render(&fleet, fit.as_ref(), tree::Options { nodes: true, depth: None }, now()))
    );
    assert_snapshot!("json", serde_saphyr::to_string(&fleet).unwrap());
    assert_snapshot!("affinity", yaml(&[exports::affinity(&fleet, &fleet, Some(now()))]));
    assert_snapshot!("hostfile", exports::hostfile(&fleet));
    assert_snapshot!("slurm", exports::slurm(&fleet));
    assert_snapshot!("kueue", yaml(&exports::kueue(&fleet)));
    assert_snapshot!("kai", yaml(&exports::kai(&fleet)));
    assert_snapshot!("volcano", yaml(&exports::volcano(&fleet)));
}

#[test]
fn explanations_keep_text_from_a_node_as_text() {
    let nodes = nodes();

    let explain = |name| explain::explain(explain::find(name, &nodes).unwrap(), &nodes, None, &allowlist(), now());
    assert_snapshot!("explain", ["A1", "node/c1", "denied", "plain", "sick"].map(explain).concat());
    assert_eq!(explain::find("denid", &nodes).unwrap_err()[0], "denied");
}

#[test]
fn five_thousand_nodes_fit_two_screens_and_still_show_the_fit() {
    let path = |n: usize| format!("az{}/nn-1-{}/nn-2-{}/nn-3-{}", n / 2048, n / 512, n / 64, n / 8);
    let fleet = Fleet::of((0..5000).map(|n| member(n, &path(n), n % 3 > 0)).collect());
    let text = plain(&tree::render(&fleet, fit::best(&fleet, 6).as_ref(), tree::Options::default(), now()));
    assert!(text.lines().count() <= 82 && text.contains("← best fit") && text.contains("--depth 3"), "{text}");
}

#[test]
fn the_picture_is_well_formed_whatever_the_names_and_has_a_square_for_each_node() {
    let picture =
        svg::render(&Fleet::of(vec![member(1, "az/<a>&/b", true), member(2, "az/<a>&/c", false)]), None, now());
    let mut reader = quick_xml::Reader::from_str(&picture);
    while reader.read_event().unwrap() != quick_xml::events::Event::Eof {}
    assert!(
        picture.contains("&lt;a&gt;&amp;")
            && picture.contains("n1 (p5.48xlarge): free")
            && picture.contains("n2 (p5.48xlarge): busy")
    );
}
