//! `cloud-node-controller`: initializes Nodes, and keeps their addresses and standard labels current.

use tracing::info;

use super::{Context, node_loop::NodeLoop};
use crate::{
    clock,
    k8s::NodeWriter,
    model::{backlog::Backlog, node::Node, time},
    plan::{
        Plan,
        node::cloud_node::{self, Policy},
    },
    text, timing,
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let settings = &context.settings.nodes;
    let policy = Policy {
        addresses: settings.addresses.clone(),
        topology: context.settings.topology.policy.clone(),
        refresh_period: settings.refresh_period,
        tag_labels: settings.tag_labels.clone(),
        health: context.settings.health.clone(),
    };
    let plan = |node: &Node, now| cloud_node::plan(node, &context.facts(node), &policy, now);
    let initialize = |node: &Node, now| if node.is_uninitialized() { plan(node, now) } else { Plan::default() };
    let refresh = |node: &Node, now| if node.is_uninitialized() { Plan::default() } else { plan(node, now) };
    // Nodes in service have a queue of their own, so that refreshing thousands never delays a new one.
    tokio::join!(
        NodeLoop::new("Nodes", context, writer, initialize).run(settings.concurrency),
        NodeLoop::new("node-refresh", context, writer, refresh).run(settings.refresh_concurrency),
        log_backlog(context),
    );
}

/// Logs how many Nodes wait to be initialized, once they have waited for a while and whenever that changes.
async fn log_backlog(context: &Context) {
    let mut logged = Backlog::default();
    loop {
        tokio::time::sleep(timing::CENSUS_PERIOD).await;
        let backlog = Backlog::of(&context.nodes.all());
        let longest_wait = backlog.longest_wait(clock::wall());
        if backlog != logged && longest_wait >= timing::REPORT_AFTER {
            let blocked = text::list(backlog.blocked.iter().map(|(reason, nodes)| format!("{reason}: {nodes}")));
            let longest_wait = time::brief(longest_wait);
            info!(nodes = backlog.nodes, longest_wait, blocked, "Nodes are waiting to be initialized");
            logged = backlog;
        }
    }
}
