//! A storm's random faults.

use std::time::Duration;

use super::Cluster;
use crate::{
    sandbox::ec2::{
        INSTANCES, TOPOLOGY, ZONES,
        health::{BLOCKS, RESERVATIONS, STATUS},
    },
    world::{
        SECOND, World,
        faults::{Fault, Spell},
        machines::M5,
        sites::Site,
    },
};

const ACTIONS_FOR_NODES: [&str; 16] = [
    INSTANCES,
    INSTANCES,
    TOPOLOGY,
    TOPOLOGY,
    STATUS,
    STATUS,
    ZONES,
    RESERVATIONS,
    BLOCKS,
    "AssumeRole",
    "DescribeRouteTables",
    "CreateRoute",
    "DeleteRoute",
    "ModifyInstanceAttribute",
    "CreateTags",
    "DeleteTags",
];
const ACTIONS_FOR_SERVICES: [&str; 28] = [
    "DescribeSecurityGroups",
    "CreateSecurityGroup",
    "DeleteSecurityGroup",
    "AuthorizeSecurityGroupIngress",
    "RevokeSecurityGroupIngress",
    "DescribeLoadBalancers",
    "CreateLoadBalancer",
    "DeleteLoadBalancer",
    "AddTags",
    "CreateLoadBalancerListeners",
    "ApplySecurityGroupsToLoadBalancer",
    "RegisterInstancesWithLoadBalancer",
    "DescribeListeners",
    "CreateListener",
    "ModifyListener",
    "DeleteListener",
    "DescribeTargetGroups",
    "CreateTargetGroup",
    "ModifyTargetGroup",
    "DeleteTargetGroup",
    "RegisterTargets",
    "DeregisterTargets",
    "DescribeTargetHealth",
    "DescribeSubnets",
    "DescribeTags",
    "DescribeLoadBalancerAttributes",
    "DeleteLoadBalancerListeners",
    "DeregisterInstancesFromLoadBalancer",
];
const API_REQUESTS: [&str; 14] = [
    "patch nodes",
    "patch nodes",
    "patch nodes/status",
    "delete nodes",
    "list nodes",
    "watch nodes",
    "create events",
    "get configmaps",
    "patch configmaps",
    "list pods",
    "watch pods",
    "patch pods/status",
    "patch services/status",
    "update leases cloud-controller-manager",
];

pub fn step(world: &mut World, cluster: &Cluster) {
    match world.rng.u8(..100) {
        0..38 => trouble_in_aws(world, cluster),
        38..41 => {
            let (zone, length) = (world.pick(&["us-west-2a", "us-west-2b"]), length(world));
            world.begin_zone_outage(zone, length);
        }
        41..62 => trouble_with_the_api_server(world),
        62..72 => {
            let spell =
                Spell { replica: some_replica(world), ..Spell::of(Fault::StaleWatch).lasting(seconds(world, 1..90)) };
            world.cast(spell);
        }
        72..76 => {
            let spell = Spell::of(Fault::ApiRestart).lasting(seconds(world, 1..30));
            world.cast(spell);
        }
        76..80 => hand_over_to_a_blind_standby(world),
        _ => trouble_with_a_process(world),
    }
}

fn seconds(world: &mut World, range: std::ops::Range<u64>) -> Duration {
    Duration::from_secs(world.rng.u64(range))
}

/// Most trouble passes soon. Some outlasts the periods of five minutes.
fn length(world: &mut World) -> Duration {
    let range = world.pick(&[1..10, 1..10, 10..90, 10..90, 90..450]);
    seconds(world, range)
}

fn some_replica(world: &mut World) -> Option<String> {
    world.pick(&[None, Some("main-1"), Some("main-2")]).map(String::from)
}

fn trouble_in_aws(world: &mut World, cluster: &Cluster) {
    let fault = world.pick(&Fault::OF_AWS_CALLS);
    let is_for_services = cluster.has_services && world.rng.bool();
    let action = world.pick(if is_for_services { &ACTIONS_FOR_SERVICES } else { &ACTIONS_FOR_NODES[..] });
    let (action, share) = match fault {
        Fault::WrongAccount => (None, 1.0),
        Fault::AwsDenial => (Some(action), 1.0),
        _ => ((!world.one_in(3)).then_some(action), world.pick(&[0.3, 1.0])),
    };
    let site = if is_for_services { None } else { Some(world.pick(&cluster.sites)) };
    let spell = Spell { site, action, share, ..Spell::of(fault).lasting(length(world)) };
    world.cast(spell);
}

fn trouble_with_the_api_server(world: &mut World) {
    let fault = world.pick(&Fault::OF_API_REQUESTS[1..]);
    let action = Some(world.pick(&API_REQUESTS)).filter(|_| fault == Fault::ApiDenial || world.rng.bool());
    let share = if fault == Fault::ApiDenial { 1.0 } else { world.pick(&[0.3, 1.0]) };
    let spell =
        Spell { action, share, replica: some_replica(world), ..Spell::of(fault).lasting(seconds(world, 1..60)) };
    world.cast(spell);
}

/// It mostly strikes the leader.
fn trouble_with_a_process(world: &mut World) {
    let any = world.rng.choice(world.processes.clone());
    let Some(process) = world.leader().filter(|_| !world.one_in(4)).or(any) else { return };
    match world.rng.u8(..5) {
        0..2 => world.crash(&process),
        2 => world.roll_out(&process),
        _ => {
            let length = seconds(world, 1..50);
            world.pause(&process, length);
        }
    }
}

/// The standby's watch goes silent, the leader serves a new Node, and then the standby has to lead.
fn hand_over_to_a_blind_standby(world: &mut World) {
    let Some(leader) = world.leader() else { return };
    let standby = if leader.replica == "main-1" { "main-2" } else { "main-1" };
    world.cast(Spell { replica: Some(standby.into()), ..Spell::of(Fault::StaleWatch).lasting(SECOND * 5) });
    world.launch(Site::Home, M5);
    world.later(4..10, move |world| world.roll_out(&leader));
}
