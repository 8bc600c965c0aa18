//! `node-topology-controller`: keeps the topology labels of Nodes in service true.

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::NodeWriter,
    model::{controller::Controller, node::Node},
    plan::{Plan, node::topology},
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let policy = &context.settings.topology.policy;
    let planner = |node: &Node, now| {
        if context.stands_down(Controller::Topology) {
            return Plan::default();
        }
        topology::plan(node, &context.facts(node), policy, now)
    };
    NodeLoop::new("node-topology", context, writer, planner).run(context.settings.nodes.concurrency).await;
}
