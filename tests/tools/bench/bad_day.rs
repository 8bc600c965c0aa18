//! New Nodes arrive while the instances of a large block are terminated, and many load balancers follow both.

use std::{collections::BTreeSet, process::Command, thread, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Options,
    arrivals::{self, TARGET_LABEL},
    balancers, seconds,
};
use crate::sandbox::{Sandbox, ec2::Instance, in_parallel, process::free_port, wait};

/// How many Nodes of the block are targets. With the arrivals, more would pass a load balancer's quota.
const TARGETS_IN_BLOCK: usize = 400;

pub fn measure(sandbox: &Sandbox, command: &mut Command, fleet: &[Instance], options: &Options) -> Value {
    let port = free_port();
    let ending = &fleet[..options.ending_block];
    let targets = Vec::from_iter(ending.iter().step_by(ending.len().div_ceil(TARGETS_IN_BLOCK)));
    let label = json!({ "metadata": { "labels": { TARGET_LABEL: port.to_string() } } });
    in_parallel(&targets, |target| sandbox.patch(&target.dns, label.clone()));
    balancers::lay_out_account(sandbox, options);
    let controller = sandbox.spawn(command.arg(format!("--secure-port={port}")));
    balancers::serve(sandbox, options.following, &format!("{TARGET_LABEL}={port}"));
    await_pools(sandbox, |pool| pool.len() == targets.len());
    sandbox.ec2.cloud().elb.enforce_buckets();

    let began = Instant::now();
    let mut figures = thread::scope(|scope| {
        scope.spawn(|| terminate(sandbox, ending, arrivals::INTERVAL * options.arrivals.try_into().unwrap()));
        arrivals::measure_beside(sandbox, &controller, port, options)
    });
    wait::within(600, "the block's Nodes to go", || {
        thread::sleep(Duration::from_secs(1));
        sandbox.api.list("/api/v1/nodes?labelSelector=aws-ccm.k8s.aws/available-until&limit=1").is_empty()
    });
    figures["seconds_until_the_nodes_are_gone"] = json!(seconds(began.elapsed()));
    await_pools(sandbox, |pool| {
        pool.len() == options.arrivals && targets.iter().all(|target| !pool.contains(&target.id))
    });
    figures["seconds_until_the_pools_have_followed"] = json!(seconds(began.elapsed()));
    figures
}

/// Ends the instances evenly over that time. Each Node stops being Ready as its instance ends.
fn terminate(sandbox: &Sandbox, instances: &[Instance], within: Duration) {
    let began = Instant::now();
    let numbered = Vec::from_iter(instances.iter().enumerate());
    // Each thread takes every eighth instance, so that a slow write delays few others.
    in_parallel(&Vec::from_iter(0..8), |&first| {
        for &(number, instance) in numbered.iter().skip(first).step_by(8) {
            thread::sleep(within.mul_f64(number as f64 / instances.len() as f64).saturating_sub(began.elapsed()));
            sandbox.ec2.edit(instance, |instance| instance.state = "terminated");
            sandbox.set_ready(&instance.dns, false);
        }
    });
}

fn await_pools(sandbox: &Sandbox, is_right: impl Fn(&BTreeSet<String>) -> bool) {
    wait::within(3600, "every pool to have its targets", || {
        thread::sleep(Duration::from_secs(1));
        let aws = &sandbox.ec2.cloud().elb.now;
        let of_classics = aws.classics.values().map(|classic| &classic.instances);
        of_classics.chain(aws.target_groups.values().map(|group| &group.targets)).all(&is_right)
    });
}
