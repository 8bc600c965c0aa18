//! The binary against a real API server and the simulated EC2. Each test has a control plane of its own.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod balancers;
mod chart;
#[path = "../sandbox/mod.rs"]
pub mod sandbox;

mod addresses;
mod aws_access;
mod cache;
mod chaos;
mod election;
mod faults;
mod fleet;
mod gate;
mod harness;
mod health;
mod history;
#[cfg(target_os = "linux")]
mod image;
mod init;
mod inspect;
mod ipam;
mod kube_access;
mod lifecycle;
mod logs;
mod lookup;
mod manifests;
mod manners;
mod marks;
mod memory_api;
mod pods;
mod preview;
mod routes;
mod scheduler;
mod serving;
mod simulator;
mod sites;
mod start;
mod tag_labels;
mod tagging;
mod topology;
mod two_installs;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::sandbox::{
        Sandbox,
        ec2::{CUT, DENIED, FLOOD, HANG, INSTANCES, Instance, Interface, THROTTLED, TOPOLOGY, UnknownId, ZONES},
        in_parallel,
        node::{BLOCKED, LAYER, Node, SHUTDOWN, UNINITIALIZED},
        process::{Signal, free_port},
        stdout_of, wait,
    };

    pub const P5: &str = "p5.48xlarge";
    pub const M5: &str = "m5.large";
    pub const UNAVAILABLE: &str = "TopologyUnavailable";
    pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

    #[track_caller]
    pub fn assert_has(text: &str, parts: &[&str]) {
        for part in parts {
            assert!(text.contains(part), "expected {part:?} in:\n{text}");
        }
    }

    /// Runs a command that must fail, and returns the last line of its error output.
    #[track_caller]
    pub fn last_words(command: &mut std::process::Command) -> String {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap().lines().last().unwrap().into()
    }

    /// Launches instances of one type and registers their Nodes.
    pub fn fleet(sandbox: &Sandbox, kind: &str, count: usize) -> Vec<Instance> {
        let fleet: Vec<_> = (0..count).map(|_| sandbox.ec2.launch(kind)).collect();
        in_parallel(&fleet, |instance| drop(sandbox.register(Node::of(instance))));
        fleet
    }

    #[track_caller]
    pub fn assert_released_with_layers(sandbox: &Sandbox, fleet: &[Instance]) {
        for instance in fleet {
            assert_eq!(sandbox.released(&instance.dns).layers(), instance.layers, "{}", instance.dns);
        }
    }

    /// How many writes the controller has made.
    pub fn writes(sandbox: &Sandbox) -> usize {
        sandbox.plane.requests().iter().filter(|request| request.is_write()).count()
    }

    /// Waits for this many more calls of an action, to show that the controller has looked again.
    #[track_caller]
    pub fn await_calls(sandbox: &Sandbox, action: &str, more: usize) {
        let wanted = sandbox.ec2.calls(action).len() + more;
        wait::until(action, || sandbox.ec2.calls(action).len() >= wanted);
    }
}
