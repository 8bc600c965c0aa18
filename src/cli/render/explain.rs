//! What state one Node is in, why, and what to do about it.

use k8s_openapi::jiff::Timestamp;

use super::health;
use crate::{
    fleet::{pods::Usage, tree::Member},
    model::{
        allowlist::Allowlist,
        label::Label,
        node::{Node, OUT_OF_SERVICE, SHUTDOWN, UNINITIALIZED},
        problem::{Condition, Event, Status},
        time,
    },
    text::{count, printable},
};

const SHOWN: usize = 4;

/// `warning` is the controller's latest Warning event about the Node.
pub fn explain(node: &Node, all: &[Node], warning: Option<&Event>, allowlist: &Allowlist, now: Timestamp) -> String {
    let mut rows = vec![("State", state(node))];
    if node.is_uninitialized() {
        rows.push((
            "Held by",
            format!("the taint {UNINITIALIZED}, for {}", time::brief(time::between(node.created, now))),
        ));
    }
    for taint in node.taints.iter().filter(|taint| taint.key != UNINITIALIZED) {
        let since = taint.time_added.as_deref().and_then(|added| added.parse().ok());
        let age = since.map(|since| format!(", for {}", time::brief(time::between(since, now)))).unwrap_or_default();
        let label = if [SHUTDOWN, OUT_OF_SERVICE].contains(&&*taint.key) { "Held by" } else { "Tainted" };
        rows.push((label, format!("{}:{}{age}", taint.key, taint.effect)));
    }
    if let Some(capacity_type) = node.label(Label::CapacityType) {
        let reservation = node.label(Label::Reservation).map(|id| format!(" in {id}")).unwrap_or_default();
        rows.push(("Bought", format!("{capacity_type}{reservation}")));
    }
    if let Some(date) = node.available_until() {
        let why = if node.dates.termination == Some(date) {
            ", when EC2 begins to terminate its Capacity Block. Extend the block, or finish by then"
        } else {
            ""
        };
        rows.push(("Ends", format!("{}, at {date}{why}", health::time_left(date, now))));
    }

    let mut troubles = troubles(node, allowlist);
    let is_twin = |other: &&Node| other.name != node.name && other.instance_id() == node.instance_id();
    if let Some(twin) = node.instance_id().and(all.iter().find(is_twin)) {
        let cause = format!("Node {} names the same instance.", twin.name);
        troubles.push((cause, Some("Delete the Node whose kubelet is gone.".into())));
    }
    let is_news = |warning: &&Event| node.conditions.iter().all(|condition| condition.message != warning.message);
    let matters = |warning: &&Event| !troubles.is_empty() || !node.ready || warning.is_about_a_lost_instance();
    let warning = warning.filter(is_news).filter(matters);
    for (cause, remedy) in troubles {
        rows.push(("Cause", cause));
        if let Some(remedy) = remedy {
            rows.push(("To do", remedy));
        }
    }
    if let Some(warning) = warning {
        rows.push(("Warning", warning.message.clone()));
    }
    if node.has_layers() {
        let path: Vec<_> = Member::new(node, Usage::default(), None).path().cloned().collect();
        rows.extend([("Path", path.join(" / ")), ("Nearest", neighbours(node, all))]);
    } else if !node.is_uninitialized()
        && !node.lacks_layers(allowlist)
        && rows.iter().all(|&(label, _)| label != "Cause")
    {
        rows.push(("Path", "none: EC2 has a topology only for GPU, Trainium and HPC types".into()));
    }

    let about: Vec<_> = [node.label(Label::InstanceType), node.instance_id().map(|id| &**id), node.label(Label::Zone)]
        .into_iter()
        .flatten()
        .collect();
    let heading =
        if about.is_empty() { format!("{}\n", node.name) } else { format!("{} ({})\n", node.name, about.join(", ")) };
    rows.iter().fold(heading, |text, (label, value)| text + &format!("  {label:8} {}\n", printable(value)))
}

fn state(node: &Node) -> String {
    let phase = if node.deleting {
        "being deleted"
    } else if node.is_uninitialized() {
        "waiting to be initialized"
    } else if node.has_taint(SHUTDOWN) {
        "shut down"
    } else {
        "in service"
    };
    format!(
        "{phase}, {}{}",
        if node.ready { "Ready" } else { "not Ready" },
        if node.cordoned { ", cordoned" } else { "" }
    )
}

/// Each cause with its remedy.
fn troubles(node: &Node, allowlist: &Allowlist) -> Vec<(String, Option<String>)> {
    // Our messages give the cause in their first sentence.
    let reported = |Condition { kind, reason, message, .. }: &Condition| match message.split_once(". ") {
        Some((cause, remedy)) => (format!("{cause}. ({kind}: {reason})"), Some(remedy.to_owned())),
        None => (format!("{message} ({kind}: {reason})"), None),
    };
    let mut troubles: Vec<_> =
        node.conditions.iter().filter(|condition| condition.status != Status::False).map(reported).collect();
    if let Some((cause, remedy)) = unreported_trouble(node, allowlist, !troubles.is_empty()) {
        troubles.push((cause.into(), Some(remedy.into())));
    }
    troubles
}

/// A cause that no condition gives, with its remedy.
fn unreported_trouble(node: &Node, allowlist: &Allowlist, has_report: bool) -> Option<(&'static str, &'static str)> {
    if !node.is_ours() {
        Some((
            "Its providerID is not that of an EC2 instance, so aws-ccm leaves it alone.",
            "Look to its own provider.",
        ))
    } else if node.has_taint(SHUTDOWN) && node.ready {
        Some((
            "Its instance was stopped and has started again, perhaps on another host.",
            "The taint goes when EC2 has said where it is now.",
        ))
    } else if node.has_taint(SHUTDOWN) {
        Some((
            "Its instance was stopped, or is going down.",
            "Start the instance. The taint goes once the kubelet reports, and a GPU Node has its new layers.",
        ))
    } else if has_report {
        None
    } else if node.is_uninitialized() {
        Some((
            "No problem is reported: it is waiting its turn, or no controller is running.",
            "Topology is fetched for 100 Nodes a second. If the wait is longer than that explains, run aws-ccm doctor.",
        ))
    } else if node.lacks_layers(allowlist) {
        Some((
            "It has no layers, and no reason is reported.",
            "Check that node-topology-controller is enabled, and run aws-ccm doctor.",
        ))
    } else if !node.ready {
        Some((
            "Its kubelet is not Ready or not reporting.",
            "See kubectl describe node. The Node is deleted once its instance is gone.",
        ))
    } else {
        None
    }
}

fn neighbours(node: &Node, all: &[Node]) -> String {
    let shared = |other: &Node| node.layers().zip(other.layers()).take_while(|(a, b)| a == b).count();
    let others = || all.iter().filter(|other| other.name != node.name);
    let depth = others().map(shared).max().unwrap_or(0);
    let Some(switch) = depth.checked_sub(1).and_then(|index| node.layers().nth(index)) else {
        return "no other Node shares a switch with it".into();
    };
    let mut names: Vec<_> = others().filter(|other| shared(other) == depth).map(|other| &*other.name).collect();
    names.sort_unstable();
    let total = count(names.len(), "Node");
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    names.truncate(SHOWN);
    format!("{total} under {switch} (layer {depth}): {}{more}", names.join(", "))
}

/// The Node that `name` stands for: its name, in any case and with or without the domain, or its instance ID.
/// The error has the closest names.
pub fn find<'a>(name: &str, all: &'a [Node]) -> Result<&'a Node, Vec<&'a str>> {
    let name = format!("{:.253}", name.trim().trim_start_matches("node/")).to_ascii_lowercase();
    let host = |name: &'a str| name.split('.').next().unwrap_or(name);
    let is_alias = |node: &&'a Node| host(&node.name) == name || node.instance_id().is_some_and(|id| **id == name);
    let aliased: Vec<_> = all.iter().filter(is_alias).collect();
    if let Some(node) =
        all.iter().find(|node| *node.name == name).or(aliased.first().copied().filter(|_| aliased.len() == 1))
    {
        return Ok(node);
    }
    let mut names: Vec<&str> = all.iter().map(|node| &*node.name).collect();
    names.sort_by_cached_key(|&other| {
        (strsim::levenshtein(&name, other).min(strsim::levenshtein(&name, host(other))), other)
    });
    names.truncate(3);
    Err(names)
}
