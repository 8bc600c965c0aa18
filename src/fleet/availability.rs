//! Whether a job could start on a Node if it were empty, and run there at full speed to its end.
//!
//! `topology`, `explain`, `at-risk` and `capacity` all ask [`Availability::obstacles`], so they cannot disagree.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    norm::Norm,
    taints::{self, Meaning, Toleration},
    usage::{Usage, Usages},
};
use crate::{
    model::{
        capacity::CapacityType,
        label::Label,
        node::{IMPAIRED, Node, Taint, UNINITIALIZED},
    },
    timing,
};

/// What the user has said about the job.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The keys of the taints that the job tolerates.
    pub tolerated: Vec<String>,
    pub start: Timestamp,
    /// How long the job runs, if the user has said so.
    pub length: Option<Duration>,
}

impl Needs {
    /// The needs of a job of which nothing is known but its start.
    pub fn starting(start: Timestamp) -> Self {
        Self { start, ..Self::default() }
    }

    /// When the job is taken to be over.
    pub fn end(&self) -> Timestamp {
        self.start.saturating_add(self.length.unwrap_or(timing::SHORTEST_JOB)).unwrap_or(Timestamp::MAX)
    }
}

/// Why no job should start on a Node. Where several apply they come in this order, with the gravest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Obstacle {
    #[strum(to_string = "being deleted")]
    Deleting,
    #[strum(to_string = "uninitialized")]
    Uninitialized,
    #[strum(to_string = "impaired")]
    Impaired,
    #[strum(to_string = "impaired when last checked")]
    FaultUnchecked,
    /// The text is the type of the condition by which EKS's node monitoring agent reports a fault.
    #[strum(to_string = "failing {0}")]
    AgentFault(&'static str),
    #[strum(to_string = "with a tainted device")]
    TaintedDevice,
    #[strum(to_string = "not Ready")]
    NotReady,
    #[strum(to_string = "without accelerators")]
    NoAccelerators,
    #[strum(to_string = "short of accelerators")]
    FewAccelerators,
    #[strum(to_string = "offering its accelerators in an unusual form")]
    UnusualOffer,
    #[strum(to_string = "short of EFA devices")]
    FewEfaDevices,
    #[strum(to_string = "cordoned")]
    Cordoned,
    #[strum(to_string = "tainted {0}")]
    Tainted(String),
    #[strum(to_string = "ending too soon")]
    EndsTooSoon,
    #[strum(to_string = "with no end date checked by node-health-controller")]
    EndUnknown,
}

impl serde::Serialize for Obstacle {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Obstacle {
    /// Whether the obstacle says that the hardware is faulty, which endangers a job that runs there already.
    pub fn is_a_fault(&self) -> bool {
        matches!(self, Self::Impaired | Self::FaultUnchecked | Self::AgentFault(_) | Self::TaintedDevice)
    }
}

/// Judges the Nodes of one fleet for one job.
pub struct Availability<'a> {
    pub needs: &'a Needs,
    usages: &'a Usages,
    /// What is usual for each instance type, by the type's label.
    norms: BTreeMap<&'a str, Norm>,
    no_usage: Usage,
    no_norm: Norm,
}

fn type_of(node: &Node) -> &str {
    node.label(Label::InstanceType).unwrap_or_default()
}

impl<'a> Availability<'a> {
    /// Prepares to judge Nodes. The `nodes` set what is usual for each instance type.
    pub fn new(nodes: &'a [Node], usages: &'a Usages, needs: &'a Needs) -> Self {
        let no_usage = Usage::default();
        let mut by_type: BTreeMap<&str, Vec<(&Node, &Usage)>> = BTreeMap::new();
        for node in nodes.iter().filter(|node| !node.is_uninitialized()) {
            by_type.entry(type_of(node)).or_default().push((node, usages.get(&node.name).unwrap_or(&no_usage)));
        }
        let norms = by_type.into_iter().map(|(instance_type, nodes)| (instance_type, Norm::of(&nodes))).collect();
        Self { needs, usages, norms, no_usage, no_norm: Norm::default() }
    }

    pub fn usage(&self, node: &Node) -> &Usage {
        self.usages.get(&node.name).unwrap_or(&self.no_usage)
    }

    fn norm(&self, node: &Node) -> &Norm {
        self.norms.get(type_of(node)).unwrap_or(&self.no_norm)
    }

    /// All that stands in the way on this Node. It is available if there is nothing.
    pub fn obstacles(&self, node: &Node) -> Vec<Obstacle> {
        let mut all = Vec::new();
        all.extend(node.deleting.then_some(Obstacle::Deleting));
        all.extend(node.is_uninitialized().then_some(Obstacle::Uninitialized));
        all.extend(fault_of_ec2(node));
        all.extend(node.agent_fault.map(Obstacle::AgentFault));
        all.extend(self.usage(node).has_a_tainted_device.then_some(Obstacle::TaintedDevice));
        all.extend((!node.ready).then_some(Obstacle::NotReady));
        all.extend(self.lack_of_accelerators(node));
        all.extend((node.devices.efa().unwrap_or(0) < self.norm(node).efa_devices).then_some(Obstacle::FewEfaDevices));
        all.extend(node.cordoned.then_some(Obstacle::Cordoned));
        let says_nothing_new = |key: &str| key == UNINITIALIZED || (key == IMPAIRED && fault_of_ec2(node).is_some());
        let untolerated =
            taints::repelling(node).filter(|taint| !says_nothing_new(&taint.key) && !self.tolerates(node, taint));
        all.extend(untolerated.map(|taint| Obstacle::Tainted(taint.key.to_string())));
        all.extend(self.lack_of_time(node));
        all
    }

    /// The tolerations that a job is taken to have for this Node.
    pub fn tolerations(&self, node: &Node) -> Vec<Toleration> {
        taints::repelling(node).filter(|taint| self.tolerates(node, taint)).map(Toleration::of).collect()
    }

    fn tolerates(&self, node: &Node, taint: &Taint) -> bool {
        match Meaning::of(taint) {
            Meaning::Passing => false,
            Meaning::Accelerator => true,
            Meaning::Trouble | Meaning::Custom => {
                self.needs.tolerated.iter().any(|key| **key == *taint.key)
                    || self.norm(node).pool_taints.contains(&Toleration::of(taint))
            }
        }
    }

    fn lack_of_accelerators(&self, node: &Node) -> Option<Obstacle> {
        let (offer, usual) = (self.usage(node).offer(node), &self.norm(node).accelerators);
        if offer.count() == 0 {
            let should_have_some = usual.count() > 0 || node.instance_type().is_some_and(has_accelerators);
            should_have_some.then_some(Obstacle::NoAccelerators)
        } else if usual.count() > 0 && (!offer.has_the_names_of(usual) || offer.is_divided_from(usual)) {
            Some(Obstacle::UnusualOffer)
        } else {
            (!offer.covers(usual)).then_some(Obstacle::FewAccelerators)
        }
    }

    /// Says why the Node may not last for the job, if it may not. A Node without a date is known to last only if health
    /// has looked at it. A Node in a Capacity Block has an end, whether or not that is known.
    fn lack_of_time(&self, node: &Node) -> Option<Obstacle> {
        let is_open_ended = |capacity_type: &str| capacity_type != <&str>::from(CapacityType::CapacityBlock);
        match node.available_until() {
            Some(date) => (date <= self.needs.end()).then_some(Obstacle::EndsTooSoon),
            None if self.needs.length.is_none() || node.label(Label::CapacityType).is_some_and(is_open_ended) => None,
            None => Some(Obstacle::EndUnknown),
        }
    }
}

fn fault_of_ec2(node: &Node) -> Option<Obstacle> {
    match (node.faults().next(), node.uncleared_faults().next()) {
        (Some(_), _) => Some(Obstacle::Impaired),
        (None, unchecked) => unchecked.map(|_| Obstacle::FaultUnchecked),
    }
}

/// Whether the instance type has accelerators, going by its series: the letters before the first digit.
fn has_accelerators(instance_type: &str) -> bool {
    let series = instance_type.split(|c: char| c.is_ascii_digit()).next();
    matches!(series, Some("p" | "g" | "gr" | "trn" | "inf" | "dl"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing;

    /// What stands in the way of the first of four Nodes, when `changed` of them have had the change.
    fn obstacles(changed: usize, change: impl Fn(&mut Value), needs: &Needs) -> String {
        let mut nodes = [(); 4].map(|()| testing::placed_node_json("n", "ml.p5.48xlarge", "az/nn-1"));
        for node in &mut nodes {
            node["status"]["allocatable"]["vpc.amazonaws.com/efa"] = json!("32");
        }
        nodes[..changed].iter_mut().for_each(change);
        let nodes = nodes.map(|node| testing::node(&node));
        crate::text::list(Availability::new(&nodes, &Usages::new(), needs).obstacles(&nodes[0]))
    }

    #[test]
    fn a_taint_counts_unless_it_is_an_accelerators_a_pools_or_tolerated() {
        for (key, effect, tainted, is_tolerated, counts) in [
            ("team", "NoSchedule", 2, false, true),
            ("team", "NoExecute", 1, false, true),
            ("team", "PreferNoSchedule", 1, false, false),
            ("team", "NoSchedule", 1, true, false),
            ("team", "NoSchedule", 3, false, false),
            ("nvidia.com/gpu", "NoSchedule", 1, false, false),
            ("node.kubernetes.io/not-ready", "NoSchedule", 1, false, false),
            ("node.kubernetes.io/disk-pressure", "NoSchedule", 4, false, true),
            ("karpenter.sh/disrupted", "NoSchedule", 4, true, true),
            ("aws-ccm.k8s.aws/maintenance", "NoSchedule", 4, false, true),
            ("node.cilium.io/agent-not-ready", "NoExecute", 4, true, true),
            ("ebs.csi.aws.com/agent-not-ready", "NoExecute", 4, false, true),
            ("cni.istio.io/not-ready", "NoSchedule", 4, false, true),
            ("readiness.k8s.io/network", "NoSchedule", 4, false, true),
        ] {
            let needs = Needs { tolerated: Vec::from_iter(is_tolerated.then(|| key.into())), ..Needs::default() };
            let taint = |node: &mut Value| node["spec"] = json!({ "taints": [{ "key": key, "effect": effect }] });
            let expected = if counts { format!("tainted {key}") } else { String::new() };
            assert_eq!(obstacles(tainted, taint, &needs), expected, "{key}:{effect} on {tainted}");
        }
    }

    #[test]
    fn a_node_needs_the_accelerators_that_are_usual_for_its_type_in_their_usual_form() {
        const UNUSUAL: &str = "offering its accelerators in an unusual form";
        for (name, count, changed, expected) in [
            ("nvidia.com/gpu", "7", 2, "short of accelerators"),
            ("nvidia.com/gpu", "9", 1, ""),
            ("nvidia.com/gpu", "32", 2, UNUSUAL),
            ("nvidia.com/gpu.shared", "8", 2, UNUSUAL),
            ("nvidia.com/mig-1g.10gb", "56", 2, UNUSUAL),
            ("nvidia.com/mig-1g.10gb", "56", 3, ""),
            ("nvidia.com/gpu", "0", 3, "without accelerators"),
            ("cpu", "1", 4, "without accelerators"),
        ] {
            let offer = |node: &mut Value| {
                node["status"]["allocatable"]["nvidia.com/gpu"] = json!("0");
                node["status"]["allocatable"][name] = json!(count);
            };
            assert_eq!(obstacles(changed, offer, &Needs::default()), expected, "{count} {name} on {changed}");
        }
    }

    #[test]
    fn a_node_needs_the_usual_efa_devices_unless_most_of_its_type_have_no_plugin_for_them() {
        for (count, changed, is_short) in
            [(Some("16"), 2, true), (Some("0"), 3, true), (None, 2, true), (None, 3, false)]
        {
            let offer = |node: &mut Value| {
                node["status"]["allocatable"] = json!({ "nvidia.com/gpu": "8" });
                count.inspect(|count| node["status"]["allocatable"]["vpc.amazonaws.com/efa"] = json!(count));
            };
            let expected = if is_short { "short of EFA devices" } else { "" };
            assert_eq!(obstacles(changed, offer, &Needs::default()), expected, "{count:?} on {changed}");
        }
    }

    #[test]
    fn a_fault_counts_also_in_doubt_and_from_the_eks_agent() {
        for (kind, status, expected) in [
            ("EC2SystemImpaired", "True", "impaired"),
            ("EC2SystemImpaired", "Unknown", "impaired when last checked"),
            ("AcceleratedHardwareReady", "False", "failing AcceleratedHardwareReady"),
            ("NetworkingReady", "False", "failing NetworkingReady"),
            ("NetworkingReady", "True", ""),
        ] {
            let report = |node: &mut Value| {
                node["status"]["conditions"].as_array_mut().unwrap().push(json!({ "type": kind, "status": status }));
            };
            assert_eq!(obstacles(4, report, &Needs::default()), expected, "{kind}={status}");
        }
    }

    #[test]
    fn a_node_must_last_an_hour_or_be_known_to_last_as_long_as_the_job() {
        const UNKNOWN: &str = "with no end date checked by node-health-controller";
        for (minutes_left, capacity_type, job_minutes, expected) in [
            (Some(59), None, None, "ending too soon"),
            (Some(61), None, None, ""),
            (Some(59), None, Some(30), ""),
            (Some(-1), None, Some(0), "ending too soon"),
            (None, None, None, ""),
            (None, None, Some(30), UNKNOWN),
            (None, Some("on-demand"), Some(30), ""),
            (None, Some("capacity-block"), Some(30), UNKNOWN),
        ] {
            let label = |node: &mut Value| {
                let labels = &mut node["metadata"]["labels"];
                minutes_left.inspect(|left| labels[&*Label::AvailableUntil.key()] = json!((left * 60).to_string()));
                capacity_type.inspect(|value| labels[&*Label::CapacityType.key()] = json!(value));
            };
            let needs = Needs { length: job_minutes.map(Duration::from_mins), ..Needs::default() };
            assert_eq!(obstacles(1, label, &needs), expected, "{minutes_left:?} {capacity_type:?} {job_minutes:?}");
        }
    }
}
