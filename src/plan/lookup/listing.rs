//! When to list topologies by filter instead of asking by ID.
//!
//! EC2 may answer 100 IDs in five pages of 20, while a listing has pages of 100. But a listing also holds instances
//! that nobody asked about, and how many shows only by trying. So one is started when it could pay, and is given up
//! when it does not.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::{
    model::{
        ids::{InstanceType, Zone},
        topology::AskedState,
    },
    timing,
};

/// The size of EC2's default page. A shorter page is an accident, and says nothing about the size of the next.
const SHORTEST_PAGE: usize = 20;
/// How many pages a listing gets to prove itself.
const TRIAL_PAGES: usize = 2;

/// Chooses between a listing and a call by ID.
#[derive(Debug, Default)]
pub struct Strategy {
    /// The size of the pages in which EC2 has answered IDs, and when it last did.
    paging: Option<(usize, Instant)>,
    state: State,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Idle,
    InFlight,
    BetweenPages {
        listing: FilteredListing,
        since: Instant,
    },
    /// The last listing did not pay, so none is tried for a while.
    Resting {
        until: Instant,
    },
}

/// A listing under way: its filters, and how many open questions its pages have answered so far.
#[derive(Clone, Debug)]
pub struct FilteredListing {
    pub instance_types: BTreeSet<InstanceType>,
    pub zones: BTreeSet<Zone>,
    pub cursor: Option<String>,
    pages: usize,
    answered: usize,
}

impl FilteredListing {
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
    pub fn next(&mut self, backlog: &[AskedState], now: Instant) -> Option<FilteredListing> {
        if backlog.len() <= self.page_size(now)? * TRIAL_PAGES {
            return None;
        }
        let new = FilteredListing {
            instance_types: distinct(backlog.iter().map(|asked| &asked.instance_type)),
            zones: distinct(backlog.iter().map(|asked| &asked.zone)),
            cursor: None,
            pages: 0,
            answered: 0,
        };
        let listing = match &self.state {
            State::InFlight => return None,
            State::Resting { until } if now < *until => return None,
            State::BetweenPages { listing, since }
                if listing.covers(&new) && now < *since + timing::LISTING_RESUME_LIMIT =>
            {
                listing.clone()
            }
            State::Idle | State::BetweenPages { .. } | State::Resting { .. } => new,
        };
        self.state = State::InFlight;
        Some(listing)
    }

    /// Takes back a listing whose latest page has `answered` open questions, and decides whether to go on with it.
    pub fn listed(&mut self, mut listing: FilteredListing, answered: usize, cursor: Option<String>, now: Instant) {
        listing.pages += 1;
        listing.answered += answered;
        listing.cursor = cursor;
        let pays = listing.answered > listing.pages * self.page_size(now).unwrap_or(SHORTEST_PAGE);
        self.state = match (&listing.cursor, pays) {
            (None, true) => State::Idle,
            (Some(_), _) if pays || listing.pages < TRIAL_PAGES => State::BetweenPages { listing, since: now },
            _ => State::Resting { until: now + timing::LISTING_COOLDOWN },
        };
    }

    /// Takes back a listing whose call was throttled, to try the same page again.
    pub fn postpone(&mut self, listing: FilteredListing, now: Instant) {
        self.state = State::BetweenPages { listing, since: now };
    }

    pub fn give_up(&mut self, now: Instant) {
        self.state = State::Resting { until: now + timing::LISTING_COOLDOWN };
    }
}

/// Returns at most 100 distinct values, so that two filters stay within EC2's 200 values.
fn distinct<'a, T: Clone + Ord + 'a>(values: impl Iterator<Item = &'a T>) -> BTreeSet<T> {
    values.collect::<BTreeSet<_>>().into_iter().take(100).cloned().collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{model::instance::Instance, testing};

    fn backlog(count: usize, instance_type: &str, zone: &str) -> Vec<AskedState> {
        let instance = Instance { instance_type: instance_type.into(), zone: zone.into(), ..testing::instance(1) };
        vec![AskedState::from(&instance); count]
    }

    /// The strategy after EC2 has answered IDs in a page of 20.
    fn after_a_short_page(now: Instant) -> Strategy {
        let mut strategy = Strategy::default();
        strategy.saw_page(20, now);
        strategy
    }

    #[test]
    fn a_listing_is_tried_only_while_ids_come_in_short_pages_and_many_wait() {
        let now = Instant::now();
        let many = backlog(41, "p5", "a");
        assert!(Strategy::default().next(&many, now).is_none());
        assert!(after_a_short_page(now).next(&many[1..], now).is_none());
        assert!(after_a_short_page(now).next(&many, now + timing::PAGING_MEMORY).is_none());

        let mut strategy = after_a_short_page(now);
        assert!(strategy.next(&many, now).is_some());
        assert!(strategy.next(&many, now).is_none(), "one is in flight");
    }

    #[test]
    fn a_listing_goes_on_while_it_beats_asking_by_id_and_else_rests_after_two_pages() {
        let now = Instant::now();
        let many = backlog(500, "p5", "a");
        for (answered_by_each_page, expected_pages) in [(21, 9), (20, 2)] {
            let mut strategy = after_a_short_page(now);
            let mut pages = 0;
            while pages < 9
                && let Some(listing) = strategy.next(&many, now)
            {
                strategy.listed(listing, answered_by_each_page, Some("more".into()), now);
                pages += 1;
            }
            assert_eq!(pages, expected_pages);
            assert_eq!(strategy.next(&many, now + timing::LISTING_COOLDOWN).unwrap().cursor, None);
        }
    }

    #[test]
    fn a_half_read_listing_is_resumed_only_soon_and_for_the_same_types_and_zones() {
        let now = Instant::now();
        for (instance_type, zone, later, is_resumed) in
            [("p5", "a", 1, true), ("p6", "a", 1, false), ("p5", "b", 1, false), ("p5", "a", 60, false)]
        {
            let mut strategy = after_a_short_page(now);
            let first = strategy.next(&backlog(100, "p5", "a"), now).unwrap();
            strategy.listed(first, 100, Some("page 2".into()), now);
            let next = strategy.next(&backlog(100, instance_type, zone), now + Duration::from_secs(later)).unwrap();
            assert_eq!(next.cursor.is_some(), is_resumed, "{instance_type} in {zone}");
            assert_eq!(next.instance_types, [instance_type.into()].into());
        }
    }
}
