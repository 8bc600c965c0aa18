//! A fleet so large that a real API server would set the pace. This uses the simulation's, on the real clock.

use std::{collections::BTreeMap, thread, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Options, cpu_ms_per_node, launch_fleet, peak_mib, seconds, set_pace};
use crate::{
    progress,
    sandbox::{
        Sandbox,
        ec2::{THROTTLED, TOPOLOGY},
        memory_api::{MemoryApi, Request, server::Server},
        node::Node,
    },
};

/// Longer than the period in which every Node is checked by default.
const ROUTINE_TIME: Duration = Duration::from_mins(6);
/// How many changes the API server remembers. A watch or a listing that is further behind starts again.
const HISTORY: u64 = 20_000;

pub fn measure(sandbox: &Sandbox, options: &Options) -> Value {
    let server = Server::start();
    let fleet = launch_fleet(std::slice::from_ref(&sandbox.ec2), options);
    for instance in &fleet {
        let node = Node::of(instance).with_images(options.images);
        server.api.lock().serve(&Request::new("POST", "/api/v1/nodes", "", node.0)).unwrap();
    }
    server.api.lock().compact();
    set_pace(&sandbox.ec2, options);

    let kubeconfig = sandbox.plane.kubeconfig_with(&json!({ "server": server.url }), &json!({}));
    let mut command = sandbox.controller(&["--controllers=*,-route", "--kubeconfig", &kubeconfig]);
    let mut version = server.api.lock().version();
    let started = Instant::now();
    let mut controller = sandbox.spawn(command.args(&options.flags));
    let bar = progress("in service", fleet.len());
    let mut layers_at_release = BTreeMap::new();
    while layers_at_release.len() < fleet.len() {
        assert!(controller.exit_status().is_none(), "the controller exited");
        thread::sleep(Duration::from_millis(100));
        version = note_releases(&mut server.api.lock(), version, &mut layers_at_release);
        bar.set_position(layers_at_release.len() as u64);
    }
    let took = started.elapsed();
    bar.finish_and_clear();

    let calls = sandbox.ec2.cloud().calls.clone();
    let mut figures = json!({
        "nodes": options.nodes,
        "seconds": seconds(took),
        "wrong_at_release": fleet.iter().filter(|instance| layers_at_release[&instance.dns] != instance.layers).count(),
        "ec2_calls": calls.len(),
        "topology_calls": calls.iter().filter(|call| call.action == TOPOLOGY).count(),
        "throttled": calls.iter().filter(|call| call.outcome == THROTTLED).count(),
        "cpu_ms_per_node": cpu_ms_per_node(&controller, options.nodes),
    });
    thread::sleep(ROUTINE_TIME);
    figures["routine_percent_of_quota"] = percent_of_each_quota(sandbox, calls.len());
    figures["peak_mib"] = peak_mib(&controller);
    figures
}

/// Notes the layers of each Node that has lost its taint since `version`, and returns the present version.
fn note_releases(api: &mut MemoryApi, version: u64, layers_at_release: &mut BTreeMap<String, Vec<String>>) -> u64 {
    for written in api.changes_after("nodes", version).unwrap().iter().filter_map(|change| change.after.as_ref()) {
        let node = Node(Value::clone(written));
        if node.is_initialized() {
            layers_at_release.entry(node.name()).or_insert_with(|| node.layers());
        }
    }
    api.compact_up_to(api.version().saturating_sub(HISTORY));
    api.version()
}

/// The share of each action's refill that the calls from number `first` on have taken in the [`ROUTINE_TIME`].
fn percent_of_each_quota(sandbox: &Sandbox, first: usize) -> Value {
    let cloud = sandbox.ec2.cloud();
    let shares = cloud.buckets.iter().filter_map(|(action, bucket)| {
        let calls = cloud.calls[first..].iter().filter(|call| call.action == *action).count();
        let share = calls as f64 / (bucket.per_second * ROUTINE_TIME.as_secs_f64());
        (calls > 0).then(|| (action.clone(), (share * 1000.0).round() / 10.0))
    });
    shares.collect()
}
