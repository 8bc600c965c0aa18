//! A Node as the API server sends it. Images, managed fields and the like are skipped while parsing.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    capacity::Dates,
    devices::Devices,
    ids::{CommonText, NodeName, Uid},
    label::Label,
    node::{Address, Node, Taint, Timeline, UNINITIALIZED},
    overwrite::Overwrites,
    problem,
    problem::Condition,
    provider_id::ProviderId,
    scope::{Scope, region_of},
    tag_labels::TagLabels,
};

/// The conditions of EKS's node monitoring agent that bear on a GPU job. Each is `False` for a fault.
const AGENT_CONDITIONS: [&str; 2] = ["AcceleratedHardwareReady", "NetworkingReady"];

/// The parts of the JSON that [`Node`] is made from.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct WireNode {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: NodeName,
    uid: Uid,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
}

#[derive(Clone, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    node_ip: Option<CommonText>,
    #[serde(rename = "aws-ccm.k8s.aws/resized-from")]
    resized_from: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/out-of-sight-since")]
    out_of_sight_since: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/allocator")]
    allocator: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/tag-labels")]
    tag_labels: Option<String>,
    #[serde(rename = "topology.slinky.slurm.net/spec")]
    slinky_spec: Option<CommonText>,
    #[serde(rename = "aws-ccm.k8s.aws/maintenance-start")]
    maintenance_start: Option<String>,
    #[serde(rename = "aws-ccm.k8s.aws/termination-start")]
    termination_start: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<WireCondition>,
    allocatable: Devices,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
}

impl WireNode {
    pub fn name(&self) -> &NodeName {
        &self.metadata.name
    }

    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    pub fn into_node(self, scope: &Scope, now: Instant) -> Node {
        let Self { metadata, mut spec, mut status } = self;
        let provider = (!spec.provider_id.is_empty()).then(|| spec.provider_id.parse::<ProviderId>());
        let region = region_of(provider.as_ref(), &metadata.labels);
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let reported = ready.filter(|ready| ready.status != "Unknown");
        let ready = ready.filter(|ready| ready.status == "True");
        // Writers reorder the conditions, and that is no change.
        let mut conditions: Vec<Condition> = status.conditions.iter().filter_map(WireCondition::ours).collect();
        conditions.sort_by_key(|condition| condition.kind);
        let is_false =
            |kind: &&str| status.conditions.iter().any(|found| found.r#type == *kind && found.status == "False");
        let agent_fault = AGENT_CONDITIONS.into_iter().find(is_false);
        let taint_changed = spec.taints.iter().any(|taint| taint.key == UNINITIALIZED).then_some(now);
        spec.taints.shrink_to_fit();
        status.addresses.shrink_to_fit();
        Node {
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.parse().unwrap_or(1),
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            deleted_because: None,
            ignored: scope.ignores(provider.as_ref(), region.as_ref(), &metadata.labels),
            region,
            provider,
            node_ip: metadata.annotations.node_ip,
            tag_labels: TagLabels::of(&metadata.labels, metadata.annotations.tag_labels.as_deref(), &scope.tag_labels),
            all_labels: scope.keeps_all_labels.then(|| Arc::new(metadata.labels.clone())),
            is_excluded_from_balancers: (metadata.labels.get(super::node::BALANCER_EXCLUSION_LABEL))
                .is_some_and(|value| crate::text::boolean(value) != Some(false)),
            labels: (metadata.labels.iter())
                .filter_map(|(key, value)| Some((Label::from_key(key)?, value.as_str())))
                .collect(),
            taints: spec.taints,
            cordoned: spec.unschedulable,
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| cidr.parse().ok()).collect(),
            ready: ready.is_some(),
            ready_since: ready.and_then(|ready| time(&ready.last_transition_time)),
            heartbeat: reported.and_then(|reported| time(&reported.last_heartbeat_time)),
            is_out_of_sight: metadata.annotations.out_of_sight_since.is_some(),
            names_an_allocator: metadata.annotations.allocator.is_some(),
            resized: metadata.annotations.resized_from.is_some(),
            dates: Dates {
                maintenance: time(&metadata.annotations.maintenance_start),
                termination: time(&metadata.annotations.termination_start),
            },
            addresses: status.addresses,
            conditions,
            agent_fault,
            devices: status.allocatable,
            slinky_spec: metadata.annotations.slinky_spec,
            timeline: Timeline {
                first_seen: now,
                readiness_changed: now,
                unsettled: now,
                taint_changed,
                heartbeat_moved: None,
                deselected: None,
            },
            overwrites: Overwrites::default(),
        }
    }
}

impl WireCondition {
    fn ours(&self) -> Option<Condition> {
        Some(Condition {
            kind: self.r#type.parse().ok()?,
            status: self.status.parse().unwrap_or(problem::Status::Unknown),
            since: time(&self.last_transition_time),
            reason: self.reason.clone(),
            message: self.message.clone(),
        })
    }
}

/// Reads a time. Anybody can write these fields, so one that holds no time must not make the whole Node unreadable.
fn time(text: &Option<String>) -> Option<Timestamp> {
    text.as_ref()?.parse().ok()
}
