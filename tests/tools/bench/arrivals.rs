//! A scale-up as it really comes: Nodes join one by one, while a controller that has just started checks all others.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Options, launch_p5, peak_mib, seconds, wait_of};
use crate::sandbox::{Ccm, Sandbox, api::Api, ec2::Instance, node::Node, process::free_port, wait};

/// The label by which Services choose their targets.
pub const TARGET_LABEL: &str = "example.com/target";
pub const INTERVAL: Duration = Duration::from_millis(50);
const READY_AFTER: Duration = Duration::from_secs(5);

pub fn measure(sandbox: &Sandbox, command: &mut Command, options: &Options) -> Value {
    let port = free_port();
    let calls_before = sandbox.ec2.cloud().calls.len();
    let controller = sandbox.spawn(command.arg(format!("--secure-port={port}")));
    wait::within(600, "the first call", || sandbox.ec2.cloud().calls.len() > calls_before);
    measure_beside(sandbox, &controller, port, options)
}

/// Has the Nodes join beside a controller that is running, and serves on `port`. The port is also the value of their
/// [`TARGET_LABEL`], which tells them from the Nodes of other phases.
pub fn measure_beside(sandbox: &Sandbox, controller: &Ccm, port: u16, options: &Options) -> Value {
    let fleet: Vec<_> = (0..options.arrivals).map(|_| launch_p5(&sandbox.ec2, options)).collect();

    let is_over = AtomicBool::new(false);
    let slowest_probe = thread::scope(|scope| {
        let probe = scope.spawn(|| slowest_probe(sandbox, port, &is_over));
        let ready = scope.spawn(|| {
            thread::sleep(READY_AFTER);
            one_by_one(&fleet, |gpu| sandbox.set_ready(&gpu.dns, true));
        });
        one_by_one(&fleet, |gpu| {
            drop(sandbox.register(Node::of(gpu).starting().labelled(TARGET_LABEL, &port.to_string())))
        });
        ready.join().unwrap();
        is_over.store(true, Relaxed);
        probe.join().unwrap()
    });

    let mut waits: Vec<_> = fleet.iter().map(|gpu| wait_of(sandbox, &gpu.dns)).collect();
    waits.sort_unstable();
    json!({
        "median_wait_seconds": seconds(waits[waits.len() / 2]),
        "p99_wait_seconds": seconds(waits[waits.len() * 99 / 100]),
        "slowest_probe_ms": slowest_probe.as_millis(),
        "wrong_at_release": fleet.iter().filter(|gpu| sandbox.released(&gpu.dns).layers() != gpu.layers).count(),
        "peak_mib": peak_mib(controller),
    })
}

fn one_by_one(fleet: &[Instance], act: impl Fn(&Instance)) {
    let start = Instant::now();
    for (number, instance) in (0..).zip(fleet) {
        thread::sleep((INTERVAL * number).saturating_sub(start.elapsed()));
        act(instance);
    }
}

/// Whatever stalls `/healthz` stalls the renewal of the Lease too.
fn slowest_probe(sandbox: &Sandbox, port: u16, is_over: &AtomicBool) -> Duration {
    let server = json!({ "server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true });
    let controller = Api::new(&sandbox.plane.kubeconfig_with(&server, &json!({})));
    let mut slowest = Duration::ZERO;
    while !is_over.load(Relaxed) {
        let asked = Instant::now();
        controller.must("GET", "/healthz", &Value::Null);
        slowest = slowest.max(asked.elapsed());
        thread::sleep(INTERVAL);
    }
    slowest
}
