//! The next change to the pools of one load balancer.
//!
//! A [`Round`] hands out one call at a time, and learns from each. Say that an NLB has two ports and 400 Nodes, and
//! that AWS allows it 500 targets. The emptier pool always gets the next 100, until a call is refused. From then on
//! the batches are halved and each is of one zone, until no zone has room for one more. Then the fuller pool gives up
//! members, until each has 250.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    hosts::{GroupSet, Host, Targets},
    mirror::Mirror,
    model::Pool,
};
use crate::{
    model::ids::{InstanceId, Zone},
    plan::lookup::bisection::FailedBatch,
};

/// How many targets one call takes. AWS publishes no limit, but larger calls have been seen to fail.
const IDS_PER_CALL: usize = 100;

/// The instances that are registered with one pool.
pub type Members = Mirror<InstanceId, ()>;
/// The pools that a round works on.
pub type Pools<'a> = BTreeMap<&'a Pool, &'a Members>;
/// Says whether an instance with these groups lets the load balancer in.
pub type Admits<'a> = &'a dyn Fn(&GroupSet) -> bool;

/// The targets that one call registers with a pool, or deregisters from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolChange {
    pub direction: Direction,
    pub pool: Pool,
    pub ids: Vec<InstanceId>,
}

/// Whether instances join a pool, or leave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Register,
    Deregister,
}

/// One attempt to bring the pools in line with the targets. It tries nothing again that has failed, so it ends.
#[derive(Debug)]
pub struct Round {
    /// The most members that the pools have had together when AWS refused one more. It is `None` if they have room.
    pub capacity: Option<usize>,
    batch_size: usize,
    full_zones: BTreeSet<Zone>,
    /// The instances that AWS has refused for a reason of their own.
    bad_ids: BTreeSet<InstanceId>,
    failed: BTreeSet<(Direction, Pool)>,
}

impl Round {
    /// Begins a round. `capacity` is what the round before has learned about the quota of targets.
    pub fn new(capacity: Option<usize>) -> Self {
        let batch_size = if capacity.is_some() { 1 } else { IDS_PER_CALL };
        Self { capacity, batch_size, full_zones: BTreeSet::new(), bad_ids: BTreeSet::new(), failed: BTreeSet::new() }
    }

    /// The next call to make, if any. Targets are registered before other members leave, and members that are targets
    /// leave only to share a short quota.
    pub fn next_change(&self, pools: &Pools<'_>, targets: &Targets, admits: Admits<'_>) -> Option<PoolChange> {
        (self.next_registration(pools, targets))
            .or_else(|| self.next_departure(pools, targets, admits))
            .or_else(|| self.next_concession(pools, targets, admits))
    }

    /// Whether the round has run into a quota, and some pool still lacks targets because of that.
    pub fn is_out_of_room(&self) -> bool {
        !self.full_zones.is_empty()
    }

    /// Learns from a call. `pools` show what it has done.
    pub fn note(&mut self, change: &PoolChange, failures: &[FailedBatch], pools: &Pools<'_>, targets: &Targets) {
        if failures.is_empty() {
            self.batch_size = (self.batch_size * 2).min(IDS_PER_CALL);
        }
        if failures.is_empty() && change.direction == Direction::Deregister {
            self.full_zones.clear();
        }
        for FailedBatch { ids, error } in failures {
            if error.is_for_lack_of_room() && change.direction == Direction::Register {
                self.capacity = self.capacity.max(Some(pools.values().map(|members| size(members)).sum()));
                self.batch_size = (ids.len() / 2).max(1);
                let lone_host = ids.first().filter(|_| ids.len() == 1).and_then(|id| targets.hosts.get(id));
                self.full_zones.extend(lone_host.map(|host| host.zone.clone()));
            } else if error.is_about_an_id() && change.direction == Direction::Register {
                self.bad_ids.extend(ids.iter().cloned());
            } else {
                self.failed.insert((change.direction, change.pool.clone()));
            }
        }
    }

    /// The running targets that the pool is not sure to have, and that are worth a try if there is room.
    fn lacking<'t>(&self, pool: &Pool, members: &Members, targets: &'t Targets) -> Vec<(&'t InstanceId, &'t Host)> {
        if self.failed.contains(&(Direction::Register, pool.clone())) {
            return Vec::new();
        }
        let hosts = targets.hosts.iter().map(|(id, host)| (id, &**host));
        let joinable = hosts.filter(|(id, host)| host.can_join(pool.family()) && !self.bad_ids.contains(id));
        joinable.filter(|(id, _)| !members.surely_has(id)).collect()
    }

    fn next_registration(&self, pools: &Pools<'_>, targets: &Targets) -> Option<PoolChange> {
        emptiest_first(pools).into_iter().find_map(|(pool, members)| {
            let mut lacking = self.lacking(pool, members, targets);
            lacking.retain(|(_, host)| !self.full_zones.contains(&host.zone));
            if self.capacity.is_some() {
                // AWS has a quota for each zone too, and a full zone must not keep the hosts of the others out.
                let in_zone = |zone: &Zone| hosts_of(members, targets).filter(|host| host.zone == *zone).count();
                let zones: BTreeSet<_> = lacking.iter().map(|(_, host)| &host.zone).collect();
                let emptiest = zones.into_iter().min_by_key(|zone| in_zone(zone))?;
                lacking.retain(|(_, host)| host.zone == *emptiest);
            }
            change(Direction::Register, pool, lacking.into_iter().map(|(id, _)| id).take(self.batch_size))
        })
    }

    /// The call that removes members which are no targets. They leave once a target works in their place. In a full
    /// pool they have to go first.
    fn next_departure(&self, pools: &Pools<'_>, targets: &Targets, admits: Admits<'_>) -> Option<PoolChange> {
        let mut open =
            pools.iter().filter(|(pool, _)| !self.failed.contains(&(Direction::Deregister, (**pool).clone())));
        open.find_map(|(pool, members)| {
            let former = members.entries().keys().filter(|id| !targets.hosts.contains_key(id));
            let departure = change(Direction::Deregister, pool, former.take(IDS_PER_CALL))?;
            let is_replaced = any_works(hosts_of(members, targets), admits)
                || (self.is_out_of_room() && any_works(targets.hosts.values().map(|host| &**host), admits));
            (is_replaced || targets.hosts.is_empty()).then_some(departure)
        })
    }

    /// The call by which the fullest pool makes room for the emptiest. It never falls below its share, even if that
    /// frees no room.
    fn next_concession(&self, pools: &Pools<'_>, targets: &Targets, admits: Admits<'_>) -> Option<PoolChange> {
        let share = (self.capacity.filter(|_| self.is_out_of_room())? / pools.len()).max(1);
        let by_size = emptiest_first(pools);
        let &(fullest, its_members) = by_size.last()?;
        let &(_, emptiest) = by_size.iter().find(|(pool, members)| !self.lacking(pool, members, targets).is_empty())?;
        if size(its_members) < size(emptiest) + 2 || self.failed.contains(&(Direction::Deregister, fullest.clone())) {
            return None;
        }
        let count = size(its_members).saturating_sub(share).min(share.saturating_sub(size(emptiest)).max(1));
        // The emptiest pool can take just these hosts, since the room that they leave is in their zones.
        let mut givable: Vec<_> = its_members.entries().keys().filter(|id| emptiest.get(id).is_none()).collect();
        let keeper = givable.iter().position(|id| any_works(targets.hosts.get(id).map(|host| &**host), admits));
        if let Some(keeper) = keeper {
            givable.swap_remove(keeper);
        }
        change(Direction::Deregister, fullest, givable.into_iter().take(count.min(IDS_PER_CALL)))
    }
}

/// Whether traffic survives a switch from the members `old` to the members `new`, after which the load balancer needs
/// other rules. No member that lets it in now may shut it out, and members that are no targets need a replacement.
pub fn is_safe_to_switch(old: &Members, new: &Members, targets: &Targets, now: Admits<'_>, after: Admits<'_>) -> bool {
    let hosts: Vec<Option<&Host>> = old.entries().keys().map(|id| targets.hosts.get(id).map(|host| &**host)).collect();
    let sets: BTreeSet<&GroupSet> = hosts.iter().flatten().filter_map(|host| host.groups.as_ref()).collect();
    let needs_replacement = hosts.contains(&None) && !targets.hosts.is_empty();
    hosts.iter().flatten().all(|host| !host.is_pending)
        && sets.into_iter().all(|set| after(set) || !now(set))
        && (!needs_replacement || any_works(hosts_of(new, targets), after))
}

/// The targets that are sure to be members.
fn hosts_of<'t>(members: &'t Members, targets: &'t Targets) -> impl Iterator<Item = &'t Host> {
    targets.hosts.iter().filter(|(id, _)| members.surely_has(id)).map(|(_, host)| &**host)
}

fn any_works<'h>(hosts: impl IntoIterator<Item = &'h Host>, admits: Admits<'_>) -> bool {
    let running = hosts.into_iter().filter(|host| host.is_running);
    running.filter_map(|host| host.groups.as_ref()).collect::<BTreeSet<_>>().into_iter().any(admits)
}

fn size(members: &Members) -> usize {
    members.entries().len()
}

fn emptiest_first<'p>(pools: &Pools<'p>) -> Vec<(&'p Pool, &'p Members)> {
    let mut sorted: Vec<_> = pools.iter().map(|(&pool, &members)| (pool, members)).collect();
    sorted.sort_by_key(|(_, members)| size(members));
    sorted
}

fn change<'i>(direction: Direction, pool: &Pool, ids: impl Iterator<Item = &'i InstanceId>) -> Option<PoolChange> {
    let ids: Vec<_> = ids.cloned().collect();
    (!ids.is_empty()).then(|| PoolChange { direction, pool: pool.clone(), ids })
}
