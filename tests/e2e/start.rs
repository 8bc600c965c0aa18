//! Starting up: configuration, discovery and credentials.

use std::{process::Command, time::Duration};

use crate::prelude::*;

/// With no region but what the metadata service, which is the simulator's, has to say.
fn with_metadata(mut command: Command) -> Command {
    command.env_remove("AWS_EC2_METADATA_DISABLED").env_remove("AWS_REGION");
    command
}

#[test]
fn the_metadata_service_is_asked_only_for_what_is_not_configured() {
    let sandbox = Sandbox::default();
    let config = sandbox.raw_config("[Global]\nRegion = us-west-2\nKubernetesClusterID = demo");
    let _ccm = sandbox.spawn(&mut with_metadata(sandbox.controller(&[&config])));
    sandbox.see_one_through();
    let switched_off = last_words(sandbox.controller(&["--cloud-config="]).env_remove("AWS_REGION"));
    assert!(sandbox.ec2.calls("metadata").is_empty());

    let hung = last_words(&mut with_metadata(sandbox.controller(&["--cloud-config="])));
    for error in [switched_off, hung] {
        assert_has(&error, &["Region in the cloud config", "AWS_REGION", "hop limit"]);
    }
}

#[test]
fn the_go_charts_two_arguments_are_enough() {
    let sandbox = Sandbox::default();
    sandbox.ec2.lay_out_vpc();
    let own = sandbox.ec2.launch(M5);
    sandbox.ec2.cloud().own_instance = Some(own.id.clone());
    let service =
        json!({ "metadata": { "name": "web" }, "spec": { "type": "LoadBalancer", "ports": [{ "port": 80 }] } });
    sandbox.api.must("POST", "/api/v1/namespaces/default/services", &service);
    let command = || {
        let mut command = with_metadata(sandbox.command());
        command.args(["--v=2", "--cloud-provider=aws"]);
        // The two flags stand in for running in a pod.
        command.args(["--secure-port=0", "--kubeconfig", &sandbox.plane.kubeconfig_for(sandbox.plane.port, "ccm")]);
        command
    };
    let ccm = sandbox.spawn(&mut command());
    assert_eq!(
        sandbox.released(&sandbox.register(Node::of(&own).with_provider_id(""))).provider_id(),
        own.provider_id()
    );
    assert_eq!(ccm.log().matches("routes stay off").count(), 1);
    assert_has(&ccm.log(), &["us-west-2, from the instance metadata service", "cluster ID: demo, from this machine's"]);
    sandbox.event("web", "Normal EnsuredLoadBalancer");

    sandbox.ec2.edit(&own, |own| own.tags.clear());
    assert_has(&last_words(&mut command()), &["KubernetesClusterID", "kubernetes.io/cluster/NAME"]);
}

#[test]
fn an_untidy_config_works_and_each_value_is_logged_with_its_source() {
    let sandbox = Sandbox::default();
    let text = format!(
        "\u{feff}[global]\nregion = us-west-2\nKubernetesClusterId = demo\nRegoin = x\nNodeIPFamilies = IPv4,ipv6\n\
         [ServiceOverride \"a\"]\nService = ec2\nRegion = us-west-2\nURL = {}\n\
         SigningRegion = signing-1\nSigningName = private\n",
        sandbox.ec2.url
    );
    let mut command =
        sandbox.controller(&[&sandbox.raw_config(text.replace('\n', "\r\n")), "--logging-format=json", "--profiling"]);
    let ccm = sandbox.spawn(command.env("AWS_ENDPOINT_URL", format!("{}/nowhere", sandbox.ec2.url)));
    let name = sandbox.register(Node::of(
        &sandbox.ec2.launch_with(M5, |instance| instance.interfaces[0].ipv6 = vec!["fd00::1".into()]),
    ));
    assert_eq!(sandbox.released(&name).addresses().last().unwrap(), "InternalIP=fd00::1");
    assert_eq!(sandbox.ec2.calls(INSTANCES)[0].signed, ["dummy", "signing-1", "private"]);

    let log = ccm.log();
    let messages: Vec<_> =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].to_string()).collect();
    let expected =
        ["line 4: Regoin is unknown", "region: us-west-2, from Region on line 2", "ipv4,ipv6", "have no effect"];
    assert_has(&messages.concat(), &expected);
    assert_has(&log, &[r#""flags":"profiling""#]);
}

#[test]
fn with_describe_instances_alone_nodes_initialize_and_labels_follow_the_grant() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail(TOPOLOGY, DENIED);
    sandbox.ec2.fail(ZONES, DENIED);
    let gpus = fleet(&sandbox, P5, 3);
    let ccm = sandbox.start(&["--topology-denied-ttl=2s"]);
    for gpu in &gpus {
        assert!(sandbox.released(&gpu.dns).layers().is_empty());
        assert_has(
            &sandbox.reported(&gpu.dns, UNAVAILABLE, "True Unauthorized"),
            &["ec2:DescribeInstanceTopology", "IAM"],
        );
    }
    await_calls(&sandbox, TOPOLOGY, 2);
    sandbox.ec2.heal();
    for gpu in &gpus {
        let is_whole = |node: &Node| {
            node.layers() == gpu.layers && node.label(ZONE_ID).is_some() && node.condition(UNAVAILABLE).is_empty()
        };
        sandbox.node_until(&gpu.dns, "the labels", is_whole);
        assert_eq!(sandbox.events(&gpu.dns).len(), 1);
    }
    assert_eq!([TOPOLOGY, ZONES].map(|action| ccm.log().matches(&format!("ec2:{action} ")).count()), [1, 1]);
}

#[test]
fn every_call_uses_the_configured_region_and_role_whose_credentials_are_renewed() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().role_lifetime = Duration::from_secs(2);
    let config = sandbox
        .raw_config("[Global]\nRegion=us-west-2\nKubernetesClusterID=demo\nRoleARN=arn:aws:iam::111122223333:role/ccm");
    let _ccm = sandbox.spawn(sandbox.controller(&[&config, "--topology-sync-period=1s"]).env_remove("AWS_REGION"));
    assert_released_with_layers(&sandbox, &[sandbox.join(P5)]);
    wait::until("new credentials", || {
        let calls = sandbox.ec2.calls(TOPOLOGY);
        calls.iter().any(|call| call.signed[0] != calls[0].signed[0])
    });
    for call in &sandbox.ec2.cloud().calls {
        let is_sts = call.action == "AssumeRole";
        assert_eq!((call.signed[0].starts_with("role-"), &*call.signed[1]), (!is_sts, "us-west-2"), "{call:?}");
        assert_eq!(call.source_account.as_deref(), is_sts.then_some("111122223333"));
    }
}

#[test]
fn with_service_account_credentials_each_controller_writes_as_its_own_account() {
    let sandbox = Sandbox::default();
    let name = sandbox.register(Node::of(&sandbox.ec2.launch(P5)).with_pod_cidrs(&["10.244.0.0/24"]));
    let _ccm = sandbox.start(&["--use-service-account-credentials=true", "--cluster-cidr=10.244.0.0/16"]);
    sandbox.released(&name);
    sandbox.reported(&name, "NetworkUnavailable", "False RouteCreated");
    let writers = || {
        let patches = sandbox.plane.requests().into_iter().filter(|request| request.verb == "patch");
        patches.map(|request| request.user).collect::<std::collections::BTreeSet<_>>()
    };
    let expected =
        ["node-controller", "route-controller"].map(|account| format!("system:serviceaccount:kube-system:{account}"));
    wait::until("the audit log", || writers().len() > 1);
    assert_eq!(writers(), expected.into());
}

#[test]
fn in_the_wrong_region_the_log_and_doctor_name_the_right_one() {
    let sandbox = Sandbox::default();
    sandbox.register(Node::of(&sandbox.ec2.launch_with(P5, |gpu| gpu.zone = "eu-west-1a".into())));
    let ccm = sandbox.start(&[]);
    wait::until("the warning", || ccm.log().contains("WARN every Node is ignored: Nodes are in eu-west-1"));
    let doctor = || sandbox.command().args(["doctor", &sandbox.config("")]).output().unwrap();
    assert_eq!(doctor().status.code(), Some(1));

    sandbox.see_one_through();
    wait::until("the milder warning", || ccm.log().contains("WARN uninitialized Nodes in eu-west-1"));
    let output = doctor();
    assert!(output.status.success());
    assert_has(&String::from_utf8(output.stdout).unwrap(), &["warn  ignored Nodes", "1 (OtherRegion)", "eu-west-1"]);
}
