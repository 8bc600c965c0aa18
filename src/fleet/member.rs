//! One Node as a job sees it. This is also its shape in `-o json`.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::availability::{self, Needs, Norm, Obstacle, Toleration};
use crate::{
    fleet::usage::Usage,
    model::{health::Check, ids::NodeName, label::Label, node::Node},
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: NodeName,
    pub instance_type: String,
    /// Its ID, if that is known.
    pub zone: String,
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
    #[serde(skip)]
    pub has_zone_id: bool,
    /// Whether it is not free, but a scheduler may put a job there all the same.
    #[serde(skip)]
    pub misleads_scheduler: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Occupancy {
    Free,
    Partial,
    Busy,
    Unavailable,
}

/// An UltraServer, and the label that names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct UltraServer {
    pub name: String,
    pub label: String,
}

impl UltraServer {
    /// NVIDIA's clique comes first: it is what the GPUs themselves say, and one Capacity Block can hold several.
    pub fn of(node: &Node) -> Option<Self> {
        // GPUs with no links beyond their own instance report a clique of zeros.
        let is_real = |name: &&str| !name.is_empty() && !name.starts_with("00000000-0000-0000-0000-000000000000");
        let named_by =
            |label: Label| Some(Self { name: node.label(label).filter(is_real)?.into(), label: label.to_string() });
        [Label::GpuClique, Label::UltraServer, Label::CapacityBlock].into_iter().find_map(named_by)
    }
}

impl Member {
    pub fn new(node: &Node, usage: Usage, norm: &Norm, needs: &Needs) -> Self {
        let devices = availability::devices(node, usage);
        let taken = devices.taken_by(usage.requested);
        let left = devices.count().saturating_sub(taken);
        let obstacle = norm.obstacle(node, devices, needs);
        let is_used = if devices.count() > 0 { taken > 0 } else { usage.workloads > 0 };
        let state = match (&obstacle, is_used, left) {
            (Some(_), _, _) => Occupancy::Unavailable,
            (None, false, _) => Occupancy::Free,
            (None, true, 1..) => Occupancy::Partial,
            (None, true, 0) => Occupancy::Busy,
        };
        let misleads_scheduler = match obstacle {
            Some(Obstacle::Cordoned | Obstacle::Tainted(_) | Obstacle::EndsTooSoon) => false,
            Some(_) => true,
            // A scheduler counts each name of a device apart, so only plain GPUs show it that a Node is taken.
            None => is_used && (devices.gpus == 0 || usage.requested.gpus == 0),
        };
        Self {
            name: node.name.clone(),
            instance_type: node.label(Label::InstanceType).unwrap_or_default().into(),
            zone: node.zone().into(),
            layers: node.layers().map(Into::into).collect(),
            ultra_server: UltraServer::of(node),
            state,
            accelerators: devices.count(),
            free_accelerators: if obstacle.is_some() { 0 } else { left },
            unavailable_because: obstacle,
            faults: node.faults().collect(),
            available_until: node.available_until(),
            tolerations: norm.tolerations(node, needs),
            has_zone_id: node.label(Label::ZoneId).is_some(),
            misleads_scheduler,
        }
    }

    pub fn is_free(&self) -> bool {
        self.state == Occupancy::Free
    }

    /// The zone, then the layers.
    pub fn path(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.zone).chain(&self.layers)
    }
}
