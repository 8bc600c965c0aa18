//! NLBs with the user's groups or with IPv6, in situations that the storms do not bring about.

use serde_json::json;
use tokio::time::sleep;

use super::{
    balancers::{NLB, aws, has_event, reach, serve},
    scenario,
};
use crate::{
    replicas::{Install, MANAGED_GROUPS},
    run::Sim,
    sandbox::ec2::{
        elb,
        vpc::{NODE_GROUP, Rule},
    },
    world::{
        MINUTE, SECOND, World,
        machines::M5,
        services::{
            INSIDER, IPV6_INSIDER, IPV6_OUTSIDER, IPV6_SOURCE_RANGE, OUTSIDER, SOURCE_RANGES, ServiceId,
            UNREADABLE_INTERVAL,
        },
        sites::{NARROW_USER_GROUP, Site},
    },
};

const DUAL_STACK: (&str, &str) = ("ip-address-type", "dualstack");
const IPV6_FIRST: [&str; 2] = ["IPv6", "IPv4"];

fn in_managed_mode(sim: &Sim) -> Install {
    sim.world().manages_nlb_groups = true;
    Install { more_config: MANAGED_GROUPS.into(), ..Install::full() }
}

fn group_of(world: &World, service: ServiceId) -> String {
    world.balancer_of(service).unwrap().groups.pop_first().unwrap()
}

#[test]
fn a_managed_group_from_under_another_cluster_name_goes_when_the_users_takes_its_place() {
    scenario(async |sim| {
        let install = in_managed_mode(sim);
        let (service, first) = serve(sim, &install.clone().with_flags(&["--cluster-name=old"]), &[NLB]).await;
        let managed = group_of(&sim.world(), service);
        sim.remove(first).await;
        sim.deploy(&install, 1);
        sim.world().annotate(service, &[("security-groups", NARROW_USER_GROUP)]);
        sim.within(MINUTE * 2, "the managed group to go", |world| !aws(world).groups.contains_key(&managed)).await;
        assert_eq!(group_of(&sim.world(), service), NARROW_USER_GROUP);
    });
}

#[test]
fn no_service_gets_hold_of_anothers_managed_group() {
    scenario(async |sim| {
        let (victim, _) = serve(sim, &in_managed_mode(sim), &[NLB]).await;
        let managed = group_of(&sim.world(), victim);
        let thief = sim.world().create_service(&[NLB, ("security-groups", &managed)], &[]);
        sim.within(MINUTE, "a refusal", |world| has_event(world, thief, "is managed for a load balancer")).await;
        assert!(sim.world().balancer_of(thief).is_none());
    });
}

#[test]
fn nothing_is_created_for_ipv6_until_the_subnets_and_a_target_can_carry_it() {
    scenario(async |sim| {
        let home = sim.world().sites.home().clone();
        home.cloud().subnets.get_mut("subnet-b").unwrap().ipv6_range = None;
        let without_ipv6 =
            sim.world().launch_with(Site::Home, M5, |instance| instance.interfaces[0].ipv6.clear(), |node| node);
        let before = aws(&sim.world());
        sim.deploy(&Install::full(), 1);
        sim.until_in_service(without_ipv6).await;
        let service = sim.world().create_service_in(&IPV6_FIRST, &[NLB, DUAL_STACK], &[]);
        sim.within(MINUTE, "the subnet's name", |world| has_event(world, service, "no IPv6 block: subnet-b")).await;
        home.add_ipv6_blocks();
        sim.within(MINUTE, "the remedy", |world| has_event(world, service, "a primary IPv6 address")).await;
        assert_eq!(aws(&sim.world()), before);

        sim.world().launch_anchor(Site::Home);
        sim.within(MINUTE * 6, "IPv6 to work", |world| reach(world, IPV6_INSIDER, service, 80) == 1).await;
        assert!(home.calls("RegisterTargets").iter().all(|call| call.outcome == "ok"));
    });
}

#[test]
fn an_nlb_that_cannot_have_ipv6_is_served_without() {
    scenario(async |sim| {
        sim.world().sites.home().cloud().subnets.get_mut("subnet-b").unwrap().ipv6_range = None;
        let (service, _) = serve(sim, &Install::full(), &[NLB]).await;
        sim.world().annotate(service, &[DUAL_STACK]);
        sim.world().replace_port(service, 8080, true);
        sim.within(MINUTE, "the new port", |world| reach(world, INSIDER, service, 8080) == 1).await;
        assert!(has_event(&sim.world(), service, "LoadBalancerSettingIgnored: The load balancer gets no IPv6"));
    });
}

#[test]
fn an_nlb_without_a_group_loses_ipv6_when_even_a_refused_service_limits_its_clients() {
    scenario(async |sim| {
        let (service, _) = serve(sim, &Install::full(), &[NLB]).await;
        sim.world().annotate(service, &[DUAL_STACK]);
        sim.within(MINUTE, "IPv6 to work", |world| reach(world, IPV6_OUTSIDER, service, 80) == 1).await;
        sim.world().annotate(service, &[("ip-address-type", ""), ("healthcheck-interval", UNREADABLE_INTERVAL)]);
        sim.world().set_source_ranges(service, &SOURCE_RANGES);
        sim.within(SECOND * 5, "IPv6 to close", |world| reach(world, IPV6_OUTSIDER, service, 80) == 0).await;
        assert_eq!(reach(&sim.world(), INSIDER, service, 80), 1);
    });
}

/// Only the listings show which families an NLB's clients and targets have.
#[test]
fn a_new_leader_that_lacks_a_listing_narrows_without_cutting_off_either_family() {
    // An NLB that gets IPv6 only after its creation keeps its IPv4 targets.
    for first_address_type in ["dualstack", "ipv4"] {
        for listing in ["DescribeLoadBalancers", "DescribeTargetGroups", "DescribeSubnets"] {
            for interval in ["", UNREADABLE_INTERVAL] {
                scenario(async |sim| narrow_without(sim, listing, first_address_type, interval).await);
            }
        }
    }
}

async fn narrow_without(sim: &Sim, listing: &str, first_address_type: &str, interval: &str) {
    let install = in_managed_mode(sim);
    sim.world().launch_anchor(Site::Home);
    let service = sim.world().create_service_in(&IPV6_FIRST, &[NLB, ("ip-address-type", first_address_type)], &[]);
    let first = sim.deploy(&install, 1);
    sim.converge().await;
    sim.world().annotate(service, &[DUAL_STACK]);
    sim.converge().await;
    sim.remove(first).await;

    sim.world().sites.home().fail(listing, elb::DENIED);
    sim.world().annotate(service, &[("healthcheck-interval", interval)]);
    sim.world().set_source_ranges(service, &[SOURCE_RANGES[0], IPV6_SOURCE_RANGE]);
    sim.deploy(&install, 1);
    let reach_of = |world: &World, clients: [&str; 2]| clients.map(|client| reach(world, client, service, 80));
    sim.throughout(MINUTE, "the insiders get in", |world| reach_of(world, [INSIDER, IPV6_INSIDER]) == [1, 1]).await;
    assert_eq!(reach_of(&sim.world(), [OUTSIDER, IPV6_OUTSIDER]), [0, 0]);
}

/// OpenShift's CCM gives its target groups other names, and admits all of IPv6 whatever the source ranges are.
#[test]
fn a_dual_stack_nlb_is_taken_over_with_no_write_but_to_close_it() {
    scenario(async |sim| {
        sim.world().launch_anchor(Site::Home);
        let service =
            sim.world().create_service_in(&IPV6_FIRST, &[NLB, DUAL_STACK], &[SOURCE_RANGES[0], IPV6_SOURCE_RANGE]);
        let first = sim.deploy(&Install::full(), 1);
        sim.converge().await;
        sim.remove(first).await;
        sim.world().annotate(service, &[("ip-address-type", "")]);
        sim.world().edit_service(service, json!({ "spec": { "ipFamilyPolicy": "PreferDualStack" } }));
        let (home, name) = {
            let world = sim.world();
            (world.sites.home().clone(), world.services[service].balancer.clone())
        };
        let expected = {
            let aws = &mut home.cloud().elb.now;
            for listener in aws.networks.get_mut(&name).unwrap().listeners.values_mut() {
                let group = aws.target_groups.remove(&listener.target_group).unwrap();
                listener.target_group = format!("k8s-default-web0-{}", group.port);
                aws.target_groups.insert(listener.target_group.clone(), group);
            }
            let expected = aws.clone();
            let rules = &mut aws.groups.get_mut(NODE_GROUP).unwrap().rules;
            rules.insert(Rule::tcp(30001, "::/0"), format!("kubernetes.io/rule/nlb/client={name}"));
            expected
        };
        let calls_before = home.cloud().calls.len();
        sim.deploy(&Install::full(), 1);
        sleep(MINUTE * 2).await;
        assert_eq!(aws(&sim.world()), expected);
        assert_eq!(home.cloud().calls[calls_before..].iter().filter(|call| call.is_write()).count(), 1);
    });
}
