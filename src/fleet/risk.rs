//! Which workloads run on Nodes that are sick or end soon. These types are also the shape of `at-risk -o json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    availability::{Availability, Needs, Obstacle},
    diagnosis::names,
    usage::Usages,
};
use crate::model::{
    ids::{InstanceId, NodeName},
    node::Node,
    pod::{Pod, Workload},
    problem::{CAPACITY_BLOCK_ENDING, ConditionType},
};

/// A Node that is impaired, or that EC2 takes away before a deadline.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeAtRisk {
    pub name: NodeName,
    pub instance_id: Option<InstanceId>,
    /// The types of the conditions that report the Node's faults, and then `DeviceTainted`, `MaintenancePlanned` or
    /// `CapacityBlockEnding`.
    pub causes: Vec<String>,
    /// True if EC2 or EKS's agent reports a fault now. A fault that is `Unknown` is no ground for replacing a Node.
    pub impaired: bool,
    /// When EC2 may take the Node away, even if that is after the deadline.
    pub available_until: Option<Timestamp>,
    #[serde(skip)]
    pub has_an_unchecked_fault: bool,
    /// When the Node's trouble begins: its date, or the earliest time there is if it has a fault.
    #[serde(skip)]
    troubled_from: Timestamp,
}

/// A workload with at least one pod on a Node at risk.
#[derive(Debug, Serialize)]
pub struct WorkloadAtRisk {
    #[serde(flatten)]
    pub workload: Workload,
    /// How many of the workload's pods are on Nodes at risk.
    pub pods: usize,
    pub nodes: Vec<NodeAtRisk>,
}

/// All that is at risk. Each list has the soonest first.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Risks {
    pub workloads: Vec<WorkloadAtRisk>,
    /// The Nodes at risk that run only DaemonSet and static pods, and so can be repaired now.
    pub idle_nodes: Vec<NodeAtRisk>,
}

impl NodeAtRisk {
    /// The Node's risk. It is `None` for a Node that is well, and lasts beyond the end of the job that `availability`
    /// judges for.
    fn of(node: &Node, availability: &Availability<'_>) -> Option<Self> {
        let (obstacles, deadline) = (availability.obstacles(node), availability.needs.end());
        let mut causes = Vec::new();
        for obstacle in &obstacles {
            match obstacle {
                Obstacle::Impaired | Obstacle::FaultUnchecked => causes.extend(node.uncleared_fault_types()),
                Obstacle::AgentFault(condition) => causes.push((*condition).into()),
                Obstacle::TaintedDevice => causes.push("DeviceTainted".into()),
                _ => {}
            }
        }
        let end = node.available_until().filter(|_| obstacles.contains(&Obstacle::EndsTooSoon));
        let troubled_from = if causes.is_empty() { end? } else { Timestamp::MIN };
        if end.is_some() {
            let block_ends = node.dates.termination.is_some_and(|start| start <= deadline);
            let is_maintained = !block_ends || node.dates.maintenance.is_some_and(|start| start <= deadline);
            causes.extend(is_maintained.then(|| ConditionType::MaintenancePlanned.to_string()));
            causes.extend(block_ends.then(|| CAPACITY_BLOCK_ENDING.into()));
        }
        Some(Self {
            name: node.name.clone(),
            instance_id: names::instance_of(node).cloned(),
            causes,
            impaired: obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Impaired | Obstacle::AgentFault(_))),
            has_an_unchecked_fault: obstacles.contains(&Obstacle::FaultUnchecked),
            available_until: node.available_until(),
            troubled_from,
        })
    }
}

/// Works out the [`Risks`] from one pod after another, so that a cluster's pods are never held together.
pub struct Survey {
    nodes: BTreeMap<NodeName, NodeAtRisk>,
    /// The Node of each pod of a workload, if that Node is at risk.
    placements: BTreeMap<Workload, Vec<NodeName>>,
}

impl Survey {
    /// Finds the Nodes that are at risk `within` that time. The `usages` need only have what DRA offers.
    pub fn new(nodes: &[Node], usages: &Usages, now: Timestamp, within: Duration) -> Self {
        let needs = Needs { length: Some(within), ..Needs::starting(now) };
        let availability = Availability::new(nodes, usages, &needs);
        let at_risk = nodes.iter().filter_map(|node| NodeAtRisk::of(node, &availability));
        Self { nodes: at_risk.map(|node| (node.name.clone(), node)).collect(), placements: BTreeMap::new() }
    }

    pub fn nodes_at_risk(&self) -> Vec<NodeName> {
        self.nodes.keys().cloned().collect()
    }

    pub fn add(&mut self, pod: &Pod) {
        if let Some(node) = pod.node().filter(|&node| self.nodes.contains_key(node) && !pod.is_per_node()) {
            self.placements.entry(pod.workload()).or_default().push(node.clone());
        }
    }

    pub fn finish(self) -> Risks {
        let soonest_first = |names: BTreeSet<&NodeName>| {
            let mut nodes: Vec<NodeAtRisk> =
                names.into_iter().filter_map(|name| self.nodes.get(name)).cloned().collect();
            nodes.sort_by_key(|node| node.troubled_from);
            nodes
        };
        let mut workloads = Vec::new();
        for (workload, placements) in &self.placements {
            let nodes = soonest_first(placements.iter().collect());
            workloads.push(WorkloadAtRisk { workload: workload.clone(), pods: placements.len(), nodes });
        }
        workloads.sort_by_key(|workload| workload.nodes.first().map(|node| node.troubled_from));
        let busy: BTreeSet<&NodeName> = self.placements.values().flatten().collect();
        Risks { workloads, idle_nodes: soonest_first(self.nodes.keys().filter(|name| !busy.contains(name)).collect()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{capacity::Dates, label::Label},
        testing,
    };

    fn hour(number: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_hours(number)
    }

    /// A Node whose system check has this `status`, and whose dates are at these hours.
    fn node(name: &str, status: &str, maintenance: Option<u64>, termination: Option<u64>) -> Node {
        let conditions = json!([{ "type": "EC2SystemImpaired", "status": status }]);
        let mut node = testing::node(&json!({ "metadata": { "name": name }, "status": { "conditions": conditions } }));
        node.dates = Dates { maintenance: maintenance.map(hour), termination: termination.map(hour) };
        let until = node.dates.earlier().map(|date| date.as_second().to_string());
        node.labels = until.iter().map(|until| (Label::AvailableUntil, until.as_str())).collect();
        node
    }

    fn survey_of(nodes: &[Node]) -> Survey {
        Survey::new(nodes, &Usages::new(), hour(0), Duration::from_hours(24))
    }

    #[test]
    fn only_what_comes_before_the_deadline_is_a_cause() {
        for (node, expected) in [
            (node("n", "False", None, Some(25)), None),
            (node("n", "True", Some(25), None), Some(("EC2SystemImpaired", true))),
            (
                Node { agent_fault: Some("NetworkingReady"), ..node("n", "False", None, None) },
                Some(("NetworkingReady", true)),
            ),
            (node("n", "Unknown", None, None), Some(("EC2SystemImpaired", false))),
            (node("n", "False", Some(24), Some(25)), Some(("MaintenancePlanned", false))),
            (node("n", "False", Some(25), Some(0)), Some(("CapacityBlockEnding", false))),
            (
                node("n", "True", Some(1), Some(2)),
                Some(("EC2SystemImpaired MaintenancePlanned CapacityBlockEnding", true)),
            ),
        ] {
            let found = survey_of(&[node]).finish().idle_nodes.pop().map(|node| (node.causes.join(" "), node.impaired));
            assert_eq!(found, expected.map(|(causes, impaired)| (causes.to_owned(), impaired)));
        }
    }

    #[test]
    fn workloads_come_soonest_first_and_a_node_with_only_its_own_pods_is_idle() {
        let nodes = [
            node("ending", "False", None, Some(5)),
            node("idle", "True", None, None),
            node("sick", "True", None, None),
            node("well", "False", None, None),
        ];
        let mut survey = survey_of(&nodes);
        for (node, kind, name) in [
            ("ending", "Job", "eval"),
            ("ending", "Job", "llm"),
            ("sick", "Job", "llm"),
            ("sick", "Job", "llm"),
            ("well", "Job", "llm"),
            ("well", "Job", "safe"),
            ("idle", "DaemonSet", "agent"),
            ("idle", "Node", "idle"),
        ] {
            survey.add(&testing::pod(node, kind, name));
        }
        let Risks { workloads, idle_nodes } = survey.finish();
        let names = |nodes: &[NodeAtRisk]| crate::text::list(nodes.iter().map(|node| &node.name));
        let summary = |at: &WorkloadAtRisk| format!("{} has {} on {}", at.workload.name, at.pods, names(&at.nodes));
        assert_eq!(
            Vec::from_iter(workloads.iter().map(summary)),
            ["llm has 3 on sick, ending", "eval has 1 on ending"]
        );
        assert_eq!(names(&idle_nodes), "idle");
    }
}
