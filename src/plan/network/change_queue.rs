//! Which change of a route to make next, so that changes which keep failing neither hold up others nor drain the quota.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    model::{action::Action, aws_error::AwsError, family::Family, ids::RouteTableId, route::RouteChange},
    timing,
};

/// The changes that are wanted, and how the tries of each have gone.
#[derive(Default)]
pub struct ChangeQueue {
    wanted: Vec<RouteChange>,
    in_flight: BTreeSet<RouteChange>,
    failures: BTreeMap<RouteChange, FailedTries>,
    /// The tables that have been found full since AWS was last read. A table has a limit for each IP family.
    full: BTreeSet<(RouteTableId, Family)>,
    retries_paused_until: BTreeMap<Action, Instant>,
}

/// A run of failed tries of one change.
#[derive(Clone, Debug)]
pub struct FailedTries {
    pub error: AwsError,
    pub tries: u32,
    at: Instant,
    delay: Duration,
}

impl ChangeQueue {
    /// Replaces the changes to make. Those that have never failed are tried in this order.
    pub fn set_wanted(&mut self, wanted: Vec<RouteChange>) {
        self.failures = wanted.iter().filter_map(|change| self.failures.remove_entry(change)).collect();
        self.wanted = wanted;
    }

    /// Lets each full table be tried once more. One try is enough to find out whether there is room by now.
    pub fn forget_full_tables(&mut self) {
        self.full.clear();
    }

    pub fn failure(&self, change: &RouteChange) -> Option<&FailedTries> {
        self.failures.get(change)
    }

    /// The next change of this action, and when it can be taken.
    pub fn next(&self, action: Action, now: Instant) -> Option<(Instant, &RouteChange)> {
        let is_free = |change: &RouteChange| !self.in_flight.iter().any(|out| out.collides_with(change));
        let waiting = || self.wanted.iter().filter(|change| change.action() == action && is_free(change));
        if let Some(untried) = waiting().find(|change| !self.failures.contains_key(change)) {
            return Some((now, untried));
        }
        // One retry at a time, so that calls which hang leave room for new changes.
        if self.in_flight.iter().any(|change| change.action() == action && self.failures.contains_key(change)) {
            return None;
        }
        let retries = waiting().filter_map(|change| Some((self.retry_at(change)?, change)));
        let (due, change) = retries.min_by_key(|&(due, _)| due)?;
        let paused_until = self.retries_paused_until.get(&action).copied().unwrap_or(due);
        Some((due.max(paused_until), change))
    }

    /// Takes the action's next change that is due. It must be passed to `succeed` or `fail`.
    pub fn take(&mut self, action: Action, now: Instant) -> Option<RouteChange> {
        let (due, change) = self.next(action, now)?;
        if due > now {
            return None;
        }
        let change = change.clone();
        self.in_flight.insert(change.clone());
        Some(change)
    }

    pub fn succeed(&mut self, change: &RouteChange) {
        self.in_flight.remove(change);
        self.failures.remove(change);
        self.wanted.retain(|wanted| wanted != change);
    }

    pub fn fail(&mut self, change: &RouteChange, error: AwsError, now: Instant) -> &FailedTries {
        self.in_flight.remove(change);
        if error.is_for_lack_of_room()
            && let Some(table) = change.needs_room_in()
        {
            self.full.insert(table);
        }
        let (tries, delay) = match self.failures.get(change) {
            Some(earlier) => {
                self.retries_paused_until.insert(change.action(), now + timing::CHANGE_RETRY_PAUSE);
                (earlier.tries.saturating_add(1), timing::CHANGE_BACKOFF.next(earlier.delay))
            }
            None => (1, timing::CHANGE_BACKOFF.first),
        };
        self.failures.entry(change.clone()).insert_entry(FailedTries { error, tries, at: now, delay }).into_mut()
    }

    /// When the change may be tried again. It is `None` while the change waits for room.
    fn retry_at(&self, change: &RouteChange) -> Option<Instant> {
        let failure = self.failures.get(change)?;
        if !failure.error.is_for_lack_of_room() {
            return Some(failure.at + failure.delay);
        }
        let is_full = change.needs_room_in().is_some_and(|table| self.full.contains(&table));
        if is_full { None } else { Some(failure.at) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::route::Target;

    fn create(table: &str, number: u8) -> RouteChange {
        let cidr = format!("10.0.{number}.0/24").parse().unwrap();
        RouteChange::Create {
            table: table.into(),
            cidr,
            target: Target { instance: "i".into(), interface: "e".into() },
        }
    }

    /// Fails every change that is due, and returns those.
    fn fail_all(queue: &mut ChangeQueue, code: &str, now: Instant) -> Vec<RouteChange> {
        let mut tried = Vec::new();
        while let Some(change) = queue.take(Action::CreateRoute, now) {
            queue.fail(&change, AwsError::new(Action::CreateRoute, code, ""), now);
            tried.push(change);
        }
        tried
    }

    #[test]
    fn a_new_change_goes_before_all_that_have_failed_and_those_share_one_call_a_second() {
        let mut queue = ChangeQueue::default();
        let now = Instant::now();
        let denied: Vec<_> = (0..20).map(|number| create("rtb-1", number)).collect();
        queue.set_wanted(denied.clone());
        assert_eq!(fail_all(&mut queue, "UnauthorizedOperation", now), denied);
        for second in 1..4 {
            let tried = fail_all(&mut queue, "UnauthorizedOperation", now + Duration::from_secs(second));
            assert_eq!(tried, [create("rtb-1", second as u8 - 1)]);
        }
        queue.set_wanted([denied, vec![create("rtb-1", 99)]].concat());
        assert_eq!(queue.take(Action::CreateRoute, now + Duration::from_secs(3)), Some(create("rtb-1", 99)));
    }

    #[test]
    fn a_route_is_not_deleted_while_the_reply_to_its_creation_is_still_out() {
        let (mut queue, now) = (ChangeQueue::default(), Instant::now());
        queue.set_wanted(vec![create("rtb-1", 1)]);
        let creation = queue.take(Action::CreateRoute, now).unwrap();
        let deletion = RouteChange::Delete { table: "rtb-1".into(), cidr: "10.0.1.0/24".parse().unwrap() };
        queue.set_wanted(vec![deletion.clone()]);
        assert_eq!(queue.take(Action::DeleteRoute, now), None);
        queue.succeed(&creation);
        assert_eq!(queue.take(Action::DeleteRoute, now), Some(deletion));
    }

    #[test]
    fn a_full_table_costs_one_call_for_each_listing_and_does_not_stand_for_another() {
        let mut queue = ChangeQueue::default();
        let now = Instant::now();
        queue.set_wanted(vec![create("full", 1), create("full", 2), create("freed", 1), create("freed", 2)]);
        fail_all(&mut queue, "RouteLimitExceeded", now);
        assert_eq!(queue.next(Action::CreateRoute, now), None);

        queue.forget_full_tables();
        assert_eq!(fail_all(&mut queue, "RouteLimitExceeded", now), [create("full", 1)]);
        for number in [1, 2] {
            let change = queue.take(Action::CreateRoute, now + timing::CHANGE_RETRY_PAUSE).unwrap();
            assert_eq!(change, create("freed", number));
            queue.succeed(&change);
        }
        assert_eq!(queue.next(Action::CreateRoute, now), None);
    }
}
