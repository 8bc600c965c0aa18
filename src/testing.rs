//! Fixtures for unit and property tests.

// The patches of the simulation's API server, which a test compares with the real one's.
#[path = "../tests/sandbox/memory_api/patch.rs"]
mod patch;

use std::net::Ipv4Addr;

use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    fleet::{
        availability::Availability,
        member::{Member, Occupancy},
    },
    model::{
        instance::{Instance, Interface, State},
        label::Label,
        node::Node,
        pod::Pod,
        scope::Scope,
        wire::WireNode,
        write::WriteRequest,
    },
};

/// Has proptest try the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}

pub fn node(json: &Value) -> Node {
    node_seen_at(json, Instant::now())
}

pub fn node_seen_at(json: &Value, at: Instant) -> Node {
    WireNode::deserialize(json).unwrap().into_node(&Scope::default(), at)
}

/// A pod on the Node, whose owner has this kind and name.
pub fn pod(node: &str, kind: &str, name: &str) -> Pod {
    let metadata = json!({ "namespace": "ml", "ownerReferences": [{ "kind": kind, "name": name }] });
    Pod::deserialize(json!({ "metadata": metadata, "spec": { "nodeName": node } })).unwrap()
}

pub fn instance(number: usize) -> Instance {
    let ip = Ipv4Addr::new(10, 0, 0, number as u8);
    Instance {
        id: format!("i-{number:017x}").as_str().into(),
        instance_type: "p5.48xlarge".into(),
        state: State::Running,
        zone: "us-west-2a".into(),
        zone_id: Some("usw2-az1".into()),
        private_dns: Some(format!("ip-10-0-0-{number}.ec2.internal").into()),
        interfaces: vec![Interface { id: format!("eni-{number}").as_str().into(), ipv4: vec![ip], ipv6: Vec::new() }],
        ..Instance::default()
    }
}

/// `path` is the zone ID and the layers, separated by slashes.
pub fn placed_node_json(name: &str, instance_type: &str, path: &str) -> Value {
    let mut path = path.split('/');
    let mut labels = json!({ Label::InstanceType.key(): instance_type, Label::ZoneId.key(): path.next() });
    for (number, layer) in (1..).zip(path) {
        labels[&*Label::Layer(number).key()] = json!(layer);
    }
    let status =
        json!({ "conditions": [{ "type": "Ready", "status": "True" }], "allocatable": { "nvidia.com/gpu": "8" } });
    json!({
        "metadata": { "name": name, "labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z" }, "status": status,
    })
}

pub fn member(number: usize, path: &str, free: bool) -> Member {
    let node = node(&placed_node_json(&format!("n{number}"), "p5.48xlarge", path));
    Member {
        state: if free { Occupancy::Free } else { Occupancy::Busy },
        ..Member::new(&node, None, &Availability::new(&[], &Default::default(), &Default::default()))
    }
}

/// Checks the part of a page of the manual that is made from the code. `INSTA_UPDATE=always` rewrites it.
pub fn assert_generated(page: &str, expected: &str) {
    const BEGIN: &str = "<!-- Generated from the code by INSTA_UPDATE=always make quick. -->\n\n";
    const END: &str = "<!-- End of the generated part. -->";
    let path = format!("{}/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(BEGIN).unwrap();
    let (generated, after) = rest.split_once(END).unwrap();
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(path, [before, BEGIN, expected, END, after].concat()).unwrap();
    } else {
        assert_eq!(generated, expected, "{page} is out of date: run INSTA_UPDATE=always make quick");
    }
}

/// Changes a Node's JSON as the API server would.
pub fn apply(node: &mut Value, request: &WriteRequest) {
    match request {
        WriteRequest::Patch(body) | WriteRequest::PatchStatus(body) => patch::apply(node, body, false),
        WriteRequest::PatchConditions(body) => patch::apply(node, body, true),
        WriteRequest::Delete(_) => node["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"),
    }
}
