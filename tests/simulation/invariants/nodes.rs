//! The invariants of a write to a Node.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    sandbox::{
        memory_api::Change,
        node::{Node, SHUTDOWN},
    },
    world::{
        World,
        health::{AVAILABLE_UNTIL, FAULT_CONDITIONS, IMPAIRED, MAINTENANCE},
        machines::MachineId,
        sites::{ROUTE_TABLE, Site},
        tags,
    },
};

pub const OUT_OF_SIGHT: &str = "aws-ccm.k8s.aws/out-of-sight-since";
pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";
/// A write can rest on an answer that was true this long ago, since the faults can hold up newer answers and the
/// write itself.
const OLDEST_ANSWER: Duration = Duration::from_mins(12);

/// One change that the controller has made to a machine's Node.
struct Write<'a> {
    world: &'a World,
    machine: MachineId,
    before: &'a Node,
    after: &'a Node,
}

pub fn check_write(world: &mut World, change: &Change) {
    let [before, after] = [&change.before, &change.after].map(|node| node.as_deref().cloned().map(Node));
    let before = before.expect("the controller creates no Node");
    let machine = world.machine_of(&before);
    let outcome = match (machine, &after) {
        (None, after) => leaves_foreign_node_alone(&before, after.as_ref()),
        (Some(machine), Some(after))
            if after.0["metadata"]["deletionTimestamp"] == before.0["metadata"]["deletionTimestamp"] =>
        {
            Write { world, machine, before: &before, after }.check()
        }
        (Some(machine), _) => deletes_no_live_node(world, machine, &before),
    };
    if let Err(error) = outcome {
        world.fail(format!("{} {error}", before.name()));
    }
    let is_now_shut_down = !before.has_taint(SHUTDOWN) && after.is_some_and(|after| after.has_taint(SHUTDOWN));
    if let Some(machine) = machine.filter(|_| is_now_shut_down) {
        world.machines[machine].tainted_as_shut_down = Some(Instant::now());
    }
}

fn leaves_foreign_node_alone(before: &Node, after: Option<&Node>) -> Result<()> {
    ensure!(after.is_some_and(|after| after.0 == before.0), "belongs to another provider, and was changed");
    Ok(())
}

/// A machine in an account without a site looks just like one that is gone, once its kubelet is silent. Only the
/// record on its Node tells them apart.
fn deletes_no_live_node(world: &World, id: MachineId, node: &Node) -> Result<()> {
    let state = world.instance(id).state;
    let is_gone = matches!(state, "shutting-down" | "terminated");
    let is_silent = node.condition("Ready").starts_with("Unknown");
    let is_on_record = !node.0["metadata"]["annotations"][OUT_OF_SIGHT].is_null();
    let looks_gone = world.machines[id].site == Site::Unlisted && is_silent && !is_on_record;
    ensure!(is_gone || looks_gone, "was deleted while its instance was {state}");
    Ok(())
}

/// The parts of a Node that belong to others.
fn foreign_parts(node: &Node) -> Value {
    let is_foreign = |key: &str| key.starts_with("example.com/") || key.starts_with("kubernetes.io/") || key == "Ready";
    let labels = node.0["metadata"]["labels"].as_object().unwrap().iter().filter(|(key, _)| is_foreign(key));
    let entries = |list: &Value, key: &str| -> Vec<Value> {
        let list = list.as_array().into_iter().flatten();
        list.filter(|entry| is_foreign(entry[key].as_str().unwrap())).cloned().collect()
    };
    json!([
        Vec::from_iter(labels),
        entries(&node.0["spec"]["taints"], "key"),
        entries(&node.0["status"]["conditions"], "type"),
        node.0["metadata"]["finalizers"],
    ])
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < OLDEST_ANSWER)
}

impl Write<'_> {
    fn check(&self) -> Result<()> {
        ensure!(foreign_parts(self.before) == foreign_parts(self.after), "has lost what another owner wrote");
        self.names_its_own_instance()?;
        self.passes_the_gate_only_on_an_answer()?;
        self.comes_back_only_with_new_layers()?;
        self.keeps_true_layers()?;
        self.copies_only_true_tags()?;
        self.keeps_the_marks_of_a_sick_node()?;
        self.marks_no_healthy_node()?;
        self.keeps_to_the_taint_limit()?;
        self.gives_no_pod_cidr_twice()?;
        self.keeps_a_working_network()
    }

    fn removes_taint(&self, key: &str) -> bool {
        self.before.has_taint(key) && !self.after.has_taint(key)
    }

    fn adds_taint(&self, key: &str) -> bool {
        !self.before.has_taint(key) && self.after.has_taint(key)
    }

    /// Whether the Node's layers are true, or were since `time`. It may have none if EC2 has said so since then.
    fn has_layers_from_after(&self, time: Instant) -> bool {
        let machine = &self.world.machines[self.machine];
        let layers = self.after.layers();
        let denial_lasts_until = self.world.topology_denied.get(&machine.site).map(|at| *at + Duration::from_secs(320));
        let is_excused = machine.excused_from_layers.max(denial_lasts_until) >= Some(time);
        layers == self.world.instance(self.machine).layers
            || machine.former_places.iter().any(|(place, left)| *place == layers && *left > time)
            || (layers.is_empty() && is_excused)
    }

    fn names_its_own_instance(&self) -> Result<()> {
        let provider_id = self.after.provider_id();
        let is_right = provider_id.is_empty() || provider_id == self.world.instance(self.machine).provider_id();
        ensure!(is_right, "has got the providerID {provider_id} of another machine");
        Ok(())
    }

    fn passes_the_gate_only_on_an_answer(&self) -> Result<()> {
        let is_released = !self.before.is_initialized() && self.after.is_initialized();
        let launched = self.world.machines[self.machine].launched;
        ensure!(!is_released || self.has_layers_from_after(launched), "was released without an answer from EC2");
        Ok(())
    }

    fn comes_back_only_with_new_layers(&self) -> Result<()> {
        let is_back = self.removes_taint(SHUTDOWN) && self.after.is_initialized();
        let tainted = self.world.machines[self.machine].tainted_as_shut_down.filter(|_| is_back);
        ensure!(
            tainted.is_none_or(|time| self.has_layers_from_after(time)),
            "is back from a stop without its new layers"
        );
        Ok(())
    }

    fn keeps_true_layers(&self) -> Result<()> {
        let instance = self.world.instance(self.machine);
        let were_true = self.before.layers() == instance.layers && instance.state == "running";
        let is_changed = self.after.layers() != self.before.layers() && !self.removes_taint(SHUTDOWN);
        ensure!(!(were_true && is_changed), "has lost its true layers");
        Ok(())
    }

    /// A Node is released with the labels for its tags, and those change only to what the tags have lately asked for.
    fn copies_only_true_tags(&self) -> Result<()> {
        let is_released = !self.before.is_initialized() && self.after.is_initialized();
        let labels = tags::labels_of(self.after);
        let former = self.world.machines[self.machine].former_tags.iter();
        let mut recent = former.filter(|(_, changed)| is_released || is_recent(Some(*changed)));
        let are_true = labels == self.world.labels_for(&self.world.instance(self.machine).tags)
            || recent.any(|(tags, _)| labels == self.world.labels_for(tags));
        ensure!(
            are_true || (!is_released && labels == tags::labels_of(self.before)),
            "has got {labels:?} from its tags"
        );
        Ok(())
    }

    fn keeps_the_marks_of_a_sick_node(&self) -> Result<()> {
        let health = &self.world.machines[self.machine].health;
        if let Some(check) = health.failing_check.filter(|_| !is_recent(health.recovered)) {
            let [had_condition, has_condition] =
                [self.before, self.after].map(|node| !node.condition(FAULT_CONDITIONS[check]).is_empty());
            ensure!(!self.removes_taint(IMPAIRED), "is sick, and has lost its taint");
            ensure!(has_condition || !had_condition, "is sick, and has lost its condition");
        }
        let loses_date = self.before.label(AVAILABLE_UNTIL).is_some() && self.after.label(AVAILABLE_UNTIL).is_none();
        let date_stands = self.world.available_until(self.machine).is_some() && !is_recent(health.event_cancelled);
        let is_running = self.world.instance(self.machine).state == "running";
        ensure!(!(loses_date && date_stands && is_running), "is going to end, and has lost its date");
        Ok(())
    }

    fn marks_no_healthy_node(&self) -> Result<()> {
        let health = &self.world.machines[self.machine].health;
        let is_healthy = health.failing_check.is_none() && !is_recent(health.recovered);
        ensure!(!(is_healthy && self.adds_taint(IMPAIRED)), "is healthy, and was tainted as impaired");
        Ok(())
    }

    /// A Node whose instance has lately been down, or out of sight, may have been taken to hold no place.
    fn keeps_to_the_taint_limit(&self) -> Result<()> {
        let world = self.world;
        let takes_a_place = self.adds_taint(IMPAIRED) && !self.before.has_taint(MAINTENANCE);
        if !takes_a_place || world.has_second_install || is_recent(world.wrong_account_answered) {
            return Ok(());
        }
        let holds_a_place = |id: &MachineId| {
            let machine = &world.machines[*id];
            let was_down = machine.is_changing || is_recent(machine.network_disturbed);
            let is_steady = !was_down && !machine.has_lagged_within(OLDEST_ANSWER);
            let is_tainted = world
                .node_is(*id, |node| node.has_taint(IMPAIRED) && node.0["metadata"]["deletionTimestamp"].is_null());
            is_steady && is_tainted && world.instance(*id).state == "running"
        };
        let tainted = (0..world.machines.len()).filter(holds_a_place).count();
        ensure!(tainted <= world.taint_limit, "is one of {tainted} tainted Nodes");
        Ok(())
    }

    fn gives_no_pod_cidr_twice(&self) -> Result<()> {
        let cidrs = self.after.pod_cidrs();
        if cidrs != self.before.pod_cidrs() {
            let holders = self.world.nodes().filter(|node| node.pod_cidrs() == cidrs).count();
            ensure!(holders == 1, "has got {cidrs:?}, which another Node has");
        }
        Ok(())
    }

    /// `NetworkUnavailable=True` stops all scheduling, so a route that is merely on its way is no cause for it.
    fn keeps_a_working_network(&self) -> Result<()> {
        let [before, after] = [self.before, self.after].map(|node| node.condition(NETWORK_UNAVAILABLE));
        let was_disturbed = self.world.machines[self.machine].network_disturbed.is_some();
        if before.starts_with("True") || !after.starts_with("True") || was_disturbed {
            return Ok(());
        }
        ensure!(!before.starts_with("False"), "has its route, and was marked as without a network");
        let own_interface = self.world.instance(self.machine).interface_id(0);
        let routes = &self.world.sites.home().cloud().tables[ROUTE_TABLE].routes;
        let is_in_the_way = |cidr: &String| routes.get(cidr).is_some_and(|target| *target != own_interface);
        let has_cause = self.after.pod_cidrs().iter().any(is_in_the_way) || is_recent(self.world.route_trouble);
        ensure!(has_cause, "was marked as without a network, although nothing had failed");
        Ok(())
    }
}
