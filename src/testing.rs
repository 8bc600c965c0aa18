//! Fixtures for unit and property tests.

use std::{net::Ipv4Addr, time::Instant};

use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    instance::{Instance, Interface, State},
    node::Node,
    wire::{Scope, WireNode},
};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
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

pub fn instance(number: usize) -> Instance {
    let ip = Ipv4Addr::new(10, 0, 0, number as u8);
    Instance {
        id: format!("i-{number:017x}").as_str().into(),
        kind: "p5.48xlarge".into(),
        state: State::Running,
        zone: "us-west-2a".into(),
        zone_id: Some("usw2-az1".into()),
        private_dns: Some(format!("ip-10-0-0-{number}.ec2.internal")),
        interfaces: vec![Interface { id: format!("eni-{number}").as_str().into(), ipv4: vec![ip], ipv6: Vec::new() }],
        ..Instance::default()
    }
}
