//! The changes that we make to a Node, as values.

mod describe;
mod request;

use std::collections::BTreeMap;

use ipnet::IpNet;
pub use request::WriteRequest;

use super::{
    change::Importance,
    label::Label,
    node::{ALLOCATOR_ANNOTATION, Address, Node, Taint, UNINITIALIZED},
    problem::{Condition, ConditionType, Event},
};

/// One request's worth of change.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Addresses(Vec<Address>),
    SetCondition(Condition),
    ClearCondition(ConditionType),
    Update(Update),
    PodCidrs(Vec<IpNet>),
    /// Moves the Node to a new resourceVersion, so that no write by an earlier allocator can still land.
    Supersede {
        allocator: String,
    },
    Delete {
        why: String,
    },
}

/// A write, and how it is made known once it has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedWrite {
    pub write: Write,
    pub event: Option<Event>,
    pub importance: Importance,
}

impl From<Write> for PlannedWrite {
    fn from(write: Write) -> Self {
        Self { write, event: None, importance: Importance::Normal }
    }
}

/// Changes to metadata and spec, which become visible together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    pub provider_id: Option<String>,
    /// The labels to set. `None` removes a label.
    pub labels: BTreeMap<Label, Option<String>>,
    /// The labels that follow the instance's tags, by their keys. `None` removes the label.
    pub tag_labels: BTreeMap<String, Option<String>>,
    /// The annotations to set. `None` removes an annotation.
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// The whole new list of taints, which cannot be patched one by one.
    pub taints: Option<Vec<Taint>>,
}

impl Update {
    /// Sets or removes the label, unless `node` has it that way already.
    pub fn set_label(&mut self, node: &Node, label: Label, value: Option<&str>) {
        if node.label(label) != value {
            self.labels.insert(label, value.map(str::to_owned));
        }
    }

    /// Adds the changes of `other`, which win where both change the same thing.
    pub fn merge(&mut self, other: Self) {
        let Self { provider_id, labels, tag_labels, annotations, taints } = other;
        self.provider_id = provider_id.or(self.provider_id.take());
        self.labels.extend(labels);
        self.tag_labels.extend(tag_labels);
        self.annotations.extend(annotations);
        self.taints = taints.or(self.taints.take());
    }

    /// Makes `taints` the Node's, unless they are already.
    pub fn set_taints(&mut self, node: &Node, taints: Vec<Taint>) {
        self.taints = (taints != node.taints).then_some(taints);
    }
}

impl Write {
    /// Whether this write puts `node` into service.
    pub fn releases(&self, node: &Node) -> bool {
        let Self::Update(Update { taints: Some(taints), .. }) = self else { return false };
        node.is_uninitialized() && taints.iter().all(|taint| taint.key != UNINITIALIZED)
    }
}
