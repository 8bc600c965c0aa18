//! Which route changes to try in a pass, so that those that keep failing neither block others nor drain the quota.

use std::{
    cmp::Reverse,
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::model::{ec2_error::Ec2Error, ids::InstanceId, route::RouteChange};

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Setbacks(HashMap<RouteChange, Setback>);

struct Setback {
    error: Ec2Error,
    at: Instant,
    backoff: Duration,
}

impl Setback {
    fn waits_for_room(&self) -> bool {
        self.error.code == "RouteLimitExceeded"
    }
}

impl Setbacks {
    /// Picks at most `limit` of the `wanted` changes, those that never failed first, and says whether more are ready.
    /// Of all that wait for room in a full table, one try a pass is enough to find out that there is some.
    pub fn select(&mut self, mut wanted: Vec<RouteChange>, limit: usize, now: Instant) -> (Vec<RouteChange>, bool) {
        self.0 = wanted.iter().filter_map(|change| self.0.remove_entry(change)).collect();
        wanted.sort_by_key(|change| self.0.get(change).map(|setback| setback.at));
        let mut probed = false;
        wanted.retain(|change| match self.0.get(change) {
            Some(setback) if setback.waits_for_room() => !std::mem::replace(&mut probed, true),
            Some(setback) => setback.at + setback.backoff <= now,
            None => true,
        });
        let more = wanted.len() > limit;
        wanted.truncate(limit);
        (wanted, more)
    }

    /// Returns whether this is the change's first failure.
    pub fn fail(&mut self, change: &RouteChange, error: &Ec2Error, now: Instant) -> bool {
        let backoff = self.0.get(change).map_or(MIN_BACKOFF, |previous| (previous.backoff * 2).min(MAX_BACKOFF));
        self.0.insert(change.clone(), Setback { error: error.clone(), at: now, backoff }).is_none()
    }

    pub fn succeed(&mut self, change: &RouteChange) {
        self.0.remove(change);
    }

    pub fn any_waits_for_room(&self) -> bool {
        self.0.values().any(Setback::waits_for_room)
    }

    /// Whether some failure may pass with time alone.
    pub fn any_may_pass(&self) -> bool {
        !self.0.values().all(Setback::waits_for_room)
    }

    /// Of several failures for one instance, always the same one.
    pub fn by_instance(&self) -> HashMap<&InstanceId, &Ec2Error> {
        let mut failures: Vec<_> =
            self.0.iter().filter_map(|(change, setback)| Some((change.instance()?, &setback.error))).collect();
        failures.sort_by_key(|(_, error)| Reverse((error.action, &error.code)));
        failures.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ec2_error::Action;

    #[test]
    fn a_full_table_costs_one_call_a_pass_and_other_failures_back_off() {
        let change =
            |n: u8| RouteChange::Delete { table: "rtb-1".into(), cidr: format!("10.0.{n}.0/24").parse().unwrap() };
        let (mut setbacks, now, wanted) = (Setbacks::default(), Instant::now(), Vec::from_iter((0..50).map(change)));
        assert_eq!(setbacks.select(wanted.clone(), 40, now), (wanted[..40].to_vec(), true));
        for (index, change) in wanted[..49].iter().enumerate() {
            let code = if index == 48 { "InternalError" } else { "RouteLimitExceeded" };
            setbacks.fail(change, &Ec2Error::new(Action::CreateRoute, code, ""), now);
        }
        assert_eq!(setbacks.select(wanted.clone(), 40, now), ([49, 0].map(change).into(), false));
        assert_eq!(setbacks.select(wanted, 40, now + MIN_BACKOFF).0, [49, 0, 48].map(change));
    }
}
