//! Deadlines and periods.

use tokio::time::sleep;

use super::scenario;
use crate::{
    invariants::nodes::NETWORK_UNAVAILABLE,
    replicas::Install,
    sandbox::{
        ec2::{INSTANCES, TOPOLOGY},
        node::{BLOCKED, Node},
    },
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        health::{IMPAIRED, MAINTENANCE},
        machines::{M5, P5},
        sites::{FOREIGN_ROUTES, ROUTE_TABLE, Site},
    },
};

#[test]
fn a_reply_that_never_comes_is_asked_for_again_and_holds_up_no_other_node() {
    for action in [INSTANCES, TOPOLOGY] {
        scenario(async |sim| {
            sim.deploy(&Install::default_controllers(), 1);
            sim.world().cast(Spell::of(Fault::AwsLostReply).on(action));
            let unlucky = sim.world().launch(Site::Home, P5);
            sim.within(MINUTE, "the call", |world| world.strikes.contains_key(&Fault::AwsLostReply)).await;
            sim.world().calm_down();
            let next = sim.world().launch(Site::Home, P5);
            sim.within(SECOND * 6, "the next Node", |world| world.node_is(next, Node::is_initialized)).await;
            assert!(!sim.world().node_is(unlucky, Node::is_initialized));
            sim.within(SECOND * 20, "the first Node", |world| world.node_is(unlucky, Node::is_initialized)).await;
        });
    }
}

#[test]
fn an_event_that_still_holds_is_recorded_again_before_the_api_server_drops_it() {
    scenario(async |sim| {
        let gpu = sim.world().launch_with(Site::Home, P5, |gpu| gpu.layers.clear(), |node| node);
        let name = sim.world().machines[gpu].name();
        sim.deploy(&Install::default_controllers(), 1);
        sim.within(MINUTE, "the event", |world| world.events(&name).len() == 1).await;
        sleep(MINUTE * 29).await;
        assert_eq!(sim.world().events(&name).len(), 1);
        sleep(MINUTE * 12).await;
        assert_eq!(sim.world().events(&name).len(), 2);
    });
}

#[test]
fn a_fault_brings_its_taint_after_two_minutes_and_maintenance_an_hour_ahead() {
    scenario(async |sim| {
        let [sick, dated] = [(); 2].map(|()| sim.world().launch(Site::Home, P5));
        let flags = ["--health-taints=impaired,maintenance", "--health-taint-limit=2"];
        sim.deploy(&Install::default_controllers().with_flags(&flags), 1);
        sim.until_in_service(dated).await;
        sim.world().impair(sick, 0);
        sim.world().schedule_event(dated, MINUTE * 70);
        for (id, taint, wait) in [(sick, IMPAIRED, MINUTE * 2), (dated, MAINTENANCE, MINUTE * 8)] {
            let is_tainted = |world: &World| world.node_is(id, |node| node.has_taint(taint));
            sim.throughout(wait - SECOND * 10, "there is no taint yet", |world| !is_tainted(world)).await;
            sim.within(SECOND * 20, taint, is_tainted).await;
        }
    });
}

#[test]
fn routes_stay_off_through_failovers_in_a_cluster_that_has_worked_for_an_hour_without() {
    scenario(async |sim| {
        sim.world().launch_with(Site::Home, M5, |_| {}, |node| node.in_service().with_pod_cidrs(&["10.244.0.0/24"]));
        sleep(MINUTE * 61).await;
        sim.deploy(&Install::full(), 2);
        for _ in 0..2 {
            let new = sim.world().launch(Site::Home, M5);
            sim.until_in_service(new).await;
            sleep(MINUTE).await;
            sim.world().restart_every_process();
        }
        let routes = sim.world().sites.home().cloud().tables[ROUTE_TABLE].routes.len();
        assert_eq!(routes, FOREIGN_ROUTES.len());
    });
}

#[test]
fn a_node_keeps_its_network_through_a_long_outage_that_begins_just_after_it_has_joined() {
    scenario(async |sim| {
        let new = sim.world().launch(Site::Home, M5);
        sim.deploy(&Install::full(), 1);
        let has_network =
            |world: &World| world.node_is(new, |node| node.condition(NETWORK_UNAVAILABLE).starts_with("False"));
        sim.within(MINUTE, "the Node to have a network", has_network).await;
        for action in [INSTANCES, "ModifyInstanceAttribute"] {
            sim.world().cast(Spell::of(Fault::AwsError).on(action));
        }
        sim.throughout(MINUTE * 30, "the Node has a network", has_network).await;
    });
}

#[test]
fn a_stopped_instance_stays_the_reason_for_its_nodes_wait_while_topology_calls_fail() {
    scenario(async |sim| {
        let gpu = sim.world().launch_with(Site::Home, P5, |gpu| gpu.state = "stopped", |node| node);
        sim.world().cast(Spell::of(Fault::AwsThrottling).on(TOPOLOGY));
        sim.deploy(&Install::default_controllers(), 1);
        sleep(MINUTE).await;
        let condition = sim.world().find_node(gpu).unwrap().condition(BLOCKED);
        assert!(condition.starts_with("True InstanceNotRunning"), "{condition}");
    });
}
