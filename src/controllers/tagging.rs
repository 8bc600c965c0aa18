//! `tagging`: tags each Node's instance, and untags it when the Node goes.

use futures::future::join_all;
use tracing::Instrument;

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::{CacheEvent, NodeWriter},
    model::{ids::InstanceId, node::Node},
    plan::tagging,
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(settings) = &context.settings.tagging else { return };
    let sites = context.sites.clone();
    context.nodes.observe(move |event| {
        let CacheEvent::Gone(node) = event else { return };
        let Some(id) = node.instance_id().filter(|_| node.is_ours()) else { return };
        // A site that does not have the instance says so, and that ends the matter there.
        let sites = sites.site_of(node).map_or_else(|| sites.candidates(node), |site| vec![site]);
        for tagger in sites.iter().filter_map(|site| site.tagger.as_ref()) {
            tagger.untag_later(id.clone(), node.reference());
        }
    });
    let is_unused = async |id: &InstanceId| {
        context.nodes.freshness.until_current().await;
        context.nodes.holder_of(id).is_none()
    };
    let planner = |node: &Node, now| {
        let tagger = context.sites.site_of(node).and_then(|site| site.tagger.as_ref());
        let outcome = tagger.zip(node.instance_id()).map(|(tagger, id)| tagger.lookups.peek(id));
        tagging::plan(node, outcome.as_ref(), &settings.tags, now)
    };
    let taggers = context
        .sites
        .all()
        .filter_map(|site| Some(site.tagger.as_ref()?.run(&site.ec2, &is_unused).instrument(site.span())));
    tokio::join!(
        NodeLoop::new("tagging-controller", context, writer, planner).run(settings.concurrency),
        join_all(taggers)
    );
}
