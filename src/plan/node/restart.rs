//! The gate for a Node whose instance was stopped and has started again, most likely on another host.

use super::{
    gate::{Policy, Wait},
    identity::identify_since,
    labels::Labeller,
};
use crate::{
    model::{label::Label, lookup::Facts, node::Node, overwrite::Part, time::Now, write::Update},
    plan::{Hold, Plan},
};

/// Holds the Node, or returns the labels that go out with the removal of its shutdown taint.
pub(super) fn pass_gate_again(
    plan: &mut Plan,
    node: &Node,
    facts: &Facts,
    policy: &Policy,
    now: Now,
) -> Result<Update, Hold> {
    let restarted = node.timeline.readiness_changed;
    let since = restarted.max(node.answers_count_from(Part::Topology));
    let wait = Wait { since, length: now.since(restarted) };
    let mut labeller = Labeller::new(node, policy);
    let (instance_type, topology) = match identify_since(node, facts, since) {
        Ok(seen) => {
            let topology = plan.pass_gate(node, &seen, facts, policy, wait, now)?;
            labeller.topology(seen.instance, topology);
            (&*seen.instance.instance_type, topology)
        }
        // Until EC2 describes the instance, its label is all that we know of its type.
        Err(hold) => {
            let slot = plan.every(now.retry_period(since), now);
            plan.look_up(node, facts, slot.max(since));
            let instance_type = node.label(Label::InstanceType).unwrap_or_default();
            if policy.holds(instance_type, wait) {
                plan.wake_at_timeout(policy, wait, now);
                return Err(hold);
            }
            plan.wait_briefly(since, now)?;
            (instance_type, None)
        }
    };
    // A job placed by wrong layers is worse off than one that finds none.
    if topology.is_none() && policy.allowlist.covers(instance_type) {
        labeller.remove_topology();
    }
    Ok(labeller.finish(plan))
}
