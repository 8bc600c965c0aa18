//! How many items to ask for in a page, where a large page may be too slow or too heavy.
//!
//! A listing asks for pages of 1,000, and one times out. It asks for that page again with 500, and then with 250, which
//! comes. The next listings begin with 250. Had no page come at all, AWS would have been down, and the size would have
//! stayed at 1,000.

use tokio::time::Instant;

use crate::timing;

/// The smallest page that every listing of EC2's accepts.
const SMALLEST: i32 = 5;
/// A page is halved at most five times, so that a listing which always hangs fails in the end.
const SMALLEST_SHARE: i32 = 32;

/// What the listings of one action have shown about their pages.
#[derive(Debug, Default)]
pub struct PageSize {
    /// The size that came after a larger one did not, and when it came.
    reduced: Option<(i32, Instant)>,
}

impl PageSize {
    /// The size to begin a listing with, where the API allows pages of `largest`.
    pub fn first(&self, largest: i32, now: Instant) -> i32 {
        let reduced = self.reduced.filter(|&(_, at)| now < at + timing::PAGING_MEMORY);
        reduced.map_or(largest, |(size, _)| size.min(largest))
    }

    /// Notes that a page of `size` has come, after a larger one did not.
    pub fn reduce_to(&mut self, size: i32, now: Instant) {
        self.reduced = Some((size, now));
    }
}

/// The size to try after a page of `size` was too slow or too heavy. It is `None` once no smaller page is worth trying.
pub fn halved(size: i32, largest: i32) -> Option<i32> {
    Some(size / 2).filter(|&half| half >= SMALLEST.max(largest / SMALLEST_SHARE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_halved_a_few_times_and_never_below_what_ec2_accepts() {
        let sizes = |largest| Vec::from_iter(std::iter::successors(Some(largest), |&size| halved(size, largest)));
        assert_eq!(sizes(1000), [1000, 500, 250, 125, 62, 31]);
        assert_eq!(sizes(100), [100, 50, 25, 12, 6]);
    }

    #[test]
    fn a_size_that_worked_is_kept_for_a_while() {
        let now = Instant::now();
        let mut size = PageSize::default();
        assert_eq!(size.first(1000, now), 1000);
        size.reduce_to(250, now);
        assert_eq!([size.first(1000, now), size.first(100, now)], [250, 100]);
        assert_eq!(size.first(1000, now + timing::PAGING_MEMORY), 1000);
    }
}
