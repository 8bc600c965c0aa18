//! When the history is written, and what becomes of it when leaders end.

use serde_json::json;
use tokio::time::sleep;

use super::scenario;
use crate::{
    replicas::Install,
    run::Sim,
    world::{
        MINUTE, SECOND, World,
        departures::HISTORY,
        faults::{Fault, Spell},
        machines::{M5, MachineId},
        sites::Site,
    },
};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

/// A cluster with an anchor and this many more machines in service.
async fn start<const MACHINES: usize>(sim: &Sim, replicas: usize) -> [MachineId; MACHINES] {
    sim.world().launch_anchor(Site::Home);
    let machines = [(); MACHINES].map(|()| sim.world().launch(Site::Home, M5));
    sim.deploy(&Install::default_controllers(), replicas);
    sleep(MINUTE).await;
    machines
}

fn history_writes(world: &World) -> usize {
    world.api.changes_after("configmaps", 0).unwrap().iter().filter(|change| change.before.is_some()).count()
}

/// Who is on record as having deleted each Node, in alphabetical order.
fn deleters(world: &World) -> Vec<String> {
    let departures = world.history().into_iter().filter(|record| record.kind == "departure");
    let mut deleters: Vec<String> = departures.map(|record| record.deleted_by.unwrap_or("unknown".into())).collect();
    deleters.sort();
    deleters
}

/// Has the first Node recorded at once, so that the next write is a minute away. Then the second Node goes, for its
/// instance's end.
async fn leave_one_unwritten(sim: &Sim, [first, second]: [MachineId; 2]) {
    sim.world().silence_kubelet(second);
    sleep(MINUTE).await;
    sim.world().delete_node(first);
    sim.world().change_instance(second, "is terminated", |instance| instance.state = "terminated");
    sim.within(SECOND * 20, "the deletion", |world| world.find_node(second).is_none()).await;
    sleep(SECOND).await;
    assert_eq!(deleters(&sim.world()), ["other"]);
}

#[test]
fn the_first_record_is_written_at_once_and_the_others_share_a_write_a_minute_later() {
    scenario(async |sim| {
        let [first, others @ ..] = start::<6>(sim, 1).await;
        sim.world().delete_node(first);
        sim.within(SECOND, "the first record", |world| world.history().len() == 1).await;
        for machine in others {
            sim.world().delete_node(machine);
            sleep(SECOND * 10).await;
        }
        assert_eq!(history_writes(&sim.world()), 1);
        sim.within(SECOND * 12, "the other records", |world| world.history().len() == 6).await;
        sim.throughout(MINUTE * 5, "there is no further write", |world| history_writes(world) == 2).await;
    });
}

#[test]
fn a_leader_that_stops_cleanly_writes_what_is_left() {
    scenario(async |sim| {
        leave_one_unwritten(sim, start(sim, 1).await).await;
        sim.world().restart_every_process();
        sim.within(SECOND, "the record", |world| deleters(world) == ["aws-ccm", "other"]).await;
    });
}

#[test]
fn the_standby_has_what_a_crashed_leader_had_not_written() {
    scenario(async |sim| {
        leave_one_unwritten(sim, start(sim, 2).await).await;
        let leader = sim.world().leader().unwrap();
        sim.world().crash(&leader);
        // The crashed replica comes back without its memory, and must not win the Lease.
        let keeps_it_out = Spell::of(Fault::ApiError).lasting(MINUTE);
        sim.world().cast(Spell { replica: Some(leader.replica.clone()), ..keeps_it_out });
        sim.within(SECOND * 30, "the record", |world| deleters(world) == ["other", "unknown"]).await;
    });
}

#[test]
fn a_sick_node_is_on_record_once_across_restarts_and_leaves_with_its_fault() {
    scenario(async |sim| {
        let [sick] = start(sim, 2).await;
        sim.world().impair(sick, 3);
        sim.within(MINUTE * 2, "the fault's record", |world| world.history().len() == 1).await;
        sim.world().restart_every_process();
        sim.throughout(MINUTE * 3, "there is no further write", |world| history_writes(world) == 1).await;
        sim.world().terminate(sick, false);
        sim.within(MINUTE * 4, "the departure's record", |world| deleters(world) == ["aws-ccm"]).await;
        let faults: Vec<_> = sim.world().history().into_iter().map(|record| record.faults).collect();
        assert_eq!(faults, [["EC2AcceleratorImpaired"]; 2]);
    });
}

#[test]
fn a_history_that_cannot_be_read_is_left_alone_and_delays_no_deletion() {
    for data in [json!({ "version": "2", "rows": "new" }), json!({ "version": "1", "records": "{\"texts\":[" })] {
        scenario(async |sim| {
            let config_map = json!({ "metadata": { "name": HISTORY }, "data": data });
            sim.world().kubectl("POST", CONFIG_MAPS, config_map).unwrap();
            sim.world().excuse_the_history(MINUTE * 30);
            let [doomed] = start(sim, 1).await;
            sim.world().terminate(doomed, false);
            sim.within(MINUTE * 2, "the deletion", |world| world.find_node(doomed).is_none()).await;
            sim.throughout(MINUTE * 12, "there is no write", |world| history_writes(world) == 0).await;

            sim.world().kubectl("DELETE", &format!("{CONFIG_MAPS}/{HISTORY}"), json!(null)).unwrap();
            sim.within(MINUTE * 5, "a new history", |world| deleters(world) == ["aws-ccm"]).await;
        });
    }
}
