//! What the kubelets and kube-controller-manager write about a Node.
//!
//! A kubelet registers its Node, reports `False` while it boots, and then `True` every five minutes. Once it has been
//! silent for 40 seconds, kube-controller-manager sets the Ready condition to `Unknown`.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{World, faults::Fault, machines::MachineId};

const BOOT_TIME: Duration = Duration::from_secs(12);
const HEARTBEAT_PERIOD: Duration = Duration::from_mins(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);

/// One machine's kubelet.
pub struct Kubelet {
    /// The UID of the Node that it has registered.
    pub node_uid: Option<String>,
    /// The resourceVersion that the Node had when it was registered.
    pub first_node_version: u64,
    pub is_running: bool,
    /// True if it reports `False` for good, as with a broken container runtime.
    pub is_broken: bool,
    /// When it began to run, or fell silent.
    pub since: Instant,
    /// The status of the Ready condition, and when that was written.
    reported: Option<(&'static str, Instant)>,
}

impl Kubelet {
    pub fn start() -> Self {
        Self {
            node_uid: None,
            first_node_version: 0,
            is_running: true,
            is_broken: false,
            since: Instant::now(),
            reported: None,
        }
    }

    /// Whether the Ready condition has its final status.
    pub(super) fn is_at_rest(&self) -> bool {
        let status = self.reported.map(|(status, _)| status);
        let final_status = if self.is_broken { "False" } else { "True" };
        if self.is_running { status == Some(final_status) } else { status.is_none_or(|status| status == "Unknown") }
    }

    /// The status to write now, if a write is due.
    fn due_report(&self) -> Option<&'static str> {
        let status = match (self.is_running, self.since.elapsed()) {
            (true, time) if time < BOOT_TIME || self.is_broken => "False",
            (true, _) => "True",
            (false, time) if time >= SILENCE_LIMIT && self.node_uid.is_some() => "Unknown",
            (false, _) => return None,
        };
        let is_due = |(reported, at): (&str, Instant)| {
            reported != status || (self.is_running && at.elapsed() >= HEARTBEAT_PERIOD)
        };
        self.reported.is_none_or(is_due).then_some(status)
    }
}

impl World {
    pub fn boot_kubelet(&mut self, id: MachineId) {
        self.set_kubelet_running(id, true);
    }

    pub fn silence_kubelet(&mut self, id: MachineId) {
        self.set_kubelet_running(id, false);
    }

    fn set_kubelet_running(&mut self, id: MachineId, is_running: bool) {
        let machine = &mut self.machines[id];
        if machine.kubelet.is_running != is_running {
            self.trace.step(format_args!(
                "the kubelet of {} {}",
                machine.name(),
                if is_running { "boots" } else { "falls silent" }
            ));
            machine.kubelet.is_running = is_running;
            machine.kubelet.since = Instant::now();
        }
    }

    pub(super) fn run_kubelets(&mut self) {
        if self.is_under(Fault::ApiRestart) {
            return;
        }
        for id in 0..self.machines.len() {
            if let Some(status) = self.machines[id].kubelet.due_report() {
                self.report(id, status);
            }
        }
    }

    fn report(&mut self, id: MachineId, status: &'static str) {
        let now = format!("{:.0}", aws_ccm::clock::wall());
        let previous = self.machines[id].kubelet.reported.replace((status, Instant::now()));
        let mut ready = json!({ "type": "Ready", "status": status });
        if status != "Unknown" {
            ready["lastHeartbeatTime"] = json!(now);
        }
        if previous.is_none_or(|(previous, _)| previous != status) {
            ready["lastTransitionTime"] = json!(now);
            self.trace.step(format_args!("{} has Ready={status}", self.machines[id].name()));
        }
        if previous.is_none() {
            let mut node = self.machines[id].registration.0.clone();
            node["status"]["conditions"] = json!([ready]);
            let node = self.kubectl("POST", "/api/v1/nodes", node).unwrap();
            self.machines[id].kubelet.node_uid = node["metadata"]["uid"].as_str().map(String::from);
            self.machines[id].kubelet.first_node_version = self.api.version();
            self.start_first_pods(id);
        } else if let Some(node) = self.find_node(id) {
            let path = format!("/api/v1/nodes/{}/status", node.name());
            self.kubectl("PATCH", &path, json!({ "status": { "conditions": [ready] } })).unwrap();
        }
    }
}
