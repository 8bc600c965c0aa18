//! When pods are warned, and what a missing right costs.

use std::time::Duration;

use tokio::time::sleep;

use super::scenario;
use crate::{
    replicas::Install,
    sandbox::{ec2::health::Bought, node::Node},
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        health::IMPAIRED,
        machines::{M5, P5},
        sites::Site,
    },
};

#[test]
fn pods_are_warned_once_when_the_end_is_a_day_away_and_so_are_those_that_start_later() {
    scenario(async |sim| {
        let machine = sim.world().launch(Site::Home, P5);
        // EC2 begins to terminate the block 30 minutes before its end, and so 24 hours and 10 minutes from now.
        sim.world().buy_block(machine, Bought::Block, Duration::from_hours(24) + MINUTE * 40);
        sim.deploy(&Install::default_controllers(), 2);
        sim.throughout(MINUTE * 9, "no pod is warned yet", |world| world.events("job-0").is_empty()).await;
        sim.within(MINUTE * 2, "the Warning", |world| world.warnings_on("job-0", "NodeEnding") == 1).await;

        let latecomer = sim.world().start_asking_pod(machine);
        sim.within(MINUTE * 31, "the latecomer's Warning", |world| world.warnings_on(&latecomer, "NodeEnding") == 1)
            .await;
        sim.world().restart_every_process();
        sleep(MINUTE * 2).await;
        let world = sim.world();
        assert_eq!([world.events("job-0").len(), world.events("agent-0").len()], [1, 0]);
        assert_eq!(world.warnings_on(&world.machines[machine].name(), "CapacityBlockEnding"), 1);
    });
}

#[test]
fn a_block_that_ends_holds_up_neither_a_new_node_nor_the_warning_of_a_fault() {
    scenario(async |sim| {
        let in_service = |world: &mut World| world.launch_with(Site::Home, M5, |_| {}, Node::in_service);
        let block: Vec<_> = (0..200).map(|_| in_service(&mut sim.world())).collect();
        let sick = in_service(&mut sim.world());
        let warned = |world: &World| world.api.all("events").filter(|event| event["reason"] == "NodeEnding").count();
        for &machine in &block {
            sim.world().buy_block(machine, Bought::Block, Duration::from_hours(12));
        }
        sim.deploy(&Install::default_controllers().with_flags(&["--health-poll-period=5s"]), 1);
        sim.within(MINUTE, "the first Warning", |world| warned(world) > 0).await;

        sim.world().impair(sick, 0);
        let new = sim.world().launch(Site::Home, M5);
        sim.within(SECOND * 4, "the new Node", |world| world.node_is(new, Node::is_initialized)).await;
        let pod = format!("job-{sick}");
        sim.within(SECOND * 12, "the fault's Warning", |world| world.warnings_on(&pod, "NodeImpaired") == 1).await;
        assert!(warned(&sim.world()) < block.len(), "the block's Warnings were not paced");
        sim.within(MINUTE, "the block's Warnings", |world| warned(world) == block.len()).await;
    });
}

#[test]
fn without_the_right_to_list_pods_only_their_warnings_are_missing_until_it_is_granted() {
    scenario(async |sim| {
        let machine = sim.world().launch(Site::Home, P5);
        sim.world().buy_block(machine, Bought::Block, Duration::from_hours(12));
        sim.world().impair(machine, 0);
        sim.world().cast(Spell::of(Fault::ApiDenial).on("list pods").lasting(MINUTE * 20));
        sim.deploy(&Install::default_controllers(), 1);
        sleep(MINUTE * 20).await;
        {
            let world = sim.world();
            assert!(world.node_is(machine, |node| node.has_taint(IMPAIRED)) && world.events("job-0").is_empty());
            assert_eq!(world.warnings_on(&world.machines[machine].name(), "CapacityBlockEnding"), 1);
            assert!(world.strikes[&Fault::ApiDenial] <= 4, "it has asked {:?} times", world.strikes);
        }
        sim.within(MINUTE * 6, "both Warnings", |world| world.events("job-0").len() == 2).await;
    });
}
