//! `--fit` against brute force.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{
    fit,
    member::{Member, UltraServer},
    tree::Fleet,
};
use crate::testing::{self, member};

/// The zone, the layers, and the UltraServer if there is one.
fn path(member: &Member) -> Vec<String> {
    member.path().cloned().chain(member.ultra_server.iter().map(|server| server.name.clone())).collect()
}

/// How good a choice is, by the documented rule and with no use of the tree: smaller is better.
fn rank(chosen: &[&Member], free: &[&Member]) -> [usize; 5] {
    let first = path(chosen[0]);
    let shared = (1..=first.len())
        .take_while(|&length| chosen.iter().all(|member| path(member).starts_with(&first[..length])))
        .count();
    let zones: BTreeSet<_> = chosen.iter().map(|member| &member.zone).collect();
    let servers: BTreeSet<_> =
        chosen.iter().map(|member| member.ultra_server.as_ref().map_or(&*member.name, |server| &server.name)).collect();
    let switches: BTreeSet<_> = chosen
        .iter()
        .flat_map(|member| (1..=member.layers.len()).map(|length| (&member.zone, &member.layers[..length])))
        .collect();
    let in_holder = free.iter().filter(|member| path(member).starts_with(&first[..shared])).count();
    let is_one_server = chosen[0].ultra_server.is_some() && servers.len() == 1;
    match shared {
        _ if is_one_server => [1, 1, 0, in_holder, 0],
        0 | 1 => [zones.len(), servers.len(), 100, 0, switches.len()],
        _ => [1, servers.len(), 100 - shared, in_holder, switches.len()],
    }
}

fn in_server(member: Member, name: &str) -> Member {
    Member { ultra_server: Some(UltraServer { name: name.into(), label: "server".into() }), ..member }
}

#[test]
fn an_ultraserver_that_spans_switches_is_still_taken_whole() {
    let nodes = [("a/x", "whole"), ("a/y", "whole"), ("a/z", "one"), ("a/z", "other")];
    let members = nodes
        .iter()
        .enumerate()
        .map(|(number, (path, server))| in_server(member(number, &format!("az/{path}"), true), server));
    assert_eq!(fit::best(&Fleet::of(members.collect()), 2).unwrap().ultra_servers, ["whole"]);
}

#[test]
fn a_fit_has_one_type_which_is_the_one_that_lies_closest() {
    let nodes = [("p5", "a/x"), ("p5", "a/y"), ("p5", "a/z"), ("trn2", "a/x"), ("trn2", "a/x")];
    let members = nodes.iter().enumerate().map(|(number, &(instance_type, path))| Member {
        instance_type: instance_type.into(),
        ..member(number, &format!("az/{path}"), true)
    });
    let fleet = Fleet::of(members.collect());
    let types = [2, 3, 4].map(|wanted| fit::best(&fleet, wanted).map(|fit| fit.instance_type));
    assert_eq!(types, [Some("trn2".into()), Some("p5".into()), None]);
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn no_choice_of_nodes_beats_the_fit(
        nodes in prop::collection::vec(("(y|y|y|z)/[ab]/[ab](/[abc](/[ab])?)?", 0..3u8, 1..4usize), 1..7),
        busy in prop::collection::vec(prop::bool::weighted(0.2), 11),
        has_servers: bool,
        wanted in 1..7usize,
    ) {
        let runs = nodes.iter().flat_map(|(path, server, size)| std::iter::repeat_n((path, *server), *size));
        let all: Vec<_> = (runs.zip(busy).enumerate())
            .map(|(number, ((path, server), is_busy))| match member(number, path, !is_busy) {
                member if has_servers && server > 0 => in_server(member, &format!("{path}#{server}")),
                member => member,
            })
            .collect();
        let free: Vec<_> = all.iter().filter(|member| member.is_free()).collect();
        let subsets = (0..1u32 << free.len()).filter(|bits| bits.count_ones() as usize == wanted);
        let subset = |bits: u32| -> Vec<&Member> {
            (0..free.len()).filter(|index| bits >> index & 1 == 1).map(|index| free[index]).collect()
        };
        let best = subsets.map(|bits| rank(&subset(bits), &free)).min();

        let chosen: Option<Vec<&Member>> = fit::best(&Fleet::of(all.clone()), wanted)
            .map(|fit| free.iter().copied().filter(|member| fit.nodes.contains(&member.name)).collect());
        prop_assert!(chosen.as_ref().is_none_or(|chosen| chosen.len() == wanted));
        prop_assert_eq!(chosen.map(|chosen| rank(&chosen, &free)), best);
    }
}
