//! What EC2 says about an instance's hardware: its checks, and the maintenance that is scheduled for it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use strum::{Display, EnumIter, IntoEnumIterator, IntoStaticStr};
use tokio::time::Instant;

use crate::model::{
    aws_error::{AwsError, ErrorKind},
    capacity::Reservation,
    ids::{BlockId, InstanceId, ReservationId},
    lookup::Answer,
    problem::ConditionType,
};

/// One of EC2's checks. Each has a Node condition of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumIter, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    /// The check of the instance's host, its power and its network.
    System,
    /// The check of the instance's operating system.
    Instance,
    /// The check of the instance's attached EBS volumes.
    Storage,
    /// The check of the instance's accelerators, which EC2 calls the performance check.
    Accelerator,
    /// The check of the links within the instance's UltraServer.
    Interconnect,
}

impl Check {
    /// The checks that DescribeInstanceStatus reports.
    pub const OF_AN_INSTANCE: [Self; 4] = [Self::System, Self::Instance, Self::Storage, Self::Accelerator];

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

/// What EC2 says of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Passes,
    Impaired {
        since: Option<Timestamp>,
        remedy: Option<String>,
    },
    /// EC2 has too little data to tell.
    Undecided,
    /// The instance is not running, or has started so recently that the check has yet to run.
    NotRun,
}

/// The results that a listing has for one check, by the ID of the instance or, for the interconnect, of the Capacity
/// Block. A listing proves nothing about what it leaves out.
pub type CheckResults = BTreeMap<String, CheckResult>;

/// What EC2 says when it is asked about one instance by its ID. Nothing else ends a fault or a maintenance date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceStatus {
    /// The result of each of [`Check::OF_AN_INSTANCE`], in its order.
    pub results: [CheckResult; 4],
    /// The earliest of the instance's scheduled events.
    pub maintenance: Option<Maintenance>,
}

/// What `--health-taint-limit` allows one Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MayTaint {
    /// The Node has a place under the limit.
    Yes,
    /// The Node gets no taint that counts towards the limit. It keeps any that it has.
    #[default]
    No,
    /// The Node gives up its maintenance taint, since a sick Node needs the place.
    MustYield,
}

/// A scheduled event that is neither completed nor cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maintenance {
    pub id: String,
    /// The kind of event, such as `instance-retirement`.
    pub code: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

impl Maintenance {
    /// Whether a scheduled event is over. EC2 goes on listing such an event, and says so only at the start of its
    /// description.
    pub fn is_over(description: &str) -> bool {
        let description = description.trim_start().to_ascii_lowercase();
        ["[completed]", "[canceled]", "[cancelled]"].iter().any(|mark| description.starts_with(mark))
    }
}

/// How the polls of one listing have gone.
#[derive(Clone, Debug)]
pub struct Polled<T> {
    /// The latest answer, which outlives later failures.
    pub answer: Option<Answer<T>>,
    /// The polls that have failed in a row. It is `None` if the latest poll has succeeded.
    pub failure: Option<FailedPolls>,
}

/// An unbroken run of failed polls.
#[derive(Clone, Debug)]
pub struct FailedPolls {
    pub count: u32,
    /// When the latest failed poll began.
    pub at: Instant,
    pub error: AwsError,
}

impl<T> Default for Polled<T> {
    fn default() -> Self {
        Self { answer: None, failure: None }
    }
}

impl<T: PartialEq> Polled<T> {
    /// Takes the outcome of the poll that began `at`. Returns whether it differs from that of the poll before.
    pub fn record(&mut self, at: Instant, outcome: Result<T, AwsError>) -> bool {
        let failed_before = self.failure.take();
        match outcome {
            Ok(value) => {
                let is_the_same = self.answer.as_ref().is_some_and(|answer| answer.value == value);
                self.answer = Some(Answer { at, value });
                failed_before.is_some() || !is_the_same
            }
            Err(error) => {
                let count = failed_before.as_ref().map_or(0, |failure| failure.count).saturating_add(1);
                let is_news = failed_before.is_none_or(|failure| failure.error.code != error.code);
                self.failure = Some(FailedPolls { count, at, error });
                is_news
            }
        }
    }
}

impl<T> Polled<T> {
    /// Whether the first poll has yet to end.
    pub fn is_awaited(&self) -> bool {
        self.answer.is_none() && self.failure.is_none()
    }

    /// Whether IAM or the region has refused the latest poll.
    pub fn is_ruled_out(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.error.is_ruled_out())
    }

    /// Whether to poll now. A listing that is ruled out is asked for again only after `denied_ttl`.
    pub fn is_due(&self, denied_ttl: Duration, now: Instant) -> bool {
        self.failure.as_ref().is_none_or(|failure| !failure.error.is_ruled_out() || now >= failure.at + denied_ttl)
    }

    /// How many polls in a row have failed. A listing that the region does not offer counts as none, since nobody can
    /// mend that.
    fn mendable_failures(&self) -> u32 {
        let is_mendable = |error: &AwsError| error.kind() != ErrorKind::Unsupported && !error.is_about_a_parameter();
        self.failure.as_ref().filter(|failure| is_mendable(&failure.error)).map_or(0, |failure| failure.count)
    }
}

/// All that the polls of one site have found. Each listing succeeds or fails on its own.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The polls of each [`Check`], in its order.
    checks: [Polled<CheckResults>; 5],
    /// The earliest event of each instance that has one.
    pub maintenance: Polled<BTreeMap<InstanceId, Maintenance>>,
    pub reservations: Polled<BTreeMap<ReservationId, Reservation>>,
    /// Whether each Capacity Block is an UltraServer.
    pub ultraservers: Polled<BTreeMap<BlockId, bool>>,
}

impl Report {
    pub fn check(&self, check: Check) -> &Polled<CheckResults> {
        &self.checks[check as usize]
    }

    pub fn check_mut(&mut self, check: Check) -> &mut Polled<CheckResults> {
        &mut self.checks[check as usize]
    }

    /// Whether a poll of the instances' status has ever succeeded. Until then health writes nothing to the site's
    /// Nodes, so that a role without the right changes nothing about them.
    pub fn has_status(&self) -> bool {
        self.maintenance.answer.is_some()
            || Check::OF_AN_INSTANCE.iter().any(|&check| self.check(check).answer.is_some())
    }

    /// Whether one of the first polls of the instances' status has yet to end.
    pub fn awaits_status(&self) -> bool {
        self.maintenance.is_awaited() || Check::OF_AN_INSTANCE.iter().any(|&check| self.check(check).is_awaited())
    }

    /// Drops what is known of Capacity Blocks. While no Node is in one, their listings are not polled.
    pub fn forget_blocks(&mut self) {
        *self.check_mut(Check::Interconnect) = Polled::default();
        self.reservations = Polled::default();
        self.ultraservers = Polled::default();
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
