//! One turn of work on one Service: how it starts and ends, and the steps that all kinds of job share.

use tokio::time::Instant;

use super::{
    Balancers,
    failure::Failure,
    record::{Record, State, Wait},
};
use crate::{
    model::{
        balancer::{
            classic::Classic,
            network::{Network, TargetGroup},
            security_group::GroupChange,
        },
        ids::{BalancerName, SecurityGroupId, VpcId},
        problem::Event,
        service::{Duty, Service, ServiceWrite},
    },
    plan::load_balancer::{
        hosts::{Hosts, Targets},
        identity, network,
        node_groups::RuleClaim,
        own_groups::OwnGroups,
    },
    timing::{self, Backoff},
};

pub struct Job<'a> {
    pub shared: &'a Balancers<'a>,
    pub service: Service,
    pub name: BalancerName,
    pub hosts: &'a Hosts,
    pub targets: Targets,
    pub record: &'a mut Record,
    /// AWS is read from this time on.
    pub since: Instant,
    /// Of the parts that the job went on without.
    pub failures: Vec<Failure>,
}

/// What AWS has under the Service's names, whatever its annotations say.
pub struct Found {
    pub classic: Option<Classic>,
    pub network: Option<Network>,
    pub own_groups: OwnGroups,
}

impl<'a> Job<'a> {
    pub fn new(
        shared: &'a Balancers<'a>,
        service: &Service,
        hosts: &'a Hosts,
        record: &'a mut Record,
        since: Instant,
    ) -> Self {
        Self {
            shared,
            service: service.clone(),
            name: identity::balancer_name(service),
            hosts,
            targets: hosts.targets_of(service),
            record,
            since,
            failures: Vec::new(),
        }
    }

    /// An `Err` says when to run the next job.
    pub async fn run(mut self) -> Result<(), Backoff> {
        let duty = self.service.duty();
        // A sync that goes by listings which may be behind the last one is done again when they have caught up.
        let is_conclusive = duty != Duty::Serve || self.sees(self.record.synced);
        let outcome = match duty {
            Duty::Serve => self.sync(is_conclusive).await,
            Duty::HandOver => self.hand_over().await,
            Duty::CleanUp => self.clean_up().await,
            Duty::Nothing => Ok(()),
        };
        self.attempt(outcome);
        if duty == Duty::Serve {
            self.record.synced = Some(Instant::now());
            self.record.worked = self.record.synced;
        }
        let outcome = match self.report_failures(duty) {
            Some(backoff) => Err(backoff),
            None if !is_conclusive => Err(Backoff::fixed(self.shared.lag.0)),
            None => Ok(()),
        };
        self.record.is_retrying = outcome.is_err();
        outcome
    }

    /// Whether this job's listings show what was `done`.
    pub fn sees(&self, done: Option<Instant>) -> bool {
        self.shared.writer.authority.is_dry_run() || self.shared.lag.shows(done, self.since)
    }

    /// Returns the backoff, if there are any.
    fn report_failures(&mut self, duty: Duty) -> Option<Backoff> {
        let shared = self.shared;
        let set_state = |state| shared.states.set(&self.service.uid, state);
        if self.failures.is_empty() {
            self.record.waiting = None;
            set_state((duty == Duty::Serve).then_some(State::Ready));
            return None;
        }
        let has_new_things = !shared.lag.shows(self.record.created, self.since);
        if self.failures.iter().all(|failure| failure.is_waiting() || (has_new_things && failure.is_not_found())) {
            let wait = self
                .record
                .waiting
                .get_or_insert_with(|| Wait { since: Instant::now(), work: Some(shared.context.begin_work()) });
            if wait.since.elapsed() < timing::MAX_QUIET_WAIT {
                return Some(timing::WAITING_BACKOFF);
            }
            wait.work = None;
        } else {
            self.record.waiting = None;
        }
        let (reason, state, backoff) = match duty {
            Duty::CleanUp if self.service.is_gone => {
                ("DeleteLoadBalancerFailed", State::Deleting, timing::CLEANUP_BACKOFF)
            }
            Duty::CleanUp => ("SyncLoadBalancerFailed", State::Deleting, timing::CLEANUP_BACKOFF),
            _ => ("SyncLoadBalancerFailed", State::Failing, timing::SERVICE_BACKOFF),
        };
        set_state(Some(state));
        self.warn_of_failures(reason);
        Some(backoff)
    }

    pub fn warn_of_failures(&self, reason: &str) {
        for failure in &self.failures {
            self.warn(&Event::warning(reason, failure.to_string()));
        }
    }

    pub fn warn(&self, event: &Event) {
        self.shared.writer.warn(&self.service, event);
    }

    /// Records the event that begins a sync or a cleanup, but not again for each retry.
    pub fn announce(&mut self, reason: &str, message: &str) {
        if !self.record.is_announced {
            self.record.is_announced = true;
            self.shared.writer.report(&self.service, reason, message);
        }
    }

    /// Keeps the failure of one part, so that the job can go on with the others.
    pub fn attempt<T>(&mut self, outcome: Result<T, impl Into<Failure>>) -> Option<T> {
        outcome.map_err(|failure| self.failures.push(failure.into())).ok()
    }

    pub fn vpc(&self) -> Result<&'a VpcId, Failure> {
        Ok(self.shared.hosts.vpc()?)
    }

    async fn hand_over(&mut self) -> Result<(), Failure> {
        self.shared.claims.edit(&self.service.uid, |claim| *claim = RuleClaim::default());
        self.record.pools.clear();
        self.add_finalizer().await
    }

    pub async fn add_finalizer(&mut self) -> Result<(), Failure> {
        if self.service.has_finalizer {
            return Ok(());
        }
        self.write(ServiceWrite::AddFinalizer).await
    }

    pub async fn write(&mut self, write: ServiceWrite) -> Result<(), Failure> {
        let Some(written) = self.shared.writer.apply(&self.service, &write).await? else { return Ok(()) };
        // The reply may be the first to tell of an edit or a deletion. Its own job is on the way.
        if write != ServiceWrite::Release && written.needs_sync_after(&self.service) {
            return Err(Failure::Waiting("the Service's latest change".into()));
        }
        self.service = written;
        Ok(())
    }

    /// Notes things on the Service, before a step after which nothing else would lead to them.
    pub async fn note_leftovers(&mut self, names: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        let mut leftovers = self.service.leftovers.clone();
        leftovers.extend(names);
        if leftovers != self.service.leftovers {
            self.write(ServiceWrite::SetLeftovers(leftovers.clone())).await?;
            // A dry run, or a Service that is gone, has no reply to take them from.
            self.service.leftovers = leftovers;
        }
        Ok(())
    }

    pub async fn find(&self) -> Result<Found, Failure> {
        let Balancers { inventory, groups, cluster, policy, .. } = self.shared;
        let (classics, networks, groups) = tokio::join!(
            inventory.classics(self.since),
            inventory.networks(self.since),
            groups.read(self.vpc()?, self.since)
        );
        let classic = classics?.iter().find(|classic| classic.balancer.name == self.name).cloned();
        let network = networks?.iter().find(|network| network.balancer.name == self.name).cloned();
        let attached = network.as_ref().map(|network| network.balancer.groups.clone()).unwrap_or_default();
        let own_groups = OwnGroups::find(&self.service, &*groups?, &attached, cluster, &policy.cluster_name);
        Ok(Found { classic, network, own_groups })
    }

    /// Deletes those of the noted target groups that the load balancer does not forward to.
    pub async fn delete_spare_target_groups(&mut self, listed: &[TargetGroup]) -> Result<(), Failure> {
        let vpc = self.vpc()?;
        for group in listed {
            let is_spare =
                self.service.leftovers.contains(&*group.name) && !self.record.pools.contains_key(&group.pool());
            if is_spare && network::is_disposable(group, &self.service, vpc) {
                let outcome = self.shared.elb.delete_target_group(group).await;
                self.attempt(outcome);
            }
        }
        Ok(())
    }

    /// Comes after their rules on the Nodes' groups have gone, since those keep them from being deleted.
    pub async fn delete_own_groups(&mut self, ids: impl IntoIterator<Item = SecurityGroupId>) {
        for id in ids {
            let outcome = self.shared.groups.change(GroupChange::Delete(id)).await;
            self.attempt(outcome);
        }
    }
}
