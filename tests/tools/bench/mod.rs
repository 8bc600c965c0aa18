//! A scale-up, timed. `docs/reference/performance.md` has the method.

mod arrivals;
mod bad_day;
mod balancers;
mod failover;
mod large_fleet;
mod pods;

use std::{path::PathBuf, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    progress,
    sandbox::{
        Ccm, Sandbox,
        ec2::{
            Bucket, Ec2, Instance, PARTNER, PARTNER_SITE, REGION, THROTTLED, TOPOLOGY,
            health::{BLOCK_STATUS, Bought, CHECKS, from_now},
        },
        in_parallel,
        node::Node,
        process::free_port,
        wait,
    },
};

#[derive(clap::Args)]
pub struct Options {
    /// How many Nodes wait when the controller starts
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// Any controller that takes the Go CCM's flags [default: this build's aws-ccm]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// The topology quota: its burst, then its calls a second
    #[arg(long, num_args = 2, default_values_t = [1.0, 1.0])]
    quota: Vec<f64>,
    /// The calls a second that another client takes from that quota
    #[arg(long, default_value_t = 0.0)]
    rival: f64,
    /// How many topologies EC2 puts on a page when asked by ID
    #[arg(long, default_value_t = 100)]
    page: usize,
    /// How many other p5 instances the account has
    #[arg(long, default_value_t = 0)]
    strangers: usize,
    /// How many images each Node lists
    #[arg(long, default_value_t = 30)]
    images: usize,
    /// Give every interface of a p5 an address, and not only the first
    #[arg(long)]
    all_addresses: bool,
    /// Afterwards, restart the controller, and have this many more p5 Nodes join at 20 a second
    #[arg(long, default_value_t = 0)]
    arrivals: usize,
    /// After the arrivals, have as many arrive again while the Capacity Blocks of this many Nodes end
    #[arg(long, default_value_t = 0, requires = "arrivals")]
    ending_block: usize,
    /// Then have as many arrive once more, while those Nodes go and this many load balancers follow
    #[arg(long, default_value_t = 0, requires = "ending_block")]
    following: usize,
    /// Afterwards, stop and kill leaders that have a standby
    #[arg(long)]
    failover: bool,
    /// Use the simulation's API server, and afterwards count the routine checks. No other phase runs
    #[arg(long)]
    in_memory: bool,
    /// Afterwards, compare the controller's memory without pods and beside this many
    #[arg(long, default_value_t = 0)]
    pods: usize,
    /// Afterwards, create this many Services of type LoadBalancer, half of each kind, and have one more Node join
    #[arg(long, default_value_t = 0)]
    services: usize,
    /// How many rules of other owners the VPC has while those Services are served
    #[arg(long, default_value_t = 6000)]
    unrelated_rules: usize,
    /// Afterwards, replace the whole fleet this many times
    #[arg(long, default_value_t = 0)]
    churn: usize,
    /// Afterwards, restart the API server so that the controller lists all Nodes again
    #[arg(long)]
    relist: bool,
    /// Impair one Node in a hundred, put all in Capacity Blocks, and count the calls of a health poll
    #[arg(long)]
    health: bool,
    /// Put half of the Nodes in a second account
    #[arg(long)]
    two_sites: bool,
    /// More flags for the controller
    #[arg(last = true)]
    flags: Vec<String>,
}

pub fn run(options: &Options) {
    let mut sandbox = Sandbox::default();
    if let Some(binary) = &options.binary {
        sandbox.binary = std::path::absolute(binary).unwrap();
    }
    let sandbox = &sandbox;
    if options.in_memory {
        return println!("{}", large_fleet::measure(sandbox, options));
    }
    sandbox.plane.grant_shipped_rights();
    let port = if options.relist { free_port() } else { sandbox.plane.port };
    let server = options.relist.then(|| sandbox.plane.api_server(port));
    for _ in 0..options.strangers {
        sandbox.ec2.launch_with("p5.48xlarge", |instance| instance.tags.clear());
    }
    let mut sites = vec![sandbox.ec2.clone()];
    if options.two_sites {
        sites.push(sandbox.ec2.add_site(Some(PARTNER), REGION, "usw2-az4"));
    }
    let mut fleet = join_fleet(sandbox, &sites, options);
    sites.iter().for_each(|site| set_pace(site, options));
    let mut command =
        sandbox.controller(&["--controllers=*,-route", "--kubeconfig", &sandbox.plane.kubeconfig_for(port, "ccm")]);
    if options.two_sites {
        command.arg(sandbox.config(PARTNER_SITE));
    }
    if options.health {
        make_eventful(sandbox, &fleet);
        command.arg("--health-poll-period=5s");
    }
    let started = Instant::now();
    let mut controller = sandbox.spawn(command.args(&options.flags));
    await_fleet(sandbox, &mut controller, &fleet);
    let took = started.elapsed();
    let cpu_ms_per_node = cpu_ms_per_node(&controller, options.nodes);
    let calls: Vec<_> = sites.iter().flat_map(|site| site.cloud().calls.clone()).collect();
    let mut figures = json!({
        "nodes": options.nodes,
        "seconds": seconds(took),
        "wrong_at_release":
            fleet.iter().filter(|instance| sandbox.released(&instance.dns).layers() != instance.layers).count(),
        "ec2_calls": calls.len(),
        "topology_calls": calls.iter().filter(|call| call.action == TOPOLOGY).count(),
        "throttled": calls.iter().filter(|call| call.outcome == THROTTLED).count(),
        "node_requests": sandbox.plane.requests().iter().filter(|request| request.resource == "nodes").count(),
        "cpu_ms_per_node": cpu_ms_per_node,
        "peak_mib": peak_mib(&controller),
        "single_node_ms": single_node_ms(sandbox),
    });

    if options.health {
        figures["calls_for_one_poll"] = calls_for_one_poll(sandbox).into();
    }
    if let Some(server) = server {
        let lists = || {
            sandbox
                .plane
                .requests()
                .iter()
                .filter(|request| request.verb == "list" && request.resource == "nodes")
                .count()
        };
        let before = lists();
        drop(server);
        sandbox.set_ready(&fleet[0].dns, true);
        let _server = sandbox.plane.api_server(port);
        sandbox.see_one_through();
        assert!(lists() > before, "the controller did not list again");
        figures["peak_mib_after_relist"] = peak_mib(&controller);
    } else if options.churn > 0 {
        let replace = |_| {
            in_parallel(&fleet, |instance| sandbox.delete(&instance.dns));
            fleet = join_fleet(sandbox, &sites, options);
            await_fleet(sandbox, &mut controller, &fleet);
            peak_mib(&controller)
        };
        figures["peak_mib_after_each_churn"] = (0..options.churn).map(replace).collect();
    }
    drop(controller);
    if options.arrivals > 0 {
        figures["arrivals"] = arrivals::measure(sandbox, &mut command, options);
    }
    if options.ending_block > 0 {
        figures["arrivals_while_a_block_ends"] = pods::measure_block_end(sandbox, &mut command, &fleet, options);
    }
    if options.following > 0 {
        figures["arrivals_while_a_block_goes"] = bad_day::measure(sandbox, &mut command, &fleet, options);
    }
    if options.failover {
        figures["failover"] = failover::measure(sandbox, options);
    }
    if options.pods > 0 {
        figures["pods"] = pods::measure_memory(sandbox, &mut command, &fleet, options);
    }
    if options.services > 0 {
        figures["load_balancers"] = balancers::measure(sandbox, options);
    }
    println!("{figures}");
}

/// Gives the site its latency, its page size and its topology quota.
fn set_pace(site: &Ec2, options: &Options) {
    let mut bucket = Bucket::new(options.quota[0], options.quota[1]);
    bucket.rival_per_second = options.rival;
    let mut cloud = site.cloud();
    cloud.latency = Duration::from_millis(100);
    cloud.quirks.topology_page = options.page;
    cloud.buckets.insert(TOPOLOGY.into(), bucket);
}

fn launch_p5(site: &Ec2, options: &Options) -> Instance {
    site.launch_with("p5.48xlarge", |gpu| gpu.grow_to_full_size(options.all_addresses))
}

/// To a hundredth.
fn seconds(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 100.0).round() / 100.0
}

/// From a Node's creation to its untaint.
fn wait_of(sandbox: &Sandbox, name: &str) -> Duration {
    sandbox.released(name);
    let history = sandbox.history.read();
    let joined = history.versions.iter().find(|version| version.node.0["metadata"]["name"] == name).unwrap().at;
    history.releases[name].at - joined
}

/// Three in four are p5.
fn launch_fleet(sites: &[Ec2], options: &Options) -> Vec<Instance> {
    let launch = |number: usize| {
        let site = &sites[number / 4 % sites.len()];
        if number % 4 == 3 { site.launch("m5.large") } else { launch_p5(site, options) }
    };
    (0..options.nodes).map(launch).collect()
}

fn join_fleet(sandbox: &Sandbox, sites: &[Ec2], options: &Options) -> Vec<Instance> {
    let fleet = launch_fleet(sites, options);
    let bar = progress("registering", fleet.len());
    in_parallel(&fleet, |instance| {
        sandbox.register(Node::of(instance).with_images(options.images));
        bar.inc(1);
    });
    bar.finish_and_clear();
    fleet
}

fn await_fleet(sandbox: &Sandbox, controller: &mut Ccm, fleet: &[Instance]) {
    let bar = progress("in service", fleet.len());
    let mut waiting = Vec::from_iter(fleet);
    wait::within(4 * 3600, "every Node to be in service", || {
        assert!(controller.exit_status().is_none(), "the controller exited");
        let history = sandbox.history.read();
        waiting.retain(|instance| !history.releases.contains_key(&instance.dns));
        bar.set_position((fleet.len() - waiting.len()) as u64);
        waiting.is_empty()
    });
    bar.finish_and_clear();
}

/// The median of seven, each joining when the quota has a token.
fn single_node_ms(sandbox: &Sandbox) -> u128 {
    let mut times = [(); 7].map(|()| {
        std::thread::sleep(Duration::from_millis(1500));
        wait_of(sandbox, &sandbox.join("p5.48xlarge").dns).as_millis()
    });
    times.sort_unstable();
    times[3]
}

/// The peak resident size so far. Null where there is no `/proc`.
fn peak_mib(controller: &Ccm) -> Value {
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap_or_default();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    json!(kib.map(|kib| (kib + 512) / 1024))
}

/// The user and system time so far. It is `None` where there is no `/proc`.
fn cpu_time(controller: &Ccm) -> Option<Duration> {
    /// Linux counts CPU time in these.
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", controller.id())).ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

fn cpu_ms_per_node(controller: &Ccm, nodes: usize) -> Option<f64> {
    Some(seconds(cpu_time(controller)?.mul_f64(1000.0 / nodes as f64)))
}

fn make_eventful(sandbox: &Sandbox, fleet: &[Instance]) {
    let week = Duration::from_hours(7 * 24);
    for block in fleet.chunks(64) {
        sandbox.ec2.reserve(block, Bought::UltraServer, from_now(week));
    }
    for instance in fleet.iter().step_by(100) {
        sandbox.ec2.impair(instance, CHECKS[0]);
        sandbox.ec2.schedule(instance, "instance-retirement", week / 2);
    }
}

/// All calls from one poll up to the next.
fn calls_for_one_poll(sandbox: &Sandbox) -> usize {
    let after_next_poll = || {
        let polls = sandbox.ec2.calls(BLOCK_STATUS).len();
        wait::until("a poll", || sandbox.ec2.calls(BLOCK_STATUS).len() > polls);
        std::thread::sleep(Duration::from_secs(2));
        sandbox.ec2.cloud().calls.len()
    };
    let before = after_next_poll();
    after_next_poll() - before
}
