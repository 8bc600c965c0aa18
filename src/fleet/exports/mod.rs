//! The fleet in the formats of schedulers and launchers.

pub mod affinity;
mod groups;
pub mod objects;
pub mod slurm;

use crate::model::{ids::NodeName, label::Label};

fn layer_key(number: usize) -> String {
    Label::Layer(u8::try_from(number).unwrap_or(u8::MAX)).to_string()
}

/// Writes a hostfile for MPI. Ranks fill hosts in order, so neighbouring ranks share switches.
pub fn hostfile<'a>(hosts: impl Iterator<Item = (&'a NodeName, u32)>) -> String {
    hosts.map(|(name, slots)| format!("{name} slots={}\n", slots.max(1))).collect()
}
