//! `cloud-node-controller`: initializes Nodes, and keeps their addresses and standard labels current.

use std::num::NonZeroUsize;

use super::{Context, node_loop::NodeLoop};
use crate::{
    config::flags::NodeFlags,
    k8s::NodeWriter,
    model::node::Node,
    plan::{Plan, node::cloud_node},
};

/// Nodes in service have a queue of their own, so that refreshing thousands never delays a new one.
pub async fn run(context: &Context, writer: &NodeWriter, policy: &cloud_node::Policy, flags: &NodeFlags) {
    let planner = |uninitialized: bool| {
        move |node: &Node, now| match node.is_uninitialized() == uninitialized {
            true => cloud_node::plan(node, &context.facts(node), policy, now),
            false => Plan::default(),
        }
    };
    let updates = usize::try_from(flags.concurrent_node_status_updates).ok().and_then(NonZeroUsize::new);
    tokio::join!(
        NodeLoop::new("Nodes", context, writer, planner(true)).run(flags.concurrent_node_syncs),
        NodeLoop::new("node-refresh", context, writer, planner(false))
            .run(updates.unwrap_or(flags.concurrent_node_syncs)),
    );
}
