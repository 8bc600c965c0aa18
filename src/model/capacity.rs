//! How an instance was bought, and for how long.

use jiff::Timestamp;

use crate::{
    model::ids::{BlockId, InstanceType, ReservationId, Zone},
    timing,
};

/// The value of the label `capacity-type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CapacityType {
    #[default]
    OnDemand,
    Spot,
    /// The instance is in an ordinary reservation. When that ends, it lives on as on-demand.
    Reserved,
    /// The instance is in a reservation that its owner can take back at short notice.
    Interruptible,
    /// The instance is in a reservation whose instances are terminated at its end.
    CapacityBlock,
}

/// How an instance was bought, and the reservation that it runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Purchase {
    pub capacity_type: CapacityType,
    pub reservation: Option<ReservationId>,
    /// The instance's Capacity Block. That is an UltraServer, or for other types just a group of instances.
    pub block: Option<BlockId>,
}

impl Purchase {
    pub fn is_in_block(&self) -> bool {
        self.capacity_type == CapacityType::CapacityBlock
    }
}

/// A capacity reservation, which may be that of a Capacity Block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub instance_type: InstanceType,
    pub zone: Zone,
    /// How many instances the reservation was bought for.
    pub size: usize,
    pub stage: Stage,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// Whether it is the reservation of a Capacity Block.
    pub is_block: bool,
    pub block: Option<BlockId>,
}

/// How far a reservation has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The reservation is bought, and no instance can be launched in it yet.
    Upcoming,
    #[default]
    Active,
    /// The reservation has expired, was cancelled or has failed.
    Over,
}

/// When EC2 begins to terminate the instances of a Capacity Block that ends at `end`.
pub fn termination_start(end: Timestamp, is_ultraserver: bool) -> Timestamp {
    let lead = if is_ultraserver { timing::ULTRASERVER_TERMINATION_LEAD } else { timing::BLOCK_TERMINATION_LEAD };
    end.saturating_sub(lead).unwrap_or(end)
}

/// The two dates that a Node's `available-until` is the earlier of. Each is kept in an annotation, so that an error
/// about one costs nothing of the other, even after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dates {
    pub maintenance: Option<Timestamp>,
    /// When EC2 begins to terminate the instances of the Node's Capacity Block.
    pub termination: Option<Timestamp>,
}

impl Dates {
    pub const MAINTENANCE_ANNOTATION: &str = "aws-ccm.k8s.aws/maintenance-start";
    pub const TERMINATION_ANNOTATION: &str = "aws-ccm.k8s.aws/termination-start";

    pub fn earlier(self) -> Option<Timestamp> {
        [self.maintenance, self.termination].into_iter().flatten().min()
    }
}
