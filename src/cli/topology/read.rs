//! Reading pods and DRA's objects.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

use crate::{
    cli::note,
    fleet::usage::{self, ResourceSlice, Usages},
    k8s::{ApiError, Connection, PODS},
    model::{pod::Pod, selector::Selector},
    text,
};

/// The newest first. The fields that we read are the same in all.
const DRA_VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];

/// Without `with_pods` it has only what DRA offers.
pub async fn usages(connection: &Connection, with_pods: bool) -> anyhow::Result<Usages> {
    let mut usages = Usages::new();
    if with_pods {
        let listed =
            connection.list(PODS, &[("fieldSelector", Pod::ACTIVE)], |pod| usage::add_pod(&mut usages, &pod)).await;
        listed.context("cannot list pods to see which Nodes are free; --ignore-pods does without")?;
    }
    let slices: Vec<ResourceSlice> = match list_dra(connection, "resourceslices").await {
        // Few users may, and few clusters have any. If this one does, its Nodes show as being without accelerators.
        Err(error) if error.status() == Some(403) => Vec::new(),
        outcome => outcome.context("cannot list ResourceSlices")?,
    };
    let mut claims = Vec::new();
    if with_pods && !slices.is_empty() {
        match list_dra(connection, "resourceclaims").await {
            Ok(listed) => claims = listed,
            Err(error) if error.status() == Some(403) => {
                note("You may not list ResourceClaims, so DRA's devices are left out.");
                return Ok(usages);
            }
            Err(error) => return Err(error).context("cannot list ResourceClaims"),
        }
    }
    usage::add_dra(&mut usages, &slices, &claims);
    Ok(usages)
}

/// A cluster without DRA has none.
async fn list_dra<T: DeserializeOwned>(connection: &Connection, resource: &str) -> Result<Vec<T>, ApiError> {
    let mut items = Vec::new();
    for version in DRA_VERSIONS {
        match connection
            .list(&format!("/apis/resource.k8s.io/{version}/{resource}"), &[], |item| items.push(item))
            .await
        {
            Ok(_) => break,
            Err(error) if error.status() == Some(404) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(items)
}

/// The pods of one job.
pub async fn job(connection: &Connection, selector: &Selector, namespace: Option<&str>) -> anyhow::Result<Vec<Pod>> {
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
    ensure!(!pods.is_empty(), "no running or pending pod matches --pods {}", selector.text());
    ensure!(namespaces.len() == 1, "pods match in the namespaces {}; choose one with -n", text::list(namespaces));
    Ok(pods)
}
