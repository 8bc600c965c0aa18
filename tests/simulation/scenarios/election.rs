//! Changes of leader.

use tokio::time::sleep;

use super::scenario;
use crate::{
    replicas::{Install, MAIN_LEASE},
    sandbox::node::Node,
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        machines::P5,
        sites::Site,
    },
};

fn transitions(world: &World) -> u64 {
    world.api.get("leases", "kube-system", MAIN_LEASE).unwrap()["spec"]["leaseTransitions"].as_u64().unwrap()
}

#[test]
fn a_standby_waits_for_a_live_leader_and_takes_over_once_a_dead_ones_lease_has_run_out() {
    scenario(async |sim| {
        sim.deploy(&Install::default_controllers(), 2);
        sleep(SECOND).await;
        sim.throughout(MINUTE * 5, "the leader keeps its Lease", |world| transitions(world) == 0).await;

        let leader = sim.world().leader().unwrap();
        sim.world().crash(&leader);
        let gpu = sim.world().launch(Site::Home, P5);
        sim.throughout(SECOND * 12, "the Lease is waited out", |world| transitions(world) == 0).await;
        sim.within(SECOND * 12, "the standby's work", |world| world.node_is(gpu, Node::is_initialized)).await;
        assert_eq!(transitions(&sim.world()), 1);
    });
}

#[test]
fn a_leader_paused_past_its_lease_exits_without_writing_the_answer_that_was_waiting_for_it() {
    scenario(async |sim| {
        sim.deploy(&Install::default_controllers(), 2);
        sleep(MINUTE).await;
        sim.world().cast(Spell::of(Fault::AwsLateReply).on("DescribeInstances").lasting(SECOND * 3));
        let gpu = sim.world().launch(Site::Home, P5);
        sim.within(SECOND * 3, "the call", |world| world.strikes.contains_key(&Fault::AwsLateReply)).await;

        let leader = sim.world().leader().unwrap();
        sim.world().pause(&leader, SECOND * 30);
        sim.until_in_service(gpu).await;
        sim.within(SECOND * 30, "the old leader to exit", |_| leader.killed.is_cancelled()).await;
    });
}

/// The storms cannot show this, because they all run the allocator of pod CIDRs, which asks for a listing of its own.
#[test]
fn a_new_leader_lists_the_nodes_in_case_its_watch_went_silent_while_it_stood_by() {
    scenario(async |sim| {
        sim.deploy(&Install::default_controllers(), 2);
        // The watch has just opened, so its own deadline is further off than the change of leader.
        sleep(SECOND * 5).await;
        let leader = sim.world().leader().unwrap();
        let standby = if leader.replica == "main-1" { "main-2" } else { "main-1" };
        let silence = Spell::of(Fault::StaleWatch).on("watch nodes").lasting(SECOND * 2);
        sim.world().cast(Spell { replica: Some(standby.into()), ..silence });
        sim.world().crash(&leader);
        let gpu = sim.world().launch(Site::Home, P5);
        sim.within(SECOND * 20, "a new leader", |world| transitions(world) == 1).await;
        assert!(sim.world().strikes.contains_key(&Fault::StaleWatch));
        sim.within(SECOND * 3, "its work", |world| world.node_is(gpu, Node::is_initialized)).await;
    });
}

#[test]
fn a_standby_that_watches_the_lease_takes_over_the_moment_it_is_released_or_runs_out() {
    for is_clean in [true, false] {
        scenario(async |sim| {
            sim.deploy(&Install::default_controllers(), 2);
            sleep(MINUTE).await;
            let lease = |world: &World| world.api.get("leases", "kube-system", MAIN_LEASE).unwrap().clone();
            let before = lease(&sim.world());
            while lease(&sim.world()) == before {
                sleep(SECOND / 100).await;
            }

            let leader = sim.world().leader().unwrap();
            if is_clean {
                sim.world().roll_out(&leader);
            } else {
                sim.world().crash(&leader);
                sleep(SECOND * 15).await;
            }
            sleep(SECOND / 4).await;
            assert_eq!(transitions(&sim.world()), 1, "after a clean stop: {is_clean}");
        });
    }
}

#[test]
fn a_standby_that_may_not_watch_the_lease_takes_over_at_its_next_try() {
    scenario(async |sim| {
        sim.world().cast(Spell::of(Fault::ApiDenial).on("watch leases cloud-controller-manager").lasting(MINUTE * 10));
        sim.deploy(&Install::default_controllers(), 2);
        sleep(MINUTE).await;
        assert_eq!(sim.world().strikes[&Fault::ApiDenial], 1);
        let leader = sim.world().leader().unwrap();
        sim.world().roll_out(&leader);
        sim.within(SECOND * 3, "a new leader", |world| transitions(world) == 1).await;
    });
}
