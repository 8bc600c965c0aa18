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
