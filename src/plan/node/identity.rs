//! Finding a Node's instance: the first step of most plans.

use tokio::time::Instant;

use crate::{
    model::{
        instance::Instance,
        lookup::{Answer, Ask, Facts, Finding, Query, Urgency},
        node::{Node, SHUTDOWN},
        overwrite::Part,
        problem::{ConditionType, Problem, Reason},
    },
    plan::{Hold, Plan},
    text,
};

/// The Node's instance as EC2 last described it.
pub(super) struct Seen<'a> {
    pub instance: &'a Instance,
    pub at: Instant,
    /// When the unbroken run of look-ups that have found the instance began.
    pub since: Instant,
}

/// Whether the Node is, for all we know, not on EC2 at all: nobody asked us to initialize it, it has no providerID,
/// and the one look-up that it gets found nothing.
pub(super) fn is_not_on_ec2(node: &Node, facts: &Facts) -> bool {
    let invited =
        node.timeline.taint_changed.is_some() || node.condition(ConditionType::CloudInitializationBlocked).is_some();
    let unmatched = |answer: &Answer<Finding>| !matches!(answer.value, Finding::Found { .. }) || facts.rival.is_some();
    node.provider.is_none() && !invited && facts.instance.since(node.timeline.first_seen).is_some_and(unmatched)
}

impl Plan {
    /// Asks about the Node's instance unless there is an answer as recent as `fresh`.
    pub(super) fn look_up(&mut self, node: &Node, facts: &Facts, fresh: Instant) {
        let fresh = fresh.max(node.timeline.first_seen);
        if facts.instance.since(fresh).is_none()
            && let Some(query) = node.query()
        {
            self.asks.push(Ask::Instance { query, urgency: urgency(node, facts), fresh });
        }
    }
}

/// How urgent the Node's look-up is. A round of routine checks must hold up no Node that has just changed, or whose
/// grace period is running. The first check of a Node that is not Ready is as urgent, so that it waits behind no other
/// Node's repeats.
fn urgency(node: &Node, facts: &Facts) -> Urgency {
    let overwritten = node.answers_count_from(Part::Identity).max(node.answers_count_from(Part::Topology));
    let changed = node.timeline.unsettled.max(node.timeline.readiness_changed).max(overwritten);
    let has_changed = changed > node.timeline.first_seen && facts.instance.since(changed).is_none();
    let is_missing = facts.instance.absence().is_some();
    let is_unchecked = !node.ready && facts.instance.answer.is_none();
    if node.is_uninitialized() || (node.ready && node.has_taint(SHUTDOWN)) {
        Urgency::Blocking
    } else if has_changed || is_missing || is_unchecked {
        Urgency::Lacking
    } else {
        Urgency::Routine
    }
}

/// Finds the Node's instance in any answer since we first saw the Node.
pub(super) fn identify<'a>(node: &Node, facts: &'a Facts) -> Result<Seen<'a>, Hold> {
    identify_since(node, facts, node.timeline.first_seen)
}

/// Finds the Node's instance in an answer that is no older than `fresh`.
pub(super) fn identify_since<'a>(node: &Node, facts: &'a Facts, fresh: Instant) -> Result<Seen<'a>, Hold> {
    if let Some(Err(invalid)) = node.provider {
        let remedy =
            "Give the kubelet --provider-id=aws:///ZONE/INSTANCE-ID, and delete the Node so that it registers again.";
        return Err(Hold::Lasting(Problem::new(Reason::InvalidProviderId, format!("{invalid}. {remedy}"))));
    }
    let answer = facts.instance.since(fresh).ok_or(facts.instance.failure.as_ref())?;
    match (&answer.value, &facts.rival) {
        (Finding::Found { instance, since, .. }, None) => Ok(Seen { instance, at: answer.at, since: *since }),
        (Finding::Found { instance, .. }, Some(rival)) => Err(Hold::Lasting(Problem::new(
            Reason::InstanceClaimed,
            format!(
                "The node IP belongs to {}, which is Node {rival}. \
                 Delete that Node if it is stale, or correct --node-ip.",
                instance.id
            ),
        ))),
        (Finding::Doubtful { problem, .. }, _) => Err(Hold::Lasting(problem.clone())),
        (Finding::Missing(absence), _) => Err(Hold::Passing(not_found(node, facts), absence.since)),
    }
}

fn not_found(node: &Node, facts: &Facts) -> Problem {
    let mut message = match node.query() {
        Some(Query::Id(id, _)) => format!(
            "EC2 does not know instance {id}. A new one can take minutes to appear; \
             otherwise check the controller's account and region."
        ),
        _ => "No instance of the cluster has this Node's name or node IP. Give the kubelet --provider-id or --node-ip."
            .into(),
    };
    if !facts.sought_in.is_empty() {
        message += &format!(
            " It was looked for in the sites {}.",
            text::list(facts.sought_in.iter().map(|sought| &sought.site))
        );
    }
    Problem::new(Reason::InstanceNotFound, message)
}

pub(super) fn not_running(instance: &Instance) -> Problem {
    let Instance { id, state, .. } = instance;
    Problem::new(
        Reason::InstanceNotRunning,
        format!("Instance {id} is {state}. The Node is completed once it is running."),
    )
}
