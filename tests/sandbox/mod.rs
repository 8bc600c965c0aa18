//! A cluster without a cluster: a real control plane, simulated kubelets and a simulated EC2, all on loopback.
//! The tests, the demo and the benchmark share it. It reports trouble by panicking.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod api;
pub mod control_plane;
pub mod ec2;
pub mod forward_proxy;
pub mod history;
pub mod interposer;
pub mod memory_api;
pub mod node;
pub mod pki;
pub mod pod;
pub mod process;
pub mod proxy;
pub mod tools;
pub mod wait;

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::{Command, Output},
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use self::{
    api::Api,
    control_plane::ControlPlane,
    ec2::{Ec2, Instance, REGION},
    history::History,
    node::Node,
    pod::Pod,
    process::Process,
};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub struct Sandbox {
    pub ec2: Ec2,
    pub history: History,
    pub api: Api,
    /// The controller under test. By default, the one that was built with this program.
    pub binary: PathBuf,
    pub plane: ControlPlane,
}

/// A running controller, which shows its log if a test fails.
pub struct Ccm(Process);

impl Deref for Ccm {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Ccm {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}

impl Drop for Ccm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the controller's log ({:?}) ---\n{}", self.0.exit_status(), self.0.tail());
        }
    }
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{:?} failed:\n{stdout}{stderr}", command.get_args());
    stdout
}

/// Calls `each` on eight threads.
pub fn in_parallel<T: Sync>(items: &[T], each: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for chunk in items.chunks(items.len().div_ceil(8).max(1)) {
            scope.spawn(|| chunk.iter().for_each(&each));
        }
    });
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::on(ControlPlane::start(false))
    }
}

impl Sandbox {
    pub fn on(plane: ControlPlane) -> Self {
        let binary = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("aws-ccm");
        Self { ec2: Ec2::start(), history: History::start(&plane.api), api: plane.api.clone(), binary, plane }
    }

    /// The binary in an environment that leads nowhere but to the simulator.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", self.plane.scratch.path()).env("KUBECONFIG", &self.plane.kubeconfig).envs([
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_ENDPOINT_URL", &self.ec2.url),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.ec2.url),
        ]);
        command
    }

    /// The flag for a cloud config with these further lines in `[Global]`.
    pub fn config(&self, extra: &str) -> String {
        self.raw_config(format!(
            "[Global]\nRegion = {REGION}\nVPC = vpc-1\nSubnetID = subnet-1\nKubernetesClusterID = demo\n{extra}\n\
             [ServiceOverride \"1\"]\nService = EC2\nRegion = {REGION}\nURL = {}\nSigningRegion = {REGION}\n",
            self.ec2.url
        ))
    }

    pub fn raw_config(&self, text: impl AsRef<[u8]>) -> String {
        format!("--cloud-config={}", self.plane.scratch.write("cloud.conf", text))
    }

    /// The controller as the user `ccm`, with neither Lease nor server. Later flags override these.
    pub fn controller(&self, flags: &[&str]) -> Command {
        let mut command = self.command();
        command.args(["--cloud-provider=aws", "--leader-elect=false", "--bind-address=127.0.0.1", "--secure-port=0"]);
        command
            .args([&self.config(""), "--kubeconfig", &self.plane.kubeconfig_for(self.plane.port, "ccm")])
            .args(flags);
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Ccm {
        Ccm(Process::spawn(command, &self.plane.scratch))
    }

    pub fn start(&self, flags: &[&str]) -> Ccm {
        self.spawn(&mut self.controller(flags))
    }

    /// Returns its name.
    #[track_caller]
    pub fn register(&self, node: Node) -> String {
        self.api.must("POST", "/api/v1/nodes", &node.0);
        node.name()
    }

    /// Launches an instance, and registers its Node under the instance's DNS name.
    pub fn join(&self, kind: &str) -> Instance {
        let instance = self.ec2.launch(kind);
        self.register(Node::of(&instance));
        instance
    }

    pub fn find(&self, name: &str) -> Option<Node> {
        self.api.get(&format!("/api/v1/nodes/{name}")).map(Node)
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        self.find(name).expect("the Node to exist")
    }

    pub fn patch(&self, name: &str, patch: Value) {
        self.api.must("PATCH", &format!("/api/v1/nodes/{name}"), &patch);
    }

    pub fn delete(&self, name: &str) {
        self.api.must("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
    }

    /// The kubelet reports that it is Ready, or falls silent.
    pub fn set_ready(&self, name: &str, ready: bool) {
        self.set_ready_status(name, if ready { "True" } else { "Unknown" });
    }

    pub fn set_ready_status(&self, name: &str, status: &str) {
        let patch = json!({ "status": { "conditions": [node::ready_condition(status)] } });
        self.api.must("PATCH", &format!("/api/v1/nodes/{name}/status"), &patch);
    }

    #[track_caller]
    pub fn run(&self, pod: Pod) {
        let namespace = pod.0["metadata"]["namespace"].as_str().unwrap_or("default");
        self.api.must("POST", &format!("/api/v1/namespaces/{namespace}/pods"), &pod.0);
    }

    /// Runs a pod with this many GPUs on the Node.
    pub fn occupy(&self, name: &str, gpus: u32) {
        self.run(Pod::on(name, &format!("job-{:x}", fastrand::u64(..))).with_gpus(gpus));
    }

    /// The first version of the Node that a scheduler could have used, if there has been one.
    pub fn release(&self, name: &str) -> Option<Arc<Node>> {
        self.history.read().releases.get(name).map(|version| version.node.clone())
    }

    #[track_caller]
    pub fn released(&self, name: &str) -> Arc<Node> {
        wait::some(&format!("{name} to lose its taint"), || self.release(name))
    }

    /// Waits for the Node to be in some state, and returns it.
    #[track_caller]
    pub fn node_until(&self, name: &str, what: &str, reached: impl Fn(&Node) -> bool) -> Node {
        wait::some(what, || Some(self.node(name)).filter(&reached))
    }

    /// Waits for a condition to have this status and reason, and returns it with its message.
    #[track_caller]
    pub fn reported(&self, name: &str, kind: &str, status_and_reason: &str) -> String {
        let what = format!("{kind} to be {status_and_reason}");
        self.node_until(name, &what, |node| node.condition(kind).starts_with(status_and_reason)).condition(kind)
    }

    /// Each as `Type Reason: message`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let events = self.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={name}"));
        let text = |event: &Value, key: &str| event[key].as_str().unwrap().to_owned();
        events
            .iter()
            .map(|event| format!("{} {}: {}", text(event, "type"), text(event, "reason"), text(event, "message")))
            .collect()
    }

    #[track_caller]
    pub fn event(&self, name: &str, type_and_reason: &str) -> String {
        wait::some(type_and_reason, || self.events(name).into_iter().find(|event| event.starts_with(type_and_reason)))
    }

    /// Shows that a controller is at work, by seeing an ordinary Node through.
    #[track_caller]
    pub fn see_one_through(&self) {
        self.released(&self.join("t3.small").dns);
    }
}
