//! Reading pods. A cluster has too many to cache, so we list one Node's at a time, and follow only those that ask.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::Deserialize;

use super::{ApiError, Connection, Freshness, WatchSink};
use crate::{
    metrics::SyncSource,
    model::{
        ids::NodeName,
        object::ObjectRef,
        pod::{NodeInfo, Pod},
    },
    runtime::inbox::Inbox,
};

pub const PODS: &str = "/api/v1/pods";

/// The unfinished pods of one Node.
pub async fn pods_on(connection: &Connection, node: &NodeName) -> Result<Vec<Pod>, ApiError> {
    #[derive(Deserialize)]
    struct Pods {
        items: Option<Vec<Pod>>,
    }
    // Version 0 has the API server answer from its cache, which is indexed by Node. Otherwise an older server would
    // read every pod of the cluster from etcd.
    let query = url::form_urlencoded::Serializer::new(String::from("resourceVersion=0"))
        .append_pair("fieldSelector", &format!("spec.nodeName={node},{}", Pod::ACTIVE))
        .finish();
    let pods: Pods = connection.get(&format!("{PODS}?{query}")).await?;
    Ok(pods.items.unwrap_or_default())
}

/// A bound pod that has asked about its Node.
#[derive(Clone, PartialEq, Eq)]
pub struct AskingPod {
    pub node: NodeName,
    /// The annotations that it has now.
    pub info: NodeInfo,
}

/// The pods with the label `node-info=true`. The API server sends us no others.
#[derive(Default)]
pub struct PodCache {
    state: Mutex<State>,
    /// The inbox that gets each pod which may need other annotations.
    pub changed: Inbox<ObjectRef>,
    pub freshness: Freshness,
}

#[derive(Default)]
struct State {
    pods: BTreeMap<ObjectRef, AskingPod>,
    by_node: BTreeMap<NodeName, BTreeSet<ObjectRef>>,
    /// The pods that the listing under way has not shown yet.
    unlisted: BTreeSet<ObjectRef>,
}

impl State {
    fn remove(&mut self, pod: &ObjectRef) {
        let Some(AskingPod { node, .. }) = self.pods.remove(pod) else { return };
        let mut neighbours = self.by_node.remove(&node).unwrap_or_default();
        neighbours.remove(pod);
        if !neighbours.is_empty() {
            self.by_node.insert(node, neighbours);
        }
    }
}

impl PodCache {
    pub fn get(&self, pod: &ObjectRef) -> Option<AskingPod> {
        self.state.lock().pods.get(pod).cloned()
    }

    /// Has the pods of one Node looked at again.
    pub fn announce_pods_on(&self, node: &NodeName) {
        for pod in self.state.lock().by_node.get(node).into_iter().flatten() {
            self.changed.put(pod);
        }
    }

    /// Returns whether the pod is bound, and differs from what was cached. A pod never moves to another Node.
    fn store(&self, pod: &Pod) -> bool {
        let Some(node) = pod.node() else { return false };
        let asking = AskingPod { node: node.clone(), info: pod.node_info().clone() };
        let mut state = self.state.lock();
        state.by_node.entry(node.clone()).or_default().insert(pod.reference());
        state.pods.insert(pod.reference(), asking.clone()) != Some(asking)
    }
}

impl WatchSink for PodCache {
    type Wire = Pod;
    const KIND: &str = "pods";
    const PATH: &str = PODS;
    const SELECTORS: &[(&str, &str)] = &[("labelSelector", Pod::ASKS_FOR_NODE_INFO), ("fieldSelector", Pod::ACTIVE)];
    const SOURCE: SyncSource = SyncSource::Pods;

    fn resource_version(pod: &Pod) -> &str {
        pod.resource_version()
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    fn begin_listing(&self) {
        let mut state = self.state.lock();
        state.unlisted = state.pods.keys().cloned().collect();
    }

    /// A listed pod is news even if it looks the same: somebody may have undone a write of ours while we were not
    /// watching.
    fn listed(&self, pod: Pod) {
        self.state.lock().unlisted.remove(&pod.reference());
        self.store(&pod);
        self.changed.put(&pod.reference());
    }

    fn finish_listing(&self) {
        let mut state = self.state.lock();
        for pod in std::mem::take(&mut state.unlisted) {
            state.remove(&pod);
        }
    }

    fn changed(&self, pod: Pod) {
        if self.store(&pod) {
            self.changed.put(&pod.reference());
        }
    }

    fn deleted(&self, pod: Pod) {
        self.state.lock().remove(&pod.reference());
    }
}
