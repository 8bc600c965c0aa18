//! The polls of one site.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tracing::Instrument;

use crate::{
    aws::{Reservations, Site},
    controllers::Context,
    model::{
        aws_error::AwsError,
        controller::Controller,
        health::{Check, Polled, Report},
        ids::{NodeName, ReservationId},
        node::Node,
    },
    runtime::inbox::Inbox,
    timing,
};

/// Polls one site for its faults, its scheduled events and the ends of its Capacity Blocks.
pub struct Poller<'a> {
    context: &'a Context,
    site: &'a Site,
    period: Duration,
    /// The health controller's inbox, which gets every Node when the report changes.
    inbox: Arc<Inbox<NodeName>>,
    /// The reservations of the Capacity Blocks that Nodes have been seen in.
    known_blocks: Mutex<BTreeSet<ReservationId>>,
    new_block: Notify,
}

impl<'a> Poller<'a> {
    pub fn new(context: &'a Context, site: &'a Site, period: Duration, inbox: Arc<Inbox<NodeName>>) -> Self {
        Self { context, site, period, inbox, known_blocks: Mutex::default(), new_block: Notify::new() }
    }

    pub async fn run(&self) {
        async { tokio::join!(self.poll_instances(), self.poll_blocks()) }.instrument(self.site.span()).await;
    }

    /// Brings the next poll forward if the Node is the first of its Capacity Block.
    pub fn take_note_of(&self, node: &Node) {
        let is_new = self.block_of(node).is_some_and(|reservation| self.known_blocks.lock().insert(reservation));
        if is_new {
            self.new_block.notify_one();
        }
    }

    /// The reservation of the Node's Capacity Block, if it is in one of this site's.
    fn block_of(&self, node: &Node) -> Option<ReservationId> {
        self.context.sites.site_of(node).filter(|site| site.location.name == self.site.location.name)?;
        let lookup = self.context.sites.instance(node);
        let purchase = &lookup.found()?.purchase;
        purchase.is_in_block().then(|| purchase.reservation.clone().unwrap_or_default())
    }

    /// Polls for sick instances. Each listing has a loop of its own, so that one which hangs delays no other.
    async fn poll_instances(&self) {
        let ec2 = &self.site.ec2;
        let poll_check = async |check| loop {
            if let Some((at, outcome)) = self.poll(|report| report.check(check), ec2.check_results(check)).await {
                self.publish(|report| report.check_mut(check).record(at, outcome));
            }
            self.until_next_poll().await;
        };
        let poll_maintenance = async {
            loop {
                if let Some((at, outcome)) = self.poll(|report| &report.maintenance, ec2.maintenance()).await {
                    self.publish(|report| report.maintenance.record(at, outcome));
                }
                self.until_next_poll().await;
            }
        };
        tokio::join!(join_all(Check::OF_AN_INSTANCE.map(poll_check)), poll_maintenance);
    }

    /// Polls the Capacity Blocks. Only a cluster that has some pays for these calls, and the first Node of a block does
    /// not wait for a period.
    async fn poll_blocks(&self) {
        let site = self.site;
        loop {
            let is_in_block = |node: &Arc<Node>| self.block_of(node).is_some();
            if self.context.nodes.all().iter().any(is_in_block) {
                let ec2 = &site.ec2;
                let (reservations, ultraservers, interconnects) = tokio::join!(
                    self.poll(|report| &report.reservations, ec2.reservations(Reservations::WithAnEnd)),
                    self.poll(|report| &report.ultraservers, ec2.ultraservers()),
                    self.poll(|report| report.check(Check::Interconnect), ec2.check_results(Check::Interconnect)),
                );
                // A date follows from the first two listings together, so they are published together.
                self.publish(|report| {
                    let changes = [
                        reservations.map(|(at, outcome)| report.reservations.record(at, outcome)),
                        ultraservers.map(|(at, outcome)| report.ultraservers.record(at, outcome)),
                        interconnects.map(|(at, outcome)| report.check_mut(Check::Interconnect).record(at, outcome)),
                    ];
                    changes.contains(&Some(true))
                });
            } else {
                self.known_blocks.lock().clear();
                Arc::make_mut(&mut site.report.lock()).forget_blocks();
            }
            tokio::select! {
                biased;
                () = self.until_next_poll() => {}
                () = self.new_block.notified() => tokio::time::sleep(timing::NEW_BLOCK_DELAY).await,
            }
        }
    }

    /// Makes the `call` for one `listing` of the report, if that is due. Returns when it began, and its outcome.
    async fn poll<T>(
        &self,
        listing: impl Fn(&Report) -> &Polled<T>,
        call: impl Future<Output = Result<T, AwsError>>,
    ) -> Option<(Instant, Result<T, AwsError>)> {
        if self.context.stands_down(Controller::Health) {
            // What we knew would be out of date by the time that we resume.
            *self.site.report.lock() = Arc::default();
            return None;
        }
        let at = Instant::now();
        let is_due = listing(&self.site.report.lock()).is_due(self.context.settings.topology.denied_ttl, at);
        if is_due { Some((at, call.await)) } else { None }
    }

    async fn until_next_poll(&self) {
        let now = self.context.now();
        let period = self.period;
        tokio::time::sleep_until(now.slot(now.at, period) + period).await;
    }

    /// Changes the report, and has every Node planned again if `change` says that it makes a difference.
    fn publish(&self, change: impl FnOnce(&mut Report) -> bool) {
        let mut report = self.site.report.lock();
        let has_changed = change(Arc::make_mut(&mut report));
        self.site.ec2.caller.metrics.record_polls(&report);
        if !has_changed {
            return;
        }
        for node in self.context.nodes.all() {
            self.inbox.put(&node.name);
            // The controller that initializes the Node may be waiting for this.
            if node.is_uninitialized() {
                self.context.sites.answered.send(&node.name);
            }
        }
    }
}
