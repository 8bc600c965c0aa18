//! Taking off a Node what only aws-ccm writes. Whatever the Go CCM writes too, such as the layers, is no such mark.

use super::{health, lifecycle, slinky, tag_labels};
use crate::model::{
    capacity::Dates,
    controller::Controller,
    label::Label,
    node::{
        ALLOCATOR_ANNOTATION, IMPAIRED, MAINTENANCE, Node, OUT_OF_SIGHT_ANNOTATION, RESIZED_ANNOTATION,
        SLINKY_ANNOTATION, Taint,
    },
    problem::{Condition, ConditionType},
    write::{PlannedWrite, Update, Write},
};

/// The writes that remove the marks of these controllers from the Node.
pub fn removal(node: &Node, owners: &[Controller]) -> Vec<PlannedWrite> {
    let is_removed = |owner: Option<Controller>| owner.is_some_and(|owner| owners.contains(&owner));
    let copies_tags = is_removed(Some(Controller::CloudNode)) || is_removed(Some(Controller::Topology));
    let mut update = if copies_tags { tag_labels::removal(node) } else { Update::default() };
    for label in node.labels.keys().filter(|&label| is_removed(owner_of_label(label))) {
        update.set_label(node, label, None);
    }
    let annotations = [
        (Controller::Health, Dates::MAINTENANCE_ANNOTATION, node.dates.maintenance.is_some()),
        (Controller::Health, Dates::TERMINATION_ANNOTATION, node.dates.termination.is_some()),
        (Controller::Topology, RESIZED_ANNOTATION, node.resized),
        (Controller::Lifecycle, OUT_OF_SIGHT_ANNOTATION, node.is_out_of_sight),
        (Controller::Ipam, ALLOCATOR_ANNOTATION, node.names_an_allocator),
    ];
    for (owner, key, is_present) in annotations {
        if is_present && owners.contains(&owner) {
            update.annotations.insert(key, None);
        }
    }
    let slinky_spec = node.slinky_spec.as_deref().and_then(slinky::without_our_entries);
    if owners.contains(&Controller::Topology) && slinky_spec.as_deref() != node.slinky_spec.as_deref() {
        update.annotations.insert(SLINKY_ANNOTATION, slinky_spec);
    }
    update.set_taints(node, node.taints.iter().filter(|taint| !is_removed(owner_of_taint(taint))).cloned().collect());

    let update = (update != Update::default()).then_some(Write::Update(update));
    let conditions = node.conditions.iter().filter(|condition| is_removed(owner_of_condition(condition)));
    let cleared = conditions.map(|condition| Write::ClearCondition(condition.kind));
    update.into_iter().chain(cleared).map(PlannedWrite::from).collect()
}

fn owner_of_label(label: Label) -> Option<Controller> {
    use Label::*;
    match label {
        AvailableUntil | CapacityType | Reservation => Some(Controller::Health),
        CapacityBlock | PlacementGroup | Partition | Vpc => Some(Controller::Topology),
        InstanceType | BetaInstanceType | Zone | BetaZone | Region | BetaRegion => None,
        ZoneId | Layer(_) | GpuClique | UltraServer | TagMarker => None,
    }
}

fn owner_of_taint(taint: &Taint) -> Option<Controller> {
    match &*taint.key {
        IMPAIRED | MAINTENANCE => Some(Controller::Health),
        _ => lifecycle::is_our_out_of_service(taint).then_some(Controller::Lifecycle),
    }
}

fn owner_of_condition(condition: &Condition) -> Option<Controller> {
    use ConditionType::*;
    match condition.kind {
        CloudInitializationBlocked => Some(Controller::CloudNode),
        TopologyUnavailable => Some(Controller::Topology),
        PodCidrUnavailable => Some(Controller::Ipam),
        SystemImpaired | InstanceImpaired | StorageImpaired | AcceleratorImpaired | InterconnectImpaired => {
            Some(Controller::Health)
        }
        MaintenancePlanned => health::is_our_maintenance(condition).then_some(Controller::Health),
        NetworkUnavailable => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use strum::IntoEnumIterator;

    use super::*;
    use crate::{model::node::OUT_OF_SERVICE, testing};

    fn after_removal(mut json: Value, owners: &[Controller]) -> Value {
        let node = testing::node(&json);
        for PlannedWrite { write, .. } in removal(&node, owners) {
            testing::apply(&mut json, &write.request(&node, Default::default()));
        }
        assert_eq!(removal(&testing::node(&json), owners), []);
        json
    }

    #[test]
    fn only_our_own_marks_go_and_only_those_of_the_given_controllers() {
        let marked = json!({
            "metadata": {
                "labels": {
                    Label::Layer(1).key(): "nn-1", Label::TagMarker.key(): "x", Label::CapacityBlock.key(): "cb-1",
                    Label::AvailableUntil.key(): "1", Label::CapacityType.key(): "spot", Label::Reservation.key(): "cr",
                },
                "annotations": {
                    Dates::MAINTENANCE_ANNOTATION: "2099-01-01T00:00:00Z", RESIZED_ANNOTATION: "m5.large",
                    Dates::TERMINATION_ANNOTATION: "2099-01-01T00:00:00Z", OUT_OF_SIGHT_ANNOTATION: "x",
                    ALLOCATOR_ANNOTATION: "x", SLINKY_ANNOTATION: "aws:root:az1:nn-1:nn-1-nodes,racks:r1",
                },
            },
            "spec": { "taints": [
                { "key": IMPAIRED }, { "key": MAINTENANCE }, { "key": "nvidia.com/gpu" },
                { "key": OUT_OF_SERVICE, "value": "instance-stopped" }, { "key": OUT_OF_SERVICE, "value": "by-hand" },
            ] },
            "status": { "conditions": [
                { "type": "EC2SystemImpaired" }, { "type": "TopologyUnavailable" }, { "type": "NetworkUnavailable" },
                { "type": "MaintenancePlanned", "message": "Somebody else's" },
            ] },
        });
        let without_health = after_removal(marked.clone(), &[Controller::Health]).to_string();
        assert_eq!(without_health.matches("aws-ccm.k8s.aws/").count(), 3, "{without_health}");
        assert!(without_health.contains("TopologyUnavailable") && !without_health.contains("EC2System"));

        let bare = after_removal(marked, &Vec::from_iter(Controller::iter()));
        assert_eq!(bare["metadata"]["labels"], json!({ Label::Layer(1).key(): "nn-1", Label::TagMarker.key(): "x" }));
        assert_eq!(bare["metadata"]["annotations"], json!({ SLINKY_ANNOTATION: "racks:r1" }));
        let node = testing::node(&bare);
        assert_eq!(Vec::from_iter(node.taints.iter().map(|taint| taint.value.as_deref())), [None, Some("by-hand")]);
        assert_eq!(
            Vec::from_iter(node.conditions.iter().map(|condition| condition.kind)),
            [ConditionType::NetworkUnavailable, ConditionType::MaintenancePlanned]
        );
    }
}
