//! `--fit` on messy fleets, against a search of every choice of Nodes that knows nothing of the product's rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    time::Duration,
};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Request, best, largest};
use crate::{
    fleet::{
        availability::{Availability, Needs},
        dra::Dra,
        member::Member,
        tree::Fleet,
        ultra_server::UltraServer,
        usage::{self, Usages},
    },
    model::{allowlist::Allowlist, label::Label},
    testing::{self, member},
};

const GPU: &str = "nvidia.com/gpu";
const EFA: &str = "vpc.amazonaws.com/efa";

fn request(nodes: usize) -> Request {
    Request::of(NonZeroUsize::new(nodes).unwrap())
}

fn in_server(member: Member, name: &str) -> Member {
    Member { ultra_server: Some(UltraServer { name: name.into(), label: "server".into() }), ..member }
}

/// A fleet of switches under one parent, with this many free Nodes each. The first letter of a Node names its switch.
fn switches(sizes: &[usize]) -> Fleet {
    let on_switch = |(switch, &size): (char, &usize)| {
        (0..size).map(move |number| Member {
            name: format!("{switch}{number}").as_str().into(),
            ..member(number, &format!("az/top/{switch}"), true)
        })
    };
    Fleet::of(('a'..).zip(sizes).flat_map(on_switch).collect())
}

#[test]
fn a_fit_leaves_large_gaps_whole_and_deals_its_spares_out_in_turns() {
    let initials = |names: &[crate::model::ids::NodeName]| names.iter().map(|name| &name[..1]).collect::<String>();
    for (nodes, segment, spares, expected) in [
        (5, 1, 0, "bbbbb+"),
        (5, 1, 2, "aaaaa+aa"),
        (10, 1, 0, "aaaaaaaacc+"),
        (10, 5, 3, "aaaaabbbbb+aba"),
        (8, 1, 1, "aaaaaaaa+b"),
    ] {
        let request = Request { segment: NonZeroUsize::new(segment).unwrap(), spares, ..request(nodes) };
        let fit = best(&switches(&[8, 6, 2]), request).unwrap();
        assert_eq!(format!("{}+{}", initials(&fit.nodes), initials(&fit.spares)), expected, "{request:?}");
    }
}

#[test]
fn an_ultraserver_that_spans_switches_is_still_taken_whole() {
    let nodes = [("a/x", "whole"), ("a/y", "whole"), ("a/z", "one"), ("a/z", "other")];
    let members = nodes
        .iter()
        .enumerate()
        .map(|(number, (path, server))| in_server(member(number, &format!("az/{path}"), true), server));
    assert_eq!(best(&Fleet::of(members.collect()), request(2)).unwrap().ultra_servers, ["whole"]);
}

#[test]
fn nodes_whose_ultraserver_is_not_known_yet_make_no_segment() {
    let in_a_block = |number| Member {
        ultra_server: None,
        own_server_label: in_server(member(0, "az", true), "cb").ultra_server,
        ..member(number, "az/x", true)
    };
    let fleet = Fleet::of([0, 1].map(in_a_block).into());
    assert!(best(&fleet, request(2)).is_some());
    assert!(best(&fleet, Request { segment: request(2).nodes, ..request(2) }).is_none());
}

#[test]
fn a_fit_has_one_type_which_is_the_one_that_lies_closest() {
    let nodes = [("p5", "a/x"), ("p5", "a/y"), ("p5", "a/z"), ("trn2", "a/x"), ("trn2", "a/x")];
    let members = nodes.iter().enumerate().map(|(number, &(instance_type, path))| Member {
        instance_type: instance_type.into(),
        ..member(number, &format!("az/{path}"), true)
    });
    let fleet = Fleet::of(members.collect());
    let types = [2, 3, 4].map(|wanted| best(&fleet, request(wanted)).map(|fit| fit.instance_type));
    assert_eq!(types, [Some("trn2".into()), Some("p5".into()), None]);
}

/// What can be wrong with a Node, or look as if it were.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
enum Quirk {
    Impaired,
    FaultUnknown,
    AgentFault,
    TaintedDraDevice,
    NotReady,
    Cordoned,
    StartupTaint,
    NoEfa,
    MissingGpu,
    TimeSliced,
    CutByMig,
    TakenByPod,
    TakenByClaim,
    EndsInMinutes,
    EndsInHours,
    NeverChecked,
    LateClique,
}

/// One Node of a messy fleet, as the test knows it.
#[derive(Clone, Debug)]
struct Machine {
    name: String,
    instance_type: &'static str,
    /// The zone and the VPC together, the layers, and the UltraServer if it is in one.
    place: Vec<String>,
    is_in_server: bool,
    quirk: Option<Quirk>,
}

impl Machine {
    fn is_usable(&self, needs: &Needs) -> bool {
        match self.quirk {
            None | Some(Quirk::LateClique) => true,
            Some(Quirk::EndsInHours | Quirk::NeverChecked) => needs.length.is_none(),
            Some(_) => false,
        }
    }

    fn node(&self) -> Value {
        let (zone, vpc) = self.place[0].split_at(1);
        let layers = &self.place[1..self.place.len() - usize::from(self.is_in_server)];
        let mut node =
            testing::placed_node_json(&self.name, self.instance_type, &format!("{zone}/{}", layers.join("/")));
        let mut labels = BTreeMap::from([(Label::Vpc, vpc.to_owned()), (Label::CapacityType, "reserved".into())]);
        if self.is_in_server {
            labels.extend([Label::CapacityBlock, Label::GpuClique].map(|label| (label, self.place.concat())));
        }
        let mut resources = json!({ GPU: "8", EFA: "32" });
        let mut conditions = vec![json!({ "type": "Ready", "status": "True" })];
        let condition = |kind: &str, status: &str| json!({ "type": kind, "status": status });
        match self.quirk {
            Some(Quirk::Impaired) => conditions.push(condition("EC2AcceleratorImpaired", "True")),
            Some(Quirk::FaultUnknown) => conditions.push(condition("EC2SystemImpaired", "Unknown")),
            Some(Quirk::AgentFault) => conditions.push(condition("AcceleratedHardwareReady", "False")),
            Some(Quirk::NotReady) => conditions.clear(),
            Some(Quirk::Cordoned) => node["spec"] = json!({ "unschedulable": true }),
            Some(Quirk::StartupTaint) => {
                node["spec"] =
                    json!({ "taints": [{ "key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule" }] });
            }
            Some(Quirk::NoEfa) => resources[EFA] = json!("0"),
            Some(Quirk::MissingGpu) => resources[GPU] = json!("7"),
            Some(Quirk::TimeSliced) => resources = json!({ "nvidia.com/gpu.shared": "32", EFA: "32" }),
            Some(Quirk::CutByMig) => resources = json!({ "nvidia.com/mig-1g.10gb": "56", EFA: "32" }),
            Some(Quirk::EndsInMinutes) => _ = labels.insert(Label::AvailableUntil, "300".into()),
            Some(Quirk::EndsInHours) => _ = labels.insert(Label::AvailableUntil, "18000".into()),
            Some(Quirk::NeverChecked) => _ = labels.remove(&Label::CapacityType),
            Some(Quirk::LateClique) => _ = labels.remove(&Label::GpuClique),
            Some(Quirk::TaintedDraDevice | Quirk::TakenByPod | Quirk::TakenByClaim) | None => {}
        }
        for (label, value) in labels {
            node["metadata"]["labels"][&*label.key()] = json!(value);
        }
        node["status"] = json!({ "allocatable": resources, "conditions": conditions });
        node
    }

    fn add_usage(&self, usages: &mut Usages) {
        let taints =
            Vec::from_iter((self.quirk == Some(Quirk::TaintedDraDevice)).then(|| json!({ "effect": "NoSchedule" })));
        let slice = json!({ "spec": {
            "driver": "gpu.nvidia.com", "nodeName": self.name, "pool": { "name": self.name },
            "devices": [{ "name": "gpu-0", "taints": taints }],
        } });
        let held = json!({ "driver": "gpu.nvidia.com", "pool": self.name, "device": "gpu-0" });
        let claim = json!({ "status": { "allocation": { "devices": { "results": [held] } } } });
        let claims =
            Vec::from_iter((self.quirk == Some(Quirk::TakenByClaim)).then(|| serde_json::from_value(claim).unwrap()));
        Dra { slices: vec![serde_json::from_value(slice).unwrap()], claims, ..Dra::default() }.add_to(usages);
        if self.quirk == Some(Quirk::TakenByPod) {
            let spec = json!({ "nodeName": self.name, "containers": [{ "resources": { "requests": { GPU: "1" } } }] });
            usage::add_pod(usages, &serde_json::from_value(json!({ "spec": spec })).unwrap());
        }
    }
}

/// Up to 11 machines, in runs that share a place.
fn machines() -> impl Strategy<Value = Vec<Machine>> {
    let run = ("(y1|y1|y1|y1|y2|z1)/[ab]/[ab](/[abc](/[ab])?)?", 0..3u8, 1..5usize, prop::bool::weighted(0.1));
    let quirk = prop::option::weighted(0.25, prop::sample::select(<Quirk as strum::VariantArray>::VARIANTS));
    let fleet = (prop::collection::vec(run, 2..7), prop::collection::vec(quirk, 11), any::<bool>());
    fleet.prop_map(|(runs, quirks, has_servers)| {
        let places = runs.iter().flat_map(|run| std::iter::repeat_n(run, run.2));
        let machine =
            |(number, ((path, server, _, is_other_type), quirk)): (usize, (&(String, u8, usize, bool), _))| {
                let instance_type = if *is_other_type { "p6.48xlarge" } else { "p5.48xlarge" };
                let is_in_server = has_servers && *server > 0;
                let place =
                    path.split('/').map(String::from).chain(is_in_server.then(|| format!("#{server}{instance_type}")));
                Machine { name: format!("n{number:02}"), instance_type, place: place.collect(), is_in_server, quirk }
            };
        places.zip(quirks).enumerate().map(machine).collect()
    })
}

fn fleet_of(machines: &[Machine], needs: &Needs) -> Fleet {
    let mut nodes: Vec<_> = machines.iter().map(|machine| testing::node(&machine.node())).collect();
    // Nodes without layers are in no fit. These make sure that what is usual for each type is to be well.
    for instance_type in ["p5.48xlarge", "p6.48xlarge"].repeat(machines.len()) {
        let mut node = testing::placed_node_json("bystander", instance_type, "y");
        node["status"]["allocatable"][EFA] = json!("32");
        nodes.push(testing::node(&node));
    }
    let mut usages = Usages::new();
    machines.iter().for_each(|machine| machine.add_usage(&mut usages));
    Fleet::new(&nodes, &Availability::new(&nodes, &usages, needs), &Allowlist::DEFAULT.parse().unwrap())
}

fn subsets<'a>(all: &[&'a Machine], size: usize) -> Vec<Vec<&'a Machine>> {
    let subset = |bits: u32| (0..all.len()).filter(|index| bits >> index & 1 == 1).map(|index| all[index]).collect();
    (0..1u32 << all.len()).filter(|bits| bits.count_ones() as usize == size).map(subset).collect()
}

/// The part of their places that all these machines share.
fn shared<'a>(machines: &[&'a Machine]) -> &'a [String] {
    let first = &machines[0].place;
    let is_shared = |length: &usize| machines.iter().all(|machine| machine.place.starts_with(&first[..*length]));
    &first[..(1..=first.len()).take_while(is_shared).count()]
}

fn is_valid(nodes: &[&Machine], spares: &[&Machine], request: Request) -> bool {
    let all = [nodes, spares].concat();
    let is_in_whole_segments = |machine: &&Machine| {
        nodes.iter().filter(|other| other.place == machine.place).count().is_multiple_of(request.segment.get())
    };
    (nodes.len(), spares.len()) == (request.nodes.get(), request.spares)
        && BTreeSet::from_iter(all.iter().map(|machine| &machine.name)).len() == all.len()
        && all.iter().all(|machine| machine.instance_type == all[0].instance_type)
        && (request.may_spread || !shared(&all).is_empty())
        && nodes.iter().all(is_in_whole_segments)
}

/// How good a choice is by the manual's rule. Smaller is better.
fn rank(nodes: &[&Machine], spares: &[&Machine], free: &[&Machine]) -> Vec<usize> {
    let distinct = |part: &dyn Fn(&Machine) -> Vec<Vec<String>>| {
        nodes.iter().flat_map(|machine| part(machine)).collect::<BTreeSet<_>>().len()
    };
    let networks = distinct(&|machine| vec![machine.place[..1].to_vec()]);
    let servers = distinct(&|machine| {
        vec![if machine.is_in_server { machine.place.clone() } else { vec![machine.name.clone()] }]
    });
    let switches = distinct(&|machine| {
        (2..=machine.place.len() - usize::from(machine.is_in_server))
            .map(|length| machine.place[..length].to_vec())
            .collect()
    });
    let holder = |machines: &[&Machine]| {
        let place = shared(machines);
        let free_there = free.iter().filter(|machine| machine.place.starts_with(place)).count();
        match place {
            [] => [1, 0, 0, 0],
            [_] => [0, servers, 99, 0],
            [.., last] if last.starts_with('#') => [0, servers, 0, free_there],
            _ => [0, servers, 100 - place.len(), free_there],
        }
    };
    let switches_below_holder = switches - shared(nodes).iter().skip(1).filter(|name| !name.starts_with('#')).count();
    [&holder(&[nodes, spares].concat())[..], &holder(nodes), &[networks, servers, switches_below_holder]].concat()
}

/// The rank of the best valid choice among the `free` machines, which are of one type.
fn best_rank(free: &[&Machine], request: Request) -> Option<Vec<usize>> {
    let with_spares = |nodes: Vec<&Machine>| {
        let others: Vec<_> =
            free.iter().copied().filter(|other| nodes.iter().all(|node| node.name != other.name)).collect();
        let valid = subsets(&others, request.spares).into_iter().filter(|spares| is_valid(&nodes, spares, request));
        valid.map(|spares| rank(&nodes, &spares, free)).min()
    };
    subsets(free, request.nodes.get()).into_iter().filter_map(with_spares).min()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..testing::seeded() })]

    #[test]
    fn a_fit_is_valid_none_is_tighter_and_a_refusal_means_that_there_is_none(
        machines in machines(),
        (segment, segments) in prop_oneof![3 => (Just(1usize), 1..7usize), 2 => (2..4usize, 1..3usize)],
        spares in prop::sample::select(&[0, 0, 1, 2][..]),
        may_spread in prop::bool::weighted(0.3),
        hours in prop::option::of(Just(72)),
    ) {
        let size = |size| NonZeroUsize::new(size).unwrap();
        let request = Request { segment: size(segment), spares, may_spread, ..request(segment * segments) };
        let needs = Needs { length: hours.map(Duration::from_hours), ..Needs::default() };
        let free = || machines.iter().filter(|machine| machine.is_usable(&needs));
        let free_of = |kind: &str| Vec::from_iter(free().filter(|machine| machine.instance_type == kind));
        let fleet = fleet_of(&machines, &needs);
        let kinds = ["p5.48xlarge", "p6.48xlarge"];
        let is_possible = |request| kinds.iter().any(|kind| best_rank(&free_of(kind), request).is_some());
        let Some(fit) = best(&fleet, request) else {
            prop_assert!(!is_possible(request));
            let smaller = (1..segments).rev().map(|segments| segments * segment);
            let mut possible = smaller.filter(|&nodes| is_possible(Request { nodes: size(nodes), ..request }));
            prop_assert_eq!(largest(&fleet, request).map(|(size, _)| size), possible.next());
            return Ok(());
        };

        let free = free_of(&fit.instance_type);
        let [nodes, spares] = [&fit.nodes, &fit.spares].map(|names| {
            Vec::from_iter(names.iter().filter_map(|name| free.iter().copied().find(|machine| *machine.name == **name)))
        });
        prop_assert!(is_valid(&nodes, &spares, request), "{fit:?}");
        prop_assert!(nodes.chunks(segment).all(|segment| segment.iter().all(|node| node.place == segment[0].place)));
        prop_assert_eq!(Some(rank(&nodes, &spares, &free)), best_rank(&free, request), "{:?}", fit);
    }
}
