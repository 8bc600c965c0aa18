//! The tags that people put on instances, and the labels that those should become.

use tokio::time::Instant;

use super::{
    World,
    machines::{FOREIGN_KEY, MachineId},
};
use crate::sandbox::{ec2::Tags, node::Node};

pub const FLAG: &str = "--tag-labels=pool,node-role.kubernetes.io/*,example.com/*";
pub const POOL: &str = "pool";
pub const GPU_ROLE: &str = "node-role.kubernetes.io/gpu";
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const POOL_IN_TEMPLATE: &str = "k8s.io/cluster-autoscaler/node-template/label/pool";
const ILLEGAL_VALUE: &str = "two words";
/// The keys that people tag instances with. The last two must never reach a Node.
const KEYS: [&str; 5] = [POOL, POOL_IN_TEMPLATE, GPU_ROLE, CONTROL_PLANE_ROLE, FOREIGN_KEY];

/// The values of the labels [`POOL`] and [`GPU_ROLE`], and of the control plane's role.
pub type TagLabels<'a> = [Option<&'a str>; 3];

pub fn labels_of(node: &Node) -> TagLabels<'_> {
    [POOL, GPU_ROLE, CONTROL_PLANE_ROLE].map(|key| node.label(key))
}

impl World {
    /// The labels that a Node should have if its instance has these `tags`.
    pub fn labels_for<'a>(&self, tags: &'a Tags) -> TagLabels<'a> {
        let values = [tags.get(POOL_IN_TEMPLATE).or(tags.get(POOL)), tags.get(GPU_ROLE), None];
        values.map(|value| value.map(String::as_str).filter(|&value| self.copies_tags && value != ILLEGAL_VALUE))
    }

    /// Somebody sets or removes one of the instance's tags.
    pub fn retag(&mut self, id: MachineId) {
        let (key, value) = (self.pick(&KEYS), self.pick(&[None, Some(""), Some("a"), Some("b"), Some(ILLEGAL_VALUE)]));
        let before = self.instance(id).tags;
        self.machines[id].former_tags.push((before, Instant::now()));
        self.change_instance(id, &format!("gets the tag {key}: {value:?}"), |instance| {
            instance.tags.remove(key);
            instance.tags.extend(value.map(|value| (key.into(), value.into())));
        });
    }
}
