//! The machines: instances that are launched, stopped, moved and terminated.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    World,
    faults::{Call, Fault},
    health::HealthRecord,
    kubelet::Kubelet,
    sites::Site,
};
use crate::sandbox::{
    ec2::{INSTANCES, Instance, Tags},
    node::Node,
};

pub const P5: &str = "p5.48xlarge";
pub const M5: &str = "m5.large";
/// The longest that EC2 answers without an instance that exists. It is within the grace period of five minutes.
pub const MAX_LISTING_LAG: Duration = Duration::from_mins(3);
/// A Node's first label and taint, which belong to another controller.
pub const FOREIGN_KEY: &str = "example.com/first";

/// The position of a machine in the world's list.
pub type MachineId = usize;

/// An instance with its kubelet, and what the invariants need to know of its past.
pub struct Machine {
    pub site: Site,
    pub instance_id: String,
    /// The Node as its kubelet registers it.
    pub registration: Node,
    pub kubelet: Kubelet,
    pub launched: Instant,
    /// True for a machine that no random step touches, so that each site has a witness and each Service a target.
    pub is_anchor: bool,
    /// True while it is on its way from one state to another.
    pub is_changing: bool,
    /// The layers that it has had, each with the time at which it left them.
    pub former_places: Vec<(Vec<String>, Instant)>,
    /// The tags that it has had, each set with the time at which it was changed.
    pub former_tags: Vec<(Tags, Instant)>,
    /// When it last lost its routes through no fault of the controller, as by a stop.
    pub network_disturbed: Option<Instant>,
    /// When EC2 last gave an answer that lets it through the gate without layers.
    pub excused_from_layers: Option<Instant>,
    /// When its Node last got the shutdown taint.
    pub tainted_as_shut_down: Option<Instant>,
    pub health: HealthRecord,
    /// For how much longer EC2 answers without it. Time in which EC2 gives no answer does not count.
    lag_left: Option<Duration>,
    /// When it last lagged. Two lags with no answer between them would be one long absence to any observer.
    lagged: Option<Instant>,
}

impl Machine {
    pub fn name(&self) -> String {
        self.registration.name()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.lag_left.is_none() && self.kubelet.is_at_rest()
    }

    pub fn has_lagged_within(&self, time: Duration) -> bool {
        self.lagged.is_some_and(|lagged| lagged.elapsed() < time)
    }
}

impl World {
    /// Launches an instance, whose kubelet soon registers a Node.
    pub fn launch(&mut self, site: Site, kind: &str) -> MachineId {
        self.launch_with(site, kind, |_| {}, |node| node)
    }

    pub fn launch_anchor(&mut self, site: Site) -> MachineId {
        let anchor = self.launch(site, M5);
        self.machines[anchor].is_anchor = true;
        anchor
    }

    pub fn launch_with(
        &mut self,
        site: Site,
        kind: &str,
        change_instance: impl FnOnce(&mut Instance),
        change_node: impl FnOnce(Node) -> Node,
    ) -> MachineId {
        let instance = self.sites.ec2(site).launch_with(kind, |instance| {
            instance.add_ipv6();
            change_instance(instance);
        });
        self.trace.step(format_args!("{} is launched in {site:?} as {}, a {kind}", instance.dns, instance.id));
        self.machines.push(Machine {
            site,
            instance_id: instance.id.clone(),
            registration: change_node(Node::of(&instance).labelled(FOREIGN_KEY, "x").tainted(FOREIGN_KEY)),
            kubelet: Kubelet::start(),
            launched: Instant::now(),
            is_anchor: false,
            is_changing: false,
            former_places: Vec::new(),
            former_tags: Vec::new(),
            network_disturbed: None,
            excused_from_layers: None,
            tainted_as_shut_down: None,
            health: HealthRecord::default(),
            lag_left: None,
            lagged: None,
        });
        self.machines.len() - 1
    }

    /// The machine's instance as it is now.
    pub fn instance(&self, id: MachineId) -> Instance {
        let machine = &self.machines[id];
        self.sites.ec2(machine.site).cloud().instances[&machine.instance_id].clone()
    }

    /// Changes the machine's instance, and says so in the trace.
    pub fn change_instance(&mut self, id: MachineId, what: &str, change: impl FnOnce(&mut Instance)) {
        let machine = &self.machines[id];
        self.trace.step(format_args!("{} {what}", machine.name()));
        change(self.sites.ec2(machine.site).cloud().instances.get_mut(&machine.instance_id).unwrap());
    }

    /// The machine's Node, unless it has not been registered or is gone.
    pub fn find_node(&self, id: MachineId) -> Option<Node> {
        let machine = &self.machines[id];
        let node = self.api.get("nodes", "", &machine.name())?;
        (machine.kubelet.node_uid.as_deref() == node["metadata"]["uid"].as_str()).then(|| Node(Value::clone(node)))
    }

    /// Whether the machine has a Node, and it is as `reached` wants it.
    pub fn node_is(&self, id: MachineId, reached: impl FnOnce(&Node) -> bool) -> bool {
        self.find_node(id).is_some_and(|node| reached(&node))
    }

    pub fn machine_of(&self, node: &Node) -> Option<MachineId> {
        let uid = node.0["metadata"]["uid"].as_str();
        self.machines.iter().position(|machine| machine.kubelet.node_uid.as_deref() == uid)
    }

    pub fn machine_with_instance(&self, instance_id: &str) -> Option<MachineId> {
        self.machines.iter().position(|machine| machine.instance_id == instance_id)
    }

    pub fn stop(&mut self, id: MachineId) {
        self.power_off(id, "stopping", "stopped");
        self.leave_host(id);
    }

    /// Starts a stopped instance on another host.
    pub fn start(&mut self, id: MachineId) {
        self.machines[id].is_changing = true;
        self.change_instance(id, "is pending", |instance| {
            (instance.state, instance.launches) = ("pending", instance.launches + 1)
        });
        self.later(5..40, move |world| {
            world.take_new_host(id);
            world.change_instance(id, "runs again", |instance| instance.state = "running");
            world.initialize_checks(id);
            world.later(5..60, move |world| {
                world.machines[id].is_changing = false;
                world.machines[id].network_disturbed = Some(Instant::now());
                world.boot_kubelet(id);
            });
        });
    }

    /// EC2 moves a running instance to another host, and its Node shows nothing of that.
    pub fn migrate(&mut self, id: MachineId) {
        self.leave_host(id);
        self.take_new_host(id);
    }

    /// Terminates the instance. With `vanishes`, EC2 forgets it at once, so that no call sees it as terminated.
    pub fn terminate(&mut self, id: MachineId, vanishes: bool) {
        self.power_off(id, "shutting-down", "terminated");
        self.machines[id].lag_left = None;
        self.change_instance(id, if vanishes { "vanishes" } else { "ends" }, |instance| instance.visible = !vanishes);
    }

    /// EC2 leaves the instance out of its answers for this long.
    pub fn lag(&mut self, id: MachineId, length: Duration) {
        self.count(Fault::ListingLag);
        self.machines[id].lag_left = Some(length);
        self.machines[id].lagged = Some(Instant::now());
        self.change_instance(id, "drops out of EC2's answers", |instance| instance.visible = false);
    }

    /// Somebody other than the controller patches the machine's Node, if there is one.
    pub fn patch_node(&mut self, id: MachineId, subresource: &str, patch: Value) {
        let Some(node) = self.find_node(id) else { return };
        self.trace.step(format_args!("somebody patches {}: {patch}", node.name()));
        self.kubectl("PATCH", &format!("/api/v1/nodes/{}{subresource}", node.name()), patch).unwrap();
    }

    /// Another controller adds a label, a taint and a condition of its own.
    pub fn add_foreign_marks(&mut self, id: MachineId) {
        let Some(node) = self.find_node(id) else { return };
        let key = format!("example.com/{}", self.api.version());
        let taints = node.tainted(&key).0["spec"]["taints"].take();
        self.patch_node(id, "", json!({ "metadata": { "labels": { &key: "x" } }, "spec": { "taints": taints } }));
        let condition = json!({ "type": "example.com/Checked", "status": "True", "reason": key });
        self.patch_node(id, "/status", json!({ "status": { "conditions": [condition] } }));
    }

    /// A person deletes the Node. Its kubelet does not register it again.
    pub fn delete_node(&mut self, id: MachineId) {
        let Some(node) = self.find_node(id) else { return };
        self.trace.step(format_args!("somebody deletes {}", node.name()));
        self.kubectl("DELETE", &format!("/api/v1/nodes/{}", node.name()), Value::Null).unwrap();
    }

    pub(super) fn let_listings_catch_up(&mut self, elapsed: Duration) {
        for id in 0..self.machines.len() {
            let Some(left) = self.machines[id].lag_left else { continue };
            let call = Call { site: Some(self.machines[id].site), action: INSTANCES, replica: "" };
            let gives_no_answer = self.spells.iter().any(|spell| {
                let is_an_error = [Fault::AwsThrottling, Fault::AwsError, Fault::AwsCutReply].contains(&spell.fault);
                is_an_error && spell.share >= 1.0 && spell.covers(call)
            });
            self.machines[id].lagged = Some(Instant::now());
            self.machines[id].lag_left = if gives_no_answer { Some(left) } else { left.checked_sub(elapsed) };
            if self.machines[id].lag_left.is_none() {
                self.change_instance(id, "is listed again", |instance| instance.visible = true);
            }
        }
    }

    fn power_off(&mut self, id: MachineId, passing_state: &'static str, final_state: &'static str) {
        let machine = &mut self.machines[id];
        machine.is_changing = true;
        machine.network_disturbed = Some(Instant::now());
        self.silence_kubelet(id);
        self.change_instance(id, &format!("is {passing_state}"), |instance| instance.state = passing_state);
        self.later(5..90, move |world| {
            world.machines[id].is_changing = false;
            world.change_instance(id, &format!("is {final_state}"), |instance| instance.state = final_state);
        });
    }

    fn leave_host(&mut self, id: MachineId) {
        let layers = self.instance(id).layers;
        self.machines[id].former_places.push((layers, Instant::now()));
    }

    fn take_new_host(&mut self, id: MachineId) {
        let switch = format!("nn-{:08x}", self.rng.u32(..));
        self.change_instance(id, &format!("is now under {switch}"), |instance| {
            if let Some(last) = instance.layers.last_mut() {
                *last = switch;
            }
        });
    }
}
