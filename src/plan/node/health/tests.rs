//! Cases of the health planner.

use std::sync::Arc;

use serde_json::json;

use super::{
    marks_for_release,
    taints::Limit,
    world::{HOUR, World, error, impaired, second},
};
use crate::{
    model::{
        action::Action,
        aws_error::AwsError,
        health::{Check, CheckResult},
        instance::State,
        label::Label,
        lookup::LookupFailure,
        node::{IMPAIRED, MAINTENANCE},
        problem::{ConditionType::SystemImpaired, Status},
        scope::Ignored,
    },
    plan::Plan,
    testing,
};

/// One Node, which is tainted for a fault and has a date.
fn sick_and_dated() -> World {
    let mut world = World::new(1, 1);
    world.set_faults(&[(0, 0)]);
    world.set_events(&[(0, 9 * HOUR)]);
    world.next_poll(&[]);
    assert_eq!(marks(&world), (Some(Status::True), true, true));
    world
}

/// The first Node's system check, whether it is tainted for a fault, and whether it has a date.
fn marks(world: &World) -> (Option<Status>, bool, bool) {
    (world.status(SystemImpaired), world.node(0).has_taint(IMPAIRED), world.node(0).available_until().is_some())
}

#[test]
fn a_fault_turns_unknown_at_the_fifth_failed_poll_and_keeps_its_taint_and_its_start() {
    let mut world = sick_and_dated();
    for expected in [Status::True, Status::True, Status::True, Status::True, Status::Unknown] {
        world.next_poll(&[Check::System]);
        assert_eq!(marks(&world), (Some(expected), true, true));
    }
    assert_eq!(world.node(0).condition(SystemImpaired).unwrap().since, Some(second(0)));
    world.set_faults(&[]);
    world.set_events(&[]);
    world.next_poll(&[]);
    assert_eq!(marks(&world), (None, false, false));
}

#[test]
fn dropping_out_of_a_listing_ends_nothing_until_the_instance_itself_is_asked() {
    let mut world = sick_and_dated();
    world.set_faults(&[]);
    world.set_events(&[]);
    world.answers_questions = false;
    world.next_poll(&[]);
    assert_eq!(marks(&world), (Some(Status::True), true, true));

    world.answers_questions = true;
    world.set_check(0, Check::System, CheckResult::NotRun);
    world.next_poll(&[]);
    assert_eq!(marks(&world), (Some(Status::Unknown), true, false));
    world.set_faults(&[]);
    world.next_poll(&[]);
    assert_eq!(marks(&world), (None, false, false));
}

#[test]
fn a_fault_that_nobody_can_check_after_a_restart_turns_unknown_and_nothing_is_cleared() {
    for mishap in ["another account", "a site that refuses", "a site that is gone"] {
        let mut world = sick_and_dated();
        world.restart();
        let member = &mut world.members[0];
        match mishap {
            "another account" => member.instance = None,
            "a site that refuses" => {
                member.facts.instance.failure = Some(LookupFailure { error: Arc::new(error()), since: world.now.at });
                world.answers_questions = false;
            }
            _ => Arc::make_mut(&mut member.node).ignored = Some(Ignored::OtherRegion("eu-west-1".into())),
        }
        for expected in [Status::True; 5].into_iter().chain([Status::Unknown; 2]) {
            if mishap == "another account" {
                world.poll(&[]);
            }
            let writes = world.plan(0);
            world.write(0, writes);
            assert_eq!(marks(&world), (Some(expected), true, true), "{mishap}");
            world.pass(60);
        }
    }
}

#[test]
fn nothing_is_written_until_a_status_poll_has_succeeded() {
    let mut world = World::new(1, 1);
    world.put_in_block(10, Ok(false));
    world.settle();
    assert_eq!(world.writes, 0);
    world.next_poll(&[]);
    assert_eq!(world.node(0).label(Label::CapacityType), Some("capacity-block"));
}

#[test]
fn a_fault_is_tainted_two_minutes_after_it_began_by_ec2s_clock() {
    let mut world = World::new(1, 1);
    world.set_faults(&[(0, HOUR - 100)]);
    world.poll(&[]);
    for (seconds, is_tainted) in [(0, false), (19, false), (1, true)] {
        world.pass(seconds);
        world.settle();
        assert_eq!(world.node(0).has_taint(IMPAIRED), is_tainted);
    }
}

#[test]
fn a_sick_control_plane_node_is_reported_and_not_tainted() {
    let mut world = World::new(1, 1);
    world.edit(|node| node["spec"]["taints"] = json!([{ "key": "node-role.kubernetes.io/control-plane" }]));
    world.set_faults(&[(0, 0)]);
    world.next_poll(&[]);
    assert_eq!(marks(&world), (Some(Status::True), false, false));
}

#[test]
fn the_oldest_faults_and_the_soonest_maintenance_get_the_places_and_an_ending_block_needs_none() {
    let mut world = World::new(6, 3);
    world.put_in_block(2, Ok(false));
    world.set_faults(&[(1, 20), (2, 10)]);
    world.set_events(&[(3, HOUR + 900), (4, 5), (5, 9 * HOUR)]);
    world.next_poll(&[]);
    assert_eq!(
        (world.with_taint(IMPAIRED), world.with_taint(MAINTENANCE), world.budget.withheld),
        (vec![1, 2], vec![0, 4], 1)
    );
}

#[test]
fn a_fault_takes_the_place_of_maintenance_but_never_that_of_another_fault() {
    let mut world = World::new(4, 2);
    world.set_events(&[(0, 5), (1, 10)]);
    let mut tainted_with = |faults: &[(usize, i64)]| {
        world.set_faults(faults);
        world.next_poll(&[]);
        (world.with_taint(IMPAIRED), world.with_taint(MAINTENANCE))
    };
    assert_eq!(tainted_with(&[]), (vec![], vec![0, 1]));
    assert_eq!(tainted_with(&[(2, 900)]), (vec![2], vec![0]));
    assert_eq!(tainted_with(&[(2, 900), (3, 800)]), (vec![2, 3], vec![]));
    assert_eq!(tainted_with(&[(2, 900), (3, 800), (1, 0)]), (vec![2, 3], vec![]));

    world.policy.taints.limit = Limit::Nodes(1);
    world.restart();
    world.next_poll(&[]);
    assert_eq!(world.with_taint(IMPAIRED), [2, 3], "a lower limit takes no taint away");
}

#[test]
fn a_node_that_is_leaving_or_that_no_site_knows_holds_no_place() {
    for fate in ["deleting", "terminated", "unknown"] {
        let mut world = World::new(2, 1);
        world.set_faults(&[(0, 0), (1, 10)]);
        world.next_poll(&[]);
        assert_eq!(world.with_taint(IMPAIRED), [0]);
        match fate {
            "deleting" => world.edit(|node| node["metadata"]["deletionTimestamp"] = json!(second(0))),
            "terminated" => world.members[0].instance.as_mut().unwrap().state = State::Terminated,
            _ => world.members[0].instance = None,
        }
        world.look_up(0);
        world.next_poll(&[]);
        assert_eq!(world.with_taint(IMPAIRED), [0, 1], "{fate}");
    }
}

#[test]
fn the_label_is_the_earlier_date_and_each_date_follows_its_own_listing() {
    let mut world = World::new(1, 1);
    let until = |world: &mut World| {
        world.next_poll(&[]);
        world.node(0).available_until().unwrap().as_second()
    };
    world.put_in_block(10, Ok(false));
    world.set_events(&[(0, 5 * HOUR)]);
    assert_eq!(until(&mut world), 5 * HOUR);

    world.restart();
    world.set_events(&[]);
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
        let theirs = json!([{ "type": "MaintenancePlanned", "status": status, "reason": "Theirs" }]);
        world.edit(|node| node["status"]["conditions"] = theirs);
        world.set_events(&[(0, 9 * HOUR)]);
        world.next_poll(&[]);
        assert_eq!(world.node(0).conditions[0].reason, if is_taken_over { "InstanceStop" } else { "Theirs" });
        assert_eq!(world.node(0).available_until(), Some(second(9 * HOUR)));
        world.set_events(&[]);
        world.next_poll(&[]);
        assert_eq!(world.node(0).conditions.is_empty(), is_taken_over);
    }
}

#[test]
fn what_another_writer_has_removed_comes_back_only_if_ec2_still_says_so() {
    for has_recovered in [true, false] {
        let mut world = sick_and_dated();
        if has_recovered {
            world.set_faults(&[]);
        }
        world.edit(|node| {
            node["status"]["conditions"] = json!([]);
            node["spec"]["taints"] = json!([]);
        });
        assert_eq!(world.plan(0), []);
        world.settle();
        assert_eq!(marks(&world), ((!has_recovered).then_some(Status::True), !has_recovered, true));
    }
}

#[test]
fn a_node_that_recovers_keeps_its_taint_while_another_check_fails_or_has_yet_to_run() {
    for (other, condition) in [(CheckResult::NotRun, SystemImpaired), (impaired(5), Check::Storage.condition())] {
        let mut world = sick_and_dated();
        world.set_faults(&[]);
        world.set_check(0, Check::Storage, other);
        world.next_poll(&[Check::Storage]);
        assert!(world.node(0).has_taint(IMPAIRED));
        assert!(world.status(condition).is_some());
        world.set_check(0, Check::Storage, CheckResult::Passes);
        world.next_poll(&[]);
        assert!(!world.node(0).has_taint(IMPAIRED));
    }
}

#[test]
fn a_taint_without_its_condition_goes_only_once_every_check_passes() {
    let mut world = World::new(1, 1);
    world.set_check(0, Check::Accelerator, CheckResult::NotRun);
    world.edit(|node| node["spec"]["taints"] = json!([{ "key": IMPAIRED }]));
    for (result, is_tainted) in [(CheckResult::NotRun, true), (CheckResult::Passes, false)] {
        world.set_check(0, Check::Accelerator, result);
        world.next_poll(&[]);
        assert_eq!(world.node(0).has_taint(IMPAIRED), is_tainted);
    }
}

#[test]
fn only_a_node_that_is_seen_to_leave_the_selector_loses_its_marks() {
    for is_seen_to_leave in [true, false] {
        let mut world = sick_and_dated();
        let mut node = testing::node_seen_at(&world.members[0].json, world.now.at);
        node.ignored = Some(Ignored::NotSelected);
        world.members[0].node = Arc::new(if is_seen_to_leave { node.succeeding(world.node(0), &[]) } else { node });
        let writes = world.plan(0);
        world.write(0, writes);
        assert_eq!(
            marks(&world),
            if is_seen_to_leave { (None, false, false) } else { (Some(Status::True), true, true) }
        );
    }
}

/// The keys of the labels and the taints that the first Node would be released with, or `None` while it waits.
fn release(world: &mut World) -> Option<String> {
    world.look_up(0);
    world.plan(0);
    let (facts, since) = (world.facts(0), world.now.origin);
    let update =
        marks_for_release(&mut Plan::default(), world.node(0), &facts, since, &world.policy, world.now).ok()?;
    let labels = update.labels.keys().map(ToString::to_string);
    let keys: Vec<String> =
        labels.chain(update.taints.into_iter().flatten().map(|taint| taint.key.to_string())).collect();
    Some(keys.join(" ").replace("aws-ccm.k8s.aws/", ""))
}

#[test]
fn a_new_node_waits_for_the_first_poll_and_for_its_taint() {
    let mut world = World::new(1, 1);
    world.set_check(0, Check::Accelerator, impaired(0));
    assert_eq!(release(&mut world), None);
    world.poll(&[]);
    assert_eq!(release(&mut world), None);
    world.assign();
    assert_eq!(release(&mut world).unwrap(), "capacity-type impaired");
}

#[test]
fn a_new_node_in_a_block_waits_for_its_date_for_ten_seconds_and_not_after_a_denial() {
    const UNDATED: &str = "capacity-type capacity-reservation-id";
    let mut world = World::new(1, 1);
    world.poll(&[]);
    world.put_in_block(10, Ok(false));
    assert_eq!(release(&mut world).unwrap(), format!("available-until {UNDATED}"));

    world.report.forget_blocks();
    world.pass(9);
    assert_eq!(release(&mut world), None);
    let denial = AwsError::new(Action::DescribeCapacityReservations, "UnauthorizedOperation", "");
    world.report.reservations.record(world.now.at, Err(denial));
    assert_eq!(release(&mut world).unwrap(), UNDATED);

    world.report.forget_blocks();
    world.pass(1);
    assert_eq!(release(&mut world).unwrap(), UNDATED);
}
