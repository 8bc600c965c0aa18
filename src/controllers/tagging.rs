//! `tagging`: tags each Node's instance, and untags it when the Node goes.

use std::{collections::VecDeque, num::NonZeroUsize};

use tokio::sync::mpsc;

use super::{Context, reconciler::Reconciler};
use crate::{
    ec2::Tagger,
    k8s::{Change, NodeWriter},
    model::node::Node,
    plan::tagging,
};

/// While DeleteTags fails, at most this many instances wait for it. The oldest are dropped, and are likely gone.
const MAX_WAITING: usize = 20_000;

pub async fn run(context: &Context, writer: &NodeWriter, tagger: &Tagger, concurrency: NonZeroUsize) {
    let planner = |node: &Node, now| {
        let outcome = node.instance_id().map(|id| tagger.ledger.peek(id)).unwrap_or_default();
        tagging::plan(node, &outcome, &tagger.tags, now)
    };
    tokio::join!(
        Reconciler::new("tagging-controller", context, writer, planner).run(concurrency),
        untag(context, tagger)
    );
}

async fn untag(context: &Context, tagger: &Tagger) {
    let (sender, mut gone) = mpsc::unbounded_channel();
    context.nodes.observe(move |change| {
        if let Change::Gone(node) = change
            && let Some(id) = node.instance_id().filter(|_| node.ours)
        {
            // Fails only once this controller has stopped.
            let _ = sender.send(id.clone());
        }
    });
    let mut waiting = VecDeque::new();
    loop {
        if waiting.is_empty() {
            waiting.extend(gone.recv().await);
        }
        waiting.extend(std::iter::from_fn(|| gone.try_recv().ok()));
        waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
        let batch = waiting.drain(..tagger.batch.min(waiting.len())).collect();
        waiting.extend(tagger.untag(&context.cloud.ec2, batch, |id| context.nodes.holder_of(id).is_none()).await);
    }
}
