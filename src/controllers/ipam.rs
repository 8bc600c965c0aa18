//! `node-ipam-controller`: gives each Node its pod CIDRs.

use std::{num::NonZeroUsize, sync::Arc};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::{self, CacheEvent, NodeWriter, WriteError},
    metrics::METRICS,
    model::{ids, node::Node, write::Write},
    plan::network::ipam::{self, Allocator},
    timing,
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(allocator) = context.settings.allocator.clone() else { return };
    let concurrency = context.settings.nodes.concurrency;
    take_over(context, writer, concurrency).await;
    let allocator = Arc::new(Mutex::new(allocator));
    let marker = allocator.clone();
    // An observer hears of a Node's CIDRs as they are cached, and so before any further block is handed out.
    context.nodes.observe(move |event| {
        let allocator = &mut marker.lock();
        match event {
            CacheEvent::Present(node) if node.pod_cidrs.is_empty() => {}
            CacheEvent::Present(node) => allocator.mark(&node.uid, &node.pod_cidrs),
            CacheEvent::Gone(node) => allocator.release(&node.uid),
        }
        publish(allocator);
    });
    publish(&mut allocator.lock());
    let planner = |node: &Node, now| {
        let allocator = &mut allocator.lock();
        let plan = ipam::plan(node, allocator, now);
        publish(allocator);
        plan
    };
    NodeLoop::new("node-ipam", context, writer, planner).run(concurrency).await;
}

/// Makes sure that we know of every block that an earlier allocator has handed out, or ever will.
///
/// That allocator's last writes may still be on their way. Each is guarded by a Node's resourceVersion, so writing to
/// every Node that lacks CIDRs either defeats such a write or loses to it, and then we see its blocks.
async fn take_over(context: &Context, writer: &NodeWriter, concurrency: NonZeroUsize) {
    context.nodes.freshness.refresh().await;
    let allocator = ids::random_uuid().to_string();
    let began = Instant::now();
    let supersede = async |node: Arc<Node>| {
        while let Some(node) = context.nodes.get(&node.name).filter(|node| ipam::needs_cidrs(node)) {
            let write = Write::Supersede { allocator: allocator.clone() };
            let Err(error) = writer.apply(node.clone(), vec![write.into()]).await else { break };
            if began.elapsed() > timing::MAX_ALLOCATOR_HANDOVER {
                if let WriteError::Api(error) = &error {
                    writer.notify(&node, &k8s::write_failed(error));
                }
                return false;
            }
            tokio::time::sleep(timing::ALLOCATOR_HANDOVER_RETRY).await;
        }
        true
    };
    let outcomes: Vec<bool> =
        stream::iter(context.nodes.all()).map(supersede).buffer_unordered(concurrency.get()).collect().await;
    if outcomes.contains(&false) {
        context.nodes.freshness.refresh().await;
    }
}

/// Moves the allocator's counts into the metrics.
fn publish(allocator: &mut Allocator) {
    for pool in &mut allocator.pools {
        let labels = vec![("clusterCIDR", pool.cidr().to_string())];
        let capacity = pool.capacity();
        let stats = &mut pool.stats;
        METRICS.cidr_allocations.get_or_create(&labels).inc_by(std::mem::take(&mut stats.allocations));
        METRICS.cidr_releases.get_or_create(&labels).inc_by(std::mem::take(&mut stats.releases));
        METRICS.cidr_usage.get_or_create(&labels).set(stats.used as f64 / capacity as f64);
        let tries = METRICS.cidr_tries.get_or_create(&labels);
        for count in stats.tries.drain(..) {
            tries.observe(count as f64);
        }
    }
}
