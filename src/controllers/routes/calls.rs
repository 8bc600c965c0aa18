//! The route controller's calls to EC2 other than the listing. Each kind has a loop of its own, and waits for no other.

use std::time::Instant;

use futures::{StreamExt, stream::FuturesUnordered};
use tracing::warn;

use super::Router;
use crate::{
    aws::Token,
    model::{action::Action, route::RouteChange},
    timing,
};

/// Calls in flight for each action.
const CONCURRENCY: usize = 8;

impl Router<'_> {
    pub(super) async fn make_changes(&self, action: Action) {
        let mut calls = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = calls.next() => {}
                (token, change) = self.next_change(action), if calls.len() < CONCURRENCY => {
                    calls.push(self.make_change(token, change));
                }
            }
        }
    }

    /// The change is chosen only once there is a token for it, so that it is as fresh as it can be.
    async fn next_change(&self, action: Action) -> (Token, RouteChange) {
        loop {
            self.until_due(action).await;
            let token = self.context.site.ec2.caller.token_for_change(action).await;
            if action == Action::DeleteRoute {
                if !self.may_delete() {
                    self.pass_wanted.notify_one();
                    tokio::time::sleep(timing::SYNC_RETRY).await;
                    continue;
                }
                self.plan_changes();
            }
            if let Some(change) = self.queue.borrow_mut().take(action, Instant::now()) {
                return (token, change);
            }
        }
    }

    async fn until_due(&self, action: Action) {
        loop {
            let now = Instant::now();
            let due = self.queue.borrow().next_due(action, now);
            match due {
                Some(due) if due <= now => return,
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.planned.notified()).await),
                None => self.planned.notified().await,
            }
        }
    }

    /// A route has no resourceVersion to guard it, so all that is known must be fresh.
    fn may_delete(&self) -> bool {
        let has_fresh_tables =
            self.view.borrow().listed.is_some_and(|listed| listed.elapsed() < timing::MAX_ROUTE_LISTING_AGE);
        has_fresh_tables && self.context.nodes.freshness.is_current()
    }

    async fn make_change(&self, token: Token, change: RouteChange) {
        let outcome = self.context.site.ec2.change_route(token, &change).await;
        if let Some(node) = change.instance().and_then(|instance| self.context.nodes.holder_of(instance)) {
            self.to_report.put(&node.name);
        }
        let mut queue = self.queue.borrow_mut();
        match outcome {
            Ok(()) => {
                queue.succeed(&change);
                // It has made room, or way for the right route.
                if change.action() == Action::DeleteRoute {
                    self.pass_wanted.notify_one();
                }
                self.view.borrow_mut().note_change(change, Instant::now());
            }
            Err(error) => {
                let failure = queue.fail(&change, error, Instant::now());
                if failure.tries == 1 {
                    warn!(error = %failure.error, "cannot {change}");
                }
                // The tables may not be as we think.
                if !failure.waits_for_room() {
                    self.pass_wanted.notify_one();
                }
            }
        }
    }

    /// Finds out whose the instances are that routes lead to which no Node wants.
    pub(super) async fn check_membership(&self) {
        loop {
            let (due, at) = (self.to_check.take(), Instant::now());
            if due.is_empty() {
                self.planned.notified().await;
                continue;
            }
            let Ok(found) = self.context.site.ec2.instances(&due).await else {
                tokio::time::sleep(timing::SYNC_RETRY).await;
                self.plan_changes();
                continue;
            };
            for id in due {
                let is_ours =
                    found.iter().any(|instance| instance.id == id && instance.clusters.contains(&self.cluster_id));
                self.view.borrow_mut().note_membership(id, is_ours, at);
            }
            self.plan_changes();
        }
    }
}
