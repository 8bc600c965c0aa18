//! The checks of the cluster: RBAC, the Lease and Nodes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Checkup, Grade, finding, ok, rbac};
use crate::{
    clock,
    config::settings::Settings,
    k8s::{self, Connection, Permission},
    model::{
        allowlist::Allowlist, census::Census, controller::Controller, ids::Region, leader::LeaseStatus, node::Node,
        problem::ConditionType, time,
    },
    plan::lease::Election,
    timing,
};

pub async fn permissions(settings: &Settings, connection: &Connection, user: Option<&str>) -> Checkup {
    let needed = rbac::needed(settings);
    let who = user.unwrap_or("the current user");
    let mut missing = Vec::new();
    let mut unknown = None;
    for permission in &needed {
        match permission.is_granted(connection, user).await {
            Ok(true) => {}
            Ok(false) => missing.push(permission),
            Err(error) => unknown = Some(error),
        }
    }
    // Without the rights to Services all else works, so they are missed only by those who have named that controller.
    let is_optional = |permission: &&Permission| {
        permission.is_only_for_metrics()
            || (permission.is_only_for_services() && !settings.named_controllers.contains(&Controller::LoadBalancer))
    };
    let status = if missing.iter().all(is_optional) { Grade::Warn } else { Grade::Fail };
    match (missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "), unknown) {
        (list, _) if !list.is_empty() => {
            finding(status, "RBAC", format!("{who} may not {list}"), "Grant that, as manifests/base does.")
        }
        (_, Some(error)) => finding(
            Grade::Warn,
            "RBAC",
            format!("could not be checked: {error}"),
            "Run doctor as a cluster administrator.",
        ),
        _ => ok("RBAC", format!("{who} has all {} permissions", needed.len())),
    }
}

pub async fn lease(connection: &Connection, election: &Election) -> Checkup {
    let name = format!("{}/{}", election.namespace, election.name);
    let warn = |detail: String| {
        finding(Grade::Warn, "Lease", detail, "If the controller is deployed, look at its pods' logs.")
    };
    match k8s::lease_status(connection, &election.namespace, &election.name).await {
        Ok(Some(ref status @ LeaseStatus { holder: Some(ref holder), renewed: Some(renewed), .. })) => {
            let now = clock::wall();
            let detail =
                format!("{name} is held by {holder}, renewed {} ago", time::brief(time::between(renewed, now)));
            if status.is_held(now) { ok("Lease", detail) } else { warn(detail) }
        }
        Ok(_) => warn(format!("nobody holds {name}")),
        Err(error) => warn(format!("cannot read {name}: {error}")),
    }
}

pub fn ignored_nodes(census: &Census, regions: &BTreeSet<Region>) -> Checkup {
    const NAME: &str = "ignored Nodes";
    let counts: Vec<_> = census.ignored.iter().map(|(reason, count)| format!("{} ({reason})", count.all)).collect();
    let counts = if counts.is_empty() { "none".into() } else { counts.join(", ") };
    match census.concern(regions) {
        Some(concern) => {
            let status = if concern.is_idle { Grade::Fail } else { Grade::Warn };
            finding(status, NAME, format!("{counts}; {}", concern.cause), concern.remedy)
        }
        None => ok(NAME, counts),
    }
}

pub fn shared_instances(nodes: &[Node]) -> Option<Checkup> {
    let mut seen = BTreeSet::new();
    let second = nodes.iter().find(|node| node.instance_id().is_some_and(|id| !seen.insert(id)))?;
    let detail = format!("several Nodes name {}", second.instance_id()?);
    Some(finding(Grade::Warn, "shared instance", detail, format!("See aws-ccm explain {}", second.name)))
}

pub fn stuck_nodes(nodes: &[Node], allowlist: &Allowlist, now: Timestamp) -> Vec<Checkup> {
    let mut groups: BTreeMap<(&str, &str), Vec<&Node>> = BTreeMap::new();
    for node in nodes {
        let waiting = node.is_uninitialized();
        let blocked = node.condition(ConditionType::CloudInitializationBlocked);
        let group = match (blocked, node.condition(ConditionType::TopologyUnavailable)) {
            (Some(blocked), _) if waiting => ("stuck Nodes", &*blocked.reason),
            _ if waiting && time::between(node.created, now) > timing::STUCK_AFTER => {
                ("stuck Nodes", "no reason given")
            }
            (_, Some(unavailable)) => ("Nodes without layers", &*unavailable.reason),
            _ if !waiting && node.lacks_layers(allowlist) => ("Nodes without layers", "no reason given"),
            _ => continue,
        };
        groups.entry(group).or_default().push(node);
    }
    let check = |((name, reason), nodes): ((&str, &str), Vec<&Node>)| {
        let status = if nodes[0].is_uninitialized() { Grade::Fail } else { Grade::Warn };
        finding(status, name, format!("{} ({reason})", nodes.len()), format!("See aws-ccm explain {}", nodes[0].name))
    };
    let mut checks = Vec::new();
    if groups.values().all(|nodes| !nodes[0].is_uninitialized()) {
        checks.push(ok("stuck Nodes", "none"));
    }
    checks.extend(groups.into_iter().map(check));
    checks
}

pub fn impaired_nodes(nodes: &[Node]) -> Option<Checkup> {
    let impaired: Vec<_> = nodes.iter().filter(|node| node.faults().next().is_some()).collect();
    let remedy = format!("See aws-ccm at-risk, and aws-ccm explain {}", impaired.first()?.name);
    Some(finding(Grade::Warn, "impaired Nodes", impaired.len(), remedy))
}
