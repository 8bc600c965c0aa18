//! Why a Node is as it is. The cause may stand on the Node, in an event, or in a Lease.

use jiff::Timestamp;

use super::{Cause, Evidence, RecordedEvent};
use crate::{
    model::{
        allowlist::Allowlist,
        controller::Controller,
        leader::LeaseStatus,
        node::{IMPAIRED, MAINTENANCE, Node, SHUTDOWN},
        problem::{
            CAPACITY_BLOCK_ENDING, DELETION_WITHHELD, INSTANCE_TERMINATED, INSTANCE_UNKNOWN, NODE_WRITE_FAILED, Status,
        },
        scope::Ignored,
        time,
    },
    timing,
};

impl Cause {
    fn new(reason: &str, cause: impl Into<String>, remedy: &str) -> Self {
        Self { reason: reason.into(), condition: None, cause: cause.into(), remedy: Some(remedy.into()) }
    }

    /// Splits one of our messages into the cause, which is its first sentence, and the remedy.
    fn reported(reason: &str, message: &str) -> Self {
        match message.split_once(". ") {
            Some((cause, remedy)) => Self::new(reason, format!("{cause}."), remedy),
            None => Self { remedy: None, ..Self::new(reason, message, "") },
        }
    }
}

/// All causes for the Node's state. `events` has the newest first.
pub(super) fn of(node: &Node, events: &[RecordedEvent], evidence: &Evidence<'_>) -> Vec<Cause> {
    let mut causes = Vec::from_iter(node.ignored.as_ref().map(why_ignored));
    for condition in node.conditions.iter().filter(|condition| condition.status != Status::False) {
        causes.push(Cause {
            condition: Some(condition.kind.to_string()),
            ..Cause::reported(&condition.reason, &condition.message)
        });
    }
    if let Some(cause) = unkept_marks(node, evidence) {
        causes.insert(usize::from(!node.is_ours()), cause);
    }
    if !node.is_ours() {
        return causes;
    }
    if node.is_out_of_sight {
        causes.push(Cause::new(
            "OutOfSight",
            "Its kubelet has reported while no site knew its instance, so it is never deleted for absence.",
            "Add a [Site] for its account, or delete the Node once the machine is gone.",
        ));
    }
    let awaited = awaited_controller(node, evidence.allowlist);
    causes.extend(from_events(node, awaited.is_some(), events, evidence.now));
    if let Some(twin) = evidence.nodes.twin_of(node) {
        let cause = format!("Node {} names the same instance.", twin.name);
        causes.push(Cause::new("InstanceShared", cause, "Delete the Node whose kubelet is gone."));
    }
    if let Some(controller) = awaited
        && let Some(cause) = why_nobody_acts(controller, !causes.is_empty(), evidence)
    {
        causes.insert(0, cause);
    }

    if node.has_taint(SHUTDOWN) {
        causes.push(stopped(node));
    }
    if causes.is_empty()
        && let Some(cause) = by_default(node, awaited)
    {
        causes.push(cause);
    }
    if let Some(start) =
        node.dates.termination.filter(|&start| time::between(evidence.now, start) < timing::BLOCK_END_NOTICE)
    {
        let cause = format!("EC2 begins to terminate its Capacity Block at {start}.");
        causes.push(Cause::new(CAPACITY_BLOCK_ENDING, cause, "Extend the block, or finish its work by then."));
    }
    causes
}

fn why_ignored(ignored: &Ignored) -> Cause {
    let (cause, remedy) = match ignored {
        Ignored::OtherProvider => ("Its providerID is not that of an EC2 instance".into(), "Look to its own provider."),
        Ignored::Fargate => ("It runs on Fargate".into(), "Look to EKS."),
        Ignored::HyperPod => {
            ("SageMaker HyperPod manages and labels it".into(), "Look to HyperPod. aws-ccm topology still places it.")
        }
        Ignored::OtherRegion(region) => (
            format!("It is in {region}, and the controller is not"),
            "Correct the controller's region, or add a [Site] for this one.",
        ),
        Ignored::NotSelected => {
            ("It does not match the controller's --node-selector".into(), "Label the Node, or widen the selector.")
        }
    };
    Cause::new("Ignored", format!("{cause}, so aws-ccm leaves it alone."), remedy)
}

/// Says that a Node's faults, dates or health taints may be out of date, since no leader keeps them.
fn unkept_marks(node: &Node, evidence: &Evidence<'_>) -> Option<Cause> {
    let has_marks = node.faults().next().is_some()
        || node.available_until().is_some()
        || node.has_taint(IMPAIRED)
        || node.has_taint(MAINTENANCE);
    // Without a holder of any Lease, a controller may be running that takes none.
    let held: Vec<&LeaseStatus> = evidence.leases?.iter().filter(|lease| lease.is_held(evidence.now)).collect();
    let runs_health =
        |lease: &&LeaseStatus| lease.leader.as_ref().is_some_and(|leader| leader.runs(Controller::Health));
    let is_kept = held.is_empty() || (node.is_ours() && held.iter().any(runs_health));
    (has_marks && !is_kept).then(|| {
        Cause::new(
            "StaleMarks",
            "No leader checks its health, so its faults, dates and health taints may be out of date.",
            "Have node-health-controller work on it, or remove them with aws-ccm cleanup.",
        )
    })
}

/// The controller that has to act next, if any does.
fn awaited_controller(node: &Node, allowlist: &Allowlist) -> Option<Controller> {
    if node.is_uninitialized() {
        Some(Controller::CloudNode)
    } else if !node.ready || node.has_taint(SHUTDOWN) {
        Some(Controller::Lifecycle)
    } else if node.lacks_layers(allowlist) {
        Some(Controller::Topology)
    } else {
        None
    }
}

/// The causes that only an event gives. An event that still held would have been renewed, so an old one is no cause.
fn from_events(node: &Node, is_waiting: bool, events: &[RecordedEvent], now: Timestamp) -> Vec<Cause> {
    let reasons = [
        (NODE_WRITE_FAILED, is_waiting),
        (DELETION_WITHHELD, !node.ready),
        (INSTANCE_TERMINATED, node.ready),
        (INSTANCE_UNKNOWN, node.ready),
    ];
    let is_recent =
        |event: &&RecordedEvent| time::between(event.time, now) <= timing::EVENT_RENEWAL + timing::EVENT_CHECK_PERIOD;
    let mut causes = Vec::new();
    for (reason, _) in reasons.into_iter().filter(|&(_, applies)| applies) {
        let Some(event) = events.iter().filter(is_recent).find(|event| event.reason == reason) else { continue };
        causes.push(match event.message.rsplit_once(". Check ") {
            // The API server's own words come first, and may be several sentences.
            Some((cause, remedy)) => Cause::new(reason, format!("{cause}."), &format!("Check {remedy}")),
            None => Cause::reported(reason, &event.message),
        });
    }
    causes
}

/// Says why the awaited controller is not at work, if the Leases show that. A controller that runs without a Lease
/// shows only in what it has reported.
fn why_nobody_acts(controller: Controller, has_reported: bool, evidence: &Evidence<'_>) -> Option<Cause> {
    const LOOK_AT_PODS: &str = "Look at the controller's pods and their logs.";
    let leases = evidence.leases?;
    let (held, lapsed): (Vec<_>, Vec<_>) = leases.iter().partition(|lease| lease.is_held(evidence.now));
    if held.iter().any(|lease| lease.leader.as_ref().is_some_and(|leader| leader.runs(controller))) {
        return None;
    }

    if let Some(LeaseStatus { name, holder: Some(holder), .. }) = held.iter().find(|lease| lease.leader.is_none()) {
        let cause = format!("The Lease {name} is held by {holder}, which is another CCM.");
        return (!has_reported).then(|| Cause::new("OtherLeader", cause, "Look at that controller's log."));
    }
    if let Some(lease) = lapsed.first() {
        let age = lease
            .renewed
            .map(|renewed| format!(" It was last renewed {} ago.", time::brief(time::between(renewed, evidence.now))));
        return Some(Cause::new(
            "NoLeader",
            format!("Nobody holds the Lease {}, so no controller is running.{}", lease.name, age.unwrap_or_default()),
            LOOK_AT_PODS,
        ));
    }
    if has_reported {
        return None;
    }
    Some(match held.first() {
        Some(lease) => Cause::new(
            "ControllerOff",
            format!("The holder of the Lease {} does not run {}.", lease.name, controller.name()),
            "Add it to --controllers.",
        ),
        None => Cause::new(
            "NoLeader",
            "There is no Lease, so no controller is running, \
             unless one has --leader-elect=false or a Lease of another name.",
            LOOK_AT_PODS,
        ),
    })
}

fn stopped(node: &Node) -> Cause {
    if node.ready {
        Cause::new(
            "Restarted",
            "Its instance was stopped and has started again, perhaps on another host.",
            "The taint goes when EC2 has said where it is now.",
        )
    } else {
        Cause::new(
            "Stopped",
            "Its instance was stopped, or is going down.",
            "Start the instance. The taint goes once the kubelet reports, and a GPU Node has its new layers.",
        )
    }
}

fn by_default(node: &Node, awaited: Option<Controller>) -> Option<Cause> {
    if node.is_uninitialized() {
        Some(Cause::new(
            "Queued",
            "No problem is reported, so it is waiting its turn.",
            "Topology is fetched for 100 Nodes a second. If the wait is longer than that explains, run aws-ccm doctor.",
        ))
    } else if !node.ready {
        Some(Cause::new(
            "NotReady",
            "Its kubelet is not Ready or not reporting.",
            "See kubectl describe node. The Node is deleted once its instance is gone.",
        ))
    } else if awaited == Some(Controller::Topology) {
        Some(Cause::new("NotReported", "It has no layers, and no reason is reported.", "Run aws-ccm doctor."))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{
        fleet::availability::Availability,
        model::{leader::Leader, node::UNINITIALIZED},
        testing,
    };

    const NOW: Timestamp = Timestamp::constant(100_000, 0);

    /// A Lease that an aws-ccm with that controller holds. Without a controller, another CCM holds it.
    fn lease(controller: Option<&str>, age: u64) -> LeaseStatus {
        let leader = controller.map(|alias| Leader { controllers: vec![alias.into()], ..Leader::default() });
        LeaseStatus {
            name: "l".into(),
            holder: Some("h".into()),
            renewed: Some(NOW - Duration::from_secs(age)),
            duration: Duration::from_secs(15),
            leader,
        }
    }

    #[test]
    fn an_uninitialized_node_is_said_to_wait_its_turn_only_if_nothing_else_explains_it() {
        let node = testing::node(&json!({ "spec": { "taints": [{ "key": UNINITIALIZED }] } }));
        let refusal = |age| {
            vec![RecordedEvent {
                node: node.name.clone(),
                reason: NODE_WRITE_FAILED.into(),
                message: "No. Check it.".into(),
                time: NOW - Duration::from_secs(age),
            }]
        };
        let working = || Some(vec![lease(Some("cloud-node"), 2)]);
        for (leases, events, expected) in [
            (working(), vec![], "Queued"),
            (None, vec![], "Queued"),
            (working(), refusal(60), NODE_WRITE_FAILED),
            (working(), refusal(3000), "Queued"),
            (Some(vec![]), vec![], "NoLeader"),
            (Some(vec![]), refusal(60), NODE_WRITE_FAILED),
            (Some(vec![lease(Some("cloud-node"), 60)]), vec![], "NoLeader"),
            (Some(vec![lease(Some("node-topology"), 2)]), vec![], "ControllerOff"),
            (Some(vec![lease(None, 2), lease(Some("node-topology"), 2)]), vec![], "OtherLeader"),
        ] {
            let (usages, needs) = Default::default();
            let evidence = Evidence {
                nodes: Default::default(),
                leases: leases.as_deref(),
                allowlist: &Allowlist::DEFAULT.parse().unwrap(),
                availability: &Availability::new(&[], &usages, &needs),
                servers: Default::default(),
                now: NOW,
            };
            assert_eq!(
                of(&node, &events, &evidence).iter().map(|cause| &*cause.reason).collect::<Vec<_>>(),
                [expected],
                "{leases:?}"
            );
        }
    }
}
