//! Which route change to try next, so that those that keep failing neither hold up others nor drain the quota.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use crate::{
    model::{action::Action, aws_error::AwsError, ids::RouteTableId, route::RouteChange},
    timing,
};

#[derive(Default)]
pub struct RouteQueue {
    wanted: Vec<RouteChange>,
    in_flight: HashSet<RouteChange>,
    failures: HashMap<RouteChange, Failure>,
    /// What has been found full since the tables were last listed.
    full: HashSet<Room>,
    retries_paused_until: HashMap<Action, Instant>,
}

/// A run of failed tries of one change.
#[derive(Clone, Debug)]
pub struct Failure {
    pub error: AwsError,
    pub tries: u32,
    pub at: Instant,
    delay: Duration,
}

/// A table has a limit for each IP family.
#[derive(PartialEq, Eq, Hash)]
struct Room {
    table: RouteTableId,
    is_ipv4: bool,
}

impl Failure {
    pub fn waits_for_room(&self) -> bool {
        self.error.is_for_lack_of_room()
    }
}

fn room(change: &RouteChange) -> Option<Room> {
    let RouteChange::Create { table, cidr, .. } = change else { return None };
    Some(Room { table: table.clone(), is_ipv4: cidr.addr().is_ipv4() })
}

impl RouteQueue {
    /// Replaces the changes to make. Those that have never failed are tried in this order.
    pub fn set_wanted(&mut self, wanted: Vec<RouteChange>) {
        self.failures = wanted.iter().filter_map(|change| self.failures.remove_entry(change)).collect();
        self.wanted = wanted;
    }

    /// Lets each full table be tried once more. One try is enough to find out whether there is room by now.
    pub fn forget_full_tables(&mut self) {
        self.full.clear();
    }

    pub fn failure(&self, change: &RouteChange) -> Option<&Failure> {
        self.failures.get(change)
    }

    /// When a change of this action can be taken, if one is waiting.
    pub fn next_due(&self, action: Action, now: Instant) -> Option<Instant> {
        self.next(action, now).map(|(due, _)| due)
    }

    /// The change must be passed to `succeed` or `fail`.
    pub fn take(&mut self, action: Action, now: Instant) -> Option<RouteChange> {
        let change = self.next(action, now).filter(|&(due, _)| due <= now)?.1.clone();
        self.in_flight.insert(change.clone());
        Some(change)
    }

    pub fn succeed(&mut self, change: &RouteChange) {
        self.in_flight.remove(change);
        self.failures.remove(change);
        self.wanted.retain(|wanted| wanted != change);
    }

    pub fn fail(&mut self, change: &RouteChange, error: AwsError, now: Instant) -> &Failure {
        self.in_flight.remove(change);
        let earlier_tries = self.failures.get(change).map_or(0, |failure| failure.tries);
        if earlier_tries > 0 {
            self.retries_paused_until.insert(change.action(), now + timing::CHANGE_RETRY_PAUSE);
        }
        let delay =
            timing::CHANGE_BACKOFF.next(self.failures.get(change).map_or(Duration::ZERO, |failure| failure.delay));
        let failure = Failure { error, tries: earlier_tries.saturating_add(1), at: now, delay };
        if failure.waits_for_room() {
            self.full.extend(room(change));
        }
        self.failures.entry(change.clone()).insert_entry(failure).into_mut()
    }

    fn next(&self, action: Action, now: Instant) -> Option<(Instant, &RouteChange)> {
        let waiting =
            || self.wanted.iter().filter(|change| change.action() == action && !self.in_flight.contains(change));
        if let Some(untried) = waiting().find(|change| !self.failures.contains_key(change)) {
            return Some((now, untried));
        }
        // One retry at a time, so that calls which hang leave room for new changes.
        if self.in_flight.iter().any(|change| change.action() == action && self.failures.contains_key(change)) {
            return None;
        }
        let retries = waiting().filter_map(|change| Some((self.retry_at(change)?, change)));
        let (due, change) = retries.min_by_key(|&(due, _)| due)?;
        Some((self.retries_paused_until.get(&action).map_or(due, |&until| due.max(until)), change))
    }

    fn retry_at(&self, change: &RouteChange) -> Option<Instant> {
        let failure = self.failures.get(change)?;
        if !failure.waits_for_room() {
            return Some(failure.at + failure.delay);
        }
        room(change).is_none_or(|room| !self.full.contains(&room)).then_some(failure.at)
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
    fn fail_all(queue: &mut RouteQueue, code: &str, now: Instant) -> Vec<RouteChange> {
        let mut tried = Vec::new();
        while let Some(change) = queue.take(Action::CreateRoute, now) {
            queue.fail(&change, AwsError::new(Action::CreateRoute, code, ""), now);
            tried.push(change);
        }
        tried
    }

    #[test]
    fn a_new_change_goes_before_all_that_have_failed_and_those_share_one_call_a_second() {
        let (mut queue, now) = (RouteQueue::default(), Instant::now());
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
    fn a_full_table_costs_one_call_for_each_listing_and_does_not_stand_for_another() {
        let (mut queue, now) = (RouteQueue::default(), Instant::now());
        queue.set_wanted(vec![create("full", 1), create("full", 2), create("freed", 1), create("freed", 2)]);
        fail_all(&mut queue, "RouteLimitExceeded", now);
        assert_eq!(queue.next_due(Action::CreateRoute, now), None);

        queue.forget_full_tables();
        assert_eq!(fail_all(&mut queue, "RouteLimitExceeded", now), [create("full", 1)]);
        for number in [1, 2] {
            let change = queue.take(Action::CreateRoute, now + timing::CHANGE_RETRY_PAUSE).unwrap();
            assert_eq!(change, create("freed", number));
            queue.succeed(&change);
        }
        assert_eq!(queue.next_due(Action::CreateRoute, now), None);
    }
}
