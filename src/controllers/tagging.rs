//! `tagging`: tags each Node's instance, and untags it when the Node goes.

use std::num::NonZeroUsize;

use super::{Context, node_loop::NodeLoop};
use crate::{
    aws::Tagger,
    k8s::{Change, NodeWriter},
    model::{ids::InstanceId, node::Node},
    plan::tagging,
};

pub async fn run(context: &Context, writer: &NodeWriter, tagger: &Tagger, concurrency: NonZeroUsize) {
    let site = context.site.clone();
    context.nodes.observe(move |change| {
        if let (Change::Gone(node), Some(tagger)) = (change, &site.tagger)
            && let Some(id) = node.instance_id().filter(|_| node.is_ours())
        {
            tagger.untag_later(id.clone(), node.reference());
        }
    });
    let is_unused = async |id: &InstanceId| {
        context.nodes.freshness.until_current().await;
        context.nodes.holder_of(id).is_none()
    };
    let planner = |node: &Node, now| {
        let outcome = node.instance_id().map(|id| tagger.lookups.peek(id)).unwrap_or_default();
        tagging::plan(node, &outcome, &tagger.tags, now)
    };
    tokio::join!(
        NodeLoop::new("tagging-controller", context, writer, planner).run(concurrency),
        tagger.run(&context.site.ec2, is_unused)
    );
}
