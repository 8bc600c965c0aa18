//! One Node as a job sees it. This is also its shape in `-o json`.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    availability::{Availability, Obstacle},
    taints::Toleration,
    ultra_server::UltraServer,
};
use crate::model::{capacity::CapacityType, health::Check, ids::NodeName, label::Label, node::Node};

/// A Node as `topology` shows it: its place, its accelerators and whether a job can have them.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: NodeName,
    pub instance_type: String,
    /// The zone's ID if that is known, and else its name.
    pub zone: String,
    /// The Node's VPC. It is `None` unless the fleet has several.
    pub vpc: Option<String>,
    pub layers: Vec<String>,
    pub ultra_server: Option<UltraServer>,
    pub state: Occupancy,
    pub unavailable_because: Option<Obstacle>,
    pub accelerators: u32,
    pub free_accelerators: u32,
    pub faults: Vec<Check>,
    pub available_until: Option<Timestamp>,
    /// What a job is taken to tolerate here.
    pub tolerations: Vec<Toleration>,
    pub reservation_id: Option<String>,
    #[serde(skip)]
    pub has_zone_id: bool,
    /// The label by which a scheduler can select the Node's UltraServer. It differs from `ultra_server` while the
    /// clique label is late.
    #[serde(skip)]
    pub own_server_label: Option<UltraServer>,
    /// Whether EC2 may take the Node away at short notice, which no date can tell of.
    #[serde(skip)]
    pub is_interruptible: bool,
    /// Whether the Node is not free, but a scheduler may put a job there all the same.
    #[serde(skip)]
    pub misleads_scheduler: bool,
}

/// How much of a Node a new job could have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Occupancy {
    Free,
    Partial,
    Busy,
    Unavailable,
}

impl Member {
    pub fn new(node: &Node, ultra_server: Option<UltraServer>, availability: &Availability<'_>) -> Self {
        let usage = availability.usage(node);
        let accelerators = usage.offer(node).count();
        let taken = usage.taken(&node.devices);
        let left = accelerators.saturating_sub(taken);
        let obstacle = availability.obstacles(node).into_iter().next();
        let is_used = if accelerators > 0 { taken > 0 } else { usage.workloads > 0 };
        let state = match (&obstacle, is_used, left) {
            (Some(_), _, _) => Occupancy::Unavailable,
            (None, false, _) => Occupancy::Free,
            (None, true, 1..) => Occupancy::Partial,
            (None, true, 0) => Occupancy::Busy,
        };
        let misleads_scheduler = match obstacle {
            Some(Obstacle::Cordoned | Obstacle::Tainted(_)) => false,
            // For a job of known length, the affinity itself asks for a date that is late enough.
            Some(Obstacle::EndsTooSoon | Obstacle::EndUnknown) => availability.needs.length.is_none(),
            Some(_) => true,
            // A scheduler counts each name of a device apart, so only plain GPUs show it that a Node is taken.
            None => is_used && !(node.devices.has_whole_gpus() && usage.requested.has_whole_gpus()),
        };
        let interruptible = [CapacityType::Spot, CapacityType::Interruptible].map(|kind| Some(<&str>::from(kind)));
        Self {
            name: node.name.clone(),
            instance_type: node.label(Label::InstanceType).unwrap_or_default().into(),
            zone: node.zone().into(),
            vpc: node.label(Label::Vpc).map(Into::into),
            layers: node.layers().map(Into::into).collect(),
            ultra_server,
            state,
            accelerators,
            free_accelerators: if obstacle.is_some() { 0 } else { left },
            unavailable_because: obstacle,
            faults: node.faults().collect(),
            available_until: node.available_until(),
            tolerations: availability.tolerations(node),
            reservation_id: node.label(Label::Reservation).map(Into::into),
            own_server_label: UltraServer::on_labels_of(node),
            is_interruptible: interruptible.contains(&node.label(Label::CapacityType)),
            has_zone_id: node.label(Label::ZoneId).is_some(),
            misleads_scheduler,
        }
    }

    /// The label that says which zone the Node is in.
    pub fn zone_label(&self) -> Label {
        if self.has_zone_id { Label::ZoneId } else { Label::Zone }
    }

    /// Whether the Node is in one of its block's several UltraServers, and has yet to say in which.
    pub fn awaits_its_clique(&self) -> bool {
        self.ultra_server.is_none() && self.own_server_label.is_some()
    }

    pub fn is_free(&self) -> bool {
        self.state == Occupancy::Free
    }

    /// The zone, then the layers.
    pub fn path(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.zone).chain(&self.layers)
    }
}
