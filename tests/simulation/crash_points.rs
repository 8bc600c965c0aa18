//! For each of a few scripts, the leader is killed as it sends its Nth write, for every N. The write still arrives, and
//! the standby must finish the job. The method is that of Sieve (Sun et al., OSDI 2022).

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use crate::{
    replicas::{Install, MANAGED_GROUPS},
    run::{Sim, run},
    sandbox::ec2::{elb::CERTIFICATE, health::Bought},
    world::{
        MINUTE, SECOND, World,
        machines::P5,
        services::SOURCE_RANGES,
        sites::{NARROW_USER_GROUP, Site},
    },
};

/// One step of a script. All must have converged before the next.
type Step = fn(&mut World);

/// The first machine and Service that a script makes. The anchor comes before that machine.
const MACHINE: usize = 1;
const SERVICE: usize = 0;

fn crash_at_every_write(more_config: &str, steps: &[Step]) {
    let play = async |sim: &Sim, crash_point: Option<usize>| {
        sim.world().launch_anchor(Site::Home);
        sim.world().let_the_neighbour_move_in();
        sim.world().sites.home().cloud().elb.lag = SECOND * 5;
        sim.deploy(&Install { more_config: more_config.into(), ..Install::full() }, 2);
        sim.converge().await;
        let earlier_writes = sim.world().writes.len();
        sim.world().crash_point = crash_point.map(|number| earlier_writes + number);
        for step in steps {
            step(&mut sim.world());
            sim.converge().await;
        }
        sim.check_fresh_start(MINUTE, MINUTE).await;
        sim.world().writes.len() - earlier_writes
    };
    let writes = AtomicUsize::new(0);
    run(1, async |sim| writes.store(play(sim, None).await, Ordering::Relaxed)).unwrap();
    let writes = writes.into_inner();
    assert!(writes >= steps.len(), "the script makes {writes} writes");
    for number in 1..=writes {
        let report = run(1, async |sim| _ = play(sim, Some(number)).await);
        let report =
            report.unwrap_or_else(|failure| panic!("{failure:?}\nafter a crash at write {number} of {writes}"));
        assert_eq!(report.faults.values().sum::<u64>(), 1, "write {number} is the only fault");
    }
}

#[test]
fn a_node_joins_stops_starts_and_ends() {
    crash_at_every_write(
        "",
        &[
            |world| _ = world.launch_with(Site::Home, P5, |_| {}, |node| node.with_provider_id("")),
            |world| world.stop(MACHINE),
            |world| world.start(MACHINE),
            |world| world.terminate(MACHINE, false),
        ],
    );
}

#[test]
fn a_node_in_a_block_falls_sick_gets_a_date_and_recovers() {
    crash_at_every_write(
        "",
        &[
            |world| {
                world.launch(Site::Home, P5);
                world.buy_block(MACHINE, Bought::UltraServer, Duration::from_hours(72));
            },
            |world| {
                world.impair(MACHINE, 3);
                world.schedule_event(MACHINE, Duration::from_hours(24));
            },
            |world| {
                world.recover(MACHINE);
                world.cancel_events(MACHINE);
            },
        ],
    );
}

#[test]
fn a_classic_load_balancer_is_made_changed_and_deleted() {
    crash_at_every_write(
        "",
        &[
            |world| _ = world.create_service(&[], &[]),
            |world| {
                world.set_source_ranges(SERVICE, &SOURCE_RANGES);
                world.set_certificate(SERVICE, CERTIFICATE);
            },
            |world| world.annotate(SERVICE, &[("security-groups", NARROW_USER_GROUP)]),
            |world| world.delete_service(SERVICE),
        ],
    );
}

#[test]
fn a_network_load_balancer_is_made_changed_and_deleted() {
    crash_at_every_write(
        MANAGED_GROUPS,
        &[
            |world| _ = world.create_service(&[("type", "nlb")], &[]),
            |world| {
                world.set_source_ranges(SERVICE, &SOURCE_RANGES);
                world.replace_port(SERVICE, 443, true);
            },
            |world| world.delete_service(SERVICE),
        ],
    );
}

#[test]
fn two_network_load_balancers_share_a_health_rule_and_one_is_replaced_by_a_cluster_ip_service() {
    crash_at_every_write(
        "",
        &[
            |world| {
                for _ in 0..2 {
                    world.create_service(&[("type", "nlb"), ("healthcheck-port", "10257")], &[]);
                }
            },
            |world| world.make_cluster_ip(SERVICE, true),
            |world| world.annotate(SERVICE + 1, &[("healthcheck-port", "traffic-port")]),
            |world| world.delete_service(SERVICE + 1),
        ],
    );
}
