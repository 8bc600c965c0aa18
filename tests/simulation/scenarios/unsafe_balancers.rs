//! Steps on which the load balancer controller breaks an invariant. The storms leave them out.
//!
//! Each test shows that its invariant can fail. When the controller is mended the test fails, and its step belongs in
//! the storms.

use serde_json::json;

use crate::{
    replicas::Install,
    run::run,
    sandbox::ec2::elb,
    world::{
        MINUTE, World,
        services::{SOURCE_RANGES, ServiceId},
        sites::{CONTROL_PLANE_GROUP, Site},
    },
};

/// Takes the step beside an NLB that is open to all, and expects the run to fail with this in its cause.
fn assert_breaks(cause: &str, step: impl FnOnce(&mut World, ServiceId) + Send) {
    let outcome = run(1, async |sim| {
        sim.world().launch_anchor(Site::Home);
        let service = sim.world().create_service(&[("type", "nlb")], &[]);
        sim.deploy(&Install::full(), 1);
        sim.converge().await;
        step(&mut sim.world(), service);
        sim.converge().await;
        tokio::time::sleep(MINUTE).await;
    });
    let failure = outcome.err().expect("a failure");
    assert!(failure.cause.contains(cause), "{failure:?}");
}

#[test]
fn an_annotation_gets_a_rule_of_another_owner_revoked() {
    assert_breaks("nothing-foreign-touched", |world, _| {
        let metadata = json!({
            "name": "hostile",
            "finalizers": ["service.kubernetes.io/load-balancer-cleanup"],
            "annotations": { "aws-ccm.k8s.aws/to-clean-up": CONTROL_PLANE_GROUP },
        });
        let service = json!({ "metadata": metadata, "spec": { "type": "ClusterIP" } });
        world.kubectl("POST", "/api/v1/namespaces/default/services", service).unwrap();
    });
}

#[test]
fn a_refused_tag_keeps_a_narrowed_service_open() {
    assert_breaks("just as open as asked", |world, service| {
        world.sites.home().fail("AddTags", elb::DENIED);
        world.annotate(service, &[("additional-resource-tags", "team=ml")]);
        world.set_source_ranges(service, &SOURCE_RANGES);
    });
}

#[test]
fn the_scheme_internal_gives_a_public_load_balancer() {
    assert_breaks("is public", |world, _| _ = world.create_service(&[("scheme", "internal")], &[]));
}

#[test]
fn replacing_a_service_with_a_cluster_ip_one_leaks_its_load_balancer() {
    assert_breaks("have left no load balancer", |world, service| world.make_cluster_ip(service, true));
}

#[test]
fn targets_that_were_removed_by_hand_stay_away() {
    assert_breaks("should reach", World::remove_targets_by_hand);
}
