//! The check of Cluster Autoscaler's flags.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::core::ObjectMeta;

use super::{Checkup, Grade, finding, ok};
use crate::{
    config::settings::Settings,
    fleet::autoscaler::Autoscaler,
    k8s::{ApiError, Connection, Permission},
    model::{
        controller::Controller,
        label::Label,
        node::{IMPAIRED, MAINTENANCE, Node},
    },
    plan::node::gate::ExtraLabel,
};

const NAME: &str = "Cluster Autoscaler";
/// The labels that the autoscaler's pods have under its chart and its example manifests.
const POD_SELECTORS: [&str; 2] =
    ["app.kubernetes.io/name in (cluster-autoscaler,aws-cluster-autoscaler)", "app=cluster-autoscaler"];
/// The most layers that EC2 gives an instance.
const LAYERS: u8 = 4;

/// The autoscalers, each by the namespace and the name of its Deployment or pod.
type Found = BTreeMap<String, Autoscaler>;

/// Makes one check for each autoscaler that the caller may see. A cluster without any gets none.
pub async fn checks(settings: &Settings, connection: &Connection, nodes: &[Node]) -> Vec<Checkup> {
    let found = match find(connection).await {
        Ok(found) => found,
        Err(error) => {
            return vec![finding(Grade::Warn, NAME, format!("could not be checked: {error}"), error.remedy())];
        }
    };
    let (labels, taints) = (labels_in_use(settings, nodes), taints_in_use(settings, nodes));
    let check = |(name, autoscaler): (&String, &Autoscaler)| match &autoscaler.lacking_flags(&labels, &taints)[..] {
        [] => ok(NAME, format!("{name} has the flags for our labels and taints")),
        flags => {
            let detail = format!("{name} takes the marks of one Node for those of its whole group");
            finding(Grade::Warn, NAME, detail, format!("Give it these flags: {}", flags.join(" ")))
        }
    };
    found.iter().map(check).collect()
}

/// Looks among the Deployments, or else among the pods. The controller's own role may list only the latter.
async fn find(connection: &Connection) -> Result<Found, ApiError> {
    let mut found = Found::new();
    if Permission::to("list", "deployments").in_group("apps").is_granted(connection, None).await? {
        let note =
            |Deployment { metadata, spec, .. }| note(&mut found, metadata, spec.and_then(|spec| spec.template.spec));
        connection.list("/apis/apps/v1/deployments", &[], note).await?;
    }
    if found.is_empty() && Permission::to("list", "pods").is_granted(connection, None).await? {
        for selector in POD_SELECTORS {
            let note = |Pod { metadata, spec, .. }| note(&mut found, metadata, spec);
            connection.list("/api/v1/pods", &[("labelSelector", selector)], note).await?;
        }
    }
    Ok(found)
}

fn note(found: &mut Found, metadata: ObjectMeta, spec: Option<PodSpec>) {
    if let Some(autoscaler) = spec.unwrap_or_default().containers.iter().find_map(Autoscaler::in_container) {
        let name = format!("{}/{}", metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        found.insert(name, autoscaler);
    }
}

/// The labels that the Nodes have, and those that the controllers can give them at any time.
fn labels_in_use(settings: &Settings, nodes: &[Node]) -> BTreeSet<Label> {
    let runs = |controller| settings.controllers.contains(&controller);
    let mut labels: BTreeSet<Label> = nodes.iter().flat_map(|node| node.labels.keys()).collect();
    if runs(Controller::CloudNode) || runs(Controller::Topology) {
        let policy = &settings.topology.policy;
        labels.insert(Label::ZoneId);
        labels.extend((1..=LAYERS).map(Label::Layer));
        labels.extend(policy.extra_labels.iter().copied().map(ExtraLabel::label));
        labels.extend(policy.labels_vpc.then_some(Label::Vpc));
    }
    if runs(Controller::Health) {
        labels.extend([Label::AvailableUntil, Label::CapacityType, Label::Reservation]);
    }
    labels.extend(runs(Controller::Tagging).then_some(Label::TagMarker));
    labels
}

/// The taints that the Nodes have, and those that the health controller can give them at any time.
fn taints_in_use(settings: &Settings, nodes: &[Node]) -> BTreeSet<&'static str> {
    let health = settings.health.as_ref().filter(|_| settings.controllers.contains(&Controller::Health));
    let (impaired, maintenance) =
        health.map_or((false, false), |health| (health.taints.impaired, health.taints.maintenance));
    let is_in_use = |&(key, is_wanted): &(&str, bool)| is_wanted || nodes.iter().any(|node| node.has_taint(key));
    [(IMPAIRED, impaired), (MAINTENANCE, maintenance)].into_iter().filter(is_in_use).map(|(key, _)| key).collect()
}
