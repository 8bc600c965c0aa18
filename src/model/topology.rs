//! An instance's place in EC2's network, and the question that finds it out.

use std::{sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;

use super::{
    ec2_error::Ec2Error,
    ids::{InstanceType, Zone},
    instance::Instance,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// From the top of the network down to the switch that the instance hangs on. Never empty.
    pub layers: Vec<String>,
    pub zone_id: Option<String>,
    pub capacity_block: Option<String>,
    pub placement_group: Option<String>,
}

/// How the instance looked when we asked. An empty answer means something only in this light.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub kind: InstanceType,
    pub zone: Zone,
    pub running: bool,
    pub launched: Option<Timestamp>,
}

impl From<&Instance> for Probe {
    fn from(instance: &Instance) -> Self {
        Self {
            kind: instance.kind.clone(),
            zone: instance.zone.clone(),
            running: instance.is_running(),
            launched: instance.launched,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub probe: Probe,
    pub reply: Reply,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Layers(Arc<Topology>),
    Nothing {
        received: Instant,
    },
    /// The call failed because of this very ID.
    Rejected(Arc<Ec2Error>),
}

/// EC2 will answer for no instance at all, so no call is made for a while.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub error: Arc<Ec2Error>,
    pub until: Instant,
}
