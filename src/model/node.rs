//! The slim Node: only what some decision depends on.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::{
    allowlist::Allowlist,
    capacity::Dates,
    devices::Devices,
    health::Check,
    ids::{CommonText, InstanceId, NodeName, Region, Uid},
    label::{Label, Labels},
    lookup::Query,
    overwrite::{Overwrites, Part},
    problem::{Condition, ConditionType, Status},
    provider_id::{InvalidProviderId, ProviderId},
    scope::Ignored,
    search::Search,
    tag_labels::{RECORD_ANNOTATION, TagLabels},
    time::{self, Now},
};
use crate::timing;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The label that keeps a Node out of all load balancers, with any value but a boolean false.
pub const BALANCER_EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const IMPAIRED: &str = "aws-ccm.k8s.aws/impaired";
pub const MAINTENANCE: &str = "aws-ccm.k8s.aws/maintenance";
pub const NODE_IP_ANNOTATION: &str = "alpha.kubernetes.io/provided-node-ip";
pub const SLINKY_ANNOTATION: &str = "topology.slinky.slurm.net/spec";
/// Names the instance type that the Node's layers date from, until they have been checked for its new one.
pub const RESIZED_ANNOTATION: &str = "aws-ccm.k8s.aws/resized-from";
/// Says since when the Node is known to be a machine that no site can see. Such a Node is never deleted for absence.
pub const OUT_OF_SIGHT_ANNOTATION: &str = "aws-ccm.k8s.aws/out-of-sight-since";
/// Marks a Node that awaits its pod CIDRs when an allocator starts. It is removed when the Node gets them.
pub const ALLOCATOR_ANNOTATION: &str = "aws-ccm.k8s.aws/allocator";

/// One version of a Node, and what this process has seen happen to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: Uid,
    pub version: u64,
    pub created: Timestamp,
    pub deleting: bool,
    /// Why this process has asked for the Node's deletion, unless it has not or that was refused.
    pub deleted_because: Option<CommonText>,
    pub ignored: Option<Ignored>,
    pub region: Option<Region>,
    pub provider: Option<Result<ProviderId, InvalidProviderId>>,
    pub node_ip: Option<CommonText>,
    pub labels: Labels,
    pub tag_labels: TagLabels,
    /// Every label of the Node. It is `None` unless the [`Scope`](super::scope::Scope) keeps them.
    pub all_labels: Option<Arc<BTreeMap<String, String>>>,
    /// Whether the Node's [`BALANCER_EXCLUSION_LABEL`] keeps it out of all load balancers.
    pub is_excluded_from_balancers: bool,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub pod_cidrs: Vec<IpNet>,
    pub ready: bool,
    /// When the Node turned Ready. It is `None` for a Node that is not Ready.
    pub ready_since: Option<Timestamp>,
    /// When the kubelet last reported, Ready or not. It is `None` once the Ready condition has turned `Unknown`.
    pub heartbeat: Option<Timestamp>,
    /// Whether the Node has the [`RESIZED_ANNOTATION`].
    pub resized: bool,
    /// Whether the Node has the [`OUT_OF_SIGHT_ANNOTATION`].
    pub is_out_of_sight: bool,
    /// Whether the Node has the [`ALLOCATOR_ANNOTATION`].
    pub names_an_allocator: bool,
    pub dates: Dates,
    pub addresses: Vec<Address>,
    pub conditions: Vec<Condition>,
    /// The type of a condition by which EKS's node monitoring agent reports a fault of the Node's accelerators or
    /// network.
    pub agent_fault: Option<&'static str>,
    /// The allocatable devices.
    pub devices: Devices,
    pub slinky_spec: Option<CommonText>,
    pub timeline: Timeline,
    pub overwrites: Overwrites,
}

/// What this process has seen happen to a Node. It says how fresh an answer from EC2 must be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeline {
    pub first_seen: Instant,
    /// When the Ready condition last changed between `True`, `False` and `Unknown`.
    pub readiness_changed: Instant,
    /// The last time that the Node turned Ready, lost a topology label or came out of maintenance: earlier answers may
    /// describe another host.
    pub unsettled: Instant,
    /// When the uninitialized taint last came or went. `None` if we have never seen it.
    pub taint_changed: Option<Instant>,
    /// When we last saw the kubelet's heartbeat move on.
    pub heartbeat_moved: Option<Instant>,
    /// When we saw the Node leave `--node-selector`, unless it has come back since.
    pub deselected: Option<Instant>,
}

/// One Node, and no later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: Uid,
}

/// A taint, as the API server has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: CommonText,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<CommonText>,
    pub effect: CommonText,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<CommonText>,
}

/// One entry of a Node's `status.addresses`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: AddressType,
    pub address: CommonText,
}

/// The kinds of address that a Node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AddressType {
    InternalIP,
    ExternalIP,
    InternalDNS,
    ExternalDNS,
    Hostname,
    #[default]
    #[serde(other)]
    Other,
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    pub fn is_ours(&self) -> bool {
        self.ignored.is_none()
    }

    pub fn may_be_in(&self, region: &Region) -> bool {
        self.region.as_ref().is_none_or(|own| own == region)
    }

    /// Whether there is a machine behind the Node, whatever EC2 says.
    pub fn kubelet_reports(&self, now: Timestamp) -> bool {
        self.ready || self.heartbeat.is_some_and(|heartbeat| time::between(heartbeat, now) < timing::HEARTBEAT_LIMIT)
    }

    pub fn label(&self, label: Label) -> Option<&str> {
        self.labels.get(label)
    }

    /// The instance type as EC2 names it. HyperPod's label has `ml.` before that.
    pub fn instance_type(&self) -> Option<&str> {
        Some(self.label(Label::InstanceType)?.trim_start_matches("ml."))
    }

    /// The ID of the Node's zone, since a name means another zone in each account. The name is only a fallback.
    pub fn zone(&self) -> &str {
        self.label(Label::ZoneId).or(self.label(Label::Zone)).unwrap_or("unknown-zone")
    }

    /// The value of one of the annotations that we change in place.
    pub fn annotation(&self, key: &str) -> Option<String> {
        match key {
            RECORD_ANNOTATION => Some(self.tag_labels.recorded.to_string()).filter(|record| !record.is_empty()),
            SLINKY_ANNOTATION => self.slinky_spec.as_deref().map(String::from),
            Dates::MAINTENANCE_ANNOTATION => self.dates.maintenance.map(|date| date.to_string()),
            Dates::TERMINATION_ANNOTATION => self.dates.termination.map(|date| date.to_string()),
            _ => None,
        }
    }

    /// The layers from the top, as far as they run without a gap.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        (1..=u8::MAX).map_while(|number| self.label(Label::Layer(number)))
    }

    /// The Node's zone, and then its layers.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.zone()).chain(self.layers())
    }

    pub fn has_layers(&self) -> bool {
        self.layers().next().is_some()
    }

    /// Whether the Node has no layers although its instance type label is on the allowlist.
    pub fn lacks_layers(&self, allowlist: &Allowlist) -> bool {
        !self.has_layers() && self.instance_type().is_some_and(|instance_type| allowlist.covers(instance_type))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(UNINITIALIZED)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the Node has a condition that says the same as `wanted`, whatever its time.
    pub fn has_condition(&self, wanted: &Condition) -> bool {
        self.condition(wanted.kind).is_some_and(|present| {
            (present.status, &present.reason, &present.message) == (wanted.status, &wanted.reason, &wanted.message)
        })
    }

    /// The checks that the Node's conditions say are failing.
    pub fn faults(&self) -> impl Iterator<Item = Check> {
        Check::iter().filter(|check| self.condition(check.condition()).is_some_and(Condition::holds))
    }

    /// The faults that EC2 has not yet called over: those that hold, and those that nobody can check for now.
    pub fn uncleared_faults(&self) -> impl Iterator<Item = (Check, &Condition)> {
        let faults = Check::iter().filter_map(|check| Some((check, self.condition(check.condition())?)));
        faults.filter(|(_, condition)| condition.status != Status::False)
    }

    /// The condition types of the Node's uncleared faults, in alphabetical order.
    pub fn uncleared_fault_types(&self) -> Vec<String> {
        let mut types: Vec<String> = self.uncleared_faults().map(|(_, condition)| condition.kind.to_string()).collect();
        types.sort_unstable();
        types
    }

    /// When EC2 may take the Node away.
    pub fn available_until(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.label(Label::AvailableUntil)?.parse().ok()?).ok()
    }

    /// The instance that the providerID names.
    pub fn instance_id(&self) -> Option<&InstanceId> {
        match &self.provider {
            Some(Ok(ProviderId::Ec2 { instance, .. })) => Some(instance),
            _ => None,
        }
    }

    pub fn first_node_ip(&self) -> Option<IpAddr> {
        self.node_ip.as_deref()?.split(',').next()?.trim().parse().ok()
    }

    /// How to find this Node's instance, or `None` if it must not be looked up.
    pub fn query(&self) -> Option<Query> {
        if !self.is_ours() {
            return None;
        }
        match &self.provider {
            Some(Ok(ProviderId::Ec2 { instance, zone })) => return Some(Query::Id(instance.clone(), zone.clone())),
            Some(_) => return None,
            None => {}
        }
        // With resource-based naming the host name is the ID. `i-am-a-node` is just a name.
        let is_hex = |id: &InstanceId| id.len() >= 10 && id.bytes().skip(2).all(|byte| byte.is_ascii_hexdigit());
        Some(match self.name.split('.').next().and_then(InstanceId::parse).filter(is_hex) {
            Some(id) => Query::Id(id, None),
            None => Query::Search(Search { name: self.name.clone(), ip: self.first_node_ip() }),
        })
    }

    /// The Node's age, erring on the short side: creation times are rounded down to the second.
    pub fn age(&self, now: Now) -> Duration {
        let on_record = time::between(self.created, now.wall).saturating_sub(Duration::from_secs(1));
        on_record.max(now.since(self.timeline.first_seen))
    }

    /// How recent an answer from EC2 must be to change this part of the Node.
    pub fn answers_count_from(&self, part: Part) -> Instant {
        self.overwrites.of(part).unwrap_or(self.timeline.first_seen)
    }

    /// Carries over the timeline of `previous`, an earlier version of the same Node. The changes to `written` are our
    /// own, and any other change is another writer's.
    pub fn succeeding(mut self, previous: &Self, written: &[Part]) -> Self {
        let now = self.timeline.first_seen;
        let before = previous.timeline;
        let lost_label = previous.labels.keys().any(|label| label.is_topology() && self.label(label).is_none());
        let had_maintenance = previous.dates.maintenance.is_some() && self.dates.maintenance.is_none();
        let may_have_moved = lost_label || had_maintenance || (self.ready && !previous.ready);
        let readiness = |node: &Self| (node.ready, node.ready || node.heartbeat.is_some());
        self.timeline = Timeline {
            first_seen: before.first_seen,
            readiness_changed: if readiness(&self) == readiness(previous) { before.readiness_changed } else { now },
            unsettled: if may_have_moved { now } else { before.unsettled },
            taint_changed: if self.is_uninitialized() == previous.is_uninitialized() {
                before.taint_changed
            } else {
                Some(now)
            },
            heartbeat_moved: if self.heartbeat > previous.heartbeat { Some(now) } else { before.heartbeat_moved },
            deselected: match self.ignored {
                Some(Ignored::NotSelected) if previous.is_ours() => Some(now),
                Some(Ignored::NotSelected) => before.deselected,
                _ => None,
            },
        };
        self.deleted_because.clone_from(&previous.deleted_because);
        self.overwrites = previous.overwrites.clone();
        for part in Part::iter().filter(|part| !written.contains(part)) {
            if part.differs(previous, &self) {
                self.overwrites.note(part, now);
            }
        }
        self
    }
}
