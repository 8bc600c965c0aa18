//! Keeping the right instances registered. A pool's members are remembered, so that a new Node costs one call for each.

use futures::future::join_all;
use tokio::time::Instant;

use super::{failure::Failure, job::Job};
use crate::{
    aws::Elb,
    controllers::load_balancer::record::Members,
    metrics::METRICS,
    model::{aws_error::AwsError, balancer::Pool, problem::Event},
    plan::load_balancer::{hosts::Targets, targets as plan},
};

impl Job<'_> {
    /// The job after a change of Nodes. Returns whether all went well.
    pub async fn follow_hosts(mut self) -> bool {
        if self.targets == self.record.targets {
            return true;
        }
        let began = Instant::now();
        let is_open = if self.targets.group_sets == self.record.targets.group_sets {
            self.record.is_open
        } else {
            self.shared.claims.edit(&self.service.uid, |claim| claim.expect(&self.targets));
            let is_open = self.open_node_groups().await;
            self.record.worked = Some(Instant::now());
            is_open
        };
        let has_changed = self.update_targets(is_open).await;
        let outcome = self.prune_node_groups().await;
        self.attempt(outcome);

        let has_failed = !self.failures.iter().all(Failure::is_waiting);
        if has_changed || has_failed {
            METRICS.balancer_updates.inc();
            METRICS.balancer_update_duration.observe(began.elapsed().as_secs_f64());
            METRICS.balancer_update_delay.observe(self.since.elapsed().as_secs_f64());
        }
        if has_failed {
            METRICS.balancer_update_errors.inc();
            self.warn_of_failures("UpdateLoadBalancerFailed");
        } else if has_changed {
            self.shared.writer.report(&self.service, "UpdatedLoadBalancer", "Updated load balancer with new hosts");
        }
        self.failures.is_empty()
    }

    /// `is_open` says whether the groups of all targets let the load balancer in. Returns whether any pool has changed.
    pub async fn update_targets(&mut self, is_open: bool) -> bool {
        if self.targets.allowed.is_empty() {
            self.warn(&Event::warning("UnAvailableLoadBalancer", "There are no available nodes for LoadBalancer"));
        }
        let Job { shared, record, targets, .. } = self;
        let began = Instant::now();
        let update = |(pool, members)| update_pool(shared.elb, pool, members, targets, is_open);
        let errors: Vec<_> = join_all(record.pools.iter_mut().map(update)).await.into_iter().flatten().collect();
        let has_no_others = record.pools.values().all(|members| members.possible().is_subset(&targets.allowed));
        let is_settled = errors.is_empty() && has_no_others && targets.is_complete;
        shared.claims.edit(&self.service.uid, |claim| claim.has_no_other_targets = is_settled);
        record.targets = targets.clone();
        record.is_open = is_open;
        self.failures.extend(errors.into_iter().map(Failure::Aws));
        self.record.pools.values().any(|members| members.changed >= Some(began))
    }

    /// Only adds, and leaves any failure for `update_targets` to meet again.
    pub async fn register(&mut self, pool: &Pool) {
        let members = self.record.pools.entry(pool.clone()).or_default();
        register(self.shared.elb, pool, members, &self.targets).await;
    }

    /// For a change after which the load balancer needs new rules. Only the groups of wanted targets have those, so it
    /// has to wait until the pool has one.
    pub async fn register_before_switching(&mut self, pool: &Pool) -> Result<(), Failure> {
        self.register(pool).await;
        let has_one = self.record.pools.get(pool).is_some_and(|members| !members.ids.is_disjoint(&self.targets.wanted));
        if has_one || self.targets.allowed.is_empty() {
            return Ok(());
        }
        Err(Failure::Waiting(format!("a running Node in {pool}, to switch over to")))
    }
}

async fn update_pool(elb: &Elb, pool: &Pool, members: &mut Members, targets: &Targets, is_open: bool) -> Vec<AwsError> {
    let mut errors = register(elb, pool, members, targets).await;
    let is_full = errors.iter().any(AwsError::is_for_lack_of_room);
    if is_open {
        members.reachable = members.ids.clone();
    }
    // In a full pool the old have to go first, or the new would never get in.
    let working = if is_open && is_full { &targets.wanted } else { &members.reachable };
    let leaving = plan::to_deregister(&members.possible(), working, targets);
    if leaving.is_empty() {
        return errors;
    }
    let failures = elb.deregister(pool, &leaving).await;
    members.note_deregistration(&leaving, &failures);
    if is_full {
        errors = register(elb, pool, members, targets).await;
    }
    errors.extend(failures.into_iter().map(|batch| batch.error));
    errors
}

async fn register(elb: &Elb, pool: &Pool, members: &mut Members, targets: &Targets) -> Vec<AwsError> {
    let joining = plan::to_register(&members.ids, targets);
    if joining.is_empty() {
        return Vec::new();
    }
    let failures = elb.register(pool, &joining).await;
    members.note_registration(&joining, &failures);
    failures.into_iter().map(|batch| batch.error).collect()
}
