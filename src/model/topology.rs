//! An instance's place in EC2's network, and the question that finds it out.

use std::sync::Arc;

use internment::ArcIntern;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    aws_error::AwsError,
    ids::{BlockId, CommonText, InstanceType, Zone},
    instance::Instance,
};

/// Where an instance is. All instances under one switch share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Topology {
    /// The switches from the top of the network down to the one that the instance hangs on. The list is never empty.
    pub layers: Vec<CommonText>,
    pub zone_id: Option<CommonText>,
    pub capacity_block: Option<BlockId>,
    pub placement_group: Option<CommonText>,
}

/// How the instance looked when we asked. An empty answer means something only in this light.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AskedState {
    pub instance_type: InstanceType,
    pub zone: Zone,
    pub running: bool,
    pub launched: Option<Timestamp>,
}

impl From<&Instance> for AskedState {
    fn from(instance: &Instance) -> Self {
        Self {
            instance_type: instance.instance_type.clone(),
            zone: instance.zone.clone(),
            running: instance.is_running(),
            launched: instance.launched,
        }
    }
}

/// EC2's answer about one instance, with the state that the instance was in.
#[derive(Clone, Debug)]
pub struct TopologyAnswer {
    pub asked: AskedState,
    pub outcome: TopologyOutcome,
}

/// What a topology call said about one instance.
#[derive(Clone, Debug)]
pub enum TopologyOutcome {
    Layers(ArcIntern<Topology>),
    Nothing {
        received: Instant,
    },
    /// The call failed because of this very ID.
    Rejected(Arc<AwsError>),
}

/// EC2's refusal to give the topology of any instance. No call is made until it has run out.
#[derive(Clone, Debug)]
pub struct TopologyRefusal {
    pub error: Arc<AwsError>,
    pub until: Instant,
}
