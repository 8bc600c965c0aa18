//! Each shipped policy and role takes its controllers through all that they do. A run fails on a request that it does
//! not allow, and these tests also fail on a right that was never used. So no right can go, or come, unnoticed.

use std::{collections::BTreeSet, process::Command, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Policy, ROOT, Role, kustomized, texts};
use crate::{
    replicas::{ALL_CONTROLLERS, Install, LABELER_LEASE, MAIN_LEASE, MANAGED_GROUPS},
    run::{Sim, run},
    sandbox::{
        ec2::{Interface, elb::CERTIFICATE, health::Bought},
        stdout_of,
        tools::tool,
    },
    world::{
        MINUTE, SECOND,
        faults::{Fault, Spell},
        machines::{M5, P5},
        services::SOURCE_RANGES,
        sites::{NARROW_USER_GROUP, Site},
    },
};

/// The HTTPS server and `explain` need these rights, and the simulation runs neither. `tests/e2e/manifests.rs` tests
/// them.
const USED_ELSEWHERE: [&str; 6] = [
    "create tokenreviews",
    "create subjectaccessreviews",
    "get configmaps extension-apiserver-authentication",
    "list events",
    "list resourceslices",
    "list devicetaintrules",
];

/// Nodes that are new, and Nodes that another CCM has put in service. They fall sick, stop and go.
async fn tour_of_nodes(sim: &Sim) {
    let [gpu, in_block, doomed, retired] = {
        let world = &mut *sim.world();
        world.launch(Site::Home, P5);
        world.launch(Site::Partner, M5);
        let kinds = [(P5, 1), (P5, 2), (M5, 3), (M5, 4)];
        kinds.map(|(kind, number)| {
            let second_card = (kind == P5).then(|| Interface { card: 1, device: 1, ..Interface::default() });
            let cidr = format!("10.244.{number}.0/24");
            world.launch_with(
                Site::Home,
                kind,
                |instance| instance.interfaces.extend(second_card),
                |node| node.in_service().with_pod_cidrs(&[&cidr]),
            )
        })
    };
    sim.world().buy_block(in_block, Bought::UltraServer, Duration::from_hours(72));
    sleep(MINUTE).await;

    // A write that is planned on an old version conflicts, and its Node is read again.
    sim.world().cast(Spell::of(Fault::ApiLateRequest).on("patch nodes").lasting(MINUTE));
    sim.world().patch_node(
        gpu,
        "",
        json!({ "metadata": { "labels": { "topology.k8s.aws/network-node-layer-1": null } } }),
    );
    for _ in 0..20 {
        sleep(SECOND).await;
        sim.world().add_foreign_marks(gpu);
    }
    sim.world().impair(gpu, 0);
    sim.world().start_asking_pod(gpu);
    sim.world().launch_with(Site::Home, P5, |instance| instance.layers.clear(), |node| node.in_service());
    sim.world().terminate(doomed, false);
    sim.world().delete_node(retired);
    sleep(MINUTE * 4).await;
}

/// A load balancer of each kind, with every setting that takes an action of its own.
async fn tour_of_services(sim: &Sim) {
    let leaving = sim.world().launch_with(Site::Home, M5, |_| {}, |node| node.in_service());
    let classic = sim.world().create_service(&[], &SOURCE_RANGES);
    let network = sim.world().create_service(&[("type", "nlb")], &SOURCE_RANGES);
    let second_certificate = format!("{CERTIFICATE}-2");
    let edits: [(_, &[(&str, &str)]); 11] = [
        (classic, &[("ssl-ports", "443"), ("ssl-cert", CERTIFICATE), ("ssl-negotiation-policy", "Strict")]),
        (classic, &[("ssl-cert", &second_certificate), ("proxy-protocol", "*"), ("connection-idle-timeout", "90")]),
        (classic, &[("subnets", "subnet-a"), ("additional-resource-tags", "team=ml")]),
        (classic, &[("subnets", "subnet-a,subnet-b"), ("security-groups", NARROW_USER_GROUP)]),
        (network, &[("ssl-ports", "443"), ("ssl-cert", CERTIFICATE)]),
        (network, &[("ip-address-type", "dualstack")]),
        (network, &[("security-groups", NARROW_USER_GROUP)]),
        (network, &[("healthcheck-healthy-threshold", "5")]),
        (network, &[("cross-zone-load-balancing-enabled", "true")]),
        (network, &[("target-group-attributes", "proxy_protocol_v2.enabled=true")]),
        (network, &[("additional-resource-tags", "team=ml")]),
    ];
    for (service, annotations) in edits {
        sleep(SECOND * 40).await;
        sim.world().annotate(service, annotations);
    }
    sim.world().replace_port(network, 443, false);
    sim.world().delete_node(leaving);
    sleep(MINUTE).await;
    // A new leader reads what its predecessor remembered.
    let leader = sim.world().leader().unwrap();
    sim.world().roll_out(&leader);
    sleep(MINUTE).await;
    for service in [classic, network] {
        sim.world().delete_service(service);
    }
    sleep(MINUTE).await;
}

#[test]
fn each_iam_policy_allows_just_what_its_controller_calls_when_it_runs_alone() {
    for (controller, policy) in Policy::shipped() {
        let script = async |sim: &Sim| {
            let selection = format!("--controllers={controller}");
            let flags = [&[&*selection], &ALL_CONTROLLERS[1..]].concat();
            let install = Install {
                flags: Vec::new(),
                more_config: MANAGED_GROUPS.into(),
                policy: policy.clone(),
                ..Install::full()
            }
            .with_flags(&flags);
            let install =
                install.with_flags(&["--leader-elect-resource-name", MAIN_LEASE]).with_sites(&[Site::Partner]);
            sim.world().manages_nlb_groups = true;
            sim.deploy(&install, 1);
            tour_of_nodes(sim).await;
            tour_of_services(sim).await;
            let used = sim.world().used_rights.clone();
            let unused: Vec<_> = policy.0.iter().filter(|(action, _)| !used.contains(action)).collect();
            assert!(unused.is_empty(), "{controller} has never called {unused:?}");
        };
        run(1, script).unwrap();
    }
}

/// Runs the Deployment among `objects` under their roles. Then it is started with the topology controller alone, which
/// looks on the other Leases for whoever keeps health's marks.
fn assert_role_is_just_enough(source: &str, objects: &[Value]) {
    let role = Role::among(objects);
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let flags = texts(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    let flags: Vec<&str> = flags.into_iter().filter(|flag| !flag.starts_with("--secure-port")).collect();
    let lease = if role.0.contains(&format!("update leases {MAIN_LEASE}")) { MAIN_LEASE } else { LABELER_LEASE };
    let install =
        Install { flags: Vec::new(), lease, role: role.clone(), ..Install::full() }.with_sites(&[Site::Partner]);
    let script = async |sim: &Sim| {
        let shipped = sim.deploy(&install.clone().with_flags(&flags), 2);
        tour_of_nodes(sim).await;
        sim.world().create_service(&[], &[]);
        sleep(MINUTE).await;
        sim.remove(shipped).await;
        // Marks that go with their controller would look like a loss to the invariants.
        let machines = 0..sim.world().machines.len();
        machines.for_each(|id| sim.world().delete_node(id));
        for controllers in ["--controllers=node-topology,node-health", "--controllers=node-topology"] {
            let smaller =
                sim.deploy(&install.clone().with_flags(&[controllers, "--leader-elect-resource-name", lease]), 1);
            sleep(MINUTE).await;
            sim.remove(smaller).await;
        }
        let used: BTreeSet<String> =
            sim.world().used_rights.iter().cloned().chain(USED_ELSEWHERE.map(String::from)).collect();
        let unused: Vec<_> = role.0.difference(&used).collect();
        assert!(unused.is_empty(), "{source} has never used {unused:?}");
    };
    run(1, script).unwrap();
}

#[test]
fn the_roles_of_the_manifests_allow_just_what_their_deployment_does() {
    for path in ["base", "overlays/pod-info", "overlays/topology-only", "overlays/health-and-topology"] {
        assert_role_is_just_enough(path, &kustomized(path));
    }
}

#[test]
fn the_roles_of_the_chart_allow_just_what_its_deployment_does() {
    for values in [
        "replicas=2",
        "controllers.service=false,controllers.health=false,controllers.podInfo=true",
        "controllers.cloudNode=false,controllers.lifecycle=false,controllers.health=true,controllers.podInfo=true",
        "controllers.cloudNode=false,controllers.lifecycle=false",
        "controllers.route=true,controllers.ipam=true,clusterCIDR=10.244.0.0/16,controllers.tagging=true,tags.team=ml",
    ] {
        let mut helm = Command::new(tool("helm"));
        helm.args(["template", "aws-ccm", &format!("{ROOT}/manifests/chart"), "--set", values]);
        assert_role_is_just_enough(values, &serde_saphyr::from_multiple(&stdout_of(&mut helm)).unwrap());
    }
}
