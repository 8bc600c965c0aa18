//! Load balancers in situations that the storms do not bring about.

use tokio::time::sleep;

use crate::{
    replicas::{Deployment, Install, MANAGED_GROUPS},
    run::{Sim, run},
    sandbox::ec2::{
        cluster_tags,
        elb::{self, Resources},
        vpc::{NODE_GROUP, Rule},
    },
    world::{
        MINUTE, SECOND, World,
        machines::M5,
        services::{INSIDER, OUTSIDER, SOURCE_RANGES, ServiceId},
        sites::{NARROW_USER_GROUP, OPEN_USER_GROUP, Site},
    },
};

pub(super) const NLB: (&str, &str) = ("type", "nlb");

/// Deploys the `install`, and waits until it serves a new Service that is open to all.
pub(super) async fn serve(sim: &Sim, install: &Install, annotations: &[(&str, &str)]) -> (ServiceId, Deployment) {
    sim.world().launch_anchor(Site::Home);
    sim.world().let_the_neighbour_move_in();
    let service = sim.world().create_service(annotations, &[]);
    let deployment = sim.deploy(install, 1);
    sim.converge().await;
    (service, deployment)
}

pub(super) fn aws(world: &World) -> Resources {
    world.sites.home().cloud().elb.now.clone()
}

/// How many Nodes the `client` reaches on the port.
pub(super) fn reach(world: &World, client: &str, service: ServiceId, port: i32) -> usize {
    world.sites.home().cloud().reached_from(client, &world.services[service].balancer, port).unwrap_or_default().len()
}

pub(super) fn has_event(world: &World, service: ServiceId, words: &str) -> bool {
    world.events(&world.services[service].name).iter().any(|event| event.contains(words))
}

fn calls_for_balancers(world: &World) -> usize {
    let calls = &world.sites.home().cloud().calls;
    calls
        .iter()
        .filter(|call| call.signed[2] == "elasticloadbalancing" || call.action.contains("SecurityGroup"))
        .count()
}

#[test]
fn a_source_range_closes_whichever_other_call_fails() {
    let failing = ["AddTags", "DescribeListeners", "DescribeTargetGroups", "DescribeLoadBalancers", "DescribeSubnets"];
    for (action, kind) in failing.into_iter().flat_map(|action| [(action, "nlb"), (action, "")]) {
        let script = async |sim: &Sim| {
            let (service, _) = serve(sim, &Install::full(), &[("type", kind)]).await;
            sim.world().sites.home().fail(action, elb::DENIED);
            sim.world().annotate(service, &[("additional-resource-tags", "team=ml")]);
            sim.world().set_source_ranges(service, &SOURCE_RANGES);
            sim.within(SECOND * 5, action, |world| reach(world, OUTSIDER, service, 80) == 0).await;
        };
        run(1, script).unwrap();
    }
}

#[test]
fn a_check_stays_on_its_port_while_the_nodes_cannot_get_the_rule_for_the_new_one() {
    let script = async |sim: &Sim| {
        let (service, _) = serve(sim, &Install::full(), &[NLB]).await;
        sim.world().sites.home().fail("AuthorizeSecurityGroupIngress", crate::sandbox::ec2::DENIED);
        sim.world().annotate(service, &[("healthcheck-port", "10257")]);
        sim.throughout(MINUTE * 2, "the port works", |world| reach(world, INSIDER, service, 80) == 1).await;
    };
    run(1, script).unwrap();
}

#[test]
fn an_edit_that_does_not_fit_takes_no_room_and_still_narrows() {
    let script = async |sim: &Sim| {
        let (big, _) = serve(sim, &Install::full(), &[NLB]).await;
        let ranges: Vec<String> = (0..30).map(|number| format!("203.0.113.{number}/32")).collect();
        let ranges: Vec<&str> = ranges.iter().map(String::as_str).chain([SOURCE_RANGES[0]]).collect();
        sim.world().set_source_ranges(big, &SOURCE_RANGES[1..]);
        sim.converge().await;
        let rules_before = aws(&sim.world()).groups[NODE_GROUP].rules.len();
        sim.world().set_source_ranges(big, &ranges);
        sleep(MINUTE * 2).await;

        let world = &*sim.world();
        assert!(has_event(world, big, "RulesPerSecurityGroupLimitExceeded"));
        assert_eq!((reach(world, INSIDER, big, 80), reach(world, "192.0.9.1/32", big, 80)), (1, 0));
        assert_eq!(aws(world).groups[NODE_GROUP].rules.len(), rules_before);
    };
    run(1, script).unwrap();
}

#[test]
fn a_new_port_gets_its_share_of_a_short_quota_of_targets() {
    let script = async |sim: &Sim| {
        sim.world().sites.home().cloud().elb.targets_per_balancer = 12;
        (0..5).for_each(|_| _ = sim.world().launch(Site::Home, M5));
        let (service, _) = serve(sim, &Install::full(), &[NLB]).await;
        sim.world().services[service].edited_ports.extend([80, 443]);
        sim.world().replace_port(service, 8080, true);
        let has_shares = |world: &World| [80, 443, 8080].map(|port| reach(world, INSIDER, service, port)) == [4; 3];
        sim.within(MINUTE, "even shares", has_shares).await;
        sim.throughout(MINUTE * 20, "the shares stay", has_shares).await;
        assert!(has_event(&sim.world(), service, "TooManyTargets"));
    };
    run(1, script).unwrap();
}

#[test]
fn rules_and_listeners_come_back_when_a_node_joins_and_targets_within_ten_minutes() {
    for kind in ["nlb", ""] {
        let script = async |sim: &Sim| {
            let (service, _) = serve(sim, &Install::full(), &[("type", kind)]).await;
            sleep(MINUTE).await;
            sim.world().wipe_node_groups_by_hand();
            sim.world().delete_listener_by_hand(service);
            sim.world().launch(Site::Home, M5);
            sim.within(SECOND * 30, "a repair", |world| reach(world, INSIDER, service, 443) == 2).await;
            sleep(MINUTE).await;
            sim.world().remove_targets_by_hand(service);
            sim.within(MINUTE * 10, "the targets", |world| reach(world, INSIDER, service, 80) == 2).await;
        };
        run(1, script).unwrap();
    }
}

#[test]
fn without_a_service_or_without_the_right_to_its_status_aws_hears_nothing_of_load_balancers() {
    let role = Install::full().role.without("patch services/status");
    for (install, has_service) in [(Install::full(), false), (Install { role, ..Install::full() }, true)] {
        let script = async |sim: &Sim| {
            sim.world().launch_anchor(Site::Home);
            has_service.then(|| sim.world().create_service(&[], &[]));
            sim.deploy(&install, 1);
            sim.throughout(MINUTE * 25, "there is no call", |world| calls_for_balancers(world) == 0).await;
        };
        run(1, script).unwrap();
    }
}

#[test]
fn a_cleanup_that_a_new_leader_finishes_needs_no_tags_and_no_todays_cluster_name() {
    let script = async |sim: &Sim| {
        let install = Install { more_config: MANAGED_GROUPS.into(), ..Install::full() };
        let (service, first) = serve(sim, &install, &[NLB]).await;
        sim.remove(first).await;
        let home = sim.world().sites.home().clone();
        home.fail("DescribeTags", elb::DENIED);
        home.fail("DeleteTargetGroup", "ResourceInUse");
        home.fail("DeleteSecurityGroup", "DependencyViolation");
        sim.world().delete_service(service);
        let renamed = install.with_flags(&["--cluster-name=renamed"]);
        let second = sim.deploy(&renamed, 1);
        sim.within(MINUTE, "the NLB to go", |world| world.balancer_of(service).is_none()).await;
        sim.remove(second).await;

        home.heal();
        home.fail("DescribeTags", elb::DENIED);
        sim.deploy(&renamed, 1);
        sim.converge().await;
    };
    run(1, script).unwrap();
}

#[test]
fn a_service_that_was_replaced_while_no_leader_watched_is_cleaned_up_after() {
    let script = async |sim: &Sim| {
        let (replaced, first) = serve(sim, &Install::full(), &[NLB]).await;
        sim.remove(first).await;
        sim.world().make_cluster_ip(replaced, true);
        let other = sim.world().create_service(&[], &[]);
        sim.deploy(&Install::full(), 1);
        sim.converge().await;
        sim.world().delete_service(other);
        sim.converge().await;
    };
    run(1, script).unwrap();
}

#[test]
fn a_replaced_service_keeps_its_finalizer_while_its_target_groups_cannot_be_listed() {
    let script = async |sim: &Sim| {
        let (service, first) = serve(sim, &Install::full(), &[NLB]).await;
        sim.remove(first).await;
        sim.world().sites.home().fail("DescribeTargetGroups", elb::DENIED);
        sim.world().make_cluster_ip(service, false);
        sim.world().annotate(service, &[("type", "")]);
        for _ in 0..2 {
            let leader = sim.deploy(&Install::full(), 1);
            sleep(MINUTE).await;
            sim.remove(leader).await;
        }
        assert_eq!(sim.world().balancer_of(service), None);
        sim.world().sites.home().heal();
        sim.deploy(&Install::full(), 1);
        sim.converge().await;
    };
    run(1, script).unwrap();
}

#[test]
fn a_public_load_balancer_that_should_be_internal_is_not_let_in_again() {
    for kind in ["nlb", ""] {
        let script = async |sim: &Sim| {
            let (service, _) = serve(sim, &Install::full(), &[("type", kind)]).await;
            sim.world().annotate(service, &[("scheme", "internal")]);
            sleep(MINUTE).await;
            sim.world().wipe_node_groups_by_hand();
            sim.throughout(MINUTE * 12, "it stays closed", |world| reach(world, OUTSIDER, service, 80) == 0).await;
        };
        run(1, script).unwrap();
    }
}

#[test]
fn a_load_balancer_whose_service_is_handed_over_is_kept_and_reported() {
    let script = async |sim: &Sim| {
        let (service, _) = serve(sim, &Install::full(), &[NLB]).await;
        let before = aws(&sim.world());
        sim.world().create_hostile_service();
        sim.world().annotate(service, &[("type", "external")]);
        sim.throughout(MINUTE * 12, "nothing changes", |world| aws(world) == before).await;
        assert!(has_event(&sim.world(), service, "LoadBalancerLeftBehind"));
    };
    run(1, script).unwrap();
}

#[test]
fn a_users_group_that_admits_more_than_the_ranges_is_never_attached_and_is_kept_where_it_is() {
    let script = async |sim: &Sim| {
        let (old, _) = serve(sim, &Install::full(), &[("security-groups", OPEN_USER_GROUP)]).await;
        sim.world().set_source_ranges(old, &SOURCE_RANGES);
        let new = sim.world().create_service(&[("extra-security-groups", OPEN_USER_GROUP)], &SOURCE_RANGES);
        sleep(MINUTE).await;
        let world = &*sim.world();
        assert!(has_event(world, old, "SettingIgnored: The security group sg-user-open admits"));
        assert!(has_event(world, new, "Failed: The security group sg-user-open admits"));
        assert_eq!((reach(world, INSIDER, old, 80), world.balancer_of(new)), (1, None));
    };
    run(1, script).unwrap();
}

#[test]
fn a_rule_from_a_users_group_that_we_did_not_describe_stays_with_an_event() {
    let script = async |sim: &Sim| {
        let rule = Rule::all_from(NARROW_USER_GROUP);
        sim.world().sites.home().cloud().elb.now.groups.get_mut(NODE_GROUP).unwrap().rules.insert(rule, String::new());
        let (service, _) = serve(sim, &Install::full(), &[("security-groups", NARROW_USER_GROUP)]).await;
        sim.world().delete_service(service);
        sim.converge().await;
        sleep(SECOND).await;
        assert!(has_event(
            &sim.world(),
            service,
            "SecurityGroupRuleKept: The rule for all traffic from sg-user-narrow"
        ));
    };
    run(1, script).unwrap();
}

#[test]
fn a_node_outside_the_selector_or_with_a_group_from_another_vpc_is_a_target_and_one_in_another_vpc_is_reported() {
    let script = async |sim: &Sim| {
        let (service, far) = {
            let world = &mut *sim.world();
            world.sites.home().add_group("sg-associated", cluster_tags(), []);
            world.sites.home().cloud().elb.now.groups.get_mut("sg-associated").unwrap().is_from_another_vpc = true;
            world.launch_with(
                Site::Home,
                M5,
                |found| found.groups = ["sg-associated".into()].into(),
                |node| node.in_service(),
            );
            let far =
                world.launch_with(Site::Home, M5, |found| found.vpc = "vpc-peer".into(), |node| node.in_service());
            (world.create_service(&[NLB], &[]), far)
        };
        sim.deploy(&Install::default_controllers().with_flags(&["--node-selector=pool=gpu"]), 1);
        sleep(MINUTE).await;
        let world = &*sim.world();
        assert_eq!(reach(world, INSIDER, service, 80), 1);
        assert!(world.events(&world.machines[far].name()).concat().contains("is in vpc-peer"));
    };
    run(1, script).unwrap();
}

#[test]
fn forty_new_services_and_a_new_node_are_never_throttled() {
    let script = async |sim: &Sim| {
        sim.world().sites.home().cloud().elb.rules_per_group = 200;
        sim.world().launch_anchor(Site::Home);
        sim.deploy(&Install::full(), 1);
        sim.converge().await;
        (0..40)
            .for_each(|number| _ = sim.world().create_service(&[("type", ["nlb", "nlb", "nlb", ""][number % 4])], &[]));
        sim.converge().await;
        sim.world().launch(Site::Home, M5);
        sim.converge().await;
        let calls = sim.world().sites.home().cloud().calls.clone();
        assert_eq!(calls.iter().filter(|call| call.outcome == elb::THROTTLED).count(), 0);
    };
    run(1, script).unwrap();
}
