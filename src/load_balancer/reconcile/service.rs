//! One turn of work on one Service: how it starts and ends, and the few things that all its steps share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Shared, cleanup, failure::Failure, listings, states::ServiceState, sync};
use crate::{
    load_balancer::{
        account::{Account, ListingKind},
        hosts::Targets,
        members::Members,
        mirror::WriteOutcome,
        model::{
            BalancerKind, PairKind, Pairs, Pool, Port, Resource,
            clb::ClbListener,
            nlb::NlbListener,
            service::{NextAction, Service, ServiceWrite},
        },
        need::{Need, UnlistedUse},
        ownership::TargetGroupOwnership,
        schedule::{Ending, Reading, Schedule},
        services::cache::CachedService,
    },
    model::{
        aws_error::AwsError,
        ids::{BalancerName, SecurityGroupId, VpcId},
        problem::Event,
    },
    timing::{self, Backoff},
};

/// What is remembered of a Service between its reconciles. A new leader starts without it, and reads AWS instead.
#[derive(Default)]
pub struct ServiceMemory {
    pub schedule: Schedule,
    pub details: Details,
    /// The members of each pool that the load balancer has, or is about to have.
    pub pools: BTreeMap<Pool, Members>,
    /// The hosts that the pools were last made to match.
    pub targets: Option<Arc<Targets>>,
    /// How many members the pools can have together, if they have run into a quota.
    pub capacity: Option<usize>,
    pub owns_target_group: TargetGroupOwnership,
    /// The kind of load balancer that a cleanup has found.
    pub kind: Option<BalancerKind>,
    /// The managed groups from under an earlier `--cluster-name` that the NLB has let go of.
    pub managed_groups: BTreeSet<SecurityGroupId>,
    /// The extra tags that all the Service's resources were last known to have.
    pub applied_tags: Option<Pairs>,
    /// How often AWS has refused each listener since the last edit, and why. Each try closes the port for a moment.
    pub refused_listeners: BTreeMap<ClbListener, (u32, AwsError)>,
    /// Whether the Service's events have told of a reconcile, and not yet of that reconcile's success.
    is_announced: bool,
    /// When the Service had last changed, at the latest reconcile.
    changed: Option<Instant>,
    /// Keeps a preview from ending while the reconciles wait.
    waiting: Option<TaskTrackerToken>,
}

/// What no shared listing shows of a load balancer. It is read when it is first needed, and follows our writes.
#[derive(Default)]
pub struct Details {
    pub listeners: Option<BTreeMap<Port, NlbListener>>,
    pub pairs: BTreeMap<(PairKind, Resource), Pairs>,
}

/// The state of one reconcile.
pub struct Reconcile<'a> {
    pub shared: &'a Shared<'a>,
    pub service: Arc<Service>,
    pub name: BalancerName,
    pub memory: &'a mut ServiceMemory,
    pub reading: Reading,
    /// The failures of the parts that the reconcile went on without.
    pub failures: Vec<Failure>,
    /// The targets whose groups were last given the Service's rules. A Node with other groups can join at any time.
    pub opened_for: Arc<Targets>,
    changed: Instant,
}

impl<'a> Reconcile<'a> {
    pub fn new(
        shared: &'a Shared<'a>,
        CachedService { service, changed }: CachedService,
        memory: &'a mut ServiceMemory,
    ) -> Self {
        let cause = changed.max(*shared.routine_check.lock());
        let reading = memory.schedule.begin(cause, Instant::now(), shared.lag);
        let (name, opened_for) = (service.balancer_name.clone(), memory.targets.clone().unwrap_or_default());
        Self { shared, name, service, memory, reading, failures: Vec::new(), opened_for, changed }
    }

    /// Does what the Service is owed. An `Err` says when to run the next reconcile.
    pub async fn run(mut self) -> Result<(), Backoff> {
        let is_edited = self.memory.changed.replace(self.changed) != Some(self.changed);
        if is_edited {
            self.memory.is_announced = false;
            self.memory.refused_listeners.clear();
        }
        if self.reading.includes_details {
            self.memory.details = Details::default();
        }
        let may_free_rules = is_edited || self.memory.schedule.is_retrying();
        let action = self.service.next_action();
        let outcome = match action {
            NextAction::Serve => sync::run(&mut self, is_edited).await,
            NextAction::HandOver => sync::hand_over(&mut self).await,
            NextAction::CleanUp => cleanup::run(&mut self).await,
            NextAction::Nothing => Ok(()),
        };
        self.attempt(outcome);
        if !self.memory.schedule.has_unanswered_write() {
            self.edit_usage(|usage| {
                *usage = UnlistedUse { member_groups: usage.member_groups.take(), ..UnlistedUse::default() }
            });
        }
        if action == NextAction::Serve && (may_free_rules || self.has_written_lately()) {
            self.shared.rule_news.put(&());
        }
        self.end(action)
    }

    fn end(self, action: NextAction) -> Result<(), Backoff> {
        let (reason, state, backoff) = match action {
            NextAction::CleanUp if self.service.is_gone => {
                ("DeleteLoadBalancerFailed", ServiceState::Deleting, timing::CLEANUP_BACKOFF)
            }
            NextAction::CleanUp => ("SyncLoadBalancerFailed", ServiceState::Deleting, timing::CLEANUP_BACKOFF),
            _ => ("SyncLoadBalancerFailed", ServiceState::Failing, timing::SERVICE_BACKOFF),
        };
        let Shared { states, writer, context, lag, .. } = self.shared;
        let retry = self.memory.schedule.end(self.ending(), backoff, Instant::now(), *lag);
        self.memory.waiting = retry.filter(|retry| !retry.is_reported).map(|_| context.begin_work());
        let Some(retry) = retry else {
            states.set(&self.name, (action == NextAction::Serve).then_some(ServiceState::Ready));
            if std::mem::take(&mut self.memory.is_announced) && action == NextAction::Serve {
                writer.report(&self.service, "EnsuredLoadBalancer", "Ensured load balancer");
            }
            return Ok(());
        };
        if retry.is_reported {
            states.set(&self.name, Some(state));
            self.warn_of_failures(reason);
        }
        Err(retry.backoff)
    }

    pub fn ending(&self) -> Ending {
        match &self.failures[..] {
            [] => Ending::Done,
            failures if failures.iter().all(|failure| failure.will_pass(self.has_written_lately())) => Ending::Waiting,
            _ => Ending::Failed,
        }
    }

    pub fn has_written_lately(&self) -> bool {
        self.memory.schedule.has_written_lately(Instant::now(), self.shared.lag)
    }

    pub fn warn_of_failures(&self, reason: &str) {
        for failure in &self.failures {
            self.warn(reason, failure.to_string());
        }
    }

    pub fn warn(&self, reason: &str, message: String) {
        self.shared.writer.warn(&self.service, &Event::warning(reason, message));
    }

    /// Records the event that begins a sync or a cleanup, but not again for each retry.
    pub fn announce(&mut self, reason: &str, message: &str) {
        if !std::mem::replace(&mut self.memory.is_announced, true) {
            self.shared.writer.report(&self.service, reason, message);
        }
    }

    /// Keeps the failure of one part, so that the reconcile can go on with the others.
    pub fn attempt<T>(&mut self, outcome: Result<T, impl Into<Failure>>) -> Option<T> {
        outcome.map_err(|failure| self.failures.push(failure.into())).ok()
    }

    pub fn vpc(&self) -> Result<&'a VpcId, Failure> {
        Ok(self.shared.hosts.vpc()?)
    }

    /// Makes the `listings` fresh enough for this reconcile, and returns the errors of those that have failed.
    pub async fn refresh(&self, listings: &[ListingKind]) -> Result<BTreeMap<ListingKind, AwsError>, Failure> {
        Ok(listings::refresh(self.shared, self.vpc()?, listings, self.reading.since).await)
    }

    /// The Service's targets at this moment.
    pub fn targets(&self) -> Arc<Targets> {
        self.shared.hosts.latest().targets_of(&self.service)
    }

    pub fn account<T>(&self, look: impl FnOnce(&Account) -> T) -> T {
        self.shared.listings.read(look)
    }

    /// Asks about the need of this reconcile's copy of the Service.
    pub fn need<T>(&self, ask: impl FnOnce(&Need<'_>) -> T) -> T {
        self.account(|account| ask(&self.shared.need(&self.service, account)))
    }

    pub fn edit_usage(&self, edit: impl FnOnce(&mut UnlistedUse)) {
        edit(self.shared.usage.lock().entry(self.name.clone()).or_default());
    }

    /// Fails if the Service has changed since the reconcile began. The reconcile for that change is on its way.
    pub fn check_is_current(&self) -> Result<(), Failure> {
        match self.shared.services.get(&self.name) {
            Some(entry) if !entry.service.needs_sync_after(&self.service) => Ok(()),
            _ => Err(Failure::Waiting("the Service's latest change".into())),
        }
    }

    /// Makes a `call` that changes the load balancer or something of it, and notes how it went.
    pub async fn write<T>(&mut self, call: impl Future<Output = Result<T, AwsError>>) -> Result<T, AwsError> {
        let result = call.await;
        self.memory.schedule.note_write(WriteOutcome::of(result.as_ref().err()), Instant::now());
        result
    }

    pub async fn add_finalizer(&mut self) -> Result<(), Failure> {
        if self.service.has_finalizer {
            return Ok(());
        }
        self.shared.writer.apply(&self.service, &ServiceWrite::AddFinalizer).await?;
        // The reply may be the first to tell of an edit or a deletion.
        self.check_is_current()
    }
}
