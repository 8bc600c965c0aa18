//! `cloud-node-lifecycle-controller`: deletes Nodes whose instance is gone, and taints those whose instance is stopped.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::{CacheEvent, NodeWriter},
    metrics::METRICS,
    model::{ids::Uid, node::Node, problem::DELETION_WITHHELD},
    plan::node::lifecycle,
};

/// The Nodes whose instance has been missing for the grace period, and that are kept all the same.
#[derive(Default)]
struct Withheld(Mutex<BTreeSet<Uid>>);

impl Withheld {
    fn set(&self, node: &Node, withheld: bool) {
        let mut nodes = self.0.lock();
        if withheld {
            nodes.insert(node.uid.clone());
        } else {
            nodes.remove(&node.uid);
        }
        METRICS.withheld_deletions.set(nodes.len().try_into().unwrap_or(i64::MAX));
    }
}

pub async fn run(context: &Context, writer: &NodeWriter) {
    let withheld = Arc::<Withheld>::default();
    let tally = withheld.clone();
    context.nodes.observe(move |event| {
        if let CacheEvent::Gone(node) = event {
            tally.set(node, false);
        }
    });
    let planner = |node: &Node, now| {
        let plan = lifecycle::plan(node, &context.facts(node), &context.settings.lifecycle, now);
        withheld.set(node, plan.events.iter().any(|event| event.reason == DELETION_WITHHELD));
        plan
    };
    NodeLoop::new("node-lifecycle", context, writer, planner).run(context.settings.nodes.concurrency).await;
}
