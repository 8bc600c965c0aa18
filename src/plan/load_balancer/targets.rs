//! Which instances to register with one pool, and which to take out.

use std::collections::BTreeSet;

use crate::{model::ids::InstanceId, plan::load_balancer::hosts::Targets};

pub fn to_register(members: &BTreeSet<InstanceId>, targets: &Targets) -> Vec<InstanceId> {
    targets.wanted.difference(members).cloned().collect()
}

/// `working` are the members that traffic is known to get to. The last of those do not go for replacements that did
/// not get in.
pub fn to_deregister(
    members: &BTreeSet<InstanceId>,
    working: &BTreeSet<InstanceId>,
    targets: &Targets,
) -> Vec<InstanceId> {
    let awaits_replacements = !targets.allowed.is_empty() && working.is_disjoint(&targets.allowed);
    if awaits_replacements {
        return Vec::new();
    }
    members.difference(&targets.allowed).cloned().collect()
}
