//! The planners of the controllers that look after Nodes: `cloud_node`, `lifecycle`, `topology` and `health`.
//!
//! Each first finds the Node's instance (`identity`). From its `topology_status`, the `gate` decides whether the Node
//! may take work, both when it joins and after a `restart`. `addresses`, `labels` and `tag_labels` say what it
//! should carry, and `marks` takes off what only aws-ccm writes.

pub mod addresses;
pub mod claim;
pub mod cloud_node;
pub mod gate;
pub mod health;
mod identity;
mod labels;
pub mod lifecycle;
pub mod marks;
mod mismatches;
#[cfg(test)]
mod properties;
mod restart;
mod slinky;
pub mod tag_labels;
pub mod topology;
mod topology_status;
