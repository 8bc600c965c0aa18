//! Whether a cache that a watch fills can be trusted. Nothing is deleted on the word of a cache that cannot.
//!
//! Say that the watch breaks at 12:00:00, because the API server restarts. The cache is then not current, and a new
//! listing is wanted. It is current again once a listing that began after the break has finished, and a watch is open.

use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::observed::Observed;

/// Whether a cache is current, and a means to wait until it is.
#[derive(Default)]
pub struct Freshness(Observed<State>);

#[derive(Default)]
struct State {
    /// When the latest complete listing began.
    listed: Option<Instant>,
    /// When a listing was asked for. Only one that began at this time or later will do.
    listing_wanted: Option<Instant>,
    /// The first failure since a watch was last open.
    lost_since: Option<Instant>,
}

impl State {
    fn needs_listing(&self) -> bool {
        self.listed.is_none() || self.listed < self.listing_wanted
    }

    fn is_current(&self) -> bool {
        !self.needs_listing() && self.lost_since.is_none()
    }
}

impl Freshness {
    /// Whether the objects have been listed, and are being followed.
    pub fn is_following(&self) -> bool {
        self.0.read(|state| state.listed.is_some() && state.lost_since.is_none())
    }

    /// Whether the objects are being followed, and no new listing is due.
    pub fn is_current(&self) -> bool {
        self.0.read(State::is_current)
    }

    pub async fn until_current(&self) {
        self.0.until(State::is_current).await;
    }

    /// Stops trusting the cache until the objects have been listed again.
    pub fn want_listing(&self) {
        self.0.change(|state| state.listing_wanted = Some(Instant::now()));
    }

    /// Waits until the cache holds all that the API server held at the time of this call.
    pub async fn refresh(&self) {
        let asked = Some(Instant::now());
        self.want_listing();
        self.0.until(|state| state.listed >= asked).await;
    }

    /// Returns once the objects have been out of sight for `limit`, without a break.
    pub async fn until_lost_for(&self, limit: Duration) {
        loop {
            self.0.until(|state| state.lost_since.is_some()).await;
            let Some(since) = self.0.read(|state| state.lost_since) else { continue };
            let regained = self.0.until(|state| state.lost_since != Some(since));
            if tokio::time::timeout_at(since + limit, regained).await.is_err() {
                return;
            }
        }
    }

    pub(super) fn needs_listing(&self) -> bool {
        self.0.read(State::needs_listing)
    }

    pub(super) async fn until_listing_needed(&self) {
        self.0.until(State::needs_listing).await;
    }

    pub(super) fn listing_finished(&self, began: Instant) {
        self.0.change(|state| state.listed = Some(began));
    }

    pub(super) fn watch_opened(&self) {
        self.0.change(|state| state.lost_since = None);
    }

    pub(super) fn request_failed(&self) {
        self.0.change(|state| state.lost_since = state.lost_since.or(Some(Instant::now())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_was_already_under_way_does_not_restore_trust() {
        let freshness = Freshness::default();
        let under_way = Instant::now() - Duration::from_secs(1);
        freshness.want_listing();
        freshness.listing_finished(under_way);
        assert!(freshness.is_following() && !freshness.is_current());
        freshness.listing_finished(Instant::now());
        assert!(freshness.is_current());
    }

    #[test]
    fn after_a_failure_only_an_open_watch_restores_trust() {
        let freshness = Freshness::default();
        freshness.request_failed();
        freshness.listing_finished(Instant::now());
        assert!(!freshness.is_following() && !freshness.is_current());
        freshness.watch_opened();
        assert!(freshness.is_current());
    }
}
