//! Properties of the health planner, with its writes applied as the API server would apply them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::{
    Policy, plan,
    taints::{self, Limit, Places},
};
use crate::{
    model::{
        action::Action,
        aws_error::AwsError,
        capacity::{CapacityType, Purchase, Reservation},
        health::{Check, Maintenance, Report, Verdict},
        instance::Instance,
        lookup::{Answer, Facts, Failure, Finding},
        node::{IMPAIRED, MAINTENANCE, Node},
        problem::{ConditionType, Status},
        time::Now,
        write::PlannedWrite,
    },
    testing,
};

const HOUR: i64 = 3600;

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn error() -> AwsError {
    AwsError::new(Action::DescribeInstanceStatus, "InternalError", "")
}

struct Member {
    json: Value,
    node: Arc<Node>,
    facts: Facts,
}

struct World {
    members: Vec<Member>,
    report: Report,
    places: Places,
    policy: Policy,
    now: Now,
    writes: usize,
}

impl World {
    fn new(size: usize, limit: usize) -> Self {
        let at = Instant::now();
        let member = |number: usize| {
            let json = json!({
            "metadata": { "name": format!("n{number}"), "uid": number.to_string() },
            "spec": { "providerID": testing::instance(number).id },
            "status": { "conditions": [] },
            });
            Member { node: Arc::new(testing::node_seen_at(&json, at)), json, facts: Facts::default() }
        };
        let taints = taints::Policy {
            impaired: true,
            maintenance: true,
            lead_time: Duration::from_hours(1),
            limit: Limit::Nodes(limit),
        };
        Self {
            members: (0..size).map(member).collect(),
            report: Report::default(),
            places: Places::default(),
            policy: Policy { poll_period: Duration::from_mins(1), refresh_period: Duration::from_mins(5), taints },
            now: Now { at, wall: second(HOUR), origin: at },
            writes: 0,
        }
    }

    fn node(&self, number: usize) -> &Node {
        &self.members[number].node
    }

    fn pass(&mut self, seconds: u64) {
        self.now.at += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
    }

    /// EC2 describes the first instance as one in a Capacity Block that ends at this hour.
    fn put_in_block(&mut self, end_hour: i64, is_ultraserver: Result<bool, AwsError>) {
        let purchase = Purchase {
            capacity_type: CapacityType::CapacityBlock,
            reservation: Some("cr-1".into()),
            block: Some("cb-1".into()),
        };
        let value =
            Finding::Found { instance: Arc::new(Instance { purchase, ..testing::instance(0) }), since: self.now.at };
        self.members[0].facts.instance.answer = Some(Answer { at: self.now.at, value });
        let reservation = Reservation { end: Some(second(end_hour * HOUR)), ..Reservation::default() };
        self.report.reservations.record(Ok([("cr-1".into(), reservation)].into()));
        self.report.ultraservers.record(is_ultraserver.map(|is_ultraserver| [("cb-1".into(), is_ultraserver)].into()));
    }

    /// Each fault is an instance's number, and the second at which it began.
    fn poll_faults(&mut self, faults: &[(usize, i64)]) {
        let verdict = |&(number, since): &(usize, i64)| {
            (testing::instance(number).id.to_string(), Verdict::Impaired { since: Some(second(since)), remedy: None })
        };
        self.report.check_mut(Check::System).record(Ok(faults.iter().map(verdict).collect()));
    }

    fn poll_events(&mut self, events: &[(usize, i64)]) {
        let event = |&(number, start): &(usize, i64)| {
            (
                testing::instance(number).id,
                Maintenance { id: "e-1".into(), code: "instance-stop".into(), start: second(start), end: None },
            )
        };
        self.report.maintenance.record(Ok(events.iter().map(event).collect()));
    }

    fn restart(&mut self) {
        self.report = Report::default();
        self.places = Places::default();
        for member in &mut self.members {
            member.facts = Facts::default();
        }
        self.assign();
    }

    fn assign(&mut self) {
        let nodes: Vec<_> = self.members.iter().map(|member| member.node.clone()).collect();
        self.places.assign(&nodes, &self.policy.taints, self.now);
    }

    fn plan(&self, number: usize) -> Vec<PlannedWrite> {
        let Member { node, facts, .. } = &self.members[number];
        plan(node, facts, &self.report, self.places.admission(node), &self.policy, self.now).writes
    }

    fn write(&mut self, number: usize, writes: Vec<PlannedWrite>) {
        let member = &mut self.members[number];
        for PlannedWrite { write, .. } in writes {
            testing::apply(&mut member.json, &write.request(&member.node, self.now.wall));
            let mut node = testing::node_seen_at(&member.json, self.now.at).succeeding(&member.node);
            node.version = member.node.version + 1;
            member.node = Arc::new(node);
            self.writes += 1;
        }
    }

    fn settle(&mut self) {
        for _ in 0..4 {
            self.assign();
            for number in 0..self.members.len() {
                self.write(number, self.plan(number));
            }
        }
    }

    fn with_taint(&self, key: &str) -> Vec<usize> {
        (0..self.members.len()).filter(|&number| self.node(number).has_taint(key)).collect()
    }

    fn status(&self, kind: ConditionType) -> Option<Status> {
        self.node(0).condition(kind).map(|condition| condition.status)
    }
}

#[test]
fn a_fault_turns_unknown_at_the_fifth_failed_poll_and_keeps_its_taint() {
    let mut world = World::new(1, 1);
    world.poll_faults(&[(0, 0)]);
    world.settle();
    for expected in [Status::True, Status::True, Status::True, Status::True, Status::Unknown] {
        world.report.check_mut(Check::System).record(Err(error()));
        world.settle();
        assert_eq!(
            (world.status(ConditionType::SystemImpaired), world.with_taint(IMPAIRED)),
            (Some(expected), vec![0])
        );
    }
    world.poll_faults(&[]);
    world.settle();
    assert!(world.node(0).conditions.is_empty() && world.node(0).taints.is_empty());
}

#[test]
fn a_fault_is_tainted_two_minutes_after_it_began_by_ec2s_clock() {
    let mut world = World::new(1, 1);
    world.poll_faults(&[(0, HOUR - 100)]);
    for (seconds, is_tainted) in [(0, false), (19, false), (1, true)] {
        world.pass(seconds);
        world.settle();
        assert_eq!(world.node(0).has_taint(IMPAIRED), is_tainted);
    }
}

#[test]
fn the_oldest_faults_and_the_soonest_maintenance_get_the_places_and_an_ending_block_needs_none() {
    let mut world = World::new(6, 3);
    world.put_in_block(2, Ok(false));
    world.poll_faults(&[(1, 20), (2, 10)]);
    world.poll_events(&[(3, HOUR + 900), (4, HOUR + 600), (5, 9 * HOUR)]);
    world.settle();
    assert_eq!(
        (world.with_taint(IMPAIRED), world.with_taint(MAINTENANCE), world.places.withheld),
        (vec![1, 2], vec![0, 4], 1)
    );
}

#[test]
fn the_label_is_the_earlier_date_and_each_date_follows_its_own_listing() {
    let mut world = World::new(1, 1);
    let until = |world: &mut World| {
        world.settle();
        world.node(0).available_until().unwrap().as_second()
    };
    world.put_in_block(10, Ok(false));
    world.poll_events(&[(0, 5 * HOUR)]);
    assert_eq!(until(&mut world), 5 * HOUR);

    world.restart();
    world.poll_events(&[]);
    assert_eq!(until(&mut world), 10 * HOUR - HOUR / 2);
    world.put_in_block(10, Err(error()));
    assert_eq!(until(&mut world), 10 * HOUR - HOUR / 2, "it is known to be no UltraServer");
    world.put_in_block(20, Err(error()));
    assert_eq!(until(&mut world), 19 * HOUR, "in doubt the earlier time counts");
}

#[test]
fn another_writers_maintenance_condition_is_left_alone_unless_it_is_false() {
    for (status, is_taken_over) in [("True", false), ("False", true)] {
        let mut world = World::new(1, 1);
        let member = &mut world.members[0];
        member.json["status"]["conditions"] =
            json!([{ "type": "MaintenancePlanned", "status": status, "reason": "Theirs" }]);
        member.node = Arc::new(testing::node(&member.json));
        world.poll_events(&[(0, 9 * HOUR)]);
        world.settle();
        assert_eq!(world.node(0).conditions[0].reason, if is_taken_over { "InstanceStop" } else { "Theirs" });
        assert_eq!(world.node(0).available_until(), Some(second(9 * HOUR)));
        world.poll_events(&[]);
        world.settle();
        assert_eq!(world.node(0).conditions.is_empty(), is_taken_over);
    }
}

#[derive(Clone, Debug)]
enum Mishap {
    Check(Check),
    Events,
    Reservations,
    Blocks,
    Instance,
    Restart,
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
        1 => (1..600u64).prop_map(Mishap::Pass),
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
        1 => vec((0..FLEET, HOUR..3 * HOUR), 0..4).prop_map(Step::Events),
        1 => Just(Step::PollFails),
        4 => Just(Step::Assign),
        10 => (0..FLEET).prop_map(Step::Send),
        4 => Just(Step::Land),
        1 => (1..30u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn no_sequence_of_errors_clears_a_fault_or_a_date(event_hour in 5..15i64, mishaps in vec(mishap(), 0..40)) {
        let mut world = World::new(1, 1);
        world.put_in_block(10, Ok(false));
        world.poll_faults(&[(0, 0)]);
        world.poll_events(&[(0, event_hour * HOUR)]);
        let fault = Verdict::Impaired { since: None, remedy: None };
        world.report.check_mut(Check::Interconnect).record(Ok([("cb-1".into(), fault)].into()));
        world.settle();
        let before = world.node(0).clone();
        prop_assert_eq!((before.conditions.len(), before.labels.len()), (3, 3));

        for mishap in mishaps {
            match mishap {
                Mishap::Check(check) => world.report.check_mut(check).record(Err(error())),
                Mishap::Events => world.report.maintenance.record(Err(error())),
                Mishap::Reservations => world.report.reservations.record(Err(error())),
                Mishap::Blocks => world.report.ultraservers.record(Err(error())),
                Mishap::Instance => {
                    let failure = Failure { error: Arc::new(error()), since: world.now.at };
                    world.members[0].facts.instance.failure.get_or_insert(failure);
                }
                Mishap::Restart => world.restart(),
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
    fn taints_never_pass_the_limit_however_late_writes_land(limit in 1..4usize, steps in vec(step(), 0..150)) {
        let mut world = World::new(FLEET, limit);
        let mut in_flight = HashMap::new();
        for step in steps {
            match step {
                Step::Faults(faults) => world.poll_faults(&faults),
                Step::Events(events) => world.poll_events(&events),
                Step::PollFails => world.report.check_mut(Check::System).record(Err(error())),
                Step::Assign => world.assign(),
                Step::Send(number) => {
                    in_flight.entry(number).or_insert_with(|| (world.now.at, world.plan(number)));
                }
                Step::Land => {
                    for (number, (sent, writes)) in in_flight.drain() {
                        // The API server drops a write that is past its deadline.
                        if world.now.since(sent) <= crate::timing::API_DEADLINE {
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
        }
    }

    #[test]
    fn a_restart_rewrites_nothing(
        faults in vec((0..FLEET, 0..HOUR), 0..5),
        events in vec((0..FLEET, HOUR..3 * HOUR), 0..4),
    ) {
        let mut world = World::new(FLEET, 2);
        let mut writes = Vec::new();
        for _ in 0..2 {
            world.restart();
            world.settle();
            world.put_in_block(2, Ok(true));
            world.poll_faults(&faults);
            world.poll_events(&events);
            world.settle();
            writes.push(world.writes);
        }
        prop_assert_eq!(writes[0], writes[1]);
    }
}
