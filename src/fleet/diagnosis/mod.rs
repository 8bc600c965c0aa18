//! What state one Node is in, and why. These types are also the shape of `explain -o json`.

mod causes;
pub mod names;
pub mod service;

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::member::UltraServer;
use crate::model::{
    allowlist::Allowlist,
    ids::{InstanceId, NodeName, SiteName},
    label::Label,
    leader::LeaseStatus,
    node::{Node, SHUTDOWN, Taint, UNINITIALIZED},
};

/// What is known of the cluster. A user may be unable to read events or Leases, and still gets an answer.
pub struct Evidence<'a> {
    pub nodes: &'a [Node],
    /// `None` if they could not be read.
    pub leases: Option<&'a [LeaseStatus]>,
    pub allowlist: &'a Allowlist,
    pub now: Timestamp,
}

/// One of our own events.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    #[serde(skip)]
    pub node: NodeName,
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub name: NodeName,
    pub instance_type: Option<String>,
    pub instance_id: Option<InstanceId>,
    pub zone: Option<String>,
    pub phase: Phase,
    pub ready: bool,
    pub cordoned: bool,
    pub taints: Vec<DatedTaint>,
    pub capacity_type: Option<String>,
    pub reservation_id: Option<String>,
    pub available_until: Option<Timestamp>,
    /// Where the leader looks for its instance, if it has several sites.
    pub sites: Vec<SiteName>,
    pub causes: Vec<Cause>,
    /// The newest first.
    pub events: Vec<Record>,
    /// The zone, then the layers. It is empty without layers.
    pub path: Vec<String>,
    pub ultra_server: Option<UltraServer>,
    pub nearest: Option<Neighbours>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
pub enum Phase {
    #[strum(to_string = "waiting to be initialized")]
    Uninitialized,
    #[default]
    #[strum(to_string = "in service")]
    InService,
    #[strum(to_string = "shut down")]
    ShutDown,
    #[strum(to_string = "being deleted")]
    Deleting,
    #[strum(to_string = "deleted")]
    Deleted,
}

#[derive(Debug, Serialize)]
pub struct DatedTaint {
    pub key: String,
    pub effect: String,
    pub since: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Cause {
    /// That of the condition or the event, or else one of our own.
    pub reason: String,
    /// The condition that reports it, if one does.
    pub condition: Option<String>,
    pub cause: String,
    pub remedy: Option<String>,
}

/// The Nodes under the deepest switch that has any other.
#[derive(Debug, Serialize)]
pub struct Neighbours {
    pub switch: String,
    pub layer: usize,
    pub nodes: Vec<NodeName>,
}

impl Diagnosis {
    pub fn of(node: &Node, mut events: Vec<Record>, evidence: &Evidence<'_>) -> Self {
        events.sort_by_key(|event| Reverse(event.time));
        let label = |label| node.label(label).map(String::from);
        let taint = |taint: &Taint| DatedTaint {
            key: taint.key.clone(),
            effect: taint.effect.clone(),
            since: if taint.key == UNINITIALIZED {
                Some(node.created)
            } else {
                taint.time_added.as_deref().and_then(|added| added.parse().ok())
            },
        };
        Self {
            name: node.name.clone(),
            instance_type: label(Label::InstanceType),
            instance_id: names::instance_of(node).cloned(),
            zone: label(Label::Zone),
            phase: phase(node),
            ready: node.ready,
            cordoned: node.cordoned,
            taints: node.taints.iter().map(taint).collect(),
            capacity_type: label(Label::CapacityType),
            reservation_id: label(Label::Reservation),
            available_until: node.available_until(),
            sites: sites(node, evidence),
            causes: causes::of(node, &events, evidence),
            events,
            path: if node.has_layers() { path(node).map(String::from).collect() } else { Vec::new() },
            ultra_server: UltraServer::of(node),
            nearest: neighbours(node, evidence.nodes),
        }
    }

    /// For a Node that is gone, from the event of its deletion.
    pub fn of_deleted(deletion: Record) -> Self {
        let why = deletion.message.trim_start_matches("Deleting the Node: ");
        let cause = Cause {
            reason: deletion.reason.clone(),
            condition: None,
            cause: format!("aws-ccm deleted it: {why}"),
            remedy: None,
        };
        Self {
            name: deletion.node.clone(),
            phase: Phase::Deleted,
            causes: vec![cause],
            events: vec![deletion],
            ..Self::default()
        }
    }
}

fn phase(node: &Node) -> Phase {
    if node.deleting {
        Phase::Deleting
    } else if node.is_uninitialized() {
        Phase::Uninitialized
    } else if node.has_taint(SHUTDOWN) {
        Phase::ShutDown
    } else {
        Phase::InService
    }
}

fn path(node: &Node) -> impl Iterator<Item = &str> {
    std::iter::once(node.zone()).chain(node.layers())
}

fn neighbours(node: &Node, all: &[Node]) -> Option<Neighbours> {
    let shared = |other: &Node| path(node).zip(path(other)).take_while(|(a, b)| a == b).count();
    let others = || all.iter().filter(|other| other.name != node.name);
    let length = others().map(shared).max()?;
    let layer = length.checked_sub(1).filter(|&layer| layer > 0)?;
    let mut nodes: Vec<_> = others().filter(|other| shared(other) == length).map(|other| other.name.clone()).collect();
    nodes.sort_unstable();
    Some(Neighbours { switch: path(node).nth(layer)?.into(), layer, nodes })
}

fn sites(node: &Node, evidence: &Evidence<'_>) -> Vec<SiteName> {
    let held = evidence.leases.unwrap_or_default().iter().filter(|lease| lease.is_held(evidence.now));
    let leader = held.filter_map(|lease| lease.leader.as_ref()).find(|leader| leader.sites.len() > 1 && node.is_ours());
    let Some(leader) = leader else { return Vec::new() };
    leader.sites.iter().filter(|(_, region)| node.may_be_in(region)).map(|(name, _)| name.clone()).collect()
}
