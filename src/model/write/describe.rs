//! A write in words.

use super::{ALLOCATOR_ANNOTATION, Update, Write};
use crate::{
    model::{
        change::{Change, Subject, Verb},
        node::{Address, Node, Taint},
        problem::Condition,
    },
    text::list,
};

impl Write {
    /// What this write does to `node`.
    pub fn describe(&self, node: &Node) -> Change {
        let change =
            |verb, noun| Change::new(verb, noun, Subject::Node(node.name.clone(), node.instance_id().cloned()));
        match self {
            Self::Addresses(new) => {
                change(Verb::Set, "addresses").old(addresses(&node.addresses)).value(addresses(new))
            }
            Self::SetCondition(new) => {
                let old = node.condition(new.kind).map(condition).unwrap_or_default();
                change(Verb::Set, "condition").old(old).value(condition(new))
            }
            Self::ClearCondition(kind) => {
                change(Verb::Remove, "condition").old(node.condition(*kind).map(condition).unwrap_or_default())
            }
            Self::Update(update) => {
                let (old, new) = differences(update, node);
                let adds_taint = update.taints.iter().flatten().any(|taint| !node.taints.contains(taint));
                change(Verb::Update, "Node").old(list(old)).value(list(new)).disruptive(adds_taint)
            }
            Self::PodCidrs(cidrs) => change(Verb::Set, "pod CIDRs").value(list(cidrs)),
            Self::Supersede { .. } => change(Verb::Set, "annotation").value(ALLOCATOR_ANNOTATION),
            Self::Delete { why } => change(Verb::Delete, "Node").reason(why),
        }
    }
}

fn addresses(all: &[Address]) -> String {
    list(all.iter().map(|Address { kind, address }| format!("{kind:?}={address}")))
}

fn condition(Condition { kind, status, reason, .. }: &Condition) -> String {
    format!("{kind}={status} ({reason})")
}

/// What the update takes off the Node, and what it puts on.
fn differences(update: &Update, node: &Node) -> (Vec<String>, Vec<String>) {
    let mut old = Vec::new();
    let mut new = Vec::new();
    if let Some(id) = &update.provider_id {
        new.push(format!("providerID {id}"));
    }
    for (&label, value) in &update.labels {
        if let Some(previous) = node.label(label) {
            old.push(format!("{label}={previous}"));
        }
        if let Some(value) = value {
            new.push(format!("{label}={value}"));
        }
    }
    for (key, value) in &update.tag_labels {
        old.extend(node.tag_labels.present.get(key).map(|previous| format!("{key}={previous}")));
        new.extend(value.as_ref().map(|value| format!("{key}={value}")));
    }
    for (key, value) in &update.annotations {
        match value {
            Some(value) => {
                if let Some(previous) = node.annotation(key) {
                    old.push(format!("annotation {key}={previous}"));
                }
                new.push(format!("annotation {key}={value}"));
            }
            None => old.push(format!("annotation {key}")),
        }
    }
    if let Some(taints) = &update.taints {
        let name = |taint: &Taint| format!("taint {}", taint.key);
        old.extend(node.taints.iter().filter(|taint| !taints.contains(taint)).map(name));
        new.extend(taints.iter().filter(|taint| !node.taints.contains(taint)).map(name));
    }
    (old, new)
}
