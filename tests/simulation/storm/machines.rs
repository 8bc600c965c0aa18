//! A storm's random steps for machines and their Nodes.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Cluster;
use crate::{
    sandbox::{
        ec2::{
            INSTANCES, Interface, REGION,
            health::{Bought, CHECKS},
            vpc::NODE_GROUP,
        },
        node::LAYER,
    },
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        health::IMPAIRED,
        machines::{M5, MAX_LISTING_LAG, MachineId, P5},
        sites::{OTHER_NODE_GROUP, ROUTE_TABLE, Site},
        tags,
    },
};

const MAX_NODES: usize = 18;
const DAY: Duration = Duration::from_hours(24);
/// The time between two lags of one instance, in which some call is bound to have seen it.
const LAG_GAP: Duration = Duration::from_mins(30);

pub fn step(world: &mut World, cluster: &Cluster) {
    let is_eligible = |id: &MachineId| {
        let machine = &world.machines[*id];
        !machine.is_anchor && !machine.is_changing && world.find_node(*id).is_some()
    };
    let eligible: Vec<MachineId> = (0..world.machines.len()).filter(is_eligible).collect();
    if let Some(&id) = world.rng.choice(&eligible).filter(|_| world.one_in(4)) {
        world.start_asking_pod(id);
    } else if world.one_in(10) {
        world.disturb_an_asking_pod();
    }
    if let Some(&id) = world.rng.choice(&eligible).filter(|_| world.rng.bool()) {
        world.retag(id);
    }
    let has_room = world.api.all("nodes").count() < MAX_NODES;
    match world.rng.choice(eligible) {
        Some(id) if !(has_room && world.one_in(4)) => match (world.machines[id].site, world.instance(id).state) {
            (Site::Unlisted, _) => toggle_kubelet(world, id),
            (_, "running") => change_running_machine(world, id),
            (_, "stopped") if world.one_in(5) => terminate(world, id),
            (_, "stopped") => world.start(id),
            _ => world.delete_node(id),
        },
        _ => (0..world.rng.usize(1..4)).for_each(|_| launch(world, cluster)),
    }
}

fn launch(world: &mut World, cluster: &Cluster) {
    if cluster.has_unlisted_machines && world.one_in(4) {
        let id = world.launch_with(Site::Unlisted, M5, |_| {}, |node| node.in_service());
        world.machines[id].kubelet.is_broken = world.one_in(3);
        return;
    }
    if cluster.sites.contains(&Site::Ireland) && world.one_in(8) {
        return launch_namesakes(world);
    }
    let site = world.pick(&[&[Site::Home], &cluster.sites[..]].concat());
    let kind = world.pick(&[P5, P5, "p6-b200.48xlarge", M5]);
    let group = world.pick(&[NODE_GROUP, OTHER_NODE_GROUP]);
    let is_in_second_zone = world.rng.bool();
    let has_provider_id = !world.one_in(5);
    let id = world.launch_with(
        site,
        kind,
        |instance| {
            instance.groups = [group.into()].into();
            instance.interfaces.extend((kind == P5).then(|| Interface { card: 1, device: 1, ..Interface::default() }));
            if is_in_second_zone {
                instance.zone.replace_range(instance.zone.len() - 1.., "b");
            }
        },
        |node| if has_provider_id { node } else { node.with_provider_id("") },
    );
    world.machines[id].kubelet.is_broken = world.one_in(10);
    (0..world.rng.u8(..4)).for_each(|_| world.retag(id));
    // The instance was launched with these tags.
    world.machines[id].former_tags.clear();
    match world.rng.u8(..12) {
        0..4 => lag(world, id),
        4..6 => {
            let bought = world.pick(&[Bought::Block, Bought::UltraServer, Bought::Reserved]);
            world.buy_block(id, bought, DAY * 3);
        }
        6 => world.impair(id, 0),
        // The Node is there before its instance runs, as when a Node is made by hand or EC2's state lags.
        7 => {
            world.machines[id].is_changing = true;
            world.change_instance(id, "is pending", |instance| instance.state = "pending");
            world.later(5..40, move |world| {
                world.machines[id].is_changing = false;
                world.change_instance(id, "runs", |instance| instance.state = "running");
            });
        }
        _ => {}
    }
}

/// A Node in Ireland has no providerID, and an instance at home has its name but for the domain.
fn launch_namesakes(world: &mut World) {
    let id = world.launch_with(Site::Ireland, P5, |_| {}, |node| node.with_provider_id(""));
    let name = world.machines[id].name().replace("eu-west-1", REGION);
    world.sites.home().launch_with(M5, |namesake| namesake.dns = name);
    lag(world, id);
}

fn change_running_machine(world: &mut World, id: MachineId) {
    match world.rng.u8(..100) {
        0..14 => world.stop(id),
        14..24 => terminate(world, id),
        24..34 => world.add_foreign_marks(id),
        34..52 if world.machines[id].health.failing_check.is_none() => {
            let check = world.rng.usize(..CHECKS.len());
            world.impair(id, check);
        }
        34..44 => world.recover(id),
        44..52 => world.stop(id),
        52..58 if world.instance(id).events.is_empty() => {
            let ahead = world.pick(&[MINUTE * 30, DAY * 2]);
            world.schedule_event(id, ahead);
        }
        52..58 => world.cancel_events(id),
        58..61 => world.extend_block(id, DAY),
        61..69 => toggle_kubelet(world, id),
        69..74 => lag(world, id),
        74..78 => hide_behind_an_outage(world, id),
        78..82 => world.migrate(id),
        82..90 => undo_by_hand(world, id),
        90..94 => world.delete_node(id),
        94..97 => {
            world.patch_node(id, "", json!({ "metadata": { "finalizers": ["example.com/drain"] } }));
            world.delete_node(id);
            world.later(10..200, move |world| world.patch_node(id, "", json!({ "metadata": { "finalizers": null } })));
        }
        _ => replace_under_the_same_name(world, id),
    }
}

fn terminate(world: &mut World, id: MachineId) {
    let vanishes = world.one_in(3);
    world.terminate(id, vanishes);
}

fn toggle_kubelet(world: &mut World, id: MachineId) {
    if world.machines[id].kubelet.is_running { world.silence_kubelet(id) } else { world.boot_kubelet(id) }
}

fn lag(world: &mut World, id: MachineId) {
    if !world.machines[id].has_lagged_within(LAG_GAP) {
        let length = world.pick(&[SECOND * 3, SECOND * 45, MAX_LISTING_LAG]);
        world.lag(id, length);
    }
}

/// A live machine is silent and not listed, and then EC2 gives no answer for longer than the grace period.
fn hide_behind_an_outage(world: &mut World, id: MachineId) {
    if world.machines[id].has_lagged_within(LAG_GAP) {
        return;
    }
    world.silence_kubelet(id);
    world.lag(id, MAX_LISTING_LAG);
    let fault = world.pick(&[Fault::AwsThrottling, Fault::AwsError, Fault::AwsCutReply]);
    let spell = Spell { site: Some(world.machines[id].site), ..Spell::of(fault).on(INSTANCES) };
    world.later(50..70, move |world| world.cast(spell.lasting(MINUTE * 5)));
}

/// A person removes something that the controller keeps.
fn undo_by_hand(world: &mut World, id: MachineId) {
    let node = world.find_node(id).unwrap();
    match world.rng.u8(..4) {
        3 => world.patch_node(id, "", json!({ "metadata": { "labels": { tags::POOL: null } } })),
        0 => world.patch_node(id, "", json!({ "metadata": { "labels": { format!("{LAYER}2"): null } } })),
        1 => {
            let taints = node.0["spec"]["taints"].as_array().unwrap().iter().filter(|taint| taint["key"] != IMPAIRED);
            world.patch_node(id, "", json!({ "spec": { "taints": Vec::from_iter(taints) } }));
        }
        _ => {
            world.trace.step(format_args!("somebody deletes the route of {}", node.name()));
            world.machines[id].network_disturbed = Some(Instant::now());
            let mut cloud = world.sites.home().cloud();
            cloud.tables.get_mut(ROUTE_TABLE).unwrap().routes.retain(|cidr, _| !node.pod_cidrs().contains(cidr));
        }
    }
}

/// The instance ends, a person deletes its Node, and at once a new instance registers under the same name.
fn replace_under_the_same_name(world: &mut World, id: MachineId) {
    let name = world.machines[id].name();
    world.terminate(id, false);
    world.delete_node(id);
    if world.api.get("nodes", "", &name).is_none() {
        world.launch_with(world.machines[id].site, P5, |instance| instance.dns = name, |node| node);
    }
}
