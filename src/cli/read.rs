//! Reading what the subcommands need: Nodes, pods, and DRA's objects.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

use crate::{
    cli::note,
    fleet::{
        dra::{self, Dra},
        usage::{self, Usages},
    },
    k8s::{self, ApiError, Connection, PODS},
    model::{node::Node, pod::Pod, scope::Scope, selector::Selector},
    text,
};

/// The versions of DRA's API, the newest first. The oldest has only DeviceTaintRules.
const DRA_VERSIONS: [&str; 4] = ["v1", "v1beta2", "v1beta1", "v1alpha3"];

pub async fn nodes(connection: &Connection, scope: &Scope) -> anyhow::Result<Vec<Node>> {
    k8s::list_nodes(connection, scope)
        .await
        .with_context(|| format!("cannot list the Nodes at {}", connection.server()))
}

/// What DRA offers on each Node. It is `None` for a user who may not know, which most users may not.
pub async fn offers(connection: &Connection) -> anyhow::Result<Option<Usages>> {
    let Some(dra) = dra_without_claims(connection).await? else { return Ok(None) };
    let mut usages = Usages::new();
    dra.add_to(&mut usages);
    Ok(Some(usages))
}

/// What DRA offers on each Node, and what pods and claims have taken there.
pub async fn usages(connection: &Connection) -> anyhow::Result<Usages> {
    let mut usages = Usages::new();
    let listed =
        connection.list(PODS, &[("fieldSelector", Pod::ACTIVE)], |pod| usage::add_pod(&mut usages, &pod)).await;
    listed.context("cannot list pods to see which Nodes are free; --ignore-pods does without")?;

    let mut dra = dra_without_claims(connection).await?.unwrap_or_default();
    if !dra.slices.is_empty() {
        let Some(claims) = list_dra(connection, "resourceclaims").await? else {
            note("You may not list ResourceClaims, so DRA's devices are left out.");
            return Ok(usages);
        };
        dra.claims = claims;
    }
    dra.add_to(&mut usages);
    Ok(usages)
}

async fn dra_without_claims(connection: &Connection) -> anyhow::Result<Option<Dra>> {
    let Some(slices) = list_dra(connection, "resourceslices").await? else { return Ok(None) };
    let mut dra = Dra { slices, ..Dra::default() };
    if !dra.slices.is_empty() {
        dra.taint_rules = list_dra(connection, "devicetaintrules").await?.unwrap_or_else(|| {
            note("You may not list DeviceTaintRules, so only the taints of DRA's drivers count.");
            Vec::new()
        });
    }
    Ok(Some(dra))
}

/// Lists one of DRA's kinds. The result is `None` if RBAC denies that, and empty if the cluster lacks the `resource`.
async fn list_dra<T: DeserializeOwned>(connection: &Connection, resource: &str) -> anyhow::Result<Option<Vec<T>>> {
    let mut items = Vec::new();
    for version in DRA_VERSIONS {
        let path = format!("/apis/resource.k8s.io/{version}/{resource}");
        match connection.list(&path, &[], |item| items.push(item)).await {
            Ok(_) => break,
            Err(ApiError::Refused { status: 404, .. }) => {}
            Err(ApiError::Refused { status: 403, .. }) => return Ok(None),
            Err(error) => return Err(error).with_context(|| format!("cannot list DRA's {resource}")),
        }
    }
    Ok(Some(items))
}

/// The pods of one job, and what they take on each Node.
pub struct JobPods {
    pub pods: Vec<Pod>,
    pub usages: Usages,
}

pub async fn job(connection: &Connection, selector: &Selector, namespace: Option<&str>) -> anyhow::Result<JobPods> {
    let (path, hint) = match namespace {
        Some(name) => (format!("/api/v1/namespaces/{name}/pods"), ""),
        None => (PODS.into(), " in all namespaces; -n names one"),
    };
    let mut pods: Vec<Pod> = Vec::new();
    let listed = connection
        .list(&path, &[("fieldSelector", Pod::ACTIVE), ("labelSelector", selector.text())], |pod| pods.push(pod))
        .await;
    listed.with_context(|| format!("cannot list pods{hint}"))?;
    let namespaces: BTreeSet<&str> = pods.iter().map(Pod::namespace).collect();
    let namespace =
        namespaces.first().with_context(|| format!("no running or pending pod matches --pods {}", selector.text()))?;
    ensure!(namespaces.len() == 1, "pods match in the namespaces {}; choose one with -n", text::list(&namespaces));

    let mut usages = Usages::new();
    for pod in &pods {
        usage::add_pod(&mut usages, pod);
    }
    if pods.iter().any(Pod::has_claims) {
        match list_dra(connection, &format!("namespaces/{namespace}/resourceclaims")).await? {
            Some(claims) => dra::add_claims_of(&mut usages, &pods, &claims),
            None => note("You may not list the job's ResourceClaims, so their GPUs give no slots."),
        }
    }
    Ok(JobPods { pods, usages })
}
