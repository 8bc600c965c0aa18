//! What EC2 says about an instance's hardware: its checks, and the maintenance that is scheduled for it.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::model::{
    aws_error::{AwsError, ErrorKind},
    capacity::Reservation,
    ids::{BlockId, InstanceId, ReservationId},
    problem::ConditionType,
};

/// One of EC2's checks. Each has a Node condition of its own.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    /// The host, its power and its network.
    System,
    /// The instance's operating system.
    Instance,
    /// Its attached EBS volumes.
    Storage,
    /// EC2 calls this the performance check.
    Accelerator,
    /// The links within its UltraServer.
    Interconnect,
}

impl Check {
    pub fn condition(self) -> ConditionType {
        match self {
            Self::System => ConditionType::SystemImpaired,
            Self::Instance => ConditionType::InstanceImpaired,
            Self::Storage => ConditionType::StorageImpaired,
            Self::Accelerator => ConditionType::AcceleratorImpaired,
            Self::Interconnect => ConditionType::InterconnectImpaired,
        }
    }
}

/// What EC2 says of a check that does not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Impaired {
        since: Option<Timestamp>,
        remedy: Option<String>,
    },
    /// EC2 has too little data to tell.
    Undecided,
}

/// The verdicts of one check, by the ID of the instance or, for the interconnect, of the Capacity Block.
/// Whatever is not in it passes.
pub type Verdicts = HashMap<String, Verdict>;

/// A scheduled event that is neither completed nor cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maintenance {
    pub id: String,
    /// Such as `instance-retirement`.
    pub code: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

impl Maintenance {
    /// An event has no state. EC2 goes on listing one that is over, and says so at the start of its description.
    pub fn is_over(description: &str) -> bool {
        let description = description.trim_start().to_ascii_lowercase();
        ["[completed]", "[canceled]", "[cancelled]"].iter().any(|mark| description.starts_with(mark))
    }
}

/// How the polls of one listing have gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Polled<T> {
    NotYet,
    Answered(T),
    /// The latest poll failed, and so did those before it, `polls` in all.
    Failed {
        polls: u32,
        error: AwsError,
    },
}

impl<T> Polled<T> {
    pub fn record(&mut self, outcome: Result<T, AwsError>) {
        *self = match outcome {
            Ok(answer) => Self::Answered(answer),
            Err(error) => Self::Failed { polls: self.failed_polls().saturating_add(1), error },
        };
    }

    pub fn answer(&self) -> Option<&T> {
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }

    pub fn failed_polls(&self) -> u32 {
        if let Self::Failed { polls, .. } = self { *polls } else { 0 }
    }

    /// Leaves out the failures of a listing that the region does not offer, which nobody can mend.
    fn mendable_failures(&self) -> u32 {
        match self {
            Self::Failed { error, .. } if error.kind() == ErrorKind::Unsupported || error.is_about_a_parameter() => 0,
            _ => self.failed_polls(),
        }
    }
}

/// All that the polls of one site have found. Each listing succeeds or fails on its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// One for each [`Check`], in its order.
    checks: [Polled<Verdicts>; 5],
    /// The earliest event of each instance that has one.
    pub maintenance: Polled<HashMap<InstanceId, Maintenance>>,
    pub reservations: Polled<HashMap<ReservationId, Reservation>>,
    /// Whether each Capacity Block is an UltraServer.
    pub ultraservers: Polled<HashMap<BlockId, bool>>,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            checks: [const { Polled::NotYet }; 5],
            maintenance: Polled::NotYet,
            reservations: Polled::NotYet,
            ultraservers: Polled::NotYet,
        }
    }
}

impl Report {
    pub fn check(&self, check: Check) -> &Polled<Verdicts> {
        &self.checks[check as usize]
    }

    pub fn check_mut(&mut self, check: Check) -> &mut Polled<Verdicts> {
        &mut self.checks[check as usize]
    }

    /// For when no Node is in a Capacity Block, so that those listings are not polled.
    pub fn forget_blocks(&mut self) {
        *self.check_mut(Check::Interconnect) = Polled::NotYet;
        self.reservations = Polled::NotYet;
        self.ultraservers = Polled::NotYet;
    }

    /// How many polls in a row have failed, for each listing by its name in the metrics.
    pub fn failures(&self) -> Vec<(&'static str, u32)> {
        let mut failures: Vec<_> =
            Check::iter().map(|check| (check.into(), self.check(check).mendable_failures())).collect();
        failures.push(("maintenance", self.maintenance.mendable_failures()));
        failures.push(("reservations", self.reservations.mendable_failures()));
        failures.push(("blocks", self.ultraservers.mendable_failures()));
        failures
    }
}
