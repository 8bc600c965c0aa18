//! The slim pod: where it runs, whose it is, and what it has asked for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    devices::Devices,
    ids::{NodeName, Uid},
    object::{Kind, ObjectRef},
};
use crate::text;

/// The parts of a pod's JSON that we read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: Uid,
    resource_version: String,
    labels: WorkloadLabels,
    annotations: NodeInfo,
    owner_references: Vec<Owner>,
}

/// The labels that name a pod's workload better than its owner does.
#[derive(Default, Deserialize)]
struct WorkloadLabels {
    #[serde(rename = "jobset.sigs.k8s.io/jobset-name")]
    job_set: Option<String>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/name")]
    leader_worker_set: Option<String>,
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<NodeName>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resource_claims: Vec<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Devices,
}

/// The annotations that tell a pod about its Node. In a merge patch, one that is `None` is removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    #[serde(rename = "aws-ccm.k8s.aws/path")]
    pub path: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/available-until")]
    pub available_until: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/faults")]
    pub faults: Option<String>,
}

/// What a person would call the thing that a pod belongs to, such as a Job or a Deployment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Pod {
    /// The field selector for pods that hold resources, or are waiting to.
    pub const ACTIVE: &str = "status.phase!=Succeeded,status.phase!=Failed";
    /// The label selector for pods that have asked for [`NodeInfo`].
    pub const ASKS_FOR_NODE_INFO: &str = "aws-ccm.k8s.aws/node-info=true";

    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn uid(&self) -> &Uid {
        &self.metadata.uid
    }

    pub fn has_claims(&self) -> bool {
        !self.spec.resource_claims.is_empty()
    }

    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    pub fn reference(&self) -> ObjectRef {
        let Metadata { namespace, name, uid, .. } = &self.metadata;
        ObjectRef {
            kind: Kind::Pod,
            namespace: Some(namespace.as_str().into()),
            name: name.as_str().into(),
            uid: uid.clone(),
        }
    }

    /// The Node that the pod is bound to, if it is.
    pub fn node(&self) -> Option<&NodeName> {
        self.spec.node_name.as_ref()
    }

    pub fn node_info(&self) -> &NodeInfo {
        &self.metadata.annotations
    }

    pub fn is_of_a_daemon_set(&self) -> bool {
        self.is_owned_by("DaemonSet")
    }

    /// Whether the pod is a DaemonSet's or a static one. Such a pod belongs to its Node, and keeps no Node busy.
    pub fn is_per_node(&self) -> bool {
        self.is_of_a_daemon_set() || self.is_owned_by("Node")
    }

    fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind == kind)
    }

    /// The pod's workload. It is read from the pod alone, so it takes no right to any other kind. A pod without an
    /// owner is a workload by itself.
    pub fn workload(&self) -> Workload {
        let Metadata { namespace, name, labels, owner_references: owners, .. } = &self.metadata;
        let owner = owners.iter().find(|owner| owner.controller).or(owners.first());
        let (kind, name) = if let Some(name) = &labels.job_set {
            ("JobSet", &**name)
        } else if let Some(name) = &labels.leader_worker_set {
            ("LeaderWorkerSet", &**name)
        } else if let Some(name) = owner.and_then(|owner| deployment_of(owner, labels)) {
            ("Deployment", name)
        } else {
            owner.map_or(("Pod", &**name), |owner| (&*owner.kind, &*owner.name))
        };
        Workload { namespace: namespace.clone(), kind: kind.into(), name: name.into() }
    }

    /// The devices that the pod asks for, as the scheduler counts them: init containers run one at a time, and sidecars
    /// among them keep running.
    pub fn requests(&self) -> Devices {
        let mut sidecars = Devices::default();
        let mut peak = Devices::default();
        for container in &self.spec.init_containers {
            let with_this = sidecars.plus(&container.resources.requests);
            peak = peak.zip_with(&with_this, u32::max);
            if container.restart_policy.as_deref() == Some("Always") {
                sidecars = with_this;
            }
        }
        let running =
            self.spec.containers.iter().fold(sidecars, |sum, container| sum.plus(&container.resources.requests));
        running.zip_with(&peak, u32::max)
    }
}

/// The Deployment behind a pod's owner, if there is one. A Deployment names each of its ReplicaSets after itself and
/// the hash of the pods' template.
fn deployment_of<'a>(owner: &'a Owner, labels: &WorkloadLabels) -> Option<&'a str> {
    let hash = labels.template_hash.as_deref().filter(|_| owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(hash)?.strip_suffix('-')
}

impl fmt::Display for NodeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [("path", &self.path), ("available-until", &self.available_until), ("faults", &self.faults)];
        f.write_str(&text::list(all.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?)))))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_workload_is_what_a_person_has_created() {
        let owned_by =
            |kind, name| json!([{ "kind": "ConfigMap" }, { "kind": kind, "name": name, "controller": true }]);
        for (owners, labels, expected) in [
            (json!([]), json!({}), "Pod ml/p"),
            (owned_by("PyTorchJob", "llm"), json!({}), "PyTorchJob ml/llm"),
            (owned_by("ReplicaSet", "web-5d9"), json!({ "pod-template-hash": "5d9" }), "Deployment ml/web"),
            (owned_by("ReplicaSet", "web-5d9"), json!({}), "ReplicaSet ml/web-5d9"),
            (owned_by("Job", "llm-workers-0"), json!({ "jobset.sigs.k8s.io/jobset-name": "llm" }), "JobSet ml/llm"),
            (
                owned_by("StatefulSet", "v-0"),
                json!({ "leaderworkerset.sigs.k8s.io/name": "v" }),
                "LeaderWorkerSet ml/v",
            ),
        ] {
            let metadata = json!({ "namespace": "ml", "name": "p", "labels": labels, "ownerReferences": owners });
            let pod = Pod::deserialize(json!({ "metadata": metadata })).unwrap();
            assert_eq!(pod.workload().to_string(), expected);
        }
    }
}
