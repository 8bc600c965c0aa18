//! The topology gate: whether a Node may go into service on what EC2 has said.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    identity::Seen,
    topology_status::{AnswerNeed, TopologyStatus},
};
use crate::{
    model::{
        allowlist::Allowlist,
        label::Label,
        lookup::{Answer, Facts, Urgency},
        node::Node,
        time::Now,
        topology::{Topology, TopologyAnswer, TopologyOutcome},
    },
    plan::{Hold, Plan},
    timing,
};

/// What the operator has said about topology.
#[derive(Clone, Debug)]
pub struct Policy {
    pub allowlist: Allowlist,
    pub gate: Gate,
    pub wait_timeout: Option<Duration>,
    pub sync_period: Duration,
    pub extra_labels: Vec<ExtraLabel>,
    /// Whether Nodes with layers get their VPC as a label. With several sites, two Nodes under one switch can differ in
    /// it.
    pub labels_vpc: bool,
    /// The name of the Slurm topology whose path we keep on each Node.
    pub slinky_topology: Option<String>,
}

impl Policy {
    /// Whether Nodes of this type wait for EC2.
    pub(super) fn gates(&self, instance_type: &str) -> bool {
        self.gate != Gate::None && self.allowlist.covers(instance_type)
    }

    /// Whether a Node of this type, having waited so far, must go on waiting.
    pub(super) fn holds(&self, instance_type: &str, wait: Wait) -> bool {
        self.gates(instance_type) && self.wait_timeout.is_none_or(|limit| wait.length < limit)
    }
}

/// A Node's time at the gate.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// When we saw the wait begin. Earlier answers do not count.
    pub since: Instant,
    /// How long the Node has waited, which may include time before we started.
    pub length: Duration,
}

/// What a GPU or HPC Node waits for before it loses its taint: the values of `--topology-gate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Gate {
    /// Until EC2 has answered definitively, with layers or without
    Definitive,
    /// Until the Node has layers
    Labels,
    /// No longer than any other Node
    None,
}

/// A label that `--topology-extra-labels` can add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ExtraLabel {
    CapacityBlock,
    PlacementGroup,
    Partition,
}

impl ExtraLabel {
    pub fn label(self) -> Label {
        match self {
            Self::CapacityBlock => Label::CapacityBlock,
            Self::PlacementGroup => Label::PlacementGroup,
            Self::Partition => Label::Partition,
        }
    }
}

/// What becomes of a Node at the gate.
enum Decision<'a> {
    Pass(Option<&'a Topology>),
    /// The Node passes without layers, unless they come in a moment.
    PassSoon,
    Hold(Hold),
}

/// Applies the rules of `docs/concepts/gate.md`. A Node that is not gated has [`Gate::None`].
fn decide(status: TopologyStatus<'_>, gate: Gate) -> Decision<'_> {
    use TopologyStatus::{Awaited, Failed, Layers, NotRunning, Nothing, Refused};
    match (status, gate) {
        // The labels and the untaint go out in one write.
        (Layers(topology), _) => Decision::Pass(Some(topology)),
        // The operator would rather have an idle Node than one without layers.
        (Nothing(problem) | Refused(problem), Gate::Labels) => Decision::Hold(Hold::Lasting(problem)),
        // An empty answer and a refusal are definitive: waiting would change nothing.
        (Nothing(_) | Refused(_), Gate::Definitive | Gate::None) => Decision::Pass(None),
        // An instance has no topology until it runs, and an error is never an answer.
        (NotRunning(hold) | Failed(hold), Gate::Definitive | Gate::Labels) => Decision::Hold(hold),
        // The topology controller adds the layers later, if there are any.
        (NotRunning(_) | Failed(_), Gate::None) => Decision::Pass(None),
        // The question waits for its turn in a call.
        (Awaited, Gate::Definitive | Gate::Labels) => Decision::Hold(Hold::Waiting),
        (Awaited, Gate::None) => Decision::PassSoon,
    }
}

impl Plan {
    /// Lets a Node pass, with its topology if there is one, or holds it.
    pub(super) fn pass_gate<'a>(
        &mut self,
        node: &Node,
        seen: &Seen<'_>,
        facts: &'a Facts,
        policy: &Policy,
        wait: Wait,
        now: Now,
    ) -> Result<Option<&'a Topology>, Hold> {
        let gated = policy.holds(&seen.instance.instance_type, wait);
        let retry_period = now.retry_period(wait.since);
        let retry_slot = now.slot(now.at, retry_period);
        // Only an answer that can never release the Node is asked for again.
        let will_do = |answer: &Answer<TopologyAnswer>| match answer.value.outcome {
            TopologyOutcome::Layers(_) => true,
            TopologyOutcome::Nothing { .. } => policy.gate != Gate::Labels,
            TopologyOutcome::Rejected(_) => false,
        };
        let asks_again = gated && facts.topology.answer.as_ref().is_some_and(|answer| !will_do(answer));
        let need = AnswerNeed {
            valid: wait.since,
            fresh: if asks_again { retry_slot } else { wait.since },
            urgency: if gated { Urgency::Blocking } else { Urgency::Lacking },
        };
        let status = self.topology_status(node, seen, facts, &policy.allowlist, &need);
        let hold = match decide(status, if gated { policy.gate } else { Gate::None }) {
            Decision::Pass(topology) => return Ok(topology),
            Decision::PassSoon => {
                self.wait_briefly(wait.since, now)?;
                return Ok(None);
            }
            Decision::Hold(hold) => hold,
        };
        if asks_again || !seen.instance.is_running() {
            let slot = self.every(retry_period, now);
            self.look_up(node, facts, slot);
        }
        self.wake_at_timeout(policy, wait, now);
        Err(hold)
    }

    pub(super) fn wake_at_timeout(&mut self, policy: &Policy, wait: Wait, now: Now) {
        if let Some(limit) = policy.wait_timeout {
            self.wake_by(now.at + limit.saturating_sub(wait.length));
        }
    }

    /// Holds a Node that is not gated for a moment after `from`, for an answer that is on its way.
    pub(super) fn wait_briefly(&mut self, from: Instant, now: Now) -> Result<(), Hold> {
        let deadline = from.max(now.origin) + timing::UNGATED_WAIT;
        if now.at >= deadline {
            return Ok(());
        }
        self.wake_by(deadline);
        Err(Hold::Waiting)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        model::{
            action::Action,
            aws_error::AwsError,
            instance::{Instance, State},
            lookup::{Lookup, LookupFailure},
            topology::TopologyRefusal,
        },
        testing,
    };

    /// What EC2 says about the topology.
    #[derive(Clone, Copy, Debug)]
    enum Says {
        Layers,
        Nothing(State),
        Refusal(&'static str),
        Error(&'static str),
        NotYet,
    }

    /// What becomes of a Node that has been at the gate for `seconds`.
    fn outcome(says: Says, instance_type: &str, gate: Gate, seconds: u64) -> &'static str {
        let node = testing::node(&json!({}));
        let at = node.timeline.first_seen;
        let state = if let Says::Nothing(state) = says { state } else { State::Running };
        let instance = Instance { state, instance_type: instance_type.into(), ..testing::instance(1) };
        let error = |code| Arc::new(AwsError::new(Action::DescribeInstanceTopology, code, ""));
        let answer = |outcome| Some(Answer { at, value: TopologyAnswer { asked: (&instance).into(), outcome } });
        let mut facts = Facts::default();
        match says {
            Says::Layers => facts.topology.answer = answer(TopologyOutcome::Layers(Default::default())),
            Says::Nothing(_) => facts.topology.answer = answer(TopologyOutcome::Nothing { received: at }),
            Says::Refusal(code) => facts.refusal = Some(TopologyRefusal { error: error(code), until: at }),
            Says::Error(code) => {
                facts.topology = Lookup { answer: None, failure: Some(LookupFailure { error: error(code), since: at }) }
            }
            Says::NotYet => {}
        }
        let policy = Policy {
            allowlist: Allowlist::DEFAULT.parse().unwrap(),
            gate,
            wait_timeout: Some(Duration::from_secs(60)),
            sync_period: Duration::from_secs(900),
            extra_labels: Vec::new(),
            labels_vpc: false,
            slinky_topology: None,
        };
        let wait = Wait { since: at, length: Duration::from_secs(seconds) };
        let now = Now { at: at + wait.length, wall: Default::default(), origin: at };
        let seen = Seen { instance: &instance, at, since: at };
        match Plan::default().pass_gate(&node, &seen, &facts, &policy, wait, now) {
            Ok(Some(_)) => "layers",
            Ok(None) => "passes",
            Err(_) => "waits",
        }
    }

    #[test]
    fn the_gate_follows_its_table() {
        #[rustfmt::skip]
        let table = [
            // EC2 says                               definitive  labels    not gated
            (Says::Layers,                           ["layers",   "layers", "layers"]),
            (Says::Nothing(State::Running),          ["passes",   "waits",  "passes"]),
            (Says::Nothing(State::Pending),          ["waits",    "waits",  "passes"]),
            (Says::Refusal("UnsupportedOperation"),  ["passes",   "waits",  "passes"]),
            (Says::Refusal("UnauthorizedOperation"), ["passes",   "waits",  "passes"]),
            (Says::Error("RequestLimitExceeded"),    ["waits",    "waits",  "passes"]),
            (Says::Error("InternalError"),           ["waits",    "waits",  "passes"]),
            (Says::NotYet,                           ["waits",    "waits",  "passes"]),
        ];
        for (says, [definitive, labels, not_gated]) in table {
            assert_eq!(outcome(says, "p5.48xlarge", Gate::Definitive, 59), definitive, "{says:?}");
            assert_eq!(outcome(says, "p5.48xlarge", Gate::Labels, 59), labels, "{says:?}");
            assert_eq!(outcome(says, "p5.48xlarge", Gate::None, 2), not_gated, "{says:?} with no gate");
            assert_eq!(outcome(says, "m5.large", Gate::Labels, 2), not_gated, "{says:?} for another type");
            assert_eq!(outcome(says, "p5.48xlarge", Gate::Labels, 60), not_gated, "{says:?} after the timeout");
        }
    }

    #[test]
    fn a_node_that_is_not_gated_waits_a_moment_for_an_answer_but_not_after_an_error() {
        assert_eq!(outcome(Says::NotYet, "m5.large", Gate::Definitive, 1), "waits");
        assert_eq!(outcome(Says::Error("InternalError"), "m5.large", Gate::Definitive, 1), "passes");
    }
}
