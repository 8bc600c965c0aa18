//! Snapshots of every rendering of one fleet of mixed depths.

use std::{num::NonZeroUsize, time::Duration};

use insta::assert_snapshot;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{at_risk, explain, history, omissions, svg, tree};
use crate::{
    fleet::{
        availability::{Availability, Needs},
        diagnosis::{Diagnosis, Evidence, directory::Directory, names},
        exports::{
            self,
            affinity::{self, AffinityScope},
            objects::{self, SplitBy},
            slurm,
        },
        fit,
        job::Job,
        risk::Survey,
        tree::Fleet,
        ultra_server::UltraServers,
        usage::{self, Usages},
    },
    history::{
        record::Record,
        tally::{self, GroupBy},
    },
    model::{allowlist::Allowlist, label::Label, node::Node, pod::Pod},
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
        placed_node_json("u1", "p6e-gb200.36xlarge", "az2/nn-2/nn-d/nn-u"),
        placed_node_json("u2", "p6e-gb200.36xlarge", "az2/nn-2/nn-d/nn-u"),
        placed_node_json("u3", "p6e-gb200.36xlarge", "az2/nn-2/nn-d/nn-u"),
        placed_node_json("u4", "p6e-gb200.36xlarge", "az2/nn-2/nn-d/nn-u"),
    ];
    nodes[5]["spec"] = json!({ "unschedulable": true });
    let message = "ec2:X failed.\u{1b}[2J Really. Allow it.";
    nodes[6]["status"]["conditions"] =
        json!([{ "type": "TopologyUnavailable", "status": "True", "reason": "Unauthorized", "message": message }]);
    let fault = json!({
        "type": "EC2SystemImpaired", "status": "True", "reason": "Impaired", "message": "It is down. Stop it.",
    });
    nodes[8]["status"]["conditions"].as_array_mut().unwrap().push(fault);
    nodes[8]["metadata"]["labels"]["aws-ccm.k8s.aws/available-until"] =
        json!((now().as_second() + 5 * 86_400).to_string());
    for (node, clique) in nodes[9..].iter_mut().zip([1, 1, 2, 2]) {
        node["metadata"]["labels"]["nvidia.com/gpu.clique"] =
            json!(format!("7b968a6d-c8aa-45e1-9e07-e1e51be99c31.{clique}"));
        node["spec"] = json!({ "taints": [{ "key": "pool", "value": "big", "effect": "NoSchedule" }] });
    }
    nodes.iter().map(testing::node).collect()
}

fn fleet() -> Fleet {
    let gpus = |count: u32| json!({ "resources": { "requests": { "nvidia.com/gpu": count.to_string() } } });
    let pod = json!({ "spec": { "nodeName": "c1", "containers": [gpus(1), gpus(2)], "initContainers": [gpus(4)] } });
    let mut usage = Usages::new();
    usage::add_pod(&mut usage, &serde_json::from_value(pod).unwrap());
    fleet_of(&nodes(), &usage)
}

fn fleet_of(nodes: &[Node], usages: &Usages) -> Fleet {
    Fleet::new(nodes, &Availability::new(nodes, usages, &Needs::starting(now())), &allowlist())
}

fn request(nodes: usize) -> fit::Request {
    fit::Request::of(NonZeroUsize::new(nodes).unwrap())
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
    let fit = fit::best(&fleet, request(3));
    let options = tree::Options { fit: fit.as_ref(), ..tree::Options::default() };
    assert_snapshot!("tree", plain(&tree::render(&fleet, options, now())));
    assert_snapshot!("nodes", plain(&tree::render(&fleet, tree::Options { nodes: true, ..options }, now())));
    assert_snapshot!("omissions", omissions::left_out(&fleet, omissions::why_not_free).unwrap());
    assert_snapshot!("json", serde_saphyr::to_string(&fleet).unwrap());
    assert_snapshot!("hostfile", exports::hostfile(fleet.members().map(|member| (&member.name, member.accelerators))));
    assert_snapshot!("slurm", slurm::conf(&fleet));
    assert_snapshot!(
        "slurm_yaml",
        serde_saphyr::to_string(&slurm::yaml(&fleet, &slurm::Servers::of(&fleet, None))).unwrap()
    );
    assert_snapshot!("kueue", yaml(&objects::kueue(&fleet, None)));
    assert_snapshot!("kai", yaml(&objects::kai(&fleet)));
    assert_snapshot!("volcano", yaml(&objects::volcano(&fleet)));

    let chosen = fleet.only(|member| ["c1", "u1"].contains(&&*member.name));
    let needs = Needs { length: Some(Duration::ZERO), ..Needs::starting(now()) };
    let fit = fit.unwrap();
    let by_switches = affinity::pod_spec(
        &fit,
        &chosen,
        &fleet,
        AffinityScope::AnyUnderItsSwitches,
        &"team=ml".parse().unwrap(),
        &needs,
    );
    let with_spare = fit::Fit { spares: vec!["u1".into()], ..fit };
    let by_name = affinity::pod_spec(
        &with_spare,
        &chosen,
        &fleet,
        AffinityScope::OnlyItsNodes,
        &Default::default(),
        &Needs::default(),
    );
    assert_snapshot!("affinity", yaml(&[by_switches, by_name]));
}

/// A Node on one switch, with these further labels.
fn labelled(name: &str, zone: &str, labels: &[(Label, &str)]) -> Node {
    let mut node = testing::node(&placed_node_json(name, "p5", &format!("{zone}/nn-1")));
    node.labels = node.labels.iter().chain(labels.iter().copied()).collect();
    node
}

#[test]
fn a_flavor_never_spans_zones_or_vpcs_and_keeps_its_plain_name_where_it_could_not() {
    let (in_a, in_b, reserved) = ((Label::Vpc, "vpc-a"), (Label::Vpc, "vpc-b"), (Label::Reservation, "cr-1"));
    for (nodes, split_by, expected) in [
        ([("az1", &[in_a, reserved][..]), ("az1", &[])], None, "p5"),
        ([("az1", &[]), ("az2", &[])], None, "p5-az1, p5-az2"),
        ([("az1", &[in_a]), ("az1", &[in_b])], None, "p5-vpc-a, p5-vpc-b"),
        ([("az1", &[reserved]), ("az2", &[])], Some(SplitBy::Reservation), "p5-az2, p5-cr-1"),
    ] {
        let fleet = fleet_of(&nodes.map(|(zone, labels)| labelled("n", zone, labels)), &Usages::new());
        let flavors = objects::kueue(&fleet, split_by).into_iter().filter(|object| object["kind"] == "ResourceFlavor");
        let names = flavors.map(|flavor| flavor["metadata"]["name"].as_str().unwrap().replace("-1-layers", ""));
        assert_eq!(crate::text::list(names), expected);
    }
}

#[test]
fn slurms_base_size_is_the_usual_one_and_no_block_is_smaller() {
    let sizes = [("a", 4), ("b", 4), ("c", 3), ("d", 1)];
    let in_server = |(server, size)| (0..size).map(move |_| labelled("n", "az", &[(Label::CapacityBlock, server)]));
    let fleet = fleet_of(&Vec::from_iter(sizes.into_iter().flat_map(in_server)), &Usages::new());
    for (base_size, block_sizes, blocks, left_out) in
        [(0, json!([4, 8]), 2, 2), (3, json!([3, 6]), 3, 1), (5, json!(null), 0, 4)]
    {
        let servers = slurm::Servers::of(&fleet, NonZeroUsize::new(base_size));
        let topology = json!(slurm::yaml(&fleet, &servers))[1]["block"].clone();
        assert_eq!(topology["block_sizes"], block_sizes);
        assert_eq!(
            (topology["blocks"].as_array().map_or(0, Vec::len), servers.too_small().count()),
            (blocks, left_out)
        );
    }
}

#[test]
fn a_job_is_drawn_with_how_far_it_is_spread() {
    let pod = |node| serde_json::from_value::<Pod>(json!({ "spec": { "nodeName": node } })).unwrap();
    let fleet = fleet();
    let (pods, nodes, needs, mut usages) =
        (["denied", "c1", "a1", "a1"].map(pod), nodes(), Needs::default(), Usages::new());
    pods.iter().for_each(|pod| usage::add_pod(&mut usages, pod));
    let job = Job::new(&pods, &usages, &fleet, &nodes, &Availability::new(&nodes, &usages, &needs));
    assert_eq!(
        exports::hostfile(job.hosts.iter().map(|host| (&host.name, host.slots))),
        "a1 slots=2\nc1 slots=1\ndenied slots=1\n"
    );
    let options = tree::Options { job: Some(&job), ..tree::Options::default() };
    assert_snapshot!(
        "job",
        plain(&tree::render(&fleet.only(|member| ["a1", "c1"].contains(&&*member.name)), options, now()))
    );
}

#[test]
fn explanations_keep_text_from_a_node_as_text() {
    let nodes = nodes();
    let (usages, needs) = (Usages::new(), Needs::starting(now()));
    let availability = &Availability::new(&nodes, &usages, &needs);
    let servers = UltraServers::new(&nodes);
    let evidence = Evidence {
        nodes: Directory::new(&nodes),
        leases: None,
        allowlist: &allowlist(),
        availability,
        servers,
        now: now(),
    };
    let explain =
        |name| explain::render(&Diagnosis::of(evidence.nodes.find(name)[0], None, Vec::new(), &evidence), now());
    assert_snapshot!("explain", ["A1", "node/c1", "denied", "plain", "sick", "u1"].map(explain).concat());
    assert_eq!(names::closest("denid", &nodes)[0], "denied");
}

#[test]
fn the_workloads_at_risk_and_the_history_keep_outside_text_as_text() {
    let mut nodes = nodes();
    nodes.extend(
        (0..10)
            .map(|number| Node { name: format!("sick-{number}").as_str().into(), ..nodes[8].clone() })
            .collect::<Vec<_>>(),
    );
    let mut survey = Survey::new(&nodes, &Usages::new(), now(), Duration::ZERO);
    for number in 0..10 {
        survey.add(&testing::pod(&format!("sick-{number}"), "Job", "llm\u{1b}[2J"));
    }
    assert_snapshot!("at_risk", plain(&at_risk::render(&survey.finish(), Duration::ZERO, now())));

    let sick = Node { deleted_because: Some("it is gone\u{1b}[2J".into()), ..nodes[8].clone() };
    let (check, condition) = sick.uncleared_faults().next().unwrap();
    let records = [Record::of_fault(&sick, check, condition), Record::of_departure(&sick, true, now())];
    let renderings = [
        history::render_records(&records),
        history::render_groups(&tally::groups(&records, GroupBy::Switch), GroupBy::Switch, now()),
        explain::render(&Diagnosis::of_departed(&records[1]), now()),
    ];
    assert_snapshot!("history", plain(&renderings.join("\n")));
}

#[test]
fn five_thousand_nodes_fit_two_screens_and_still_show_the_fit() {
    let path = |n: usize| format!("az{}/nn-1-{}/nn-2-{}/nn-3-{}", n / 2048, n / 512, n / 64, n / 8);
    let fleet = Fleet::of((0..5000).map(|n| member(n, &path(n), n % 3 > 0)).collect());
    let fit = fit::best(&fleet, request(6));
    let text = plain(&tree::render(&fleet, tree::Options { fit: fit.as_ref(), ..tree::Options::default() }, now()));
    assert!(text.lines().count() <= 86 && text.contains("← best fit") && text.contains("--depth 4"), "{text}");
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
