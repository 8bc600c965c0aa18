//! A storm's random steps for Services. Port 80 is never edited, so it must never close.

use crate::{
    sandbox::ec2::elb::CERTIFICATE,
    world::{
        World,
        services::{IPV6_SOURCE_RANGE, SOURCE_RANGES, ServiceId, UNREADABLE_INTERVAL, annotation},
        sites::{NARROW_USER_GROUP, OPEN_USER_GROUP},
    },
};

const MAX_SERVICES: usize = 4;
const SCHEMES: [(&str, &str); 5] =
    [("internal", ""), ("internal", ""), ("scheme", "internet-facing"), ("internal", "true"), ("scheme", "internal")];
const FAMILIES: [&[&str]; 3] = [&["IPv4"], &["IPv4", "IPv6"], &["IPv6", "IPv4"]];
/// The first Service stays to the end. Without any that wants a load balancer, a new leader calls no ELB, and so would
/// not find one whose Service has lost its finalizer.
const LASTING_SERVICE: ServiceId = 0;

pub fn step(world: &mut World) {
    let live: Vec<ServiceId> = world.live_services().map(|(id, _)| id).collect();
    let has_room = live.len() < MAX_SERVICES;
    match world.rng.choice(live) {
        Some(id) if !(has_room && world.one_in(5)) => change(world, id),
        _ => {
            let address_type = ("ip-address-type", world.pick(&["", "dualstack"]));
            let annotations = [("type", world.pick(&["nlb", "nlb", ""])), world.pick(&SCHEMES), address_type];
            let (families, ranges) = (world.pick(&FAMILIES), some_ranges(world));
            world.create_service_in(families, &annotations, ranges);
        }
    }
}

pub fn delete_all(world: &mut World) {
    let live: Vec<ServiceId> = world.live_services().map(|(id, _)| id).collect();
    live.into_iter().for_each(|id| world.delete_service(id));
}

fn some_ranges(world: &mut World) -> &'static [&'static str] {
    world.pick(&[
        &[][..],
        &SOURCE_RANGES[..1],
        &SOURCE_RANGES[1..],
        &SOURCE_RANGES,
        &[],
        &[SOURCE_RANGES[0], IPV6_SOURCE_RANGE],
    ])
}

fn change(world: &mut World, id: ServiceId) {
    let is_classic = annotation(world.find_service(id).unwrap(), "type").is_empty();
    let annotate = |world: &mut World, suffix: &str, values: &[&str]| {
        let value = world.pick(values);
        world.annotate(id, &[(suffix, value)]);
    };
    match world.rng.u8(..145) {
        0..20 => {
            let ranges = some_ranges(world);
            world.set_source_ranges(id, ranges);
        }
        20..28 => {
            let is_local = world.rng.bool();
            world.set_local_traffic_policy(id, is_local);
        }
        28..36 => annotate(world, "healthcheck-interval", &["10", "20"]),
        36..40 => {
            world.annotate(id, &[("healthcheck-interval", UNREADABLE_INTERVAL)]);
            world.later(10..120, move |world| {
                if !world.services[id].is_withdrawn {
                    world.annotate(id, &[("healthcheck-interval", "15")]);
                }
            });
        }
        40..48 => annotate(world, "additional-resource-tags", &["team=ml", "team=web"]),
        48..60 if is_classic => annotate(world, "security-groups", &["", OPEN_USER_GROUP, NARROW_USER_GROUP]),
        48..60 => annotate(world, "healthcheck-port", &["10256", "traffic-port"]),
        60..78 => {
            let (port, adds_it_again) = (world.pick(&[443, 8080]), world.rng.bool());
            world.replace_port(id, port, adds_it_again);
        }
        78..88 => {
            let arn = world.pick(&["", CERTIFICATE]);
            world.set_certificate(id, arn);
        }
        88..92 => world.annotate_with_hostility(id),
        92..95 => world.create_hostile_service(),
        95..98 => {
            world.annotate(id, &[("scheme", "internal")]);
            world.set_source_ranges(id, &[]);
        }
        98..100 => world.remove_targets_by_hand(id),
        100..102 => world.delete_listener_by_hand(id),
        102..104 => world.wipe_node_groups_by_hand(),
        104..116 => annotate(world, "security-groups", &["", OPEN_USER_GROUP, NARROW_USER_GROUP]),
        116..129 => annotate(world, "ip-address-type", &["", "ipv4", "dualstack", "dualstack"]),
        _ if id == LASTING_SERVICE => {}
        129..137 => world.delete_service(id),
        _ => {
            let by_replacing = world.rng.bool();
            world.make_cluster_ip(id, by_replacing);
        }
    }
}
