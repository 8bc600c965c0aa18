//! `cloud-node-controller`: initializes Nodes, and keeps their addresses and standard labels current.

use super::{Context, node_loop::NodeLoop};
use crate::{
    config::settings::NodeSettings,
    k8s::NodeWriter,
    model::node::Node,
    plan::{Plan, node::cloud_node},
};

/// Nodes in service have a queue of their own, so that refreshing thousands never delays a new one.
pub async fn run(context: &Context, writer: &NodeWriter, policy: &cloud_node::Policy, settings: &NodeSettings) {
    let planner = |uninitialized: bool| {
        move |node: &Node, now| match node.is_uninitialized() == uninitialized {
            true => cloud_node::plan(node, &context.facts(node), policy, now),
            false => Plan::default(),
        }
    };
    tokio::join!(
        NodeLoop::new("Nodes", context, writer, planner(true)).run(settings.concurrency),
        NodeLoop::new("node-refresh", context, writer, planner(false)).run(settings.refresh_concurrency),
    );
}
