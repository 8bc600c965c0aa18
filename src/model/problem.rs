//! What a Node is told when something is wrong with it.

use jiff::Timestamp;
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use super::aws_error::{AwsError, ErrorKind};

/// The Node conditions that we write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
pub enum ConditionType {
    CloudInitializationBlocked,
    TopologyUnavailable,
    #[strum(serialize = "PodCIDRUnavailable")]
    PodCidrUnavailable,
    NetworkUnavailable,
    #[strum(serialize = "EC2SystemImpaired")]
    SystemImpaired,
    #[strum(serialize = "EC2InstanceImpaired")]
    InstanceImpaired,
    #[strum(serialize = "EC2StorageImpaired")]
    StorageImpaired,
    #[strum(serialize = "EC2AcceleratorImpaired")]
    AcceleratorImpaired,
    #[strum(serialize = "EC2InterconnectImpaired")]
    InterconnectImpaired,
    MaintenancePlanned,
}

/// Why a Node is blocked, or lacks layers. Alerts and scripts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter, IntoStaticStr)]
pub enum Reason {
    #[strum(serialize = "InvalidProviderID")]
    InvalidProviderId,
    InstanceNotFound,
    InstanceNotTagged,
    #[strum(serialize = "InstanceOutsideVPC")]
    InstanceOutsideVpc,
    InstanceAmbiguous,
    InstanceClaimed,
    InstanceNotRunning,
    #[strum(serialize = "InvalidNodeIP")]
    InvalidNodeIp,
    #[strum(serialize = "NodeIPMismatch")]
    NodeIpMismatch,
    Throttled,
    Unauthorized,
    UnsupportedRegion,
    #[strum(serialize = "EC2Error")]
    Ec2Error,
    NoTopology,
}

/// A reason, with the cause and the remedy in words. The words hold nothing that changes between retries, such as
/// a request ID, because every change is a write to the Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl From<&AwsError> for Problem {
    fn from(error: &AwsError) -> Self {
        let reason = match error.kind() {
            ErrorKind::Throttled => Reason::Throttled,
            ErrorKind::Unauthorized => Reason::Unauthorized,
            ErrorKind::Unsupported => Reason::UnsupportedRegion,
            _ => Reason::Ec2Error,
        };
        Self::new(reason, error.explanation())
    }
}

/// One of the Node conditions that we write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: ConditionType,
    pub status: Status,
    pub reason: String,
    pub message: String,
    /// When the status last changed. In a write, `None` stands for the time of that write.
    pub since: Option<Timestamp>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
pub enum Status {
    True,
    False,
    Unknown,
}

impl Condition {
    pub fn new(kind: ConditionType, status: Status, reason: &str, message: impl Into<String>) -> Self {
        Self { kind, status, reason: reason.into(), message: message.into(), since: None }
    }

    pub fn holds(&self) -> bool {
        self.status == Status::True
    }
}

/// The reasons of the events about a Ready Node whose instance is not there.
pub const INSTANCE_TERMINATED: &str = "InstanceTerminated";
pub const INSTANCE_UNKNOWN: &str = "InstanceUnknown";
/// The reasons of the other events that `explain` looks for.
pub const DELETING_NODE: &str = "DeletingNode";
pub const DELETION_WITHHELD: &str = "DeletionWithheld";
pub const NODE_WRITE_FAILED: &str = "NodeWriteFailed";
/// The reason of the event about a block's end, and the cause that `explain` and `at-risk` give for it.
pub const CAPACITY_BLOCK_ENDING: &str = "CapacityBlockEnding";

/// A Kubernetes event about a Node, a pod or a Service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub severity: Severity,
    pub reason: String,
    pub message: String,
}

/// The `type` of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum Severity {
    Normal,
    Warning,
}

impl Event {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Normal, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(reason, message) }
    }
}
