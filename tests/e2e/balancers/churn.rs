//! From a seed: Services are edited and deleted and Nodes come and go, while calls fail and the controller is killed.
//!
//! The simulator checks after every write that each port which was not edited still carries traffic. At the end
//! nothing may be left.

use std::time::{Duration, Instant};

use super::*;
use crate::{chaos, sandbox::ec2::LOST};

const ACTIONS: [&str; 22] = [
    INSTANCES,
    "DescribeSecurityGroups",
    "CreateSecurityGroup",
    "DeleteSecurityGroup",
    "AuthorizeSecurityGroupIngress",
    "RevokeSecurityGroupIngress",
    "DescribeLoadBalancers",
    "CreateLoadBalancer",
    "DeleteLoadBalancer",
    "CreateLoadBalancerListeners",
    "ApplySecurityGroupsToLoadBalancer",
    "RegisterInstancesWithLoadBalancer",
    "DescribeListeners",
    "CreateListener",
    "ModifyListener",
    "DeleteListener",
    "DescribeTargetGroups",
    "CreateTargetGroup",
    "ModifyTargetGroup",
    "DeleteTargetGroup",
    "RegisterTargets",
    "DeregisterTargets",
];
/// Each lets the simulator's client in.
const RANGES: [&str; 3] = [ANYWHERE, "192.0.2.0/24", "192.0.0.0/16"];
const NODE_GROUPS: [&str; 2] = [NODE_GROUP, "sg-more-nodes"];
const GIVEN_GROUPS: [&str; 2] = ["sg-given-1", "sg-given-2"];
/// Port 80 is never edited. These are.
const OTHER_PORTS: [i32; 2] = [443, 8080];
const MAX_SERVICES: usize = 5;

#[test]
fn no_unchanged_port_is_cut_and_nothing_leaks() {
    for seed in chaos::seeds() {
        let cluster = Cluster::new();
        cluster.ec2.add_group(NODE_GROUPS[1], cluster_tags(), []);
        for id in GIVEN_GROUPS {
            cluster.ec2.add_group(id, [].into(), [Rule::all_from(ANYWHERE)]);
        }
        let before = cluster.aws();
        let mut run = Run::new(&cluster, seed);
        // Twice, so that the second storm hits load balancers that carry traffic.
        for _ in 0..2 {
            for _ in 0..chaos::steps() {
                run.step();
            }
            run.calm_down();
        }
        cluster.remove(&Vec::from_iter(&run.services));
        assert_eq!(cluster.aws(), before, "seed {seed}");
        println!("seed {seed}: {} Services, {} writes checked", run.created, cluster.aws_writes().len());
    }
}

struct Run<'a> {
    cluster: &'a Cluster,
    rng: fastrand::Rng,
    config: String,
    ccm: Option<Ccm>,
    services: Vec<Service>,
    created: usize,
    nodes: Vec<Instance>,
}

impl<'a> Run<'a> {
    fn new(cluster: &'a Cluster, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let config = if rng.bool() { "NLBSecurityGroupMode = Managed" } else { "" }.to_owned();
        cluster.ec2.cloud().elb.lag = Duration::from_millis(rng.u64(..1900));
        cluster.ec2.cloud().elb.has_fixed_health_checks = rng.bool();
        cluster.ec2.cloud().elb.rules_per_group = 200;
        cluster.ec2.cloud().latency = Duration::from_millis(20);
        let ccm = Some(cluster.run_with(&config));
        Self { cluster, rng, config, ccm, services: Vec::new(), created: 0, nodes: cluster.nodes.to_vec() }
    }

    fn step(&mut self) {
        match (self.rng.u8(..100), self.rng.choice(self.services.clone())) {
            (0..15, _) | (_, None) => self.create(),
            (15..35, Some(service)) => self.edit_settings(&service),
            (35..48, Some(service)) => self.edit_port(&service),
            (48..53, Some(service)) => {
                self.cluster.begin_deleting(&service);
                self.services.retain(|other| other.name != service.name);
            }
            (53..70, _) => self.replace_a_node(),
            (70..95, _) => {
                let fault = self.pick(&[elb::THROTTLED, "InternalError", elb::DENIED, LOST, LOST]);
                self.cluster.ec2.fail_next(self.pick(&ACTIONS), fault, self.rng.usize(1..4));
            }
            (95.., _) => self.restart(),
        }
        std::thread::sleep(Duration::from_millis(self.rng.u64(20..400)));
        assert!(self.ccm.as_mut().unwrap().exit_status().is_none(), "the controller exited");
        assert_eq!(self.cluster.ec2.cloud().elb.outages.first(), None);
        for service in &self.services {
            if self.cluster.ec2.cloud().reached(&service.balancer, 80).is_ok() {
                self.cluster.watch(service, 80);
            }
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn restart(&mut self) {
        self.ccm = None;
        self.ccm = Some(self.cluster.run_with(&self.config));
    }

    fn create(&mut self) {
        let kind = self.pick(&["nlb", "nlb", ""]);
        if self.services.len() < MAX_SERVICES {
            self.created += 1;
            let annotations = [("type", kind), ("ssl-ports", "443")];
            self.services.push(self.cluster.create(&format!("web-{}", self.created), &annotations, ports(&[80, 443])));
        }
    }

    /// None of these may close any port.
    fn edit_settings(&mut self, service: &Service) {
        let cluster = self.cluster;
        let is_classic = cluster.get(service).unwrap()["metadata"]["annotations"][format!("{PREFIX}type")] == "";
        match self.rng.u8(..6) {
            0 => cluster.edit(service, json!({ "spec": { "loadBalancerSourceRanges": [self.pick(&RANGES)] } })),
            1 => {
                cluster.edit(service, json!({ "spec": { "externalTrafficPolicy": self.pick(&["Local", "Cluster"]) } }))
            }
            2 => cluster.annotate(service, &[("healthcheck-interval", self.pick(&["10", "20", "often"]))]),
            3 => cluster.annotate(service, &[("additional-resource-tags", self.pick(&["team=ml", "team=web"]))]),
            _ if is_classic => {
                cluster.annotate(service, &[("security-groups", self.pick(&["", GIVEN_GROUPS[0], GIVEN_GROUPS[1]]))]);
            }
            _ => cluster.annotate(service, &[("healthcheck-port", self.pick(&["10256", "traffic-port"]))]),
        }
    }

    /// Adds or removes a port, or gives it another nodePort or certificate.
    fn edit_port(&mut self, service: &Service) {
        let port = self.pick(&OTHER_PORTS);
        self.cluster.unwatch(service, port);
        if port == 443 && self.rng.bool() {
            return self.cluster.annotate(service, &[("ssl-cert", self.pick(&["", CERTIFICATE]))]);
        }
        let mut all = self.ports_of(service);
        all.retain(|other| other["port"] != port);
        if self.rng.bool() {
            all.push(json!({ "name": format!("p{port}-{}", self.rng.u16(..)), "port": port }));
        }
        self.cluster.edit(service, json!({ "spec": { "ports": all } }));
    }

    fn ports_of(&self, service: &Service) -> Vec<Value> {
        self.cluster.get(service).unwrap()["spec"]["ports"].as_array().unwrap().clone()
    }

    /// The instance of a deleted Node runs on, so only the controller can leave a load balancer without targets.
    fn replace_a_node(&mut self) {
        let group = self.pick(&NODE_GROUPS);
        let new = self.cluster.ec2.launch_with(M5, |instance| instance.groups = [group.into()].into());
        self.cluster.register(Node::of(&new));
        self.nodes.push(new);
        let keep = self.rng.usize(1..4);
        while self.nodes.len() > keep {
            self.cluster.delete(&self.nodes.remove(0).dns);
        }
    }

    /// Waits until all is as the Services ask. From then on all their ports are watched.
    fn calm_down(&mut self) {
        let cluster = self.cluster;
        cluster.heal();
        for service in &self.services {
            cluster.annotate(service, &[("healthcheck-interval", "15"), ("edit", &self.rng.u32(..).to_string())]);
        }
        let deadline = Instant::now() + Duration::from_secs(180);
        while let Some(difference) = self.services.iter().find_map(|service| self.unsettled(service)) {
            assert!(Instant::now() < deadline, "no convergence: {difference}");
            std::thread::sleep(Duration::from_millis(100));
        }
        wait::within(180, "deleted Services to go", || {
            cluster.api.list(SERVICES).iter().all(|service| service["metadata"]["deletionTimestamp"].is_null())
        });
        for service in &self.services {
            for port in self.ports_of(service) {
                cluster.watch(service, port["port"].as_i64().unwrap().try_into().unwrap());
            }
        }
    }

    fn unsettled(&self, service: &Service) -> Option<String> {
        let stored = self.cluster.get(service).unwrap();
        let annotations = &stored["metadata"]["annotations"];
        let has_tls = annotations[format!("{PREFIX}ssl-cert")] == CERTIFICATE;
        let number = |value: &Value| i32::try_from(value.as_i64().unwrap()).unwrap();
        let wanted: BTreeSet<_> = (self.ports_of(service).iter())
            .map(|port| (number(&port["port"]), number(&port["nodePort"]), has_tls && port["port"] == 443))
            .collect();
        let nodes = Ok(self.nodes.iter().map(|node| node.id.clone()).collect());
        let listeners = self.listeners(service);
        let reached: Vec<_> =
            wanted.iter().map(|(port, ..)| self.cluster.ec2.cloud().reached(&service.balancer, *port)).collect();
        let is_settled = self.cluster.hostname(service).is_some()
            && listeners == wanted
            && reached.iter().all(|targets| *targets == nodes)
            && annotations["aws-ccm.k8s.aws/to-clean-up"].is_null();
        (!is_settled).then(|| format!("{listeners:?} reach {reached:?}, for the Nodes {nodes:?} and {stored}"))
    }

    /// Each as its port, its nodePort and whether it has a certificate.
    fn listeners(&self, service: &Service) -> BTreeSet<(i32, i32, bool)> {
        let aws = self.cluster.aws();
        let mut found = BTreeSet::new();
        for (&port, listener) in aws.classics.get(&service.balancer).iter().flat_map(|classic| &classic.listeners) {
            found.insert((port, listener.node_port, listener.certificate.is_some()));
        }
        for (&port, listener) in aws.networks.get(&service.balancer).iter().flat_map(|network| &network.listeners) {
            found.insert((port, aws.target_groups[&listener.target_group].port, listener.certificate.is_some()));
        }
        found
    }
}
