//! Leaving the work to a full install. A labeler or health install is often still there when one arrives.

use std::collections::BTreeSet;

use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::Context;
use crate::{
    clock,
    k8s::{self, Connection},
    metrics::METRICS,
    model::controller::Controller,
    plan::lease,
    timing,
};

/// Follows who holds the main Lease, and which of our controllers that leader runs.
pub struct MainLease<'a> {
    context: &'a Context,
    connection: Connection,
    namespace: &'a str,
    /// When an aws-ccm was last seen to hold it.
    leader_seen: Option<Instant>,
    is_forbidden: bool,
}

impl<'a> MainLease<'a> {
    /// Makes the first reading, so that no controller starts only to stand down. It is `None` for a full install.
    pub async fn read_first(context: &'a Context, connection: Connection) -> Option<Self> {
        let namespace = context.settings.main_lease_namespace.as_deref()?;
        let mut lease = Self { context, connection, namespace, leader_seen: None, is_forbidden: false };
        lease.read().await;
        Some(lease)
    }

    pub async fn follow(mut self) {
        loop {
            let denied_ttl = self.context.settings.topology.denied_ttl;
            tokio::time::sleep(if self.is_forbidden { denied_ttl } else { timing::MAIN_LEASE_PERIOD }).await;
            self.read().await;
        }
    }

    async fn read(&mut self) {
        let outcome = k8s::lease_status(&self.connection, self.namespace, lease::MAIN).await;
        let is_forbidden = outcome.as_ref().is_err_and(|error| error.status() == Some(403));
        if let Err(error) = &outcome {
            if is_forbidden && !self.is_forbidden {
                let remedy = "Allow get on that Lease, as the manifests and the chart do.";
                warn!(%error, remedy, "cannot tell whether a full install of aws-ccm is at work too");
            } else {
                debug!(%error, "cannot read the main Lease");
            }
        }
        self.is_forbidden = is_forbidden;

        let status = outcome.ok().flatten();
        match status.as_ref().and_then(|status| status.live_leader(clock::wall())) {
            Some(leader) => {
                self.leader_seen = Some(Instant::now());
                let covers_us = leader.covers(&self.context.leader.lock());
                let ours = self.context.settings.controllers.iter().copied();
                self.stand_down(ours.filter(|&controller| covers_us && leader.runs(controller)).collect());
            }
            None if self.leader_seen.is_some_and(|seen| seen.elapsed() < timing::MAIN_LEASE_HANDOVER) => {}
            None => self.stand_down(BTreeSet::new()),
        }
    }

    fn stand_down(&self, controllers: BTreeSet<Controller>) {
        let before = self.context.standing_down.lock().clone();
        if before == controllers {
            return;
        }
        for controller in controllers.difference(&before) {
            info!("{} stands down: the leader on the Lease {} runs it", controller.name(), lease::MAIN);
        }
        for controller in before.difference(&controllers) {
            info!("{} resumes: no leader on the Lease {} runs it", controller.name(), lease::MAIN);
        }
        METRICS.standing_down.set(controllers.len().try_into().unwrap_or(i64::MAX));
        *self.context.standing_down.lock() = controllers;
        self.context.nodes.announce_all();
    }
}
