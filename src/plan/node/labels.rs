//! Which labels a Node should carry, as the difference from those that it has.

use super::{
    gate::{ExtraLabel, Policy},
    slinky,
};
use crate::{
    model::{
        ids::Region,
        instance::Instance,
        label::{self, Label},
        lookup::{Ask, Facts},
        node::{Node, RESIZED_ANNOTATION, SLINKY_ANNOTATION},
        problem::Event,
        time::Now,
        topology::Topology,
        write::Update,
    },
    plan::Plan,
    text::printable,
};

/// Collects the changes to one Node's labels.
pub(super) struct Labeller<'a> {
    node: &'a Node,
    policy: &'a Policy,
    update: Update,
    skipped: Vec<Event>,
}

impl<'a> Labeller<'a> {
    pub fn new(node: &'a Node, policy: &'a Policy) -> Self {
        Self { node, policy, update: Update::default(), skipped: Vec::new() }
    }

    /// Sets or removes a label, unless the value is illegal. That would make the API server refuse the whole write,
    /// untaint included.
    fn set(&mut self, label: Label, value: Option<&str>) {
        if let Some(illegal) = value.filter(|value| !label::is_legal_value(value)) {
            let message = format!("{label} is not set: \"{}\" is no legal label value.", printable(illegal));
            self.skipped.push(Event::warning("InvalidLabelValue", message));
            self.set(label, None);
        } else {
            self.update.set_label(self.node, label, value);
        }
    }

    pub fn standard(&mut self, instance: &Instance, region: &Region) {
        // Once the label has changed, nothing else would show that the layers date from another type.
        if self.node.has_layers()
            && !self.node.resized
            && let Some(old_type) = other_type(self.node, instance)
        {
            self.update.annotations.insert(RESIZED_ANNOTATION, Some(old_type.into()));
        }
        let pairs: [([Label; 2], &str); 3] = [
            ([Label::InstanceType, Label::BetaInstanceType], &instance.instance_type),
            ([Label::Zone, Label::BetaZone], &instance.zone),
            ([Label::Region, Label::BetaRegion], region),
        ];
        for (labels, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
            for label in labels {
                self.set(label, Some(value));
            }
        }
    }

    /// Sets the zone ID from the first source that has it, or asks for it. Returns whether an answer is on its way.
    pub fn zone_id(
        &mut self,
        plan: &mut Plan,
        instance: &Instance,
        facts: &Facts,
        topology: Option<&Topology>,
        now: Now,
    ) -> bool {
        if self.node.label(Label::ZoneId).is_some() {
            return false;
        }
        let listed = || facts.zones.answer.as_ref()?.value.get(&instance.zone).map(String::as_str);
        if let Some(id) = instance.zone_id.as_deref().or_else(listed).or_else(|| topology?.zone_id.as_deref()) {
            self.set(Label::ZoneId, Some(id));
            return false;
        }
        let first_seen = self.node.timeline.first_seen;
        // An open question needs no timer. But a listing that lacks the zone is asked for again now and then.
        let is_due = facts.zones.answer.is_none()
            || facts.zones.failure.is_some()
            || facts.zones.since(plan.every(now.retry_period(first_seen), now).max(first_seen)).is_none();
        if is_due {
            plan.asks.push(Ask::Zones);
        }
        facts.zones.since(first_seen).is_none() && facts.zones.failure.is_none()
    }

    /// Sets the labels for the instance's place. Without a `topology` no layer is touched, so an error or an empty
    /// answer never removes one.
    pub fn topology(&mut self, instance: &Instance, topology: Option<&Topology>) {
        if self.policy.extra_labels.contains(&ExtraLabel::PlacementGroup) {
            let group = instance.placement_group.as_deref().or_else(|| topology?.placement_group.as_deref());
            if group.is_some() || topology.is_some() || !self.node.has_layers() {
                self.set(Label::PlacementGroup, group);
            }
        }
        if self.policy.extra_labels.contains(&ExtraLabel::Partition) {
            self.set(Label::Partition, instance.partition.map(|number| number.to_string()).as_deref());
        }
        if self.policy.labels_vpc
            && (topology.is_some() || self.node.has_layers())
            && let Some(vpc) = &instance.vpc
        {
            self.set(Label::Vpc, Some(vpc));
        }
        let Some(topology) = topology else { return };
        self.forget_resize();
        for (number, layer) in (1..=u8::MAX).zip(&topology.layers) {
            self.set(Label::Layer(number), Some(layer));
        }
        for label in self.node.labels.keys() {
            if matches!(label, Label::Layer(number) if usize::from(number) > topology.layers.len()) {
                self.set(label, None);
            }
        }
        // The ID can be missing for a while after a start, so its absence counts only if the instance has left.
        let block = topology.capacity_block.as_deref();
        if self.policy.extra_labels.contains(&ExtraLabel::CapacityBlock)
            && (block.is_some() || instance.purchase.block.is_none())
        {
            self.set(Label::CapacityBlock, block);
        }
    }

    /// Removes the labels for the instance's place, once they are known to describe another host.
    pub fn remove_topology(&mut self) {
        self.forget_resize();
        for label in self.node.labels.keys().filter(|label| matches!(label, Label::Layer(_) | Label::Vpc)) {
            self.set(label, None);
        }
        if self.policy.extra_labels.contains(&ExtraLabel::CapacityBlock) {
            self.set(Label::CapacityBlock, None);
        }
    }

    fn forget_resize(&mut self) {
        if self.node.resized {
            self.update.annotations.insert(RESIZED_ANNOTATION, None);
        }
    }

    /// The value that the label has once the update is made.
    fn label(&self, label: Label) -> Option<&str> {
        self.update.labels.get(&label).map_or(self.node.label(label), Option::as_deref)
    }

    fn follow_with_slinky_spec(&mut self) {
        let Some(topology) = &self.policy.slinky_topology else { return };
        let layers: Vec<&str> = (1..=u8::MAX).map_while(|number| self.label(Label::Layer(number))).collect();
        let present = self.node.slinky_spec.as_deref();
        let spec = slinky::spec(present, topology, self.label(Label::ZoneId), &layers);
        if spec.as_deref() != present {
            self.update.annotations.insert(SLINKY_ANNOTATION, spec);
        }
    }

    pub fn finish(mut self, plan: &mut Plan) -> Update {
        self.follow_with_slinky_spec();
        plan.events.extend(self.skipped);
        self.update
    }
}

/// Whether the Node's layers, if it has any, were set for another type than the instance now has.
pub(super) fn was_resized(node: &Node, instance: &Instance) -> bool {
    node.resized || other_type(node, instance).is_some()
}

fn other_type<'a>(node: &'a Node, instance: &Instance) -> Option<&'a str> {
    node.label(Label::InstanceType)
        .filter(|&labelled| !instance.instance_type.is_empty() && labelled != &*instance.instance_type)
}
