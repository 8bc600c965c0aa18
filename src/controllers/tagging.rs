//! `tagging`: tags each Node's instance, and untags it when the Node goes.

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::{CacheEvent, NodeWriter},
    model::{ids::InstanceId, node::Node},
    plan::tagging,
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(settings) = &context.settings.tagging else { return };
    let Some(tagger) = &context.site.tagger else { return };
    let site = context.site.clone();
    context.nodes.observe(move |event| {
        if let CacheEvent::Gone(node) = event
            && node.is_ours()
            && let Some(id) = node.instance_id()
            && let Some(tagger) = &site.tagger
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
        NodeLoop::new("tagging-controller", context, writer, planner).run(settings.concurrency),
        tagger.run(&context.site.ec2, is_unused)
    );
}
