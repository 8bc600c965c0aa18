//! What a cluster's pods cost the controller: its memory beside very many, and new Nodes' waits while a block ends.

use std::{process::Command, thread, time::Duration};

use serde_json::{Value, json};

use super::{Options, arrivals, peak_mib};
use crate::{
    progress,
    sandbox::{
        Sandbox,
        ec2::{
            Instance,
            health::{Bought, CHECKS, from_now},
        },
        in_parallel,
        pod::Pod,
        wait,
    },
};

/// Long enough for a controller that has just started to look at 5,000 Nodes.
const SETTLING_TIME: Duration = Duration::from_secs(90);

/// Starts the controller once without any pod. Then it starts it with `pod-info` beside all the pods, of which one
/// asks, while one Node in a hundred is sick.
pub fn measure_memory(sandbox: &Sandbox, command: &mut Command, fleet: &[Instance], options: &Options) -> Value {
    let settled_peak = |command: &mut Command| {
        let controller = sandbox.spawn(command);
        thread::sleep(SETTLING_TIME);
        peak_mib(&controller)
    };
    let without_pods = settled_peak(command);

    let bar = progress("starting pods", options.pods);
    in_parallel(&Vec::from_iter(0..options.pods), |number| {
        let pod = Pod::on(&fleet[number % fleet.len()].dns, &format!("pod-{number}"));
        // Each Node has one pod of a job, and the others are DaemonSets'.
        sandbox.run(if *number < fleet.len() {
            pod.owned_by("Job", "train")
        } else {
            pod.owned_by("DaemonSet", "agent")
        });
        bar.inc(1);
    });
    bar.finish_and_clear();
    let mut asking = Pod::on(&fleet[1].dns, "asking");
    asking.0["metadata"]["labels"] = json!({ "aws-ccm.k8s.aws/node-info": "true" });
    sandbox.run(asking);
    fleet.iter().step_by(100).for_each(|instance| sandbox.ec2.impair(instance, CHECKS[0]));

    let with_pods = settled_peak(command.arg("--controllers=pod-info"));
    let asking = sandbox.api.get("/api/v1/namespaces/default/pods/asking").unwrap();
    assert!(asking["metadata"]["annotations"].is_object(), "the pod that asks has not been told");
    json!({
        "peak_mib_without_pods": without_pods,
        "peak_mib_with_pods": with_pods,
        "pods_warned": count_events(sandbox, "NodeImpaired"),
    })
}

/// Has Nodes arrive while a controller that has just started is warning the pods of blocks that end in half a day.
pub fn measure_block_end(sandbox: &Sandbox, command: &mut Command, fleet: &[Instance], options: &Options) -> Value {
    let ending = &fleet[..options.ending_block];
    in_parallel(ending, |instance| sandbox.run(Pod::on(&instance.dns, &instance.id).owned_by("Job", "ending")));
    for block in ending.chunks(64) {
        sandbox.ec2.reserve(block, Bought::Block, from_now(Duration::from_hours(12)));
    }
    let first = sandbox.spawn(command);
    wait::within(600, "the dates", || {
        thread::sleep(Duration::from_secs(2));
        sandbox.api.list("/api/v1/nodes?labelSelector=aws-ccm.k8s.aws/available-until").len() == ending.len()
    });
    drop(first);

    sandbox.api.must("DELETE", "/api/v1/namespaces/default/events", &Value::Null);
    let mut figures = arrivals::measure(sandbox, command, options);
    figures["events_meanwhile"] =
        json!(count_events(sandbox, "NodeEnding") + count_events(sandbox, "CapacityBlockEnding"));
    figures
}

fn count_events(sandbox: &Sandbox, reason: &str) -> usize {
    sandbox.api.list(&format!("/api/v1/events?fieldSelector=reason={reason}")).len()
}
