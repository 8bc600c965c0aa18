//! What the Nodes, their routes and their instances' tags should be in the end.

use super::{AFTER_A_BACKOFF, AFTER_A_ROUTINE_CHECK, Differences, PROMPTLY};
use crate::{
    invariants::nodes::{NETWORK_UNAVAILABLE, OUT_OF_SIGHT},
    sandbox::{
        ec2::{Instance, health::CHECKS},
        node::{BLOCKED, Node, SHUTDOWN},
    },
    world::{
        World,
        health::{AVAILABLE_UNTIL, FAULT_CONDITIONS, IMPAIRED, MAINTENANCE, MAINTENANCE_PLANNED},
        machines::MachineId,
        sites::{FOREIGN_ROUTES, ROUTE_TABLE, Site},
        tags,
    },
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// One machine that has a Node.
struct Subject<'a> {
    world: &'a World,
    id: MachineId,
    instance: Instance,
    node: Node,
    name: String,
}

pub fn compare(world: &World, differences: &mut Differences) {
    for id in 0..world.machines.len() {
        let Some(node) = world.find_node(id) else { continue };
        if node.0["metadata"]["deletionTimestamp"].is_null() {
            Subject { world, id, instance: world.instance(id), name: node.name(), node }.compare(differences);
        }
    }
    let mut routes = world.sites.home().cloud().tables[ROUTE_TABLE].routes.clone();
    let cidrs: Vec<String> = world.nodes().flat_map(|node| node.pod_cidrs()).collect();
    routes.retain(|cidr, _| !cidrs.contains(cidr) && !FOREIGN_ROUTES.contains(&&**cidr));
    differences.expect(
        routes.is_empty(),
        AFTER_A_BACKOFF,
        &format!("the routes {routes:?}"),
        "be gone with their Nodes",
    );
}

impl Subject<'_> {
    fn compare(&self, differences: &mut Differences) {
        let Self { node, name, .. } = self;
        let machine = &self.world.machines[self.id];
        differences.expect(!node.pod_cidrs().is_empty(), PROMPTLY, name, "have a pod CIDR");
        if machine.site == Site::Unlisted {
            let is_on_record = !node.0["metadata"]["annotations"][OUT_OF_SIGHT].is_null();
            let expectation = "be on record as out of sight, or be gone if it is silent";
            return differences.expect(is_on_record, AFTER_A_ROUTINE_CHECK, name, expectation);
        }
        match self.instance.state {
            "terminated" => {
                let is_seen_to_be = self.instance.visible && !node.provider_id().is_empty();
                let is_kept_on_record = !is_seen_to_be && !node.0["metadata"]["annotations"][OUT_OF_SIGHT].is_null();
                let may_last = if is_seen_to_be { PROMPTLY } else { AFTER_A_BACKOFF };
                let is_in_doubt =
                    node.provider_id().is_empty() && node.condition(BLOCKED).starts_with("True InstanceAmbiguous");
                differences.expect(is_kept_on_record || is_in_doubt, may_last, name, "be gone");
            }
            "stopped" => {
                differences.expect(node.has_taint(SHUTDOWN), PROMPTLY, name, "have the shutdown taint");
                let is_as_asked = node.has_taint(OUT_OF_SERVICE) == self.world.taints_out_of_service;
                differences.expect(is_as_asked, PROMPTLY, name, "be out of service only with that flag");
                let is_called_sick = FAULT_CONDITIONS.iter().any(|kind| node.condition(kind).starts_with("True"));
                differences.expect(!is_called_sick, AFTER_A_ROUTINE_CHECK, name, "have no fault that is True");
                self.compare_route(differences);
                self.compare_tags(differences);
            }
            _ => {
                self.compare_identity(differences);
                self.compare_route(differences);
                self.compare_tags(differences);
                self.compare_faults(differences);
                self.compare_dates(differences);
            }
        }
    }

    fn compare_identity(&self, differences: &mut Differences) {
        let Self { node, name, instance, .. } = self;
        let mut expect = |holds, may_last, expectation| differences.expect(holds, may_last, name, expectation);
        expect(node.is_initialized(), PROMPTLY, "be initialized");
        expect(node.provider_id() == instance.provider_id(), PROMPTLY, "have its providerID");
        expect(node.addresses().contains(&format!("InternalIP={}", instance.ip())), PROMPTLY, "have its address");
        expect(node.condition(BLOCKED).is_empty(), PROMPTLY, "not be called blocked");
        if self.world.machines[self.id].kubelet.is_running {
            expect(!node.has_taint(SHUTDOWN), PROMPTLY, "not have the shutdown taint");
            expect(!node.has_taint(OUT_OF_SERVICE), PROMPTLY, "not be out of service");
            expect(node.condition("TopologyUnavailable").is_empty(), AFTER_A_ROUTINE_CHECK, "not lack its topology");
        }
        expect(node.layers() == instance.layers, AFTER_A_ROUTINE_CHECK, "have its layers");
        let has_sites = self.world.processes.iter().any(|process| process.install.more_config.contains("[Site"));
        let vpc = Some(&*instance.vpc).filter(|_| has_sites && !instance.layers.is_empty());
        expect(
            node.label("aws-ccm.k8s.aws/vpc-id") == vpc,
            AFTER_A_ROUTINE_CHECK,
            "name its VPC only with several sites",
        );
        expect(node.label("topology.k8s.aws/zone-id").is_some(), AFTER_A_ROUTINE_CHECK, "have its zone's ID");
        expect(
            node.0["metadata"]["annotations"][OUT_OF_SIGHT].is_null(),
            AFTER_A_BACKOFF,
            "not be called out of sight",
        );
    }

    fn compare_route(&self, differences: &mut Differences) {
        let Self { node, name, instance, world, .. } = self;
        let cidr = node.pod_cidrs().pop().unwrap_or_default();
        let target = world.sites.home().cloud().tables[ROUTE_TABLE].routes.get(&cidr).cloned();
        let mut expect = |holds, expectation| differences.expect(holds, AFTER_A_BACKOFF, name, expectation);
        let is_at_home = world.machines[self.id].site == Site::Home;
        if is_at_home && instance.state == "running" {
            expect(target == Some(instance.interface_id(0)), "have its route");
            expect(!instance.checks_source_dest, "have no source/destination check");
            expect(node.condition(NETWORK_UNAVAILABLE).starts_with("False"), "be said to have a network");
        } else if is_at_home {
            let is_another_instances = target.is_some_and(|target| target != instance.interface_id(0));
            expect(!is_another_instances || node.provider_id().is_empty(), "have no route to another instance");
        } else if instance.state == "running" {
            // A route through a running instance may be somebody's gateway to that site.
            let leads_to = |id: &MachineId| target == Some(world.instance(*id).interface_id(0));
            let gateway = (0..world.machines.len()).find(leads_to).map(|id| world.instance(id));
            expect(gateway.is_none_or(|gateway| gateway.state == "running"), "have no dead route in the home site");
        }
    }

    fn compare_tags(&self, differences: &mut Differences) {
        let is_tagged =
            self.instance.tags.contains_key("team") && self.node.label("k8s.io/cloud-provider-aws").is_some();
        let can_be_tagged = self.node.is_initialized() && !self.node.provider_id().is_empty();
        differences.expect(is_tagged || !can_be_tagged, AFTER_A_BACKOFF, &self.name, "have its instance tagged");
        let follows_its_tags = tags::labels_of(&self.node) == self.world.labels_for(&self.instance.tags);
        differences.expect(
            follows_its_tags || !can_be_tagged,
            AFTER_A_BACKOFF,
            &self.name,
            "have the labels for its tags",
        );
    }

    fn compare_faults(&self, differences: &mut Differences) {
        let Self { node, name, instance, world, .. } = self;
        let failing = world.machines[self.id].health.failing_check;
        let mut expect = |holds, expectation: &str| differences.expect(holds, AFTER_A_BACKOFF, name, expectation);
        for (check, kind) in FAULT_CONDITIONS.iter().enumerate() {
            if failing == Some(check) {
                expect(node.condition(kind).starts_with("True"), &format!("have {kind}"));
                let since = instance.checks[CHECKS[check]].since;
                expect(node.condition_since(kind) == Some(since), &format!("have {kind} since {since}"));
            } else {
                expect(node.condition(kind).is_empty(), &format!("not have {kind}"));
            }
        }
        match failing {
            Some(_) => expect(node.has_taint(IMPAIRED) || places_taken(world) >= world.taint_limit, "be tainted"),
            None => expect(!node.has_taint(IMPAIRED), "not be tainted as impaired"),
        }
    }

    fn compare_dates(&self, differences: &mut Differences) {
        let Self { node, name, instance, world, .. } = self;
        let mut expect = |holds, expectation| differences.expect(holds, AFTER_A_BACKOFF, name, expectation);
        let date = world.available_until(self.id).map(|date| date.as_second().to_string());
        expect(node.label(AVAILABLE_UNTIL) == date.as_deref(), "have its date, and no other");
        let planned = node.condition(MAINTENANCE_PLANNED);
        match instance.events.iter().map(|event| event.start).min() {
            Some(start) => expect(planned.contains(&start.to_string()), "show when its first event starts"),
            None => expect(planned.is_empty(), "show no event"),
        }
        expect(date.is_some() || !node.has_taint(MAINTENANCE), "not be tainted for maintenance");
        expect(node.label("aws-ccm.k8s.aws/capacity-type").is_some(), "say how it was bought");
    }
}

/// How many Nodes of running instances are tainted as impaired.
fn places_taken(world: &World) -> usize {
    let holds_a_place =
        |id: &MachineId| world.instance(*id).state == "running" && world.node_is(*id, |node| node.has_taint(IMPAIRED));
    (0..world.machines.len()).filter(holds_a_place).count()
}
