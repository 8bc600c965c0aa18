//! When to list topologies by filter instead of asking by ID.
//!
//! EC2 may answer 100 IDs in five pages of 20, while a listing has pages of 100. But a listing also holds instances
//! that nobody asked about, and how many shows only by trying. So one is started when it could pay, and is given up
//! when it does not.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::model::{
    ids::{InstanceType, Zone},
    topology::Probe,
};

/// EC2's default page. A shorter one is an accident, and no measure of the next.
const SHORTEST_PAGE: usize = 20;
/// How long we go by having seen an answer in pages.
const PAGING_MEMORY: Duration = Duration::from_mins(10);
/// How many pages a listing gets to prove itself, and how long after a failure the next one may try.
const TRIAL_PAGES: usize = 2;
const REST: Duration = Duration::from_mins(1);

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
    Between(Listing),
    Resting(Instant),
}

#[derive(Debug)]
pub struct Listing {
    pub kinds: BTreeSet<InstanceType>,
    pub zones: BTreeSet<Zone>,
    pub cursor: Option<String>,
    pages: usize,
    answered: usize,
}

impl Strategy {
    /// Notes that a call by ID returned `items` and had more to come.
    pub fn saw_page(&mut self, items: usize, now: Instant) {
        self.paging = Some((items.max(self.page_size(now).unwrap_or(SHORTEST_PAGE)), now));
    }

    /// How many topologies a call by ID yields, if that is known to be limited.
    pub fn page_size(&self, now: Instant) -> Option<usize> {
        self.paging.filter(|&(_, seen)| now < seen + PAGING_MEMORY).map(|(size, _)| size)
    }

    /// The listing to spend the next call on, if any. `backlog` is what waits, of types that have a topology.
    pub fn next(&mut self, backlog: &[Probe], now: Instant) -> Option<Listing> {
        self.page_size(now).filter(|page| backlog.len() > page * TRIAL_PAGES)?;
        match std::mem::replace(&mut self.state, State::InFlight) {
            State::Between(listing) => Some(listing),
            busy @ State::InFlight => self.stay(busy),
            resting @ State::Resting(until) if now < until => self.stay(resting),
            State::Idle | State::Resting(_) => Some(Listing {
                // Both together stay within EC2's 200 filter values.
                kinds: distinct(backlog.iter().map(|probe| &probe.kind)),
                zones: distinct(backlog.iter().map(|probe| &probe.zone)),
                cursor: None,
                pages: 0,
                answered: 0,
            }),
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
            (Some(_), _) if pays || listing.pages < TRIAL_PAGES => State::Between(listing),
            _ => State::Resting(now + REST),
        };
    }

    /// Takes back a listing whose call was throttled, to try the same page again.
    pub fn postpone(&mut self, listing: Listing) {
        self.state = State::Between(listing);
    }

    pub fn give_up(&mut self, now: Instant) {
        self.state = State::Resting(now + REST);
    }
}

fn distinct<'a, T: Clone + Ord + 'a>(values: impl Iterator<Item = &'a T>) -> BTreeSet<T> {
    values.collect::<BTreeSet<_>>().into_iter().take(100).cloned().collect()
}
