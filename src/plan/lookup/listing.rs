//! When to list topologies by filter instead of asking by ID.
//!
//! EC2 may answer 100 IDs in five pages of 20, while a listing has pages of 100. But a listing also holds instances
//! that nobody asked about, and how many shows only by trying. So one is started when it could pay, and is given up
//! when it does not.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::{
    model::{
        ids::{InstanceType, Zone},
        topology::AskedState,
    },
    timing,
};

/// EC2's default page. A shorter one is an accident, and no measure of the next.
const SHORTEST_PAGE: usize = 20;
/// How many pages a listing gets to prove itself.
const TRIAL_PAGES: usize = 2;

#[derive(Debug, Default)]
pub struct Strategy {
    paging: Option<(usize, Instant)>,
    state: State,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    InFlight,
    /// Between two pages, since that time.
    Between(Listing, Instant),
    Resting(Instant),
}

#[derive(Debug)]
pub struct Listing {
    pub instance_types: BTreeSet<InstanceType>,
    pub zones: BTreeSet<Zone>,
    pub cursor: Option<String>,
    pages: usize,
    answered: usize,
}

impl Listing {
    fn covers(&self, other: &Self) -> bool {
        self.instance_types.is_superset(&other.instance_types) && self.zones.is_superset(&other.zones)
    }
}

impl Strategy {
    /// Notes that a call by ID returned `items` and had more to come.
    pub fn saw_page(&mut self, items: usize, now: Instant) {
        self.paging = Some((items.max(self.page_size(now).unwrap_or(SHORTEST_PAGE)), now));
    }

    /// How many topologies a call by ID yields, if that is known to be limited.
    pub fn page_size(&self, now: Instant) -> Option<usize> {
        self.paging.filter(|&(_, seen)| now < seen + timing::PAGING_MEMORY).map(|(size, _)| size)
    }

    /// The listing to spend the next call on, if any. `backlog` is what waits, of types that have a topology.
    pub fn next(&mut self, backlog: &[AskedState], now: Instant) -> Option<Listing> {
        self.page_size(now).filter(|page| backlog.len() > page * TRIAL_PAGES)?;
        let new = Listing {
            // Both together stay within EC2's 200 filter values.
            instance_types: distinct(backlog.iter().map(|asked| &asked.instance_type)),
            zones: distinct(backlog.iter().map(|asked| &asked.zone)),
            cursor: None,
            pages: 0,
            answered: 0,
        };
        match std::mem::replace(&mut self.state, State::InFlight) {
            State::Between(listing, since) if listing.covers(&new) && now < since + timing::LISTING_RESUME_LIMIT => {
                Some(listing)
            }
            busy @ State::InFlight => self.stay(busy),
            resting @ State::Resting(until) if now < until => self.stay(resting),
            State::Idle | State::Between(..) | State::Resting(_) => Some(new),
        }
    }

    fn stay(&mut self, state: State) -> Option<Listing> {
        self.state = state;
        None
    }

    /// Takes back a listing whose latest page answered that many questions.
    pub fn listed(&mut self, mut listing: Listing, answered: usize, cursor: Option<String>, now: Instant) {
        (listing.pages, listing.answered, listing.cursor) = (listing.pages + 1, listing.answered + answered, cursor);
        let pays = listing.answered > listing.pages * self.page_size(now).unwrap_or(SHORTEST_PAGE);
        self.state = match (&listing.cursor, pays) {
            (None, true) => State::Idle,
            (Some(_), _) if pays || listing.pages < TRIAL_PAGES => State::Between(listing, now),
            _ => State::Resting(now + timing::LISTING_COOLDOWN),
        };
    }

    /// Takes back a listing whose call was throttled, to try the same page again.
    pub fn postpone(&mut self, listing: Listing, now: Instant) {
        self.state = State::Between(listing, now);
    }

    pub fn give_up(&mut self, now: Instant) {
        self.state = State::Resting(now + timing::LISTING_COOLDOWN);
    }
}

fn distinct<'a, T: Clone + Ord + 'a>(values: impl Iterator<Item = &'a T>) -> BTreeSet<T> {
    values.collect::<BTreeSet<_>>().into_iter().take(100).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn a_half_read_listing_is_resumed_only_soon_and_for_the_same_types_and_zones() {
        let backlog = |instance_type: &str, zone: &str| {
            vec![
                AskedState {
                    instance_type: instance_type.into(),
                    zone: zone.into(),
                    ..AskedState::from(&testing::instance(1))
                };
                100
            ]
        };
        for (instance_type, zone, later, is_resumed) in
            [("p5", "a", 1, true), ("p6", "a", 1, false), ("p5", "b", 1, false), ("p5", "a", 60, false)]
        {
            let (mut strategy, now) = (Strategy::default(), Instant::now());
            strategy.saw_page(20, now);
            let first = strategy.next(&backlog("p5", "a"), now).unwrap();
            strategy.listed(first, 100, Some("page 2".into()), now);
            let next = strategy.next(&backlog(instance_type, zone), now + Duration::from_secs(later)).unwrap();
            assert_eq!(
                (next.cursor.is_some(), next.instance_types),
                (is_resumed, [instance_type.into()].into()),
                "{instance_type} in {zone}"
            );
        }
    }
}
