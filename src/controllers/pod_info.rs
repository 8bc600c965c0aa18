//! `pod-info-controller`: keeps each pod that has asked informed of its Node's place, date and faults.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Context, rights};
use crate::{
    k8s::{self, AskingPod, CacheEvent, Connection, NodeWriter, Permission, PodCache, WriteError},
    model::{
        change::{Change, Importance, Verb},
        controller::Controller,
        object::ObjectRef,
        pod::NodeInfo,
    },
    plan::pod::node_info,
    runtime::{
        change_log,
        failure_log::{FailureLog, Feature},
        work_queue::Priority,
        workers,
    },
    timing,
};

pub async fn run(context: &Context, writer: &NodeWriter, reader: &Connection) {
    let to_read = ["list", "watch"].map(|verb| (Permission::to(verb, "pods"), reader));
    let to_write = (Permission::to("patch", "pods/status"), &*writer.connection);
    let remedy = "Grant that, as manifests/overlays/pod-info does.";
    let startup = rights::until_granted(context, Controller::PodInfo, to_read, to_write, remedy).await;

    let pods = Arc::<PodCache>::default();
    let observer = pods.clone();
    context.nodes.observe(move |event| {
        if let CacheEvent::Present(node) = event {
            observer.announce_pods_on(&node.name);
        }
    });
    let failures = Mutex::new(FailureLog::new(Feature::PodInfo));
    let inform = async |pod: &ObjectRef| {
        // A new leader's cache may lack a fault that its predecessor has already told the pod of.
        context.nodes.freshness.until_current().await;
        let Some((old, new)) = change_for(context, &pods, pod) else { return Ok(()) };
        match annotate(writer, pod, &old, &new).await {
            Ok(()) => failures.lock().succeeded(),
            Err(WriteError::Api(error)) => {
                failures.lock().failed(&error, error.remedy());
                return Err(timing::POD_INFO_BACKOFF);
            }
            Err(_) => return Err(timing::POD_INFO_BACKOFF),
        }
        Ok(())
    };
    let work = async {
        pods.freshness.until_current().await;
        drop(startup);
        let worker = workers::ForEachKey { priority: |_: &_| Priority::Normal, work: &inform };
        workers::run("pod-info", &pods.changed, context.settings.nodes.concurrency, worker).await;
    };
    tokio::join!(k8s::follow(reader, &*pods), work);
}

/// The annotations that the pod has and those that it should have, if they differ. A pod whose Node is gone keeps
/// what it was last told.
fn change_for(context: &Context, pods: &PodCache, pod: &ObjectRef) -> Option<(NodeInfo, NodeInfo)> {
    let AskingPod { node, info } = pods.get(pod).filter(|_| !context.stands_down(Controller::PodInfo))?;
    let wanted = node_info::of(&*context.nodes.get(&node)?);
    (info != wanted).then_some((info, wanted))
}

/// Writes the annotations through the pod's status, which needs no right to change a pod's spec. The patch sets all
/// three annotations, and the watch shows any that lands late, so it needs no resourceVersion.
async fn annotate(writer: &NodeWriter, pod: &ObjectRef, old: &NodeInfo, new: &NodeInfo) -> Result<(), WriteError> {
    let change = Change::new(Verb::Set, "annotations", pod.subject()).old(old).value(new);
    let Some(ready) = writer.connection.ready_for::<WriteError>(&change, &writer.authority).await? else {
        return Ok(());
    };
    let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.namespace.as_deref().unwrap_or_default(), pod.name);
    let patch = json!({ "metadata": { "uid": pod.uid, "annotations": new } });
    match ready.write::<IgnoredAny>(Method::PATCH, &path, "application/merge-patch+json", &patch).await {
        Ok(_) => change_log::made(&change, Importance::Detail),
        Err(error) if error.status() == Some(404) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
