//! What other writers have changed on a Node, among the values that we write too.
//!
//! Two installs each hold an answer from EC2, and one of the answers is out of date. If each wrote its own, they would
//! undo each other for ever. So an answer counts only if it is newer than another writer's change to the same [`Part`].
//!
//! Say that we were told at 12:00 that a Node is under the switch `a`, and another install writes `b` at 12:05. We ask
//! EC2 again, and write only if that new answer differs from `b`.

use strum::IntoEnumIterator;
use tokio::time::Instant;

use super::{
    capacity::Dates,
    label::Label,
    node::{IMPAIRED, MAINTENANCE, Node, OUT_OF_SERVICE, OUT_OF_SIGHT_ANNOTATION, SHUTDOWN, SLINKY_ANNOTATION, Taint},
    problem::{Condition, ConditionType},
    tag_labels::RECORD_ANNOTATION,
    write::Write,
};

/// A group of values on a Node that follow from the same answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Part {
    /// The addresses, the labels for the instance's type, zone and region, and the labels from its tags.
    Identity,
    /// The labels that say where the instance is in EC2's network.
    Topology,
    /// The taints of a stopped instance's Node, and the record of one that is out of sight.
    Power,
    /// The conditions, dates, labels and taints that say whether the instance is sick or ending.
    Health,
    /// The conditions that say why a Node is blocked, or lacks layers.
    Report,
    /// The condition `NetworkUnavailable`.
    Network,
    /// The label that says that the instance has its tags.
    Tags,
}

/// When another writer last changed each [`Part`] of one Node. For most Nodes it is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overwrites(Vec<(Part, Instant)>);

impl Overwrites {
    pub fn of(&self, part: Part) -> Option<Instant> {
        self.0.iter().find(|&&(changed, _)| changed == part).map(|&(_, at)| at)
    }

    pub fn note(&mut self, part: Part, at: Instant) {
        self.0.retain(|&(changed, _)| changed != part);
        self.0.push((part, at));
    }
}

impl Part {
    fn of_label(label: Label) -> Option<Self> {
        use Label::*;
        match label {
            InstanceType | BetaInstanceType | Zone | BetaZone | Region | BetaRegion => Some(Self::Identity),
            Layer(_) | CapacityBlock | PlacementGroup | Partition | Vpc => Some(Self::Topology),
            AvailableUntil | CapacityType | Reservation => Some(Self::Health),
            TagMarker => Some(Self::Tags),
            // We only read these labels, or set them where they are absent.
            ZoneId | GpuClique | UltraServer => None,
        }
    }

    fn of_condition(kind: ConditionType) -> Self {
        use ConditionType::*;
        match kind {
            CloudInitializationBlocked | TopologyUnavailable | PodCidrUnavailable => Self::Report,
            NetworkUnavailable => Self::Network,
            SystemImpaired | InstanceImpaired | StorageImpaired | AcceleratorImpaired | InterconnectImpaired => {
                Self::Health
            }
            MaintenancePlanned => Self::Health,
        }
    }

    fn of_taint(taint: &Taint) -> Option<Self> {
        match &*taint.key {
            SHUTDOWN | OUT_OF_SERVICE => Some(Self::Power),
            IMPAIRED | MAINTENANCE => Some(Self::Health),
            _ => None,
        }
    }

    /// Whether this part differs between two versions of a Node.
    pub fn differs(self, before: &Node, after: &Node) -> bool {
        let other_values_differ = match self {
            Self::Identity => {
                before.addresses != after.addresses || before.tag_labels.ours().ne(after.tag_labels.ours())
            }
            Self::Topology => before.slinky_spec != after.slinky_spec,
            Self::Health => before.dates != after.dates,
            Self::Power => before.is_out_of_sight != after.is_out_of_sight,
            Self::Report | Self::Network | Self::Tags => false,
        };
        other_values_differ
            || self.labels(before).ne(self.labels(after))
            || self.conditions(before).ne(self.conditions(after))
            || self.taints(&before.taints).ne(self.taints(&after.taints))
    }

    /// The parts of `node` that `write` changes.
    pub fn changed_by(write: &Write, node: &Node) -> Vec<Self> {
        let is_changed = |&part: &Self| match write {
            Write::Addresses(_) => part == Self::Identity,
            Write::SetCondition(Condition { kind, .. }) | Write::ClearCondition(kind) => {
                part == Self::of_condition(*kind)
            }
            Write::Update(update) => {
                update.labels.keys().any(|&label| Self::of_label(label) == Some(part))
                    || (part == Self::Identity && !update.tag_labels.is_empty())
                    || update.annotations.keys().any(|key| Self::of_annotation(key) == Some(part))
                    || update.taints.as_ref().is_some_and(|taints| part.taints(taints).ne(part.taints(&node.taints)))
            }
            Write::PodCidrs(_) | Write::Supersede { .. } | Write::Delete { .. } => false,
        };
        Self::iter().filter(is_changed).collect()
    }

    fn of_annotation(key: &str) -> Option<Self> {
        match key {
            RECORD_ANNOTATION => Some(Self::Identity),
            SLINKY_ANNOTATION => Some(Self::Topology),
            OUT_OF_SIGHT_ANNOTATION => Some(Self::Power),
            Dates::MAINTENANCE_ANNOTATION | Dates::TERMINATION_ANNOTATION => Some(Self::Health),
            _ => None,
        }
    }

    fn labels(self, node: &Node) -> impl Iterator<Item = (Label, &str)> {
        node.labels.iter().filter(move |&(label, _)| Self::of_label(label) == Some(self))
    }

    fn conditions(self, node: &Node) -> impl Iterator<Item = &Condition> {
        node.conditions.iter().filter(move |condition| Self::of_condition(condition.kind) == self)
    }

    fn taints(self, taints: &[Taint]) -> impl Iterator<Item = &Taint> {
        taints.iter().filter(move |taint| Self::of_taint(taint) == Some(self))
    }
}
