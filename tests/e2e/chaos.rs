//! One storm against the real API server and real processes: Nodes come and go in two accounts while EC2, the API
//! server and the leader fail. The simulation searches for faults, and this shows that the real parts behave alike.
//!
//! The seed fixes the script but not the timing. The test itself uses a second API server that never restarts, so it
//! sees every version of every Node.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        ec2::{Ec2, PARTNER, PARTNER_SITE, REGION},
        history::Version,
        node::ready_condition,
        process::Process,
    },
};

const FLAGS: [&str; 13] = [
    "--controllers=*,nodeipam,tagging",
    "--tags=team=ml",
    "--route-reconciliation-period=1s",
    "--allocate-node-cidrs",
    // Few enough blocks that they are soon used again.
    "--cluster-cidr=10.244.0.0/18",
    "--leader-elect",
    "--leader-elect-lease-duration=3s",
    "--leader-elect-renew-deadline=2s",
    "--leader-elect-retry-period=300ms",
    "--node-monitor-period=300ms",
    "--node-missing-grace-period=6s",
    "--topology-sync-period=5s",
    "--node-status-update-frequency=5s",
];
const NETWORK: &str = "NetworkUnavailable";
/// The actions that IAM can deny for one instance.
const CHANGES: [&str; 4] = ["CreateRoute", "ModifyInstanceAttribute", "CreateTags", "DeleteTags"];
/// The others that are denied. A denial of topology is left out, because it is an answer that opens the gate.
const OTHER_ACTIONS: [&str; 4] = [INSTANCES, ZONES, "DescribeRouteTables", "DeleteRoute"];
const SEED: u64 = 1;
const STEPS_PER_STORM: usize = 50;
const MAX_NODES: usize = 40;
/// The longest that EC2 fails to list a live instance: well within the grace period.
const LAG: Duration = Duration::from_secs(2);

#[test]
fn nothing_goes_wrong_and_all_converges() {
    let sandbox = Sandbox::default();
    // A control-plane Node, so that the home site always has a witness.
    let witness = sandbox.ec2.launch(M5);
    sandbox.register(Node::of(&witness));
    let mut run = Run::new(&sandbox, SEED);
    run.places.insert(witness.dns.clone(), vec![Vec::new()]);
    run.witness = Some(witness);
    // Twice, so that the second storm hits a fleet that is in service.
    for _ in 0..2 {
        for _ in 0..STEPS_PER_STORM {
            run.step();
        }
        run.calm_down();
    }
    let versions = sandbox.history.read().versions.clone();
    run.check(&versions);
}

struct Run<'a> {
    sandbox: &'a Sandbox,
    /// A second account in the same region.
    partner: Ec2,
    rng: fastrand::Rng,
    port: u16,
    server: Option<Process>,
    replicas: Vec<Ccm>,
    witness: Option<Instance>,
    living: Vec<Instance>,
    died: BTreeMap<String, Instant>,
    /// For each Node, every place that its instance has had.
    places: BTreeMap<String, Vec<Vec<String>>>,
    ever_stopped: BTreeSet<String>,
    paused_until: Option<Instant>,
    lagging: Vec<(Instant, Instance)>,
}

impl<'a> Run<'a> {
    fn new(sandbox: &'a Sandbox, seed: u64) -> Self {
        let port = free_port();
        let server = Some(sandbox.plane.api_server(port));
        Self {
            sandbox,
            partner: sandbox.ec2.add_site(Some(PARTNER), REGION, "usw2-az4"),
            rng: fastrand::Rng::with_seed(seed),
            port,
            server,
            replicas: Vec::new(),
            witness: None,
            living: Vec::new(),
            died: BTreeMap::new(),
            places: BTreeMap::new(),
            ever_stopped: BTreeSet::new(),
            paused_until: None,
            lagging: Vec::new(),
        }
    }

    fn step(&mut self) {
        self.tend();
        if self.rng.u8(..8) == 0 {
            self.sandbox.ec2.cloud().outage = None;
        }
        match self.rng.u8(..20) {
            0 => self.any_site().heal(),
            1 => self.deny_an_action(),
            _ => {}
        }
        let chosen = self.rng.choice(self.living.clone()).map(|instance| self.site_of(&instance).current(&instance));
        match (self.rng.u8(..100), chosen) {
            (0..25, _) | (_, None) => (0..self.rng.usize(1..4)).for_each(|_| self.join()),
            (25..33, Some(instance)) => self.meddle(&instance.dns),
            (33..45, Some(instance)) => self.stop_or_start(&instance),
            (45..55, _) => {
                let mut all = self.living.iter().map(|instance| self.site_of(instance).current(instance));
                all.find(|instance| instance.state == "stopped").inspect(|stopped| self.stop_or_start(stopped));
            }
            (55..68, Some(instance)) => self.kill(&instance),
            (68..74, Some(instance)) => self.lag(&instance),
            (74..77, _) => self.sandbox.ec2.cloud().outage = Some(self.any_zone()),
            (77..87, _) => {
                let action = if self.rng.u8(..3) == 0 { TOPOLOGY } else { self.any_action_but_topology() };
                let fault = [THROTTLED, THROTTLED, "InternalError", "AuthFailure", HANG][self.rng.usize(..5)];
                self.any_site().fail_next(action, fault, if fault == HANG { 1 } else { self.rng.usize(1..3) });
            }
            (87..93, _) => {
                let quirks = &mut self.sandbox.ec2.cloud().quirks;
                quirks.topology_page = self.rng.usize(8..40);
                quirks.instance_page = self.rng.usize(8..40);
                quirks.empty_pages = self.rng.bool();
                quirks.empty_entries = self.rng.bool();
                quirks.shuffle = self.rng.bool();
                quirks.unknown_id =
                    [UnknownId::Skipped, UnknownId::FailsAndIsNamed, UnknownId::FailsUnnamed][self.rng.usize(..3)];
            }
            (93..96, _) => self.replicas.retain(|replica| !is_leader(replica)),
            (96..98, _) => {
                self.replicas
                    .iter()
                    .filter(|replica| is_leader(replica))
                    .for_each(|leader| leader.signal(Signal::STOP));
                self.paused_until = Some(Instant::now() + Duration::from_millis(self.rng.u64(1000..5000)));
            }
            (98.., _) => {
                self.end_lags(Duration::ZERO);
                self.server = None;
                self.server = Some(self.sandbox.plane.api_server(self.port));
            }
        }
        std::thread::sleep(Duration::from_millis(self.rng.u64(50..350)));
    }

    /// What a kubelet and the passing of time would do.
    fn tend(&mut self) {
        self.end_lags(LAG);
        if self.paused_until.take_if(|until| *until <= Instant::now()).is_some() {
            for replica in self.replicas.iter() {
                replica.signal(Signal::CONT);
            }
        }
        self.replicas.retain_mut(|replica| {
            let exited = replica.exit_status().is_some();
            assert!(!exited || replica.tail().contains("lost the Lease"), "a replica crashed");
            !exited
        });
        while self.replicas.len() < 2 {
            let kubeconfig = self.sandbox.plane.kubeconfig_for(self.port, "ccm");
            self.replicas.push(
                self.sandbox
                    .start(&[&FLAGS[..], &["--kubeconfig", &kubeconfig, &self.sandbox.config(PARTNER_SITE)]].concat()),
            );
        }
    }

    fn any_site(&mut self) -> Ec2 {
        if self.rng.u8(..3) == 0 { self.partner.clone() } else { self.sandbox.ec2.clone() }
    }

    fn site_of(&self, instance: &Instance) -> &Ec2 {
        if self.partner.cloud().instances.contains_key(&instance.id) { &self.partner } else { &self.sandbox.ec2 }
    }

    fn any_zone(&mut self) -> String {
        ["us-west-2a", "us-west-2b"][self.rng.usize(..2)].into()
    }

    fn any_action_but_topology(&mut self) -> &'static str {
        self.rng.choice([CHANGES, OTHER_ACTIONS].concat()).unwrap()
    }

    fn deny_an_action(&mut self) {
        let action = self.any_action_but_topology();
        self.any_site().fail(action, DENIED);
    }

    fn join(&mut self) {
        let kind = [P5, "p6-b200.48xlarge", M5][self.rng.usize(..3)];
        let has_provider_id = self.rng.u8(..5) > 0;
        let ready = self.rng.bool();
        let lags = self.rng.bool();
        let zone = self.any_zone();
        if self.living.len() >= MAX_NODES {
            return;
        }
        let site = self.any_site();
        let instance = site.launch_with(kind, |instance| instance.zone = zone);
        if lags {
            self.lag(&instance);
        }
        if self.rng.u8(..4) == 0 {
            site.fail_for(self.rng.choice(CHANGES).unwrap(), &instance, DENIED);
        }
        let node = Node::of(&instance).labelled("foreign/first", "x").tainted("foreign/first");
        let node = if has_provider_id { node } else { node.with_provider_id("") };
        self.sandbox.register(if ready { node } else { node.not_ready() });
        self.places.insert(instance.dns.clone(), vec![instance.layers.clone()]);
        // Straight away, to race with the controller's first writes.
        self.meddle(&instance.dns);
        self.living.push(instance);
    }

    /// Another controller adds a label and a taint.
    fn meddle(&mut self, name: &str) {
        let key = format!("foreign/{}", self.rng.u32(..));
        wait::until("a write without a conflict", || {
            let Some(node) = self.sandbox.find(name) else { return true };
            self.sandbox
                .api
                .call("PUT", &format!("/api/v1/nodes/{name}"), &node.labelled(&key, "x").tainted(&key).0)
                .is_ok()
        });
    }

    fn set_ready(&self, name: &str, ready: bool) {
        let condition = ready_condition(if ready { "True" } else { "Unknown" });
        let patch = json!({ "status": { "conditions": [condition] } });
        let outcome = self.sandbox.api.call("PATCH", &format!("/api/v1/nodes/{name}/status"), &patch);
        // A dead Node may be gone already. One that is wrongly gone is for `check` to report.
        assert!(matches!(outcome, Ok(_) | Err((404, _))), "{outcome:?}");
    }

    fn stop_or_start(&mut self, instance: &Instance) {
        let switch = format!("nn-{}", self.rng.u32(..));
        let was_running = instance.state == "running";
        if was_running {
            self.ever_stopped.insert(instance.dns.clone());
            self.site_of(instance).edit(instance, |instance| instance.state = "stopped");
        } else {
            let layers: Vec<_> = instance.layers.iter().map(|_| &*switch).collect();
            self.site_of(instance).edit(instance, |instance| instance.restart_under(&layers));
            let place = self.site_of(instance).current(instance).layers;
            self.places.get_mut(&instance.dns).unwrap().push(place);
        }
        self.set_ready(&instance.dns, !was_running);
    }

    fn kill(&mut self, instance: &Instance) {
        self.living.retain(|other| other.id != instance.id);
        self.lagging.retain(|(_, other)| other.id != instance.id);
        self.died.insert(instance.dns.clone(), Instant::now());
        let visible = self.rng.bool();
        self.site_of(instance).edit(instance, |instance| (instance.state, instance.visible) = ("terminated", visible));
        self.set_ready(&instance.dns, false);
    }

    /// At most once for each instance: two lags with no answer between them are one long absence to any observer.
    fn lag(&mut self, instance: &Instance) {
        if !instance.tags.contains_key("lagged") {
            self.site_of(instance).edit(instance, |instance| {
                instance.visible = false;
                instance.tags.insert("lagged".into(), String::new());
            });
            self.lagging.push((Instant::now(), instance.clone()));
        }
    }

    fn end_lags(&mut self, older_than: Duration) {
        let ended: Vec<_> = self.lagging.extract_if(.., |(since, _)| since.elapsed() >= older_than).collect();
        for (_, instance) in ended {
            self.site_of(&instance).edit(&instance, |instance| instance.visible = true);
        }
    }

    fn calm_down(&mut self) {
        self.partner.heal();
        self.sandbox.ec2.heal();
        self.sandbox.ec2.cloud().outage = None;
        self.tend();
        self.end_lags(Duration::ZERO);
        let deadline = Instant::now() + Duration::from_secs(120);
        while let Some(difference) = self.unsettled() {
            self.check(&self.sandbox.history.read().versions.clone());
            assert!(Instant::now() < deadline, "no convergence: {difference}");
            self.tend();
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    fn unsettled(&self) -> Option<String> {
        let nodes: BTreeMap<_, _> =
            self.sandbox.api.list("/api/v1/nodes").into_iter().map(Node).map(|node| (node.name(), node)).collect();
        if let Some(node) = self.died.keys().find_map(|name| nodes.get(name)) {
            return Some(format!("a dead Node lingers: {}", node.0));
        }
        let mut routes = self.sandbox.ec2.cloud().tables["rtb-1"].routes.clone();
        for instance in self.living.iter().chain(&self.witness).map(|instance| self.site_of(instance).current(instance))
        {
            let Some(node) = nodes.get(&instance.dns) else { return Some(format!("{instance:?} has no Node")) };
            let route = node.pod_cidrs().first().and_then(|cidr| routes.remove(cidr));
            if !is_settled(&instance, self.site_of(&instance).is(&self.partner), node, route.as_deref()) {
                return Some(format!("{instance:?} has the route {route:?} and the Node {}", node.0));
            }
        }
        (!routes.is_empty()).then(|| format!("routes linger: {routes:?}"))
    }

    fn check(&self, versions: &[Version]) {
        let left_out = &self.sandbox.ec2.cloud().left_out | &self.partner.cloud().left_out;
        assert_eq!(self.sandbox.ec2.cloud().cut_routes, [], "live Nodes lost their routes");
        let mut previous: BTreeMap<String, &Node> = BTreeMap::new();
        let mut foreign: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let mut holders: BTreeMap<String, String> = BTreeMap::new();
        for Version { at, node, deleted } in versions {
            let name = node.name();
            // Every running GPU instance here has layers. EC2 says "nothing" for one only while it lags, and that
            // answer is definitive too: no client could tell it from the truth.
            let placed =
                self.places[&name].contains(&node.layers()) || (node.layers().is_empty() && left_out.contains(&name));
            assert!(!node.is_initialized() || placed, "{name} was schedulable without a definitive answer: {}", node.0);
            assert!(
                !deleted || self.died.get(&name).is_some_and(|died| died <= at),
                "{name} was deleted while it was alive"
            );

            if let Some(before) = previous.insert(name.clone(), node) {
                self.check_change(before, node);
            }

            let known = foreign.entry(name.clone()).or_default();
            known.extend(node.taints().into_iter().filter(|key| key.starts_with("foreign/")));
            let lost = known.iter().find(|key| !node.has_taint(key) || node.label(key).is_none());
            assert!(lost.is_none(), "{name} lost the foreign label or taint {lost:?}");

            for cidr in node.pod_cidrs() {
                let holder = holders.entry(cidr.clone()).or_insert_with(|| name.clone());
                assert_eq!(*holder, name, "{cidr} was given twice");
                if *deleted {
                    holders.remove(&cidr);
                }
            }
        }
    }

    fn check_change(&self, before: &Node, after: &Node) {
        let name = after.name();
        let has_always_run = !self.ever_stopped.contains(&name) && !self.died.contains_key(&name);
        let lost_network =
            before.condition(NETWORK).starts_with("False") && after.condition(NETWORK).starts_with("True");
        assert!(!(has_always_run && lost_network), "{name} lost its network: {}", after.0);

        let is_back = before.has_taint(SHUTDOWN) && !after.has_taint(SHUTDOWN);
        let has_first_layers = !after.layers().is_empty() && after.layers() == self.places[&name][0];
        assert!(!(is_back && has_first_layers), "{name} came back with its old layers: {}", after.0);
    }
}

fn is_settled(instance: &Instance, is_partners: bool, node: &Node, route: Option<&str>) -> bool {
    if node.pod_cidrs().is_empty() {
        return false;
    }
    if instance.state == "stopped" {
        return node.has_taint(SHUTDOWN);
    }
    let is_ready = node.condition("Ready").starts_with("True");
    let is_placed =
        node.is_initialized() && node.layers() == instance.layers && node.provider_id() == instance.provider_id();
    let is_routed = route == Some(&instance.interface_id(0))
        && !instance.checks_source_dest
        && node.condition(NETWORK).starts_with("False");
    let is_tagged = instance.tags.contains_key("team") && node.label("k8s.io/cloud-provider-aws").is_some();
    let is_held = (is_ready && node.has_taint(SHUTDOWN))
        || [BLOCKED, UNAVAILABLE].iter().any(|kind| !node.condition(kind).is_empty());
    let is_routed_as_it_should = if is_partners { route.is_none() } else { is_routed };
    is_placed && is_routed_as_it_should && is_tagged && !is_held
}

fn is_leader(replica: &Ccm) -> bool {
    replica.log().contains("leading")
}
