//! Keeping the route tables as the cluster wants them.
//!
//! A pass reads the tables and works out the changes. Each action then has a loop of its own that makes them, so that a
//! pass waits for no change, and a change for no other action's quota. Say that a Node joins while 200 stale routes are
//! being deleted. The pass for that Node adds one creation, which the loop of CreateRoute makes at once.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::Instant;

use super::Router;
use crate::{
    aws::Token,
    model::{action::Action, change::Subject, route::RouteChange},
    plan::network::routes::{RouteInputs, RoutedNode},
    runtime::{change_log, owner::on_behalf_of},
    timing,
};

/// How many calls of each action are in flight at most.
const CONCURRENCY: usize = 8;
const ACTIONS: [Action; 4] = [
    Action::DeleteRoute,
    Action::ModifyInstanceAttribute,
    Action::ModifyNetworkInterfaceAttribute,
    Action::CreateRoute,
];

impl Router<'_> {
    /// Makes a pass every `period`, and whenever a Node needs other routes.
    pub(super) async fn keep_tables_right(&self, period: Duration) {
        tokio::join!(self.make_passes(period), join_all(ACTIONS.map(|action| self.make_changes(action))));
    }

    async fn make_passes(&self, period: Duration) {
        let inputs = || -> Vec<RouteInputs> { self.routed_nodes().iter().map(RoutedNode::route_inputs).collect() };
        loop {
            let inputs_of_pass = inputs();
            let wait = match self.read_tables().await {
                Ok(()) => {
                    self.queue.lock().forget_full_tables();
                    period
                }
                Err(error) if error.is_ruled_out() => {
                    tokio::time::sleep(self.context.settings.topology.denied_ttl).await;
                    continue;
                }
                Err(_) => timing::SYNC_RETRY.min(period),
            };
            self.plan_changes();
            let inputs_changed = async {
                loop {
                    self.news.take().await;
                    tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
                    if inputs() != inputs_of_pass {
                        return;
                    }
                }
            };
            let asked_for = async {
                self.pass_wanted.notified().await;
                tokio::time::sleep(timing::SYNC_RETRY).await;
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep(wait) => {}
                () = inputs_changed => {}
                () = asked_for => {}
            }
        }
    }

    async fn make_changes(&self, action: Action) {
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

    /// Waits for the action's next change. It is chosen only once there is a token, so that it is as fresh as can be.
    async fn next_change(&self, action: Action) -> (Token, RouteChange) {
        loop {
            let due = self.until_due(action).await;
            let token = self.context.sites.home.ec2.caller.token_for_change(action).await;
            // AWS has no resourceVersion to guard a removal, so the listing and the Nodes that it rests on must be
            // fresh.
            if due.is_removal() {
                let is_fresh = self.view.lock().is_fresh(Instant::now()) && self.context.nodes.freshness.is_current();
                if !is_fresh {
                    self.pass_wanted.notify_one();
                    tokio::time::sleep(timing::SYNC_RETRY).await;
                    continue;
                }
                self.plan_changes();
            }
            if let Some(change) = self.queue.lock().take(action, Instant::now()) {
                return (token, change);
            }
        }
    }

    async fn until_due(&self, action: Action) -> RouteChange {
        loop {
            let now = Instant::now();
            let next = self.queue.lock().next(action, now).map(|(due, change)| (due, change.clone()));
            match next {
                Some((due, change)) if due <= now => return change,
                Some((due, _)) => drop(tokio::time::timeout_at(due, self.queue_changed.notified()).await),
                None => self.queue_changed.notified().await,
            }
        }
    }

    async fn make_change(&self, token: Token, change: RouteChange) {
        let node = change.instance().and_then(|instance| self.context.nodes.holder_of(instance));
        let owner = node.as_ref().map(|node| Subject::Node(node.name.clone(), None));
        let outcome = on_behalf_of(owner, self.context.sites.home.ec2.change_route(token, &change)).await;
        let mut queue = self.queue.lock();
        let wants_pass = match outcome {
            Ok(()) => {
                self.view.lock().note_change(change.clone(), Instant::now());
                queue.succeed(&change);
                // A removal has made room, or way for the right route.
                change.is_removal()
            }
            Err(error) => {
                let failure = queue.fail(&change, error, Instant::now());
                if failure.tries == 1 {
                    change_log::failed(&change.describe(), &failure.error);
                }
                // AWS may not be as we think.
                !failure.error.is_for_lack_of_room()
            }
        };
        if wants_pass {
            self.pass_wanted.notify_one();
        }
        if let Some(node) = node {
            self.to_report.put(&node.name);
        }
        // A change of another action may have waited for this one.
        self.queue_changed.notify_waiters();
    }
}
