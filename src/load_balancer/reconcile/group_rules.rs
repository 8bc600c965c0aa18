//! Adding and revoking rules. Each security group has one writer at a time, and no group waits for another.
//!
//! A reconcile [`apply`]s its own Service's rules. A [`sweep`] revokes the rules that no Service needs any more,
//! whichever Service they were for. Both go by the latest copy of each Service, so that a slow reconcile cannot open
//! again what a later edit has closed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::{Shared, failure::Failure, listings};
use crate::{
    load_balancer::{
        mirror::WriteOutcome,
        model::security_group::{Rule, Rules},
        need::{Demand, missing},
        rules::{Revocation, RulePlanner},
    },
    model::{
        aws_error::AwsError,
        change::Subject,
        ids::{BalancerName, SecurityGroupId, VpcId},
        problem::Event,
    },
    runtime::owner::on_behalf_of,
    timing,
};

/// The turn at each group that has been written to.
#[derive(Default)]
pub struct GroupTurns(Mutex<BTreeMap<SecurityGroupId, Arc<Turn>>>);

#[derive(Default)]
struct Turn {
    lock: tokio::sync::Mutex<()>,
    /// The Services that wait to add rules. Whoever comes first adds them for all, in one call.
    waiting: Mutex<BTreeSet<BalancerName>>,
}

/// A revocation that has failed, and the load balancer whose rule it is. A shared rule has none.
pub type FailedRevocation = (Option<BalancerName>, AwsError);

impl GroupTurns {
    fn of(&self, id: &SecurityGroupId) -> Arc<Turn> {
        let turns = &mut *self.0.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(id.clone()).or_default().clone()
    }
}

/// Adds the rules that the Service lacks, and revokes those that it has dropped.
pub async fn apply(shared: &Shared<'_>, name: &BalancerName) -> Vec<AwsError> {
    let Some(entry) = shared.services.get(name) else { return Vec::new() };
    let groups = shared.listings.read(|account| {
        let need = shared.need(&entry.service, account);
        let lacks_rules = |id: &SecurityGroupId| !missing(&need.demand_on(id).wanted, account.rules_of(id)).is_empty();
        let to_open: BTreeSet<_> = need.groups_to_open().into_iter().filter(lacks_rules).collect();
        let mut groups: BTreeSet<_> = need.own_groups.all().map(|group| group.id.clone()).collect();
        groups.extend(account.client_rules_of(name).keys().cloned());
        // What the Service would lose if it were alone is a quick way to tell that there is nothing to revoke.
        let hosts = shared.hosts.latest();
        let alone = RulePlanner::new(account, &shared.config, &hosts.groups, [need]);
        groups.retain(|id| {
            alone.revocations(id, None).iter().any(|going| going.owner.is_some() && going.is_urgent_for(name))
        });
        &groups | &to_open
    });
    join_all(groups.iter().map(|id| apply_on(shared, id, name))).await.concat()
}

/// Takes a turn at one group, adds what the Service lacks there, and then revokes what it has dropped.
async fn apply_on(shared: &Shared<'_>, id: &SecurityGroupId, name: &BalancerName) -> Vec<AwsError> {
    let turn = shared.group_turns.of(id);
    turn.waiting.lock().insert(name.clone());
    let _turn = turn.lock.lock().await;
    let waiting = std::mem::take(&mut *turn.waiting.lock());
    if waiting.len() > 1 && !shared.writer.authority.is_dry_run() {
        let for_all = waiting.iter().rev().flat_map(|name| lacking(shared, id, name).wanted).collect();
        // If this fails, each tries for its own rules, and learns its own cause.
        _ = authorize(shared, id, for_all).await;
    }

    let Demand { wanted, current } = lacking(shared, id, name);
    let mut outcome = authorize(shared, id, wanted).await;
    let is_out_of_room = outcome.as_ref().is_err_and(AwsError::is_for_lack_of_room);
    // The part of the edit that narrows access may fit, although the whole does not.
    let has_narrowed = is_out_of_room && authorize(shared, id, current.clone()).await.is_ok();
    let mut going = plan(shared, |planner| planner.revocations(id, is_out_of_room.then_some(name)));
    going.retain(|revocation| revocation.is_urgent_for(name));
    let makes_room = is_out_of_room && !going.is_empty();
    let failures = revoke(shared, id, going).await;
    if makes_room {
        outcome = authorize(shared, id, lacking(shared, id, name).wanted).await;
        if outcome.is_err() && !has_narrowed {
            _ = authorize(shared, id, current).await;
        }
    }
    outcome.err().into_iter().chain(failures.into_iter().map(|(_, error)| error)).collect()
}

/// The part of the Service's demand that the group does not meet.
fn lacking(shared: &Shared<'_>, id: &SecurityGroupId, name: &BalancerName) -> Demand {
    let Some(entry) = shared.services.get(name) else { return Demand::default() };
    shared.listings.read(|account| {
        let need = shared.need(&entry.service, account);
        let demand = if need.groups_to_open().contains(id) { need.demand_on(id) } else { Demand::default() };
        let rules = account.rules_of(id);
        Demand { wanted: missing(&demand.wanted, rules), current: missing(&demand.current, rules) }
    })
}

/// Asks the planner, which has the needs of all Services.
pub fn plan<T>(shared: &Shared<'_>, ask: impl FnOnce(&RulePlanner<'_>) -> T) -> T {
    let (hosts, services) = (shared.hosts.latest(), shared.services.all());
    shared.listings.read(|account| {
        let needs = services.iter().map(|service| shared.need(service, account));
        ask(&RulePlanner::new(account, &shared.config, &hosts.groups, needs))
    })
}

/// Revokes every rule that may go, once the listings that this rests on have been read again.
pub async fn sweep(shared: &Shared<'_>, vpc: &VpcId) -> Vec<FailedRevocation> {
    let candidates = plan(shared, |planner| planner.all_revocations());
    let evidence: BTreeSet<_> = candidates.values().flatten().flat_map(Revocation::evidence).collect();
    let since = Instant::now().checked_sub(timing::SHARED_LISTING_AGE).unwrap_or(shared.context.started);
    let unlisted = listings::refresh(shared, vpc, &Vec::from_iter(evidence), since).await;

    let sweep_group = async |id| {
        let turn = shared.group_turns.of(id);
        let _turn = turn.lock.lock().await;
        let mut failures = Vec::new();
        let mut going = plan(shared, |planner| planner.revocations(id, None));
        going.retain(|revocation| {
            let error = revocation.evidence().find_map(|listing| unlisted.get(&listing));
            failures.extend(error.map(|error| (revocation.owner.clone(), error.clone())));
            error.is_none()
        });
        [failures, revoke(shared, id, going).await].concat()
    };
    join_all(candidates.keys().map(sweep_group)).await.concat()
}

/// Sweeps whenever there is news, and tells each Service of a rule of its own that cannot be revoked.
pub async fn sweep_for_ever(shared: &Shared<'_>) {
    let mut delay = Duration::ZERO;
    loop {
        if delay.is_zero() {
            shared.rule_news.take().await;
        }
        let work = delay.is_zero().then(|| shared.context.begin_work());
        tokio::time::sleep(delay.max(timing::SWEEP_DEBOUNCE)).await;
        let Ok(vpc) = shared.hosts.vpc() else { continue };
        let failures = sweep(shared, vpc).await;
        drop(work);
        let is_first_failure = delay.is_zero();
        delay = if failures.is_empty() { Duration::ZERO } else { timing::CHANGE_BACKOFF.next(delay) };
        for (owner, error) in failures {
            match owner.and_then(|name| shared.services.get(&name)) {
                Some(entry) => {
                    let event = Event::warning("SyncLoadBalancerFailed", Failure::Aws(error).to_string());
                    shared.writer.warn(&entry.service, &event);
                }
                None if is_first_failure => warn!(remedy = error.remedy(), "a rule that is not needed stays: {error}"),
                None => {}
            }
        }
    }
}

/// Adds all of the rules or none, so that a change which does not fit takes no room from other Services.
async fn authorize(shared: &Shared<'_>, id: &SecurityGroupId, rules: Rules) -> Result<(), AwsError> {
    let may_exist =
        |(rule, _): &(Rule, String)| shared.listings.read(|account| account.rules_of(id).get(rule).is_some());
    let (doubtful, new): (Rules, Rules) = rules.into_iter().partition(may_exist);
    // A rule that exists would fail a call for several.
    let calls = doubtful.into_iter().map(|rule| Rules::from([rule])).chain([new]);
    for rules in calls.filter(|rules| !rules.is_empty()) {
        let result = shared.client.authorize(id, &rules).await;
        let outcome = WriteOutcome::of(result.as_ref().err());
        shared.listings.edit(|account| {
            let mirror = account.rules.entry(id.clone()).or_default();
            for (rule, description) in rules {
                let description = mirror.get(&rule).cloned().unwrap_or(description);
                mirror.end_write(rule, Some(description), outcome, Instant::now());
            }
        });
        result?;
    }
    Ok(())
}

async fn revoke(shared: &Shared<'_>, id: &SecurityGroupId, mut going: Vec<Revocation>) -> Vec<FailedRevocation> {
    let oldest = Instant::now().checked_sub(timing::MAX_EVIDENCE_AGE).unwrap_or(shared.context.started);
    if going.is_empty() {
        return Vec::new();
    }
    shared.listings.edit(|account| {
        let count = going.len();
        going.retain(|revocation| revocation.evidence().all(|listing| account.is_fresh(listing, oldest)));
        if going.len() < count {
            shared.rule_news.put(&());
        }
        // From now on no reconcile may count on these rules.
        let mirror = account.rules.entry(id.clone()).or_default();
        going.iter().for_each(|revocation| mirror.begin_write(revocation.rule.clone()));
    });
    let mut failures = Vec::new();
    for Revocation { rule, owner, .. } in going {
        let service = owner.as_ref().and_then(|name| shared.services.get(name));
        let subject = service.map(|entry| Subject::Service(entry.service.to_string()));
        let error = on_behalf_of(subject, shared.client.revoke(id, &rule)).await.err();
        let outcome = WriteOutcome::of(error.as_ref());
        shared.listings.edit(|account| {
            account.rules.entry(id.clone()).or_default().end_write(rule, None, outcome, Instant::now())
        });
        failures.extend(error.map(|error| (owner, error)));
    }
    failures
}
