//! Tagging instances.

use crate::prelude::*;

const FLAGS: [&str; 2] = ["--controllers=tagging", "--tags=a=1,b=2"];
const MARKER: &str = "k8s.io/cloud-provider-aws";
/// What the Go CCM writes for those tags.
const DIGEST: &str = "9dc867b7f2bf1e40160f90e46628512e";

#[track_caller]
fn await_tagged(sandbox: &Sandbox, instance: &Instance) {
    sandbox.node_until(&instance.dns, "the marker", |node| node.label(MARKER) == Some(DIGEST));
    assert_eq!(sandbox.ec2.current(instance).tags["b"], "2");
}

#[test]
fn a_late_and_a_malformed_id_hold_up_no_other_in_their_batch() {
    for unknown in [UnknownId::FailsAndIsNamed, UnknownId::FailsUnnamed] {
        let sandbox = Sandbox::default();
        sandbox.ec2.cloud().quirks.unknown_id = unknown;
        let late = sandbox.join(M5);
        let good = sandbox.join(M5);
        sandbox.ec2.edit(&late, |late| late.visible = false);
        let malformed = sandbox.register(Node::of(&sandbox.ec2.launch(M5)).with_provider_id("i-zzz"));
        let ccm = sandbox.start(&FLAGS);
        await_tagged(&sandbox, &good);
        assert_eq!((sandbox.ec2.calls("CreateTags")[0].ids.len(), sandbox.node(&late.dns).label(MARKER)), (3, None));

        sandbox.ec2.edit(&late, |late| late.visible = true);
        await_tagged(&sandbox, &late);
        sandbox.event(&malformed, "Warning TaggingFailed");
        assert_eq!((ccm.log().matches("i-zzz").count(), sandbox.node(&malformed).label(MARKER)), (1, None));
    }
}

#[test]
fn a_migration_tags_nothing_again_and_only_our_tags_go_with_the_node() {
    let sandbox = Sandbox::default();
    let migrated = sandbox.ec2.launch(M5);
    sandbox.register(Node::of(&migrated).labelled(MARKER, DIGEST));
    let nodes = fleet(&sandbox, M5, 30);
    let _ccm = sandbox.start(&FLAGS);
    for instance in nodes.iter() {
        await_tagged(&sandbox, instance);
    }
    assert_eq!((sandbox.ec2.calls("CreateTags").len(), sandbox.ec2.asked("CreateTags", &migrated)), (1, 0));

    sandbox.register(Node::of(&nodes[0]).named("renamed"));
    sandbox.ec2.fail_next("DeleteTags", THROTTLED, 1);
    sandbox.delete(&nodes[0].dns);
    sandbox.delete(&nodes[1].dns);
    wait::until("the tags to go", || sandbox.ec2.current(&nodes[1]).tags == nodes[1].tags);
    assert_eq!(sandbox.ec2.asked("DeleteTags", &nodes[0]), 0);
}

#[test]
fn a_denied_instance_is_reported_and_tried_again_while_the_others_are_tagged_and_untagged() {
    let sandbox = Sandbox::default();
    let nodes = fleet(&sandbox, M5, 12);
    let (denied, others) = nodes.split_first().unwrap();
    for action in ["CreateTags", "DeleteTags"] {
        sandbox.ec2.fail_for(action, denied, DENIED);
    }
    let ccm = sandbox.start(&FLAGS);
    for instance in others.iter() {
        await_tagged(&sandbox, instance);
    }
    assert_has(&sandbox.event(&denied.dns, "Warning TaggingFailed"), &[DENIED, "IAM"]);
    sandbox.ec2.cloud().instance_faults.retain(|(action, _), _| action == "DeleteTags");
    await_tagged(&sandbox, denied);

    // Throttled at first, so that they share a call.
    sandbox.ec2.fail_next("DeleteTags", THROTTLED, 3);
    for instance in nodes.iter() {
        sandbox.delete(&instance.dns);
    }
    let is_untagged = |instance: &Instance| sandbox.ec2.current(instance).tags == instance.tags;
    wait::until("the others' tags to go", || others.iter().all(is_untagged));
    sandbox.ec2.heal();
    wait::until("the last tags to go", || is_untagged(denied));
    assert_eq!(ccm.log().matches("ec2:CreateTags failed").count(), 1);
}
