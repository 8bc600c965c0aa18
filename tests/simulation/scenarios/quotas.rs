//! How often AWS is called.

use tokio::time::sleep;

use super::scenario;
use crate::{
    replicas::Install,
    sandbox::{
        ec2::{INSTANCES, TOPOLOGY, health::STATUS},
        node::{LAYER, Node},
    },
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        health::IMPAIRED,
        machines::{M5, P5},
        sites::Site,
    },
};

fn answered_calls(world: &World, action: &str) -> usize {
    world.sites.home().calls(action).len()
}

#[test]
fn five_hundred_silent_nodes_back_off_together_and_are_then_checked_in_a_few_calls() {
    scenario(async |sim| {
        let fleet = Vec::from_iter((0..500).map(|_| sim.world().launch_with(Site::Home, M5, |_| {}, Node::in_service)));
        sleep(SECOND * 2).await;
        fleet.iter().for_each(|&id| sim.world().silence_kubelet(id));
        sim.world().terminate(fleet[0], false);
        sleep(MINUTE * 2).await;
        sim.world().cast(Spell::of(Fault::AwsThrottling));
        let install = Install::default_controllers().with_flags(&["--controllers=cloud-node-lifecycle"]);
        sim.deploy(&install, 1);
        sleep(MINUTE).await;
        let throttled = sim.world().strikes[&Fault::AwsThrottling];
        assert!(throttled <= 20, "{throttled} calls");

        sim.world().calm_down();
        sim.within(SECOND * 30, "the dead Node to go", |world| world.find_node(fleet[0]).is_none()).await;
        assert!(answered_calls(&sim.world(), INSTANCES) <= 12);
        assert_eq!(sim.world().api.all("nodes").count(), 499);
    });
}

#[test]
fn routine_checks_take_a_quarter_of_the_topology_quota_and_a_node_that_may_have_moved_does_not_wait_for_them() {
    scenario(async |sim| {
        let launch = |_| {
            let world = &mut *sim.world();
            let id = world.launch(Site::Home, P5);
            let layers = (1..).zip(world.instance(id).layers);
            let node = world.machines[id].registration.clone().in_service();
            world.machines[id].registration =
                layers.fold(node, |node, (number, switch)| node.labelled(&format!("{LAYER}{number}"), &switch));
            id
        };
        let fleet = Vec::from_iter((0..600).map(launch));
        sleep(MINUTE).await;
        let moved = fleet[fleet.len() - 1];
        sim.world().silence_kubelet(moved);
        sleep(MINUTE).await;
        let install = Install::default_controllers().with_flags(&["--controllers=node-topology,cloud-node-lifecycle"]);
        sim.deploy(&install, 1);
        sleep(SECOND * 10).await;
        assert_eq!(answered_calls(&sim.world(), TOPOLOGY), 3);

        sim.world().migrate(moved);
        sim.world().patch_node(
            moved,
            "",
            serde_json::json!({ "metadata": { "labels": { format!("{LAYER}1"): null } } }),
        );
        let layers = sim.world().instance(moved).layers;
        sim.within(SECOND * 3, "the new layers", |world| world.node_is(moved, |node| node.layers() == layers)).await;
    });
}

#[test]
fn a_denied_poll_is_tried_every_five_minutes_and_works_once_the_right_is_there() {
    scenario(async |sim| {
        const LISTINGS: u64 = 5;
        let sick = sim.world().launch(Site::Home, P5);
        sim.world().impair(sick, 0);
        sim.world().cast(Spell::of(Fault::AwsDenial).on(STATUS));
        sim.deploy(&Install::default_controllers(), 1);
        sleep(MINUTE * 14).await;
        assert_eq!(sim.world().strikes[&Fault::AwsDenial], LISTINGS * 3);
        sim.world().calm_down();
        sim.within(MINUTE * 6, "the taint", |world| world.node_is(sick, |node| node.has_taint(IMPAIRED))).await;
    });
}
