//! The controller's processes. Each has its own tasks, so it can be paused or killed as a whole.

use std::{
    future::poll_fn,
    ops::Range,
    pin::pin,
    sync::{Arc, atomic::AtomicU64},
    task::Poll,
    time::Duration,
};

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use parking_lot::Mutex;
use tokio::{
    task::LocalSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span};

use crate::{
    invariants, network,
    rights::{Policy, Role},
    run::Sim,
    world::{World, faults::Fault, sites::Site},
};

pub const MAIN_LEASE: &str = "cloud-controller-manager";
pub const LABELER_LEASE: &str = "aws-ccm-topology";
/// The flags for every controller there is.
pub const ALL_CONTROLLERS: [&str; 4] = [
    "--controllers=*,nodeipam,tagging,pod-info",
    "--allocate-node-cidrs",
    "--cluster-cidr=10.244.0.0/16",
    "--tags=team=ml",
];
/// The line of the cloud config that gives each new NLB a security group.
pub const MANAGED_GROUPS: &str = "NLBSecurityGroupMode = Managed\n";
/// The only errors with which a process may end. Each makes way for another replica.
const ORDERLY_EXITS: [&str; 2] = ["lost the Lease", "cannot follow Nodes"];
/// After a pause the task that keeps the Lease wakes this much later than the controllers, which is the worst order.
const LAST_TO_WAKE: Duration = Duration::from_millis(300);
/// A process that runs this often while the clock stands still would keep a real CPU busy.
const MAX_POLLS_AT_ONE_INSTANT: u32 = 20_000;

/// One Deployment of aws-ccm.
#[derive(Clone)]
pub struct Install {
    pub name: &'static str,
    pub flags: Vec<String>,
    /// Its cloud config after the region, the VPC and the cluster's ID.
    pub more_config: String,
    /// The Lease that its flags lead to.
    pub lease: &'static str,
    pub role: Role,
    pub policy: Policy,
}

impl Install {
    /// Every controller, under the shipped role and policies.
    pub fn full() -> Self {
        Self {
            name: "main",
            flags: ALL_CONTROLLERS.map(String::from).into(),
            more_config: String::new(),
            lease: MAIN_LEASE,
            role: Role::of_full_install(),
            policy: Policy::of_all_controllers(),
        }
    }

    /// The controllers that run with no setting.
    pub fn default_controllers() -> Self {
        Self { flags: Vec::new(), ..Self::full() }
    }

    /// The overlay `health-and-topology`.
    pub fn labeler() -> Self {
        let flags = vec!["--controllers=node-topology,node-health".into()];
        Self { name: "labeler", flags, lease: LABELER_LEASE, role: Role::of_labeler(), ..Self::full() }
    }

    pub fn with_flags(mut self, flags: &[impl ToString]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn with_sites(mut self, sites: &[Site]) -> Self {
        self.more_config.extend(sites.iter().map(|site| site.section()));
        self
    }
}

/// One run of the program, from its start to its exit.
pub struct Process {
    /// The name of its replica, which its successor has too.
    pub replica: String,
    pub hostname: String,
    pub install: Install,
    /// Cancelled when it is dead. It then sends nothing more.
    pub killed: CancellationToken,
    /// The version up to which it has been told of all Nodes.
    pub nodes_version: AtomicU64,
    terminated: CancellationToken,
    pause: Mutex<Option<Range<Instant>>>,
}

/// The replicas of one install. They are started again whenever they exit, until the deployment is removed.
pub struct Deployment {
    name: &'static str,
    is_removed: CancellationToken,
}

impl Sim {
    pub fn deploy(&self, install: &Install, replicas: usize) -> Deployment {
        let is_removed = CancellationToken::new();
        for number in 1..=replicas {
            let (sim, install, is_removed) = (self.clone(), install.clone(), is_removed.clone());
            let replica = format!("{}-{number}", install.name);
            tokio::task::spawn_local(async move {
                while !is_removed.is_cancelled() {
                    sim.failing_on_panic(sim.run_process(&replica, &install)).await;
                    let restart_delay = Duration::from_millis(sim.world().rng.u64(500..10_000));
                    sleep(restart_delay).await;
                }
            });
        }
        Deployment { name: install.name, is_removed }
    }

    /// Stops the deployment's processes with SIGTERM, and waits until they have exited.
    pub async fn remove(&self, deployment: Deployment) {
        deployment.is_removed.cancel();
        let is_running = |process: &&Arc<Process>| process.install.name == deployment.name;
        self.world().processes.iter().filter(is_running).for_each(|process| process.terminated.cancel());
        self.within(Duration::from_mins(1), "the exits", |world| {
            !world.processes.iter().any(|found| is_running(&found))
        })
        .await;
    }

    async fn run_process(&self, replica: &str, install: &Install) {
        let process = Arc::new(Process {
            replica: replica.into(),
            hostname: format!("{replica}.{}", self.world().trace.elapsed().as_secs()),
            install: install.clone(),
            killed: CancellationToken::new(),
            nodes_version: AtomicU64::default(),
            terminated: CancellationToken::new(),
            pause: Mutex::default(),
        });
        self.world().trace.step(format_args!("{} starts", process.hostname));
        self.world().processes.push(process.clone());
        let program = self.program(&process).instrument(error_span!("process", name = %process.hostname));
        let tasks = async { LocalSet::new().run_until(process.pausable(LAST_TO_WAKE, program)).await };
        let outcome = tokio::select! {
            biased;
            () = process.killed.cancelled() => Ok(()),
            outcome = process.pausable(Duration::ZERO, tasks) => outcome,
        };
        let mut world = self.world();
        if outcome.is_ok() && !process.killed.is_cancelled() {
            invariants::history::check_clean_stop(&mut world, &process);
        }
        process.killed.cancel();
        world.processes.retain(|other| !Arc::ptr_eq(other, &process));
        let error = outcome.err().map(|error| format!("{error:#}"));
        world.trace.step(format_args!("{} has ended: {}", process.hostname, error.as_deref().unwrap_or("no error")));
        if let Some(error) = error.filter(|error| !ORDERLY_EXITS.iter().any(|start| error.starts_with(start))) {
            world.fail(format!("{} has ended with: {error}", process.hostname));
        }
    }

    async fn program(&self, process: &Arc<Process>) -> anyhow::Result<()> {
        let config = tempfile::NamedTempFile::new()?;
        let global = "[Global]\nRegion = us-west-2\nVPC = vpc-1\nKubernetesClusterID = demo\n";
        std::fs::write(&config, format!("{global}{}", process.install.more_config))?;
        let mut args = vec!["aws-ccm".into(), format!("--cloud-config={}", config.path().display())];
        args.extend(process.install.flags.iter().cloned());
        args.extend(["--master=http://127.0.0.1:1", "--secure-port=0"].map(String::from));
        let keys = Credentials::new("dummy", "dummy", None, None, "the simulation");
        let outside = aws_ccm::Outside {
            hostname: process.hostname.clone(),
            api_server: network::api_server::clients(self, process),
            aws: aws_ccm::AwsAccess {
                http: network::aws::client(self, process),
                credentials: Some(SharedCredentialsProvider::new(keys)),
            },
        };
        aws_ccm::run_controllers_on(outside, args, process.terminated.clone()).await
    }
}

impl Process {
    /// Runs `tasks`, except during a pause and for the `delay` after it. Their timers and replies then wait, as those
    /// of a stopped process do.
    async fn pausable<T>(&self, delay: Duration, tasks: impl Future<Output = T>) -> T {
        let mut tasks = pin!(tasks);
        let mut end_of_pause = pin!(sleep(Duration::ZERO));
        let mut polls = (Instant::now(), 0);
        poll_fn(|context| {
            let now = Instant::now();
            let pause = self.pause.lock().as_ref().map(|pause| pause.start..pause.end + delay);
            if let Some(pause) = pause.filter(|pause| pause.contains(&now)) {
                end_of_pause.as_mut().reset(pause.end);
                let _ = end_of_pause.as_mut().poll(context);
                return Poll::Pending;
            }
            polls = (now, if polls.0 == now { polls.1 + 1 } else { 0 });
            assert!(polls.1 < MAX_POLLS_AT_ONE_INSTANT, "{} spins without waiting", self.hostname);
            tasks.as_mut().poll(context)
        })
        .await
    }
}

impl World {
    pub fn holds_lease(&self, process: &Process) -> bool {
        let lease = self.api.get("leases", "kube-system", process.install.lease);
        let holder = lease.and_then(|lease| lease["spec"]["holderIdentity"].as_str()?.split_once('_'));
        holder.is_some_and(|(hostname, _)| hostname == process.hostname)
    }

    /// The process that holds the main Lease.
    pub fn leader(&self) -> Option<Arc<Process>> {
        self.processes.iter().find(|process| process.install.lease == MAIN_LEASE && self.holds_lease(process)).cloned()
    }

    pub fn crash(&mut self, process: &Process) {
        self.trace.step(format_args!("FAULT {} is killed", process.hostname));
        self.count(Fault::Crash);
        process.killed.cancel();
    }

    pub fn roll_out(&mut self, process: &Process) {
        self.trace.step(format_args!("FAULT {} gets SIGTERM", process.hostname));
        self.count(Fault::Rollout);
        process.terminated.cancel();
    }

    /// It is no fault, and so is not counted.
    pub fn restart_every_process(&mut self) {
        self.trace.step("every process starts afresh");
        self.processes.iter().for_each(|process| process.terminated.cancel());
    }

    /// The pause begins with the next millisecond. No program could do anything about one that falls between its
    /// last look at the clock and its request.
    pub fn pause(&mut self, process: &Process, length: Duration) {
        self.trace.step(format_args!("FAULT {} is paused for {length:?}", process.hostname));
        self.count(Fault::Pause);
        self.excuse_the_history(length + Duration::from_mins(1));
        let start = Instant::now() + Duration::from_millis(1);
        let mut pause = process.pause.lock();
        if pause.as_ref().is_none_or(|earlier| earlier.end < start) {
            *pause = Some(start..start + length);
        }
    }
}
