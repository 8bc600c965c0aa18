//! What state one Node is in, and why. These types are also the shape of `explain -o json`.

mod causes;
pub mod directory;
pub mod names;
pub mod service;

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use self::directory::Directory;
use super::{
    availability::{Availability, Obstacle},
    ultra_server::{UltraServer, UltraServers},
};
use crate::{
    history::record::Record,
    model::{
        allowlist::Allowlist,
        ids::{CommonText, InstanceId, NodeName, SiteName},
        label::Label,
        leader::LeaseStatus,
        node::{Node, SHUTDOWN, Taint, UNINITIALIZED},
        pod::{Pod, Workload},
        problem::DELETING_NODE,
        time,
    },
    timing,
};

/// What is known of the cluster. A user may be unable to read events or Leases, and still gets an answer.
pub struct Evidence<'a> {
    pub nodes: Directory<'a>,
    /// The controllers' Leases, or `None` if they could not be read.
    pub leases: Option<&'a [LeaseStatus]>,
    pub allowlist: &'a Allowlist,
    pub availability: &'a Availability<'a>,
    pub servers: UltraServers,
    pub now: Timestamp,
}

/// One of our own events.
#[derive(Clone, Debug, Serialize)]
pub struct RecordedEvent {
    #[serde(skip)]
    pub node: NodeName,
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
}

/// All that `explain` says about one Node.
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
    /// The sites in which the leader looks for the Node's instance, if it has several.
    pub sites: Vec<SiteName>,
    /// Why no job should start on the Node, as `topology` judges that.
    pub obstacles: Vec<Obstacle>,
    pub causes: Vec<Cause>,
    /// Our events about the Node, the newest first.
    pub events: Vec<RecordedEvent>,
    /// The zone, then the layers. It is empty without layers.
    pub path: Vec<String>,
    pub ultra_server: Option<UltraServer>,
    pub nearest: Option<Neighbours>,
    /// The owners of the Node's pods, other than DaemonSets and static pods. It is `None` if its pods could not be
    /// read.
    pub workloads: Option<BTreeSet<Workload>>,
    /// When the Node was deleted. It is `None` for a Node that still exists.
    pub deleted_at: Option<Timestamp>,
}

/// How far along a Node is in its life.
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

/// A taint, and since when the Node has had it if that is known.
#[derive(Debug, Serialize)]
pub struct DatedTaint {
    pub key: String,
    pub effect: String,
    pub since: Option<Timestamp>,
}

/// One reason why a Node is as it is, and what to do about it.
#[derive(Debug, Serialize)]
pub struct Cause {
    /// The reason of the condition or the event, or else one that `explain` has coined.
    pub reason: String,
    /// The condition that reports the cause, if one does.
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

impl RecordedEvent {
    /// Whether this event is of a later deletion than the one on record. An event comes just after its deletion.
    pub fn is_later_than(&self, departure: &Record) -> bool {
        time::between(departure.time, self.time) > timing::API_DEADLINE
    }
}

impl Diagnosis {
    pub fn of(node: &Node, pods: Option<&[Pod]>, mut events: Vec<RecordedEvent>, evidence: &Evidence<'_>) -> Self {
        events.sort_by_key(|event| Reverse(event.time));
        let label = |label| node.label(label).map(String::from);
        let taint = |taint: &Taint| DatedTaint {
            key: taint.key.to_string(),
            effect: taint.effect.to_string(),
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
            obstacles: evidence.availability.obstacles(node),
            causes: causes::of(node, &events, evidence),
            events,
            path: if node.has_layers() { node.path().map(String::from).collect() } else { Vec::new() },
            ultra_server: evidence.servers.of(node),
            nearest: evidence.nodes.neighbours_of(node),
            workloads: pods.map(|pods| pods.iter().filter(|pod| !pod.is_per_node()).map(Pod::workload).collect()),
            deleted_at: None,
        }
    }

    /// Diagnoses a Node that is gone, from the history's record of its departure.
    pub fn of_departed(departure: &Record) -> Self {
        let text = |text: &Option<CommonText>| text.as_deref().map(String::from);
        let deletion = Cause {
            reason: DELETING_NODE.into(),
            condition: None,
            cause: format!("{}.", departure.reason),
            remedy: None,
        };
        let fault = |condition: &CommonText| Cause {
            reason: "Impaired".into(),
            condition: Some(condition.to_string()),
            cause: "It had a fault when it left.".into(),
            remedy: None,
        };
        let path = departure.zone.iter().chain(&departure.layers).map(ToString::to_string);
        Self {
            name: departure.node.clone(),
            instance_type: text(&departure.instance_type),
            instance_id: departure.instance_id.clone(),
            phase: Phase::Deleted,
            reservation_id: text(&departure.reservation_id),
            causes: std::iter::once(deletion).chain(departure.faults.iter().map(fault)).collect(),
            path: if departure.layers.is_empty() { Vec::new() } else { path.collect() },
            deleted_at: Some(departure.time),
            ..Self::default()
        }
    }

    /// Diagnoses a Node that is gone and not in the history, from the event of its deletion.
    pub fn of_deleted(deletion: RecordedEvent) -> Self {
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
            deleted_at: Some(deletion.time),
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

fn sites(node: &Node, evidence: &Evidence<'_>) -> Vec<SiteName> {
    let held = evidence.leases.unwrap_or_default().iter().filter(|lease| lease.is_held(evidence.now));
    let leader = held.filter_map(|lease| lease.leader.as_ref()).find(|leader| leader.sites.len() > 1 && node.is_ours());
    let Some(leader) = leader else { return Vec::new() };
    leader.sites.iter().filter(|(_, region)| node.may_be_in(region)).map(|(name, _)| name.clone()).collect()
}
