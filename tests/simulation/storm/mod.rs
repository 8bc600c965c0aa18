//! The random script. A seed chooses a cluster, and then a storm of steps: machines and Services come, change and go
//! while faults strike. Most storms last minutes. One in ten lasts two hours, so that every long timer runs out.

mod faults;
mod machines;
mod services;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    replicas::{Install, MANAGED_GROUPS},
    run::Sim,
    sandbox::{
        ec2::{Quirks, UnknownId},
        node::Node,
    },
    world::{
        MINUTE, SECOND, World,
        faults::{Fault, Spell},
        sites::Site,
        tags,
    },
};

/// What a seed has chosen for its whole run.
struct Cluster {
    /// The sites that the cloud config has, the home site first.
    sites: Vec<Site>,
    has_services: bool,
    /// Whether some Nodes are in an account that has no site.
    has_unlisted_machines: bool,
}

pub fn is_long(seed: u64) -> bool {
    seed.is_multiple_of(10)
}

pub async fn storm(sim: &Sim, seed: u64) {
    let cluster = set_up(sim);
    let length = if is_long(seed) { MINUTE * 120 } else { MINUTE * sim.world().rng.u32(4..10) };
    let end = Instant::now() + length;
    while Instant::now() < end {
        let pause = {
            let world = &mut *sim.world();
            match world.rng.u8(..10) {
                0..3 => faults::step(world, &cluster),
                3..5 if cluster.has_services => services::step(world),
                _ => machines::step(world, &cluster),
            }
            // Steps come in bursts, so that they race with each other, and with lulls, so that timers run out.
            let longest = world.pick(&[200, 3000, 3000, 20_000, if is_long(seed) { 200_000 } else { 20_000 }]);
            Duration::from_millis(world.rng.u64(..longest))
        };
        sleep(pause).await;
    }
    sim.converge().await;
    // A Service's retry can be five minutes away, and may be for a setting that the ending does not compare.
    let quiet = if cluster.has_services { MINUTE * 6 } else { MINUTE };
    sim.check_fresh_start(quiet, if is_long(seed) { MINUTE * 16 } else { SECOND * 90 }).await;
    if cluster.has_services {
        services::delete_all(&mut sim.world());
        sim.converge().await;
    }
}

fn set_up(sim: &Sim) -> Cluster {
    let (cluster, installs) = {
        let world = &mut *sim.world();
        let sites = &[Site::Home, Site::Partner, Site::Ireland][..world.pick(&[1, 1, 2, 2, 3])];
        let cluster =
            Cluster { sites: sites.into(), has_services: world.rng.bool(), has_unlisted_machines: world.one_in(5) };
        for &site in sites {
            choose_quirks(world, site);
            world.launch_anchor(site);
        }
        let other_provider = Node::of(&world.sites.foreign_instance).named("on-premises").with_provider_id("metal://1");
        world.kubectl("POST", "/api/v1/nodes", other_provider.with_pod_cidrs(&["10.244.2.0/24"]).0).unwrap();
        if cluster.has_services {
            world.let_the_neighbour_move_in();
        }
        let installs = choose_installs(world, sites);
        (cluster, installs)
    };
    for (install, replicas) in installs {
        sim.deploy(&install, replicas);
    }
    cluster
}

/// The installs, each with its number of replicas.
fn choose_installs(world: &mut World, sites: &[Site]) -> Vec<(Install, usize)> {
    world.taint_limit = world.rng.usize(1..4);
    let mut flags = vec![format!("--health-taint-limit={}", world.taint_limit)];
    flags.extend(world.rng.bool().then(|| "--health-taints=impaired,maintenance".into()));
    world.taints_out_of_service = world.rng.bool();
    flags.extend(world.taints_out_of_service.then(|| "--out-of-service-taint".into()));
    world.copies_tags = !world.one_in(3);
    flags.extend(world.copies_tags.then(|| tags::FLAG.into()));
    let mut full = Install::full().with_flags(&flags);
    world.manages_nlb_groups = world.rng.bool();
    full.more_config.extend(world.manages_nlb_groups.then_some(MANAGED_GROUPS));
    let mut installs = vec![(full.with_sites(sites), 2)];
    world.has_second_install = world.one_in(3);
    if world.has_second_install {
        installs.push((Install::labeler().with_flags(&flags).with_sites(sites), 1));
        // A labeler that has once been denied the main Lease works beside its holder for five minutes.
        if world.rng.bool() {
            let length = MINUTE * world.rng.u32(1..20);
            world.cast(Spell {
                replica: Some("labeler-1".into()),
                ..Spell::of(Fault::ApiDenial).on("get leases cloud-controller-manager").lasting(length)
            });
        }
    }
    world.trace.step(format_args!("the flags are {flags:?}, and the sites {sites:?}"));
    installs
}

fn choose_quirks(world: &mut World, site: Site) {
    let unknown_id = world.pick(&[UnknownId::Skipped, UnknownId::FailsAndIsNamed, UnknownId::FailsUnnamed]);
    let rng = &mut world.rng;
    let mut cloud = world.sites.ec2(site).cloud();
    cloud.quirks = Quirks {
        topology_page: rng.usize(2..30),
        instance_page: rng.usize(4..60),
        empty_pages: rng.bool(),
        empty_entries: rng.bool(),
        unknown_id,
        null_capacity_block: rng.bool(),
        zone_id_in_placement: rng.bool(),
        shuffle: rng.bool(),
        identical_route_succeeds: rng.bool(),
        dry_run_spends_token: true,
        rejects_managed_parameter: rng.u8(..4) == 0,
        rejects_performance_filter: false,
        names_on_demand: rng.bool(),
    };
    cloud.elb.lag = Duration::from_millis(rng.u64(..9000));
    cloud.elb.has_fixed_health_checks = rng.bool();
    cloud.elb.rules_per_group = 200;
    cloud.elb.page_size = if rng.bool() { 3 } else { 400 };
}
