//! The grace period of five minutes, before a Node goes for its instance's absence.

use tokio::time::sleep;

use super::scenario;
use crate::{
    invariants::nodes::OUT_OF_SIGHT,
    replicas::Install,
    run::Sim,
    sandbox::{ec2::INSTANCES, node::Node},
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        machines::{M5, MAX_LISTING_LAG, MachineId, P5},
        sites::Site,
    },
};

/// A cluster of an anchor and one more machine in service. Returns that machine.
async fn start_with_one_machine(sim: &Sim) -> MachineId {
    sim.world().launch_anchor(Site::Home);
    let machine = sim.world().launch(Site::Home, M5);
    sim.deploy(&Install::default_controllers(), 1);
    sim.until_in_service(machine).await;
    machine
}

fn deletion_is_withheld(world: &World, id: MachineId, because: &str) -> bool {
    let events = world.events(&world.machines[id].name());
    events.iter().any(|event| event.starts_with("Warning DeletionWithheld") && event.contains(because))
}

#[test]
fn the_node_of_an_instance_that_has_vanished_goes_after_the_grace_period() {
    scenario(async |sim| {
        let machine = start_with_one_machine(sim).await;
        sim.world().terminate(machine, true);
        sim.throughout(MINUTE * 5 + SECOND * 35, "the Node stays", |world| world.find_node(machine).is_some()).await;
        sim.within(SECOND * 30, "the Node to go", |world| world.find_node(machine).is_none()).await;
    });
}

#[test]
fn neither_an_outage_nor_replies_that_are_cut_short_count_as_absence() {
    for fault in [Fault::AwsThrottling, Fault::AwsCutReply] {
        scenario(async |sim| {
            let machine = start_with_one_machine(sim).await;
            sim.world().silence_kubelet(machine);
            sim.world().lag(machine, MAX_LISTING_LAG);
            sleep(MINUTE).await;
            sim.world().cast(Spell::of(fault).on(INSTANCES).lasting(MINUTE * 10));
            sim.throughout(MINUTE * 15, "the Node stays", |world| world.find_node(machine).is_some()).await;
        });
    }
}

#[test]
fn a_new_node_survives_an_instance_that_is_listed_late_and_then_drops_out_again() {
    scenario(async |sim| {
        start_with_one_machine(sim).await;
        let gpu = sim.world().launch(Site::Home, P5);
        sim.world().lag(gpu, MINUTE * 4);
        sleep(SECOND * 3).await;
        sim.world().silence_kubelet(gpu);
        sleep(MINUTE * 4 + SECOND * 20).await;
        sim.world().lag(gpu, MINUTE * 4);
        sleep(MINUTE * 5).await;
        let world = sim.world();
        assert_eq!(world.find_node(gpu).filter(Node::is_initialized).unwrap().layers(), world.instance(gpu).layers);
    });
}

#[test]
fn nothing_goes_for_absence_while_the_credentials_lead_to_the_wrong_account() {
    scenario(async |sim| {
        let machine = start_with_one_machine(sim).await;
        sim.world().cast(Spell::of(Fault::WrongAccount));
        sim.world().terminate(machine, true);
        sim.throughout(MINUTE * 15, "the Node stays", |world| world.find_node(machine).is_some()).await;
        assert!(deletion_is_withheld(&sim.world(), machine, "account"));
        sim.world().calm_down();
        sim.throughout(MINUTE * 5, "the grace period begins again", |world| world.find_node(machine).is_some()).await;
        sim.within(MINUTE, "the Node to go", |world| world.find_node(machine).is_none()).await;
    });
}

#[test]
fn a_machine_in_an_account_without_a_site_outlasts_its_silence_and_a_restart() {
    scenario(async |sim| {
        start_with_one_machine(sim).await;
        let unlisted = sim.world().launch_with(Site::Unlisted, M5, |_| {}, Node::in_service);
        let is_on_record = |node: &Node| node.0["metadata"]["annotations"][OUT_OF_SIGHT].is_string();
        sim.within(MINUTE * 12, "the record", |world| world.node_is(unlisted, is_on_record)).await;
        sim.world().silence_kubelet(unlisted);
        sim.world().restart_every_process();
        sim.throughout(MINUTE * 15, "the Node stays", |world| world.find_node(unlisted).is_some()).await;
        assert!(deletion_is_withheld(&sim.world(), unlisted, "[Site]"));
    });
}
