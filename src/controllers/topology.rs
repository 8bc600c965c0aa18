//! `node-topology-controller`: keeps the topology labels of Nodes in service true. Beside another CCM it also
//! copies their instances' tags.

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::NodeWriter,
    model::{controller::Controller, node::Node},
    plan::{
        Plan,
        node::{tag_labels, topology},
    },
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let policy = &context.settings.topology.policy;
    let nodes = &context.settings.nodes;
    let copies_tags = !nodes.tag_labels.is_empty() && !context.settings.controllers.contains(&Controller::CloudNode);
    let planner = |node: &Node, now| {
        if context.stands_down(Controller::Topology) {
            return Plan::default();
        }
        let facts = context.facts(node);
        let mut plan = topology::plan(node, &facts, policy, now);
        if copies_tags {
            plan.merge(tag_labels::plan(node, &facts, &nodes.tag_labels, nodes.refresh_period, now));
        }
        plan
    };
    NodeLoop::new("node-topology", context, writer, planner).run(nodes.concurrency).await;
}
