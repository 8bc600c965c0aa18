//! Questions for EC2, and what is known in reply.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    aws_error::AwsError,
    health::{InstanceStatus, MayTaint, Report},
    ids::{InstanceId, NodeName, Region, SiteName, Zone},
    instance::Instance,
    problem::Problem,
    search::{MatchQuality, Search},
    topology::{AskedState, TopologyAnswer, TopologyRefusal},
};

/// A question that a plan has for EC2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Asks for the Node's instance. An answer from `fresh` on will do.
    Instance {
        query: Query,
        urgency: Urgency,
        fresh: Instant,
    },
    Topology(InstanceId, AskedState, Urgency),
    Zones,
    Tags(InstanceId, Urgency),
    /// Asks for the checks and the events of this very instance.
    Status(InstanceId),
}

/// How a Node's instance is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// The instance's ID, with its zone if the providerID names one.
    Id(InstanceId, Option<Zone>),
    Search(Search),
}

/// The order in which questions get a place in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A Node keeps its taint until the answer comes.
    Blocking,
    /// A Node lacks something, but does not wait long for it.
    Lacking,
    Routine,
}

/// What EC2 said, and when.
#[derive(Clone, Debug)]
pub struct Answer<T> {
    /// When the request left: the answer is at least that fresh.
    pub at: Instant,
    pub value: T,
}

/// Why an open question has no answer yet.
#[derive(Clone, Debug)]
pub struct LookupFailure {
    pub error: Arc<AwsError>,
    pub since: Instant,
}

/// What is known about one question: its latest answer, and why there is no newer one.
#[derive(Clone, Debug)]
pub struct Lookup<T> {
    /// The latest answer, which outlives later failures.
    pub answer: Option<Answer<T>>,
    pub failure: Option<LookupFailure>,
}

impl<T> Default for Lookup<T> {
    fn default() -> Self {
        Self { answer: None, failure: None }
    }
}

impl<T> Lookup<T> {
    /// The answer, unless it is older than `instant`.
    pub fn since(&self, instant: Instant) -> Option<&Answer<T>> {
        self.answer.as_ref().filter(|answer| answer.at >= instant)
    }
}

/// What came of looking for a Node's instance.
#[derive(Clone, Debug)]
pub enum Finding {
    Found {
        instance: Arc<Instance>,
        /// When the unbroken run of sightings began.
        since: Instant,
        quality: MatchQuality,
    },
    Missing(Absence),
    /// Something matches, but it would be a guess to call it this Node's instance.
    Doubtful {
        problem: Problem,
        quality: MatchQuality,
    },
}

/// The best that one call has shown for a Node.
#[derive(Clone, Debug)]
pub struct Match {
    /// The instance, or why none of those that match will do.
    pub instance: Result<Arc<Instance>, Problem>,
    pub quality: MatchQuality,
}

impl Match {
    pub fn by_id(instance: Arc<Instance>) -> Self {
        Self { instance: Ok(instance), quality: MatchQuality::BY_ID }
    }
}

/// An unbroken run of misses.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub since: Instant,
    /// The part of the run in which a check was due and did not get through.
    pub unchecked: Duration,
    /// Whether EC2 knew another Node's instance this time, which shows that the credentials are for the right account.
    pub witnessed: bool,
    /// Whether the run has had an earlier miss. No witness is called for a first miss.
    pub is_repeated: bool,
    /// Whether the last sighting before the run showed the instance as terminated, or shutting down.
    pub follows_termination: bool,
}

impl Absence {
    /// The least time for which the instance was seen to be missing, between `from` and the miss that was made `at`.
    pub fn length(&self, from: Instant, at: Instant) -> Duration {
        at.saturating_duration_since(self.since.max(from)).saturating_sub(self.unchecked)
    }
}

/// A look-up that got through.
#[derive(Clone, Copy, Debug)]
pub struct CompletedLookup {
    pub at: Instant,
    /// How long the question had been open when the call left.
    pub waited: Duration,
    pub witnessed: bool,
}

impl Finding {
    /// The outcome of a check, as a continuation of the one before it.
    pub fn after(
        previous: Option<&Self>,
        found: Option<Match>,
        CompletedLookup { at, waited, witnessed }: CompletedLookup,
    ) -> Self {
        match (found, previous) {
            (Some(Match { instance: Ok(instance), quality }), Some(&Self::Found { since, .. })) => {
                Self::Found { instance, since, quality }
            }
            (Some(Match { instance: Ok(instance), quality }), _) => Self::Found { instance, since: at, quality },
            (Some(Match { instance: Err(problem), quality }), _) => Self::Doubtful { problem, quality },
            // The misses so far may have been another account's answers, so the run begins with this one.
            (None, Some(&Self::Missing(run))) if witnessed && !run.witnessed && run.is_repeated => {
                Self::Missing(Absence { since: at, unchecked: Duration::ZERO, witnessed, ..run })
            }
            (None, Some(&Self::Missing(run))) => {
                Self::Missing(Absence { unchecked: run.unchecked + waited, witnessed, is_repeated: true, ..run })
            }
            (None, _) => {
                let follows_termination =
                    matches!(previous, Some(Self::Found { instance, .. }) if instance.state.is_final());
                Self::Missing(Absence {
                    since: at,
                    unchecked: Duration::ZERO,
                    witnessed,
                    is_repeated: false,
                    follows_termination,
                })
            }
        }
    }
}

/// One of several sites in which a Node's instance is looked for.
#[derive(Clone, Debug)]
pub struct SoughtIn {
    pub site: SiteName,
    /// The site's run of misses, if its latest answer is a miss.
    pub absence: Option<Absence>,
}

/// The ID of each Availability Zone, by its name.
pub type ZoneIds = Arc<BTreeMap<Zone, String>>;

/// All that is known about one Node's instance.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub instance: Lookup<Finding>,
    /// The region of the site that knows the instance.
    pub region: Region,
    /// Where the instance is looked for, while none of several sites knows it.
    pub sought_in: Vec<SoughtIn>,
    /// Another Node with a better claim to the instance that a search found by IP alone.
    pub rival: Option<NodeName>,
    /// Another Node whose providerID names the same instance.
    pub twin: Option<NodeName>,
    pub zones: Lookup<ZoneIds>,
    pub topology: Lookup<TopologyAnswer>,
    pub refusal: Option<TopologyRefusal>,
    /// Whether instances of this type are known to have no topology.
    pub type_unsupported: bool,
    /// The health polls of the Node's site. It is empty until that site is known.
    pub report: Arc<Report>,
    /// The instance's own checks and events. The answer is `None` if EC2 has none for it.
    pub status: Lookup<Option<InstanceStatus>>,
    pub may_taint: MayTaint,
}

/// How tagging an instance went.
#[derive(Clone, Debug)]
pub enum Tagging {
    Done,
    Rejected(Arc<AwsError>),
}

impl Lookup<Finding> {
    pub fn found(&self) -> Option<&Arc<Instance>> {
        match &self.answer.as_ref()?.value {
            Finding::Found { instance, .. } => Some(instance),
            _ => None,
        }
    }

    pub fn absence(&self) -> Option<Absence> {
        match self.answer.as_ref()?.value {
            Finding::Missing(absence) => Some(absence),
            _ => None,
        }
    }
}
