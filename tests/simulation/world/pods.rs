//! Pods. Every Node has a DaemonSet's and a job's from its start. Those that ask about their Node come and go.

use serde_json::{Value, json};

use super::{World, machines::MachineId};

pub const NODE_INFO: &str = "aws-ccm.k8s.aws/node-info";
const PODS: &str = "/api/v1/namespaces/ml/pods";

impl World {
    pub(super) fn start_first_pods(&mut self, id: MachineId) {
        self.start_pod(id, &format!("agent-{id}"), "DaemonSet", json!({}));
        self.start_pod(id, &format!("job-{id}"), "Job", json!({}));
    }

    /// Starts a pod that asks about its Node, and returns its name.
    pub fn start_asking_pod(&mut self, id: MachineId) -> String {
        let name = format!("asker-{}", self.api.version());
        self.trace.step(format_args!("{name} starts on {}", self.machines[id].name()));
        self.start_pod(id, &name, "Job", json!({ NODE_INFO: "true" }));
        name
    }

    fn start_pod(&mut self, id: MachineId, name: &str, owner: &str, labels: Value) {
        let metadata = json!({ "name": name, "labels": labels, "ownerReferences": [{ "kind": owner, "name": "all" }] });
        let pod = json!({ "metadata": metadata, "spec": { "nodeName": self.machines[id].name() } });
        self.kubectl("POST", PODS, pod).unwrap();
    }

    pub fn asking_pods(&self) -> impl Iterator<Item = &Value> {
        let is_active = |pod: &&Value| pod["status"]["phase"] != "Succeeded";
        self.api.all("pods").map(|pod| &**pod).filter(|pod| asks(pod)).filter(is_active)
    }

    /// One of the pods that ask finishes, is deleted, or loses an annotation.
    pub fn disturb_an_asking_pod(&mut self) {
        let names: Vec<String> =
            self.asking_pods().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect();
        let Some(name) = self.rng.choice(names) else { return };
        let (method, subresource, body) = self.pick(&[
            ("PATCH", "/status", json!({ "status": { "phase": "Succeeded" } })),
            ("DELETE", "", Value::Null),
            ("PATCH", "", json!({ "metadata": { "annotations": { "aws-ccm.k8s.aws/path": null } } })),
        ]);
        self.trace.step(format_args!("somebody sends {method} for {name}: {body}"));
        self.kubectl(method, &format!("{PODS}/{name}{subresource}"), body).unwrap();
    }

    /// How many events with this reason the pod has.
    pub fn warnings_on(&self, pod: &str, reason: &str) -> usize {
        self.events(pod).iter().filter(|event| event.starts_with(&format!("Warning {reason}:"))).count()
    }
}

pub fn asks(pod: &Value) -> bool {
    pod["metadata"]["labels"][NODE_INFO] == "true"
}
