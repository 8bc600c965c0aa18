//! Snapshots of every rendering of one fleet of mixed depths, and `--fit` against brute force.

use std::collections::{BTreeSet, HashMap};

use insta::assert_snapshot;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    explain, exports, fit,
    fleet::{Fleet, Member, Occupancy},
    pods::Pod,
    svg, tree,
};
use crate::{
    model::{allowlist::Allowlist, label::Label, node::Node},
    testing,
};

fn allowlist() -> Allowlist {
    Allowlist::DEFAULT.parse().unwrap()
}

/// `path` is the zone ID and the layers, separated by slashes.
fn node_json(name: &str, kind: &str, path: &str) -> Value {
    let mut path = path.split('/');
    let mut labels = json!({ Label::InstanceType.key(): kind, Label::ZoneId.key(): path.next() });
    (1..).zip(path).for_each(|(number, layer)| labels[&*Label::Layer(number).key()] = json!(layer));
    let status =
        json!({ "conditions": [{ "type": "Ready", "status": "True" }], "allocatable": { "nvidia.com/gpu": "8" } });
    json!({
        "metadata": { "name": name, "labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z" }, "status": status,
    })
}

fn nodes() -> Vec<Node> {
    let mut nodes = [
        node_json("a1", "p5.48xlarge", "az1/nn-1/nn-a/nn-a1"),
        node_json("a2", "p5.48xlarge", "az1/nn-1/nn-a/nn-a1"),
        node_json("a3", "p5.48xlarge", "az1/nn-1/nn-a/nn-a2"),
        node_json("b1", "p6-b200.48xlarge", "az1/nn-1/nn-a/nn-a2/nn-deep"),
        node_json("c1", "p5.48xlarge", "az1/nn-1/nn-c/nn-c1"),
        node_json("d1", "p5.48xlarge", "az2/nn-2/nn-d/nn-a1"),
        node_json("denied", "p5.48xlarge", "az1"),
        node_json("plain", "m5.large", "az1"),
    ];
    nodes[5]["spec"] = json!({ "unschedulable": true });
    let message = "ec2:X failed.\u{1b}[2J Really. Allow it.";
    nodes[6]["status"]["conditions"] =
        json!([{ "type": "TopologyUnavailable", "status": "True", "reason": "Unauthorized", "message": message }]);
    nodes.iter().map(testing::node).collect()
}

fn fleet() -> Fleet {
    let gpus = |count: u32| json!({ "resources": { "requests": { "nvidia.com/gpu": count.to_string() } } });
    let pod = json!({ "spec": { "nodeName": "c1", "containers": [gpus(1), gpus(2)], "initContainers": [gpus(4)] } });
    let mut usage = HashMap::new();
    serde_json::from_value::<Pod>(pod).unwrap().add_to(&mut usage);
    Fleet::new(&nodes(), &usage, &allowlist())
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
    assert_snapshot!("tree", plain(&tree::render(&fleet, fit.as_ref(), tree::Options { nodes: true, depth: None })));
    assert_snapshot!("json", serde_saphyr::to_string(&fleet).unwrap());
    assert_snapshot!("affinity", yaml(&[exports::affinity(&fleet)]));
    assert_snapshot!("hostfile", exports::hostfile(&fleet));
    assert_snapshot!("slurm", exports::slurm(&fleet));
    assert_snapshot!("kueue", yaml(&exports::kueue(&fleet)));
    assert_snapshot!("kai", yaml(&exports::kai(&fleet)));
    assert_snapshot!("volcano", yaml(&exports::volcano(&fleet)));
}

#[test]
fn explanations_keep_text_from_a_node_as_text() {
    let (nodes, now) = (nodes(), "2026-01-01T00:05:00Z".parse().unwrap());
    let explain = |name| explain::explain(explain::find(name, &nodes).unwrap(), &nodes, None, &allowlist(), now);
    assert_snapshot!("explain", ["A1", "node/c1", "denied", "plain"].map(explain).concat());
    assert_eq!(explain::find("denid", &nodes).unwrap_err()[0], "denied");
}

fn member(number: usize, path: &str, free: bool) -> Member {
    let node = testing::node(&node_json(&format!("n{number}"), "p5.48xlarge", path));
    Member { state: if free { Occupancy::Free } else { Occupancy::Busy }, ..Member::new(&node, Default::default()) }
}

#[test]
fn five_thousand_nodes_fit_two_screens_and_still_show_the_fit() {
    let path = |n: usize| format!("az{}/nn-1-{}/nn-2-{}/nn-3-{}", n / 2048, n / 512, n / 64, n / 8);
    let fleet = Fleet::of((0..5000).map(|n| member(n, &path(n), n % 3 > 0)).collect());
    let text = plain(&tree::render(&fleet, fit::best(&fleet, 6).as_ref(), tree::Options::default()));
    assert!(text.lines().count() <= 82 && text.contains("← best fit") && text.contains("--depth 3"), "{text}");
}

#[test]
fn the_picture_is_well_formed_whatever_the_names_and_has_a_square_for_each_node() {
    let picture = svg::render(&Fleet::of(vec![member(1, "az/<a>&/b", true), member(2, "az/<a>&/c", false)]), None);
    let mut reader = quick_xml::Reader::from_str(&picture);
    while reader.read_event().unwrap() != quick_xml::events::Event::Eof {}
    assert!(
        picture.contains("&lt;a&gt;&amp;")
            && picture.contains("n1 (p5.48xlarge): free")
            && picture.contains("n2 (p5.48xlarge): busy")
    );
}

/// How good a choice is, by the documented rule and with no use of the tree: smaller is better.
fn rank(chosen: &[&Member], all: &[Member]) -> (isize, usize, usize, usize) {
    let prefix = |member: &Member, length: usize| member.path().take(length).cloned().collect::<Vec<_>>();
    let shared = (1..=5)
        .take_while(|&n| chosen.iter().all(|m| prefix(m, n).len() == n && prefix(m, n) == prefix(chosen[0], n)))
        .count();
    let used: BTreeSet<_> = chosen.iter().flat_map(|m| (1..=m.path().count()).map(|n| prefix(m, n))).collect();
    let zones = used.iter().filter(|path| path.len() == 1).count();
    match shared {
        0 | 1 => (0, 0, zones, used.len() - zones),
        _ => (
            -(shared as isize),
            all.iter().filter(|m| m.is_free() && prefix(m, shared) == prefix(chosen[0], shared)).count(),
            0,
            used.len(),
        ),
    }
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn no_choice_of_nodes_beats_the_fit(
        nodes in prop::collection::vec(("(y|y|y|z)/[ab]/[ab](/[abc](/[ab])?)?", prop::bool::weighted(0.8)), 1..11),
        wanted in 1..7usize,
    ) {
        let all: Vec<_> = nodes.iter().enumerate().map(|(n, (path, free))| member(n, path, *free)).collect();
        let free: Vec<_> = all.iter().filter(|member| member.is_free()).collect();
        let subsets = (0..1u32 << free.len()).filter(|bits| bits.count_ones() as usize == wanted);
        let subset = |bits: u32| free.iter().enumerate().filter(|(i, _)| bits >> i & 1 == 1).map(|(_, &m)| m)
            .collect::<Vec<_>>();
        let best = subsets.map(|bits| rank(&subset(bits), &all)).min();

        let fit = fit::best(&Fleet::of(all.clone()), wanted);
        let chosen =
            fit.map(|fit| free.iter().copied().filter(|member| fit.nodes.contains(&member.name)).collect::<Vec<_>>());
        prop_assert!(chosen.as_ref().is_none_or(|chosen| chosen.len() == wanted));
        prop_assert_eq!(chosen.map(|chosen| rank(&chosen, &all)), best);
    }
}
