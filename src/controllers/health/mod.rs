//! `node-health-controller`: polls EC2 for faults and dates, and publishes them on the Nodes.

mod poller;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use tracing::warn;

use self::poller::Poller;
use super::{Context, node_loop::NodeLoop};
use crate::{
    k8s::NodeWriter,
    metrics::METRICS,
    model::{
        health::Report,
        ids::{NodeName, SiteName},
        node::Node,
        time::Now,
    },
    plan::{
        Plan,
        node::health::{self, Policy, taints::Places},
    },
    runtime::inbox::Inbox,
    timing,
};

/// What the polls and the Node loop share.
struct Monitor<'a> {
    context: &'a Context,
    policy: &'a Policy,
    pollers: BTreeMap<&'a SiteName, Poller<'a>>,
    places: Mutex<Places>,
    inbox: Arc<Inbox<NodeName>>,
}

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(policy) = &context.settings.health else { return };
    let inbox = context.inbox();
    let pollers = context
        .sites
        .all()
        .map(|site| (&site.location.name, Poller::new(context, site, policy.poll_period, inbox.clone())));
    let monitor = Monitor { context, policy, pollers: pollers.collect(), places: Mutex::default(), inbox };
    // Before any Node is planned, or those that our predecessor tainted would lose their taints.
    monitor.assign_places();

    let node_loop = NodeLoop::new("node-health", context, writer, |node: &Node, now| monitor.plan(node, now));
    tokio::join!(
        join_all(monitor.pollers.values().map(Poller::run)),
        monitor.keep_places(),
        node_loop.run_on(&monitor.inbox, context.settings.nodes.concurrency),
    );
}

impl Monitor<'_> {
    fn plan(&self, node: &Node, now: Now) -> Plan {
        let admission = self.places.lock().admission(node);
        let plan = |report: &Report| health::plan(node, &self.context.facts(node), report, admission, self.policy, now);
        match self.context.sites.site_of(node).and_then(|site| self.pollers.get(&site.location.name)) {
            Some(poller) => {
                poller.take_note_of(node);
                plan(&poller.report.lock())
            }
            // Not being in some site's listings says nothing about a Node that may be in another.
            None => plan(&Report::default()),
        }
    }

    async fn keep_places(&self) {
        let taints = &self.policy.taints;
        if !taints.impaired && !taints.maintenance {
            return;
        }
        loop {
            tokio::time::sleep(timing::TAINT_PERIOD.min(self.policy.poll_period)).await;
            self.context.nodes.freshness.until_current().await;
            self.assign_places();
        }
    }

    fn assign_places(&self) {
        let mut places = self.places.lock();
        let withheld_before = places.withheld;
        for name in places.assign(&self.context.nodes.all(), &self.policy.taints, self.context.now()) {
            self.inbox.put(&name);
        }
        METRICS.withheld_taints.set(places.withheld.try_into().unwrap_or(i64::MAX));
        if places.withheld > withheld_before {
            warn!(nodes = places.withheld, "--health-taint-limit is reached, so some Nodes are not tainted");
        }
    }
}
