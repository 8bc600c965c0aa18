//! Properties of the health planner.

use std::{collections::BTreeMap, sync::Arc};

use proptest::{collection::vec, prelude::*};

use super::world::{HOUR, World, error};
use crate::{
    model::{
        health::{Check, CheckResult},
        lookup::LookupFailure,
        node::IMPAIRED,
        problem::{ConditionType, Status},
    },
    testing, timing,
};

#[derive(Clone, Debug)]
enum Mishap {
    Check(Check),
    Events,
    Reservations,
    Blocks,
    Instance,
    Restart,
    /// The credentials turn into another account's, whose listings are empty.
    WrongAccount,
    Pass(u64),
}

fn mishap() -> impl Strategy<Value = Mishap> {
    prop_oneof![
        3 => Just(Mishap::Check(Check::System)),
        3 => Just(Mishap::Check(Check::Interconnect)),
        1 => Just(Mishap::Events),
        1 => Just(Mishap::Reservations),
        1 => Just(Mishap::Blocks),
        1 => Just(Mishap::Instance),
        1 => Just(Mishap::Restart),
        1 => Just(Mishap::WrongAccount),
        2 => (1..600u64).prop_map(Mishap::Pass),
    ]
}

#[derive(Clone, Debug)]
enum Step {
    Faults(Vec<(usize, i64)>),
    Events(Vec<(usize, i64)>),
    PollFails,
    Assign,
    /// The writes for this Node leave, and land at a later `Land`.
    Send(usize),
    Land,
    Pass(u64),
}

const FLEET: usize = 6;

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => vec((0..FLEET, 0..HOUR), 0..5).prop_map(Step::Faults),
        1 => vec((0..FLEET, 0..3 * HOUR), 0..4).prop_map(Step::Events),
        1 => Just(Step::PollFails),
        4 => Just(Step::Assign),
        14 => (0..FLEET).prop_map(Step::Send),
        6 => Just(Step::Land),
        2 => (1..90u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn no_sequence_of_errors_clears_a_fault_or_a_date(event_hour in 5..15i64, mishaps in vec(mishap(), 0..40)) {
        let mut world = World::new(1, 1);
        world.put_in_block(20, Ok(false));
        world.set_faults(&[(0, 0)]);
        world.set_events(&[(0, event_hour * HOUR)]);
        let fault = CheckResult::Impaired { since: None, remedy: None };
        world.report.check_mut(Check::Interconnect).record(world.now.at, Ok([("cb-1".into(), fault)].into()));
        world.next_poll(&[]);
        let before = world.node(0).clone();
        prop_assert_eq!((before.conditions.len(), before.labels.iter().count()), (3, 3));

        for mishap in mishaps {
            let at = world.now.at;
            match mishap {
                Mishap::Check(check) => drop(world.report.check_mut(check).record(at, Err(error()))),
                Mishap::Events => drop(world.report.maintenance.record(at, Err(error()))),
                Mishap::Reservations => drop(world.report.reservations.record(at, Err(error()))),
                Mishap::Blocks => drop(world.report.ultraservers.record(at, Err(error()))),
                Mishap::Instance => {
                    let failure = LookupFailure { error: Arc::new(error()), since: at };
                    world.members[0].facts.instance.failure = Some(failure);
                    world.answers_questions = false;
                }
                Mishap::Restart => world.restart(),
                Mishap::WrongAccount => {
                    world.members[0].instance = None;
                    world.poll(&[]);
                }
                Mishap::Pass(seconds) => world.pass(seconds),
            }
            world.settle();
            let after = world.node(0);
            prop_assert_eq!((&after.labels, after.dates), (&before.labels, before.dates));
            prop_assert!(after.has_taint(IMPAIRED) && after.conditions.len() == 3);
            prop_assert!(after.conditions.iter().all(|condition| condition.status != Status::False));
            prop_assert_eq!(world.status(ConditionType::MaintenancePlanned), Some(Status::True));
        }
    }

    #[test]
    fn taints_never_pass_the_limit_and_a_sick_node_never_loses_its_own_however_late_writes_land(
        limit in 1..4usize,
        steps in vec(step(), 0..200),
    ) {
        let mut world = World::new(FLEET, limit);
        let mut in_flight = BTreeMap::new();
        // The Nodes that have been healthy at some time since they were last seen without the taint.
        let mut was_healthy = [false; FLEET];
        for step in steps {
            let tainted_before = world.with_taint(IMPAIRED);
            match step {
                Step::Faults(faults) => {
                    world.set_faults(&faults);
                    world.pass(60);
                    world.assign();
                    world.poll(&[]);
                }
                Step::Events(events) => {
                    world.set_events(&events);
                    world.pass(60);
                    world.assign();
                    world.poll(&[]);
                }
                Step::PollFails => world.poll(&[Check::System]),
                Step::Assign => world.assign(),
                Step::Send(number) => {
                    in_flight.entry(number).or_insert_with(|| (world.now.at, world.plan(number)));
                }
                Step::Land => {
                    for (number, (sent, writes)) in std::mem::take(&mut in_flight) {
                        // The API server drops a write that is past its deadline.
                        if world.now.since(sent) <= timing::API_DEADLINE {
                            world.write(number, writes);
                        }
                    }
                }
                Step::Pass(seconds) => {
                    world.pass(seconds);
                    world.assign();
                }
            }
            let tainted = world.members.iter().filter(|member| !member.node.taints.is_empty()).count();
            prop_assert!(tainted <= limit, "{} Nodes are tainted", tainted);
            for (number, member) in world.members.iter().enumerate() {
                let has_lost_it = tainted_before.contains(&number) && !member.node.has_taint(IMPAIRED);
                prop_assert!(!has_lost_it || was_healthy[number], "Node {} has lost its taint", number);
                let is_healthy = member.status.results[Check::System as usize] == CheckResult::Passes;
                let is_concerned = member.node.has_taint(IMPAIRED) || in_flight.contains_key(&number);
                was_healthy[number] = is_healthy || (was_healthy[number] && is_concerned);
            }
        }
    }

    #[test]
    fn a_restart_rewrites_nothing(
        faults in vec((0..FLEET, 0..HOUR - 120), 0..5),
        events in vec((0..FLEET, HOUR..3 * HOUR), 0..4),
    ) {
        let mut world = World::new(FLEET, 2);
        world.set_faults(&faults);
        world.set_events(&events);
        let mut writes = Vec::new();
        for _ in 0..2 {
            world.restart();
            world.settle();
            world.put_in_block(2, Ok(true));
            world.poll(&[]);
            world.settle();
            writes.push(world.writes);
        }
        prop_assert_eq!(writes[0], writes[1]);
    }
}
