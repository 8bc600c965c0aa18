//! A Node in full, as a kubelet registers it and as tests read it.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::ec2::Instance;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const LAYER: &str = "topology.k8s.aws/network-node-layer-";
pub const BLOCKED: &str = "CloudInitializationBlocked";

#[derive(Clone, Debug)]
pub struct Node(pub Value);

/// `True` or `False` is the kubelet's word. `Unknown` is what kube-controller-manager sets when there is none.
pub fn ready_condition(status: &str) -> Value {
    let now = format!("{:.0}", aws_ccm::clock::wall());
    json!({ "type": "Ready", "status": status, "lastHeartbeatTime": now })
}

fn texts(values: &Value, pick: impl Fn(&Value) -> String) -> Vec<String> {
    values.as_array().into_iter().flatten().map(pick).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Node {
    /// What a kubelet with `--cloud-provider=external` registers.
    pub fn of(instance: &Instance) -> Self {
        let mut resources = json!({ "cpu": "96", "memory": "512Gi", "pods": "110" });
        if instance.kind.starts_with(['p', 'g']) {
            resources["nvidia.com/gpu"] = json!("8");
        }
        let node = json!({
            "metadata": { "labels": { "kubernetes.io/os": "linux" } },
            "spec": { "providerID": instance.provider_id(), "taints": [] },
            "status": { "conditions": [ready_condition("True")], "capacity": resources, "allocatable": resources },
        });
        Self(node).named(&instance.dns).tainted(UNINITIALIZED)
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = json!(name);
        self.0["status"]["addresses"] = json!([{ "type": "Hostname", "address": name }]);
        self.labelled("kubernetes.io/hostname", name)
    }

    /// An empty one is none.
    pub fn with_provider_id(mut self, id: &str) -> Self {
        self.0["spec"]["providerID"] = json!(id);
        self
    }

    pub fn with_node_ip(mut self, ip: &str) -> Self {
        self.0["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"] = json!(ip);
        self
    }

    pub fn with_pod_cidrs(mut self, cidrs: &[&str]) -> Self {
        (self.0["spec"]["podCIDR"], self.0["spec"]["podCIDRs"]) = (json!(cidrs[0]), json!(cidrs));
        self
    }

    pub fn with_images(mut self, count: usize) -> Self {
        let image = |n: usize| {
            let names = [
                format!("registry.example/team/image-{n}@sha256:{n:064x}"),
                format!("registry.example/team/image-{n}:v{n}"),
            ];
            json!({ "names": names, "sizeBytes": 1_000_000_000 })
        };
        self.0["status"]["images"] = (0..count).map(image).collect();
        self
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn tainted(mut self, key: &str) -> Self {
        let mut taints = self.0["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({ "key": key, "value": "true", "effect": "NoSchedule" }));
        self.0["spec"]["taints"] = taints.into();
        self
    }

    /// As some other CCM left it.
    pub fn in_service(mut self) -> Self {
        self.0["spec"]["taints"].as_array_mut().unwrap().retain(|taint| taint["key"] != UNINITIALIZED);
        self
    }

    /// Its kubelet has fallen silent.
    pub fn not_ready(mut self) -> Self {
        self.0["status"]["conditions"] = json!([ready_condition("Unknown")]);
        self
    }

    /// Its kubelet reports that it is not Ready.
    pub fn starting(mut self) -> Self {
        self.0["status"]["conditions"] = json!([ready_condition("False")]);
        self
    }

    pub fn with_condition(mut self, kind: &str, status: &str, reason: &str) -> Self {
        let condition = json!({ "type": kind, "status": status, "reason": reason });
        self.0["status"]["conditions"].as_array_mut().unwrap().push(condition);
        self
    }

    pub fn name(&self) -> String {
        text(&self.0["metadata"]["name"])
    }

    pub fn provider_id(&self) -> String {
        text(&self.0["spec"]["providerID"])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn layers(&self) -> Vec<String> {
        (1..=8).filter_map(|number| self.label(&format!("{LAYER}{number}"))).map(Into::into).collect()
    }

    pub fn taints(&self) -> Vec<String> {
        texts(&self.0["spec"]["taints"], |taint| text(&taint["key"]))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints().iter().any(|taint| taint == key)
    }

    pub fn is_initialized(&self) -> bool {
        !self.has_taint(UNINITIALIZED)
    }

    /// Each as `Type=address`.
    pub fn addresses(&self) -> Vec<String> {
        texts(&self.0["status"]["addresses"], |address| {
            format!("{}={}", text(&address["type"]), text(&address["address"]))
        })
    }

    pub fn pod_cidrs(&self) -> Vec<String> {
        texts(&self.0["spec"]["podCIDRs"], text)
    }

    /// As `Status Reason: message`, or empty.
    pub fn condition(&self, kind: &str) -> String {
        self.find_condition(kind)
            .map(|found| format!("{} {}: {}", text(&found["status"]), text(&found["reason"]), text(&found["message"])))
            .unwrap_or_default()
    }

    /// The condition's `lastTransitionTime`.
    pub fn condition_since(&self, kind: &str) -> Option<Timestamp> {
        self.find_condition(kind)?["lastTransitionTime"].as_str()?.parse().ok()
    }

    fn find_condition(&self, kind: &str) -> Option<&Value> {
        self.0["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
    }
}
