//! Posting Warnings on the pods of Nodes that are sick or end soon. A job's owner looks at its pods, and may not be
//! allowed to read Nodes.
//!
//! This makes one request at a time, at a slow pace, on a connection of its own. So nothing else ever waits for it.

use tokio::time::Instant;

use crate::{
    controllers::Context,
    k8s::{self, ApiError, EventPoster},
    model::{controller::Controller, object::ObjectRef, pod::Pod, problem::Event, quota::Quota},
    plan::pod::warnings::{Visit, Visits},
    runtime::failure_log::{FailureLog, Feature},
    timing,
};

/// The pace of the listings and the events together. A block of 2,000 Nodes with one pod each takes five minutes.
pub const QUOTA: Quota = Quota { per_second: 20.0, burst: 20 };

/// Visits each Node whose pods are due a Warning, round after round.
pub async fn run(context: &Context, poster: &EventPoster) {
    let mut visitor = Visitor { poster, failures: FailureLog::new(Feature::PodWarnings), pods_denied_until: None };
    let mut visits = Visits::default();
    loop {
        let round_end = Instant::now() + timing::WARNING_ROUND;
        context.nodes.freshness.until_current().await;
        let nodes = if context.stands_down(Controller::Health) { Vec::new() } else { context.nodes.all() };
        for mut visit in visits.due(&nodes, context.now()) {
            let has_succeeded = visitor.make(&mut visit).await;
            visits.end(visit, !has_succeeded, Instant::now());
            if Instant::now() >= round_end {
                break;
            }
        }
        tokio::time::sleep_until(round_end).await;
    }
}

/// Makes the requests of one visit after another.
struct Visitor<'a> {
    poster: &'a EventPoster,
    failures: FailureLog,
    /// The time until which we do not ask for pods again, after RBAC has denied that.
    pods_denied_until: Option<Instant>,
}

impl Visitor<'_> {
    /// Posts the visit's events, and returns whether the Node and all its pods now have them. An event that fails holds
    /// up no other.
    async fn make(&mut self, visit: &mut Visit) -> bool {
        let pods = self.pods_to_warn(visit).await;
        let mut wanted: Vec<(ObjectRef, &Event)> = Vec::new();
        wanted.extend(visit.warnings.for_node.iter().map(|event| (visit.node.reference().into(), event)));
        for pod in pods.iter().flatten() {
            wanted.extend(visit.warnings.for_pods.iter().map(|event| (pod.reference(), event)));
        }

        let mut has_succeeded = pods.is_some();
        for (object, event) in wanted {
            let id = EventPoster::id_of(&object, event);
            if visit.posted.contains(&id) {
                continue;
            }
            match self.poster.post_once(object, event).await {
                Ok(()) => _ = visit.posted.insert(id),
                Err(error) => {
                    self.failures.failed(&error, error.remedy());
                    has_succeeded = false;
                }
            }
        }
        if has_succeeded {
            self.failures.succeeded();
        }
        has_succeeded
    }

    /// Lists the pods that are to be warned. The result is `None` if the Node's pods cannot be listed.
    async fn pods_to_warn(&mut self, visit: &Visit) -> Option<Vec<Pod>> {
        if self.pods_denied_until.is_some_and(|until| Instant::now() < until) {
            return None;
        }
        match k8s::pods_on(&self.poster.connection, &visit.node.name).await {
            Ok(pods) => return Some(pods.into_iter().filter(|pod| !pod.is_of_a_daemon_set()).collect()),
            Err(error @ ApiError::Refused { status: 403, .. }) => {
                self.pods_denied_until = Some(Instant::now() + timing::RIGHTS_BACKOFF.max);
                self.failures.failed(&error, "Allow list on pods, as manifests/base does.");
            }
            Err(error) => self.failures.failed(&error, error.remedy()),
        }
        None
    }
}
