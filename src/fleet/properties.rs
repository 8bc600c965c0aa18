//! `--fit` against brute force.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{
    fit,
    tree::{Fleet, Member},
};
use crate::testing::{self, member};

/// How good a choice is, by the documented rule and with no use of the tree: smaller is better.
fn rank(chosen: &[&Member], all: &[Member]) -> (isize, usize, usize, usize) {
    let prefix = |member: &Member, length: usize| member.path().take(length).cloned().collect::<Vec<_>>();
    let shared = (1..=5)
        .take_while(|&n| chosen.iter().all(|m| prefix(m, n).len() == n && prefix(m, n) == prefix(chosen[0], n)))
        .count();
    let used: BTreeSet<_> = chosen.iter().flat_map(|m| (1..=m.path().count()).map(|n| prefix(m, n))).collect();
    let zones = used.iter().filter(|path| path.len() == 1).count();
    match shared {
        0 | 1 => (0, 0, zones, used.len() - zones),
        _ => (
            -(shared as isize),
            all.iter().filter(|m| m.is_free() && prefix(m, shared) == prefix(chosen[0], shared)).count(),
            0,
            used.len(),
        ),
    }
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn no_choice_of_nodes_beats_the_fit(
        nodes in prop::collection::vec(("(y|y|y|z)/[ab]/[ab](/[abc](/[ab])?)?", prop::bool::weighted(0.8)), 1..11),
        wanted in 1..7usize,
    ) {
        let all: Vec<_> = nodes.iter().enumerate().map(|(n, (path, free))| member(n, path, *free)).collect();
        let free: Vec<_> = all.iter().filter(|member| member.is_free()).collect();
        let subsets = (0..1u32 << free.len()).filter(|bits| bits.count_ones() as usize == wanted);
        let subset = |bits: u32| free.iter().enumerate().filter(|(i, _)| bits >> i & 1 == 1).map(|(_, &m)| m)
            .collect::<Vec<_>>();
        let best = subsets.map(|bits| rank(&subset(bits), &all)).min();

        let fit = fit::best(&Fleet::of(all.clone()), wanted);
        let chosen =
            fit.map(|fit| free.iter().copied().filter(|member| fit.nodes.contains(&member.name)).collect::<Vec<_>>());
        prop_assert!(chosen.as_ref().is_none_or(|chosen| chosen.len() == wanted));
        prop_assert_eq!(chosen.map(|chosen| rank(&chosen, &all)), best);
    }
}
