//! `service-lb-controller`. A test names the ports that must stay open, and the simulator checks them after each write.

mod adoption;
mod cleanup;
mod edits;
mod requests;
mod rules;
mod targets;

use std::{collections::BTreeSet, ops::Deref};

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        ec2::{
            cluster_tags,
            elb::{self, CERTIFICATE, Resources, classic::Classic, network::Network, target_groups::TargetGroup},
            vpc::{NODE_GROUP, Rule},
        },
    },
};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";
const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const CONTROLLERS: &str = "--controllers=service";
const SHORT_LAG: &str = "--load-balancer-listing-lag=2s";
const FAILED: &str = "Warning SyncLoadBalancerFailed";
const IGNORED: &str = "Warning LoadBalancerSettingIgnored";
const ANYWHERE: &str = "0.0.0.0/0";
const NLB: (&str, &str) = ("type", "nlb");
const SET_CERTIFICATE: &str = "SetLoadBalancerListenerSSLCertificate";

/// Keys without their prefix, and values.
type Annotations<'a> = &'a [(&'a str, &'a str)];

/// A sandbox with a VPC and two Nodes, and with an IAM policy that allows only what the Go CCM's does.
struct Cluster {
    sandbox: Sandbox,
    nodes: [Instance; 2],
}

#[derive(Clone, Debug)]
struct Service {
    name: String,
    /// The name of its load balancer.
    balancer: String,
}

impl Deref for Cluster {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn prefixed(annotations: Annotations<'_>) -> Value {
    Value::Object(annotations.iter().map(|(key, value)| (format!("{PREFIX}{key}"), json!(value))).collect())
}

fn ports(numbers: &[i32]) -> Value {
    let ports: Value = numbers.iter().map(|port| json!({ "name": format!("p{port}"), "port": port })).collect();
    json!({ "ports": ports })
}

impl Cluster {
    fn new() -> Self {
        let sandbox = Sandbox::default();
        sandbox.ec2.lay_out_vpc();
        let cluster = Self { nodes: [sandbox.join(M5), sandbox.join(M5)], sandbox };
        cluster.heal();
        cluster
    }

    /// Ends all faults but those of the IAM policy.
    fn heal(&self) {
        self.ec2.heal();
        self.ec2.fail("DescribeTags", elb::DENIED);
        self.ec2.fail(SET_CERTIFICATE, elb::DENIED);
    }

    fn run(&self) -> Ccm {
        self.run_with("")
    }

    /// With these further lines in `[Global]`.
    fn run_with(&self, config: &str) -> Ccm {
        self.start(&[CONTROLLERS, SHORT_LAG, &self.config(config)])
    }

    /// On port 80, unless `spec` has others.
    fn create(&self, name: &str, annotations: Annotations<'_>, mut spec: Value) -> Service {
        spec["type"] = json!("LoadBalancer");
        if spec["ports"].is_null() {
            spec["ports"] = ports(&[80])["ports"].take();
        }
        let service = json!({ "metadata": { "name": name, "annotations": prefixed(annotations) }, "spec": spec });
        let uid = self.api.must("POST", SERVICES, &service)["metadata"]["uid"].as_str().unwrap().replace('-', "");
        Service { name: name.into(), balancer: format!("a{uid:.31}") }
    }

    /// Creates a Service and waits until it is served. From then on its port 80 must stay open.
    #[track_caller]
    fn serve(&self, name: &str, annotations: Annotations<'_>, spec: Value) -> Service {
        let service = self.create(name, annotations, spec);
        self.await_service(&service);
        service
    }

    #[track_caller]
    fn await_service(&self, service: &Service) {
        wait::until("a hostname", || self.hostname(service).is_some());
        self.ec2.cloud().reached(&service.balancer, 80).unwrap();
        self.watch(service, 80);
    }

    fn watch(&self, service: &Service, port: i32) {
        self.ec2.cloud().elb.watched.insert((service.balancer.clone(), port));
    }

    fn unwatch(&self, service: &Service, port: i32) {
        self.ec2.cloud().elb.watched.remove(&(service.balancer.clone(), port));
    }

    fn get(&self, service: &Service) -> Option<Value> {
        self.api.get(&format!("{SERVICES}/{}", service.name))
    }

    fn hostname(&self, service: &Service) -> Option<String> {
        self.get(service)?["status"]["loadBalancer"]["ingress"][0]["hostname"].as_str().map(Into::into)
    }

    fn node_port(&self, service: &Service, index: usize) -> i32 {
        self.get(service).unwrap()["spec"]["ports"][index]["nodePort"].as_i64().unwrap().try_into().unwrap()
    }

    fn edit(&self, service: &Service, patch: Value) {
        self.api.must("PATCH", &format!("{SERVICES}/{}", service.name), &patch);
    }

    fn annotate(&self, service: &Service, annotations: Annotations<'_>) {
        self.edit(service, json!({ "metadata": { "annotations": prefixed(annotations) } }));
    }

    fn begin_deleting(&self, service: &Service) {
        self.ec2.cloud().elb.watched.retain(|(balancer, _)| *balancer != service.balancer);
        self.api.must("DELETE", &format!("{SERVICES}/{}", service.name), &Value::Null);
    }

    #[track_caller]
    fn remove(&self, services: &[&Service]) {
        for service in services {
            self.begin_deleting(service);
        }
        wait::until("the finalizers to go", || services.iter().all(|service| self.get(service).is_none()));
    }

    fn aws(&self) -> Resources {
        self.ec2.cloud().elb.now.clone()
    }

    fn classic(&self, service: &Service) -> Classic {
        self.aws().classics[&service.balancer].clone()
    }

    fn network(&self, service: &Service) -> Network {
        self.aws().networks[&service.balancer].clone()
    }

    fn target_group(&self, service: &Service, port: i32) -> TargetGroup {
        let aws = self.aws();
        aws.target_groups[&aws.networks[&service.balancer].listeners[&port].target_group].clone()
    }

    /// Waits until port 80 leads to just these.
    #[track_caller]
    fn await_targets(&self, service: &Service, instances: &[&Instance]) {
        let wanted: BTreeSet<_> = instances.iter().map(|instance| instance.id.clone()).collect();
        wait::until(&format!("{} to reach {wanted:?}", service.name), || {
            self.ec2.cloud().reached(&service.balancer, 80).as_ref() == Ok(&wanted)
        });
    }

    /// How many syncs of the Service have succeeded.
    fn syncs(&self, service: &Service) -> usize {
        self.events(&service.name).iter().filter(|event| event.starts_with("Normal EnsuredLoadBalancer")).count()
    }

    /// The actions of the writes to AWS so far.
    fn aws_writes(&self) -> Vec<String> {
        self.ec2.cloud().calls.iter().filter(|call| call.is_write()).map(|call| call.action.clone()).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.ec2.cloud().elb.outages, [""; 0]);
        }
    }
}

#[test]
fn the_simulator_notices_a_port_that_is_cut() {
    let cluster = Cluster::new();
    let _ccm = cluster.run();
    let web = cluster.serve("web", &[NLB], json!({}));
    cluster.edit(&web, json!({ "spec": { "loadBalancerSourceRanges": ["198.51.100.0/24"] } }));
    wait::until("an outage", || !cluster.ec2.cloud().elb.outages.is_empty());
    cluster.unwatch(&web, 80);
    let outages = std::mem::take(&mut cluster.ec2.cloud().elb.outages);
    assert_has(&outages[0], &["RevokeSecurityGroupIngress", "no running target lets it in"]);
}
