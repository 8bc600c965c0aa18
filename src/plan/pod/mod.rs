//! What a pod is told about its Node: `warnings` for every pod, and `node_info` for a pod that has asked.

pub mod node_info;
pub mod warnings;
