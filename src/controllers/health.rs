//! `node-health-controller`: polls EC2 for faults and dates, and publishes them on the Nodes.

use std::{collections::HashSet, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use super::{Context, node_loop::NodeLoop};
use crate::{
    aws::Reservations,
    k8s::NodeWriter,
    metrics::METRICS,
    model::{
        health::{Check, Report},
        ids::{NodeName, ReservationId},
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
    report: Mutex<Report>,
    places: Mutex<Places>,
    inbox: Arc<Inbox<NodeName>>,
    /// The reservations of the Capacity Blocks that Nodes have been seen in.
    known_blocks: Mutex<HashSet<ReservationId>>,
    new_block: Notify,
}

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(policy) = &context.settings.health else { return };
    let monitor = Monitor {
        context,
        policy,
        report: Mutex::default(),
        places: Mutex::default(),
        inbox: context.inbox(),
        known_blocks: Mutex::default(),
        new_block: Notify::new(),
    };
    // Before any Node is planned, or those that our predecessor tainted would lose their taints.
    monitor.assign_places();

    let node_loop = NodeLoop::new("node-health", context, writer, |node: &Node, now| monitor.plan(node, now));
    tokio::join!(
        monitor.poll_instances(),
        monitor.poll_blocks(),
        monitor.keep_places(),
        node_loop.run_on(&monitor.inbox, context.settings.nodes.concurrency),
    );
}

impl Monitor<'_> {
    fn plan(&self, node: &Node, now: Now) -> Plan {
        let facts = self.context.facts(node);
        if let Some(instance) = facts.instance.found()
            && instance.purchase.is_in_block()
            && let Some(reservation) = &instance.purchase.reservation
        {
            let is_new = self.known_blocks.lock().insert(reservation.clone());
            if is_new {
                self.new_block.notify_one();
            }
        }
        let admission = self.places.lock().admission(node);
        health::plan(node, &facts, &self.report.lock(), admission, self.policy, now)
    }

    /// Each listing has a loop of its own, so that one which hangs delays no other.
    async fn poll_instances(&self) {
        let ec2 = &self.context.site.ec2;
        let poll_check = async |check| loop {
            let outcome = ec2.verdicts(check).await;
            self.publish(|report| report.check_mut(check).record(outcome));
            self.until_next_poll().await;
        };
        let poll_maintenance = async {
            loop {
                let outcome = ec2.maintenance().await;
                self.publish(|report| report.maintenance.record(outcome));
                self.until_next_poll().await;
            }
        };
        tokio::join!(
            join_all([Check::System, Check::Instance, Check::Storage, Check::Accelerator].map(poll_check)),
            poll_maintenance
        );
    }

    /// Only a cluster with Capacity Blocks pays for these calls. The first Node of a block does not wait for a period.
    async fn poll_blocks(&self) {
        let site = &self.context.site;
        loop {
            let is_in_block =
                |node: &Arc<Node>| site.instance(node).found().is_some_and(|instance| instance.purchase.is_in_block());
            if self.context.nodes.all().iter().any(is_in_block) {
                let ec2 = &site.ec2;
                let (reservations, ultraservers, interconnects) = tokio::join!(
                    ec2.reservations(Reservations::WithAnEnd),
                    ec2.ultraservers(),
                    ec2.verdicts(Check::Interconnect)
                );
                self.publish(|report| {
                    report.reservations.record(reservations);
                    report.ultraservers.record(ultraservers);
                    report.check_mut(Check::Interconnect).record(interconnects);
                });
            } else {
                self.known_blocks.lock().clear();
                self.report.lock().forget_blocks();
            }
            tokio::select! {
            () = self.until_next_poll() => {}
            () = self.new_block.notified() => tokio::time::sleep(timing::NEW_BLOCK_DELAY).await,
            }
        }
    }

    async fn until_next_poll(&self) {
        let now = self.context.now();
        let period = self.policy.poll_period;
        tokio::time::sleep_until((now.slot(now.at, period) + period).into()).await;
    }

    /// Changes the report, and has every Node planned again if that makes a difference.
    fn publish(&self, change: impl FnOnce(&mut Report)) {
        let mut report = self.report.lock();
        let before = report.clone();
        change(&mut report);
        for (listing, polls) in report.failures() {
            METRICS.failed_health_polls.get_or_create(&[("listing", listing)]).set(polls.into());
        }
        if *report != before {
            for node in self.context.nodes.all() {
                self.inbox.put(&node.name);
            }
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
