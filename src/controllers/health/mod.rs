//! `node-health-controller`: polls EC2 for faults and dates, and publishes them on the Nodes.

mod idle_capacity;
pub mod left_marks;
pub mod pod_warnings;
mod poller;

use std::collections::BTreeMap;

use futures::future::join_all;
use tracing::warn;

use self::poller::Poller;
use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::NodeWriter,
    metrics::METRICS,
    model::{controller::Controller, ids::SiteName, node::Node, time::Now},
    plan::{
        Plan,
        node::health::{self, Policy},
    },
    timing,
};

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(policy) = &context.settings.health else { return };
    let inbox = context.inbox();
    let poller = |site| Poller::new(context, site, policy.poll_period, inbox.clone());
    let pollers: BTreeMap<&SiteName, Poller<'_>> =
        context.sites.all().map(|site| (&site.location.name, poller(site))).collect();

    let plan = |node: &Node, now: Now| {
        if context.stands_down(Controller::Health) {
            return Plan::default();
        }
        if let Some(poller) = context.sites.site_of(node).and_then(|site| pollers.get(&site.location.name)) {
            poller.take_note_of(node);
        }
        let facts = context.facts(node);
        context.taint_budget.lock().note(node, health::need(node, &facts, policy, now));
        health::plan(node, &facts, policy, now)
    };
    tokio::join!(
        join_all(pollers.values().map(Poller::run)),
        keep_budget(context, policy),
        idle_capacity::run(context, policy.poll_period),
        NodeLoop::new("node-health", context, writer, plan).run_on(&inbox, context.settings.nodes.concurrency),
    );
}

/// Decides which Nodes may be tainted within `--health-taint-limit`, shortly after each poll and in between.
async fn keep_budget(context: &Context, policy: &Policy) {
    if !policy.taints.impaired && !policy.taints.maintenance {
        return;
    }
    let period = if context.settings.once { timing::PREVIEW_MONITOR_PERIOD } else { timing::TAINT_PERIOD };
    let period = period.min(policy.poll_period);
    let mut slot = context.started;
    loop {
        tokio::time::sleep_until(slot + timing::RANKING_DELAY.min(period / 2)).await;
        // A new leader's cache may lack the taints that its predecessor has set.
        context.nodes.freshness.until_current().await;
        let now = context.now();
        slot = now.slot(now.at, period) + period;

        let budget = &mut *context.taint_budget.lock();
        let withheld_before = budget.withheld;
        for name in budget.assign(&context.nodes.all(), &policy.taints, now) {
            context.sites.answered.send(&name);
        }
        METRICS.withheld_taints.set(budget.withheld.try_into().unwrap_or(i64::MAX));
        if budget.withheld > withheld_before {
            warn!(nodes = budget.withheld, "--health-taint-limit is reached, so some Nodes are not tainted");
        }
    }
}
