//! A mixed fleet goes into service while EC2 throttles for a moment.

use std::{path::PathBuf, time::Duration};

use crate::{
    play, progress,
    sandbox::{
        Sandbox,
        ec2::{
            Instance, THROTTLED, TOPOLOGY,
            health::{Bought, from_now},
        },
        in_parallel,
        node::{BLOCKED, LAYER, Node},
        pod::Pod,
        stdout_of, wait,
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// Keep running afterwards, until Ctrl-C
    #[arg(long)]
    stay: bool,
    /// The number of GPU Nodes
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(40..))]
    gpu_nodes: u16,
    /// Write the fleet's picture to this file
    #[arg(long)]
    svg: Option<PathBuf>,
}

/// The periods are short, so that there is soon something to see.
pub const FLAGS: [&str; 4] =
    ["--leader-elect", "--controllers=*,pod-info", "--health-poll-period=2s", "--topology-denied-ttl=10s"];
const FIT: [&str; 5] = ["topology", "--fit", "6", "--type", "p5.48xlarge"];

/// The job on the first stretch of busy Nodes, of which the second falls sick.
const TRAINING_JOB: &str = "llm-pretrain";

/// Switches of uneven size, in turn.
const SWITCH_SIZES: [usize; 6] = [7, 4, 3, 8, 6, 9];

/// 20 characters, as EC2's are.
fn random_id(prefix: &str, kind: u64, index: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(kind << 32 | index as u64);
    format!("{prefix}-{:x}{:016x}", rng.u8(..16), rng.u64(..))
}

/// The first 55 in 100 are p5 in one zone. The others are in a second: p6-b200, and last UltraServers of nine.
fn launch_gpus(sandbox: &Sandbox, count: usize) -> Vec<Instance> {
    let fan_out = if count > 200 { 8 } else { 2 };
    let in_servers = (count / 4) / 9 * 9;
    let switches =
        SWITCH_SIZES.into_iter().cycle().enumerate().flat_map(|(switch, size)| std::iter::repeat_n(switch, size));
    let mut gpus = Vec::new();
    for (number, switch) in switches.take(count).enumerate() {
        let server = number.checked_sub(count - in_servers).map(|offset| offset / 9);
        let (kind, zone, first_layer, switch) = match server {
            _ if number < count * 55 / 100 => ("p5.48xlarge", "us-west-2a", 1, switch),
            None => ("p6-b200.48xlarge", "us-west-2b", 5, switch),
            Some(server) => ("p6e-gb200.36xlarge", "us-west-2b", 9, server / 2),
        };
        let path = [switch / fan_out / fan_out, switch / fan_out, switch, switch * 2 + number % 2];
        let depth = if kind.starts_with("p6-") { 4 } else { 3 };
        gpus.push(sandbox.ec2.launch_with(kind, |instance| {
            instance.zone = zone.into();
            instance.layers =
                (first_layer..).zip(path).take(depth).map(|(layer, index)| random_id("nn", layer, index)).collect();
        }));
    }
    for server in gpus[count - in_servers..].chunks(9) {
        sandbox.ec2.reserve(server, Bought::UltraServer, from_now(Duration::from_hours(14 * 24 + 1)));
    }
    gpus
}

pub fn run(options: &Options) {
    println!("Starting etcd, kube-apiserver and a simulated EC2, all on loopback.");
    let mut sandbox = Sandbox::default();
    sandbox.plane.grant_shipped_rights();
    if options.stay {
        sandbox.plane.start_scheduler();
    }
    let gpus = launch_gpus(&sandbox, options.gpu_nodes.into());
    let plain: Vec<_> = (0..6).map(|_| sandbox.ec2.launch("m5.large")).collect();
    in_parallel(&[&gpus[..], &plain].concat(), |instance| drop(sandbox.register(Node::of(instance))));
    let in_service =
        |fleet: &[Instance]| fleet.iter().filter(|instance| sandbox.release(&instance.dns).is_some()).count();
    let follow = |label, fleet: &[Instance]| {
        let bar = progress(label, fleet.len());
        wait::within(600, label, || {
            bar.set_position(in_service(fleet) as u64);
            bar.position() == fleet.len() as u64
        });
        bar.finish();
    };
    let show = |args: &[&str]| {
        println!("\n$ aws-ccm {}", args.join(" "));
        let mut command = sandbox.command();
        command.envs(["TERM", "NO_COLOR"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        assert!(command.args(args).status().unwrap().success());
    };

    println!(
        "{} GPU Nodes and {} m5 Nodes have joined, and EC2 is throttling topology calls.",
        gpus.len(),
        plain.len()
    );
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    let controller = sandbox.start(&FLAGS);
    follow("m5 Nodes", &plain);
    sandbox.reported(&gpus[0].dns, BLOCKED, "True Throttled");
    println!("In service: {} m5 Nodes, {} GPU Nodes. A waiting Node says why:", in_service(&plain), in_service(&gpus));
    show(&["explain", gpus[0].dns.split('.').next().unwrap()]);

    println!("\nEC2 recovers.");
    sandbox.ec2.heal();
    follow("GPU Nodes", &gpus);
    assert!(gpus.iter().all(|gpu| sandbox.released(&gpu.dns).layers() == gpu.layers));
    println!("Every GPU Node had its layers by the time it lost its taint:\n");
    if gpus.len() <= 100 {
        let layers = [1, 3].map(|n| format!(",LAYER-{n}:.metadata.labels.{}{n}", LAYER.replace('.', "\\."))).concat();
        let columns = format!(
            "custom-columns=NAME:.metadata.name,TYPE:.metadata.labels.node\\.kubernetes\\.io/instance-type{layers}"
        );
        print!("{}", sandbox.plane.kubectl(&["get", "nodes", "--sort-by=.spec.providerID", "-o", &columns]));
    }

    println!("\nSome jobs start, and a Node is cordoned.");
    occupy(&sandbox, &gpus);
    println!("EC2 finds a fault in one Node's GPUs, and schedules another's retirement.");
    sandbox.ec2.impair(&gpus[9], "performance-status");
    sandbox.ec2.schedule(&gpus[12], "instance-retirement", Duration::from_hours(5 * 24 + 1));
    sandbox.node_until(&gpus[9].dns, "the taint", |node| node.has_taint("aws-ccm.k8s.aws/impaired"));
    sandbox.node_until(&gpus[12].dns, "the date", |node| node.label("aws-ccm.k8s.aws/available-until").is_some());
    show(&["explain", &gpus[9].id, &gpus[12].id]);
    if let Some(path) = &options.svg {
        std::fs::write(path, stdout_of(sandbox.command().args(["topology", "-o", "svg"]))).unwrap();
    }
    show(&FIT);
    show(&["topology"]);
    println!("\nThe sick Node still runs a job, whose pod has been warned:");
    println!("{}", sandbox.event(&format!("{TRAINING_JOB}-1"), "Warning NodeImpaired"));
    show(&["at-risk", "--within", "7d"]);
    if options.stay {
        play::serve(&sandbox, &controller);
    }
}

/// Jobs take whole stretches of the fleet and leave the first switch free.
fn occupy(sandbox: &Sandbox, gpus: &[Instance]) {
    let mut rng = fastrand::Rng::with_seed(4);
    let stretches = gpus[8..].chunks((gpus.len() / 60).max(3));
    let mut pods = Vec::new();
    for (number, stretch) in stretches.filter(|_| rng.u8(..5) < 3).enumerate() {
        let job = if number == 0 { TRAINING_JOB.into() } else { format!("job-{number}") };
        for (rank, gpu) in stretch.iter().enumerate() {
            let pod = Pod::on(&gpu.dns, &format!("{job}-{rank}")).owned_by("Job", &job);
            pods.push(pod.with_gpus(if pods.len() % 7 == 3 { 2 } else { 8 }));
        }
    }
    in_parallel(&pods, |pod| sandbox.run(pod.clone()));
    sandbox.patch(&gpus[7].dns, serde_json::json!({ "spec": { "unschedulable": true } }));
}
