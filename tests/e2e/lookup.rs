//! Finding the instance of a Node that has no providerID, and leaving alone the Nodes that are not ours.

use crate::{prelude::*, sandbox::ec2::cluster_tags};

fn unidentified(instance: &Instance, name: &str) -> Node {
    Node::of(instance).with_provider_id("").named(name)
}

fn host(instance: &Instance) -> &str {
    instance.dns.split('.').next().unwrap()
}

#[test]
fn any_form_of_the_name_resolves_within_the_cluster_and_a_real_tie_is_refused() {
    let sandbox = Sandbox::default();
    let [short, custom, by_id, tied] = [(); 4].map(|()| sandbox.ec2.launch(M5));
    let twin = |of: &Instance, vpc: &str| {
        sandbox.ec2.launch_with(M5, |twin| (twin.dns, twin.vpc) = (of.dns.clone(), vpc.into()))
    };
    let _ = twin(&short, "vpc-2");
    let _ = twin(&custom, "vpc-2");
    let rival = twin(&tied, "vpc-1");
    let names = [
        (&short, host(&short).to_owned()),
        (&custom, format!("{}.corp.example", host(&custom))),
        (&by_id, format!("{}.ec2.internal", by_id.id)),
    ];
    for (instance, name) in names.iter() {
        sandbox.register(unidentified(instance, name));
    }
    sandbox.register(unidentified(&tied, &tied.dns));
    let _ccm = sandbox.start(&[]);
    for (instance, name) in names {
        assert_eq!(sandbox.released(&name).provider_id(), instance.provider_id());
    }
    assert_has(&sandbox.reported(&tied.dns, BLOCKED, "True InstanceAmbiguous"), &[&tied.id, &rival.id]);
}

#[test]
fn a_friendly_name_resolves_by_node_ip_unless_another_node_holds_the_instance() {
    let sandbox = Sandbox::default();
    let free = sandbox.ec2.launch(P5);
    let held = sandbox.join(M5);
    let [first, second] =
        ["trainer-1", "trainer-2"].map(|name| sandbox.register(unidentified(&free, name).with_node_ip(free.ip())));
    let impostor = sandbox.register(unidentified(&held, "impostor").with_node_ip(held.ip()));
    let _ccm = sandbox.start(&[]);
    assert_eq!(sandbox.released(&first).provider_id(), free.provider_id());
    assert_has(&sandbox.reported(&second, BLOCKED, "True InstanceClaimed"), &[&first]);
    assert_has(&sandbox.reported(&impostor, BLOCKED, "True InstanceClaimed"), &[&held.dns]);

    sandbox.delete(&held.dns);
    assert_eq!(sandbox.released(&impostor).provider_id(), held.provider_id());
}

#[test]
fn an_untagged_instance_keeps_its_node_waiting_and_alive_until_it_is_tagged() {
    let sandbox = Sandbox::default();
    let instance = sandbox.ec2.launch_with(M5, |instance| instance.tags.clear());
    let name = sandbox.register(unidentified(&instance, &instance.dns).not_ready());
    let _ccm = sandbox.start(&["--node-missing-grace-period=0", "--node-monitor-period=200ms"]);
    sandbox.see_one_through();
    assert_has(
        &sandbox.reported(&name, BLOCKED, "True InstanceNotTagged"),
        &[&instance.id, "kubernetes.io/cluster/demo"],
    );
    await_calls(&sandbox, INSTANCES, 5);
    sandbox.ec2.edit(&instance, |instance| instance.tags = cluster_tags());
    assert_eq!(sandbox.released(&name).condition(BLOCKED), "");
}

#[test]
fn a_node_untainted_by_hand_is_still_completed() {
    let sandbox = Sandbox::default();
    let gpu = sandbox.ec2.launch_with(P5, |gpu| gpu.visible = false);
    let name = sandbox.register(unidentified(&gpu, &gpu.dns));
    let _ccm = sandbox.start(&[]);
    sandbox.reported(&name, BLOCKED, "True InstanceNotFound");
    sandbox.patch(&name, json!({ "spec": { "taints": null } }));
    await_calls(&sandbox, INSTANCES, 1);
    sandbox.ec2.edit(&gpu, |gpu| gpu.visible = true);
    let node = sandbox
        .node_until(&name, "the labels", |node| node.layers() == gpu.layers && node.label(INSTANCE_TYPE) == Some(P5));
    assert_eq!((node.provider_id(), node.condition(BLOCKED)), (gpu.provider_id(), String::new()));
}

#[test]
fn nodes_that_are_not_ours_are_never_written_to_and_looked_up_at_most_once() {
    let sandbox = Sandbox::default();
    let dead = sandbox.ec2.launch_with(P5, |dead| dead.state = "terminated");
    let node = |name: &str, id: String| Node::of(&dead).named(name).with_provider_id(&id).not_ready();
    let names = [
        node("hybrid", format!("other://x/{}", dead.id)),
        node("abroad", format!("aws:///eu-west-1a/{}", dead.id)),
        node("fargate", "aws:///us-west-2a/x/fargate-ip-10-0-0-4.ec2.internal".into()),
        node("unselected", dead.provider_id()).labelled("managed", "no"),
        node("rack-7", String::new()).in_service(),
    ]
    .map(|node| sandbox.register(node));
    let ccm = sandbox.start(&[
        "--node-selector=managed!=no",
        "--controllers=*,tagging,nodeipam",
        "--tags=a=b",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.244.0.0/16",
        "--node-monitor-period=100ms",
        "--node-status-update-frequency=100ms",
        "--topology-sync-period=100ms",
        "--node-missing-grace-period=0",
    ]);
    await_calls(&sandbox, INSTANCES, 1);
    wait::holds(3, "there is one look-up and no write", || {
        sandbox.ec2.calls(INSTANCES).len() == 1 && writes(&sandbox) == 0
    });
    assert!(names.iter().all(|name| !ccm.log().contains(name)), "{}", ccm.log());
}

#[test]
fn a_managed_instance_is_found_whether_or_not_ec2_takes_the_parameter() {
    for rejects in [false, true] {
        let sandbox = Sandbox::default();
        sandbox.ec2.cloud().quirks.rejects_managed_parameter = rejects;
        let _ccm = sandbox.start(&[]);
        for has_provider_id in [true, false] {
            let gpu = sandbox.ec2.launch_with(P5, |gpu| gpu.managed = true);
            sandbox.register(if has_provider_id { Node::of(&gpu) } else { unidentified(&gpu, &gpu.dns) });
            assert_released_with_layers(&sandbox, &[gpu]);
        }
        let rejected = sandbox.ec2.calls(INSTANCES).iter().filter(|call| call.outcome != "ok").count();
        assert_eq!(rejected, usize::from(rejects));
    }
}

#[test]
fn a_page_or_a_batch_that_is_too_large_is_asked_for_again_in_halves() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().heaviest_page = Some((35, FLOOD));
    let sick = fleet(&sandbox, M5, 40);
    for instance in &sick {
        sandbox.ec2.impair(instance, "system-status");
    }
    let ccm = sandbox.start(&["--health-poll-period=1s", "--health-taints="]);
    for instance in &sick {
        sandbox.released(&instance.dns);
        sandbox.reported(&instance.dns, "EC2SystemImpaired", "True");
    }
    assert_has(&ccm.log(), &["ReplyTooLarge", "DescribeInstanceStatus now asks for pages of 31"]);

    let floods = || sandbox.ec2.calls("DescribeInstanceStatus").iter().filter(|call| call.outcome == FLOOD).count();
    let before = floods();
    await_calls(&sandbox, "DescribeInstanceStatus", 12);
    assert_eq!(floods(), before, "the next polls begin with the size that worked");
}
