//! Rounds against an ELB with quotas.

use std::sync::Arc;

use proptest::prelude::*;
use tokio::time::Instant;

use super::*;
use crate::model::{
    action::{Action, ElbAction},
    aws_error::AwsError,
};

/// The pools of one load balancer, with AWS's quotas for all of them together.
struct Balancer {
    pools: BTreeMap<Pool, Members>,
    quota: usize,
    zone_quota: usize,
}

/// Instance `number` is in one of three zones, and only those with an even number let the load balancer in.
fn host(number: usize) -> (InstanceId, Arc<Host>) {
    let groups = Some(vec![if number.is_multiple_of(2) { "sg-open" } else { "sg-shut" }.into()]);
    let zone = Zone::from(&*(number % 3).to_string());
    (
        InstanceId::from(&*format!("i-{}-{number}", number % 3)),
        Arc::new(Host { zone, groups, is_running: true, ..Host::default() }),
    )
}

fn is_open(set: &GroupSet) -> bool {
    &*set[0] == "sg-open"
}

fn members(numbers: impl IntoIterator<Item = usize>) -> Members {
    let mut members = Members::default();
    numbers.into_iter().for_each(|number| members.record(host(number).0, Some(()), Instant::now()));
    members
}

impl Balancer {
    fn new(pools: usize, quota: usize, zone_quota: usize) -> Self {
        let pools = (0..pools).map(|number| (Pool::Clb((&*number.to_string()).into()), Members::default()));
        Self { pools: pools.collect(), quota, zone_quota }
    }

    fn sizes(&self) -> Vec<usize> {
        self.pools.values().map(size).collect()
    }

    /// Runs one round to its end, and returns how many calls it took.
    fn follow(&mut self, targets: &Targets) -> usize {
        let mut round = Round::new(None);
        let mut calls = 0;
        while let Some(change) = round.next_change(&self.pools.iter().collect(), targets, &is_open) {
            let joins = change.direction == Direction::Register;
            let all: Vec<_> =
                self.pools.values().flat_map(|members| members.entries().keys()).chain(&change.ids).collect();
            let in_zone = |id: &InstanceId| all.iter().filter(|other| other[..3] == id[..3]).count();
            let mut failures = Vec::new();
            if joins && (all.len() > self.quota || change.ids.iter().any(|id| in_zone(id) > self.zone_quota)) {
                let error = AwsError::new(Action::Nlb(ElbAction::RegisterTargets), "TooManyTargets", "");
                failures.push(FailedBatch { ids: change.ids.clone(), error });
            }
            for id in change.ids.iter().filter(|_| failures.is_empty()) {
                self.pools.get_mut(&change.pool).unwrap().record(id.clone(), joins.then_some(()), Instant::now());
            }
            round.note(&change, &failures, &self.pools.iter().collect(), targets);
            calls += 1;
            assert!(calls < 1000, "the round does not end");
        }
        calls
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    /// The load balancer follows one set of hosts, gets one more port, and follows another set.
    #[test]
    fn the_pools_get_all_targets_or_even_shares_of_a_short_quota(
        first in prop::collection::btree_set(0..30usize, 0..20),
        second in prop::collection::btree_set(0..30usize, 0..20),
        (pools, quota) in (1..4usize, 4..80usize),
    ) {
        let mut balancer = Balancer::new(pools, quota, usize::MAX);
        balancer.follow(&first.into_iter().map(host).collect());
        balancer.pools.insert(Pool::Clb("new".into()), Members::default());
        let targets: Targets = second.into_iter().chain([0]).map(host).collect();
        balancer.follow(&targets);

        let sizes = balancer.sizes();
        prop_assert_eq!(sizes.iter().sum::<usize>(), quota.min(targets.hosts.len() * (pools + 1)));
        prop_assert!(sizes.iter().max().unwrap() - sizes.iter().min().unwrap() <= 1, "{:?}", sizes);
        let mut all_members = balancer.pools.values().flat_map(|members| members.entries().keys());
        prop_assert!(all_members.all(|id| targets.hosts.contains_key(id)));
        let settled: Vec<_> = balancer.pools.values().map(|members| members.entries().clone()).collect();
        balancer.follow(&targets);
        prop_assert!(balancer.pools.values().map(Members::entries).eq(&settled));
    }
}

#[test]
fn with_room_a_hundred_new_targets_cost_one_call_for_each_pool() {
    assert_eq!(Balancer::new(3, usize::MAX, usize::MAX).follow(&(0..100).map(host).collect()), 3);
}

#[test]
fn a_full_zone_keeps_no_host_of_another_zone_out() {
    let mut balancer = Balancer::new(2, usize::MAX, 20);
    balancer.follow(&(0..50).map(|number| number * 3).chain([1, 2]).map(host).collect());
    assert_eq!(balancer.sizes(), [12, 12]);
}

#[test]
fn the_last_members_stay_until_a_target_works_in_their_place() {
    let mut balancer = Balancer::new(1, usize::MAX, usize::MAX);
    for (targets, size) in [(&[0][..], 1), (&[1], 2), (&[1, 2], 2), (&[], 0)] {
        balancer.follow(&targets.iter().copied().map(host).collect());
        assert_eq!(balancer.sizes(), [size], "{targets:?}");
    }
}

#[test]
fn a_switch_waits_while_it_would_shut_a_working_member_out() {
    let is_safe = |old: &[usize], new: &[usize], after: Admits<'_>| {
        let targets = [0, 1].map(host).into_iter().collect();
        is_safe_to_switch(&members(old.to_vec()), &members(new.to_vec()), &targets, &is_open, after)
    };
    assert!(is_safe(&[0, 1], &[0, 1], &is_open) && !is_safe(&[0, 1], &[0, 1], &|set| !is_open(set)));
    assert!(is_safe(&[4], &[0], &is_open) && !is_safe(&[4], &[1], &is_open));
}
