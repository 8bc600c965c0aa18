//! `node-topology-controller`: keeps the topology labels of Nodes in service true.

use std::num::NonZeroUsize;

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::NodeWriter,
    model::node::Node,
    plan::node::{gate::Policy, topology},
};

pub async fn run(context: &Context, writer: &NodeWriter, policy: &Policy, concurrency: NonZeroUsize) {
    let planner = |node: &Node, now| topology::plan(node, &context.facts(node), policy, now);
    NodeLoop::new("node-topology", context, writer, planner).run(concurrency).await;
}
