//! One entry of the history, and which entries are worth the most when there is no room for all.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    health::Check,
    ids::{self, CommonText, InstanceId, NodeName},
    label::Label,
    node::Node,
    problem::Condition,
};

/// How many of the newest records are kept, whatever their kind.
pub const ALWAYS_KEPT: usize = 2000;

/// Names one departure or one fault. Every replica that sees it gives it the same ID.
pub type RecordId = u64;

/// A Node's departure, or the start of one of its faults. This is also its shape in `history -o json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(skip)]
    pub id: RecordId,
    pub kind: RecordKind,
    /// When the Node left or the fault began, in whole seconds.
    pub time: Timestamp,
    pub node: NodeName,
    pub instance_id: Option<InstanceId>,
    pub instance_type: Option<CommonText>,
    pub zone: Option<CommonText>,
    pub layers: Vec<CommonText>,
    pub reservation_id: Option<CommonText>,
    /// Who deleted the Node. It is `None` for a fault, and for a departure that no leader has spoken for.
    pub deleted_by: Option<Deleter>,
    pub reason: CommonText,
    /// The types of the conditions: of the one fault, or of all that the departed Node had.
    pub faults: Vec<CommonText>,
}

/// What a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RecordKind {
    Departure,
    Fault,
}

/// Who has deleted a Node. Of two records of one departure, the one with the later variant knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Deleter {
    Other,
    AwsCcm,
}

impl Record {
    /// The record of a Node's departure. `is_leading` says whether this replica would know if aws-ccm had deleted the
    /// Node.
    pub fn of_departure(node: &Node, is_leading: bool, now: Timestamp) -> Self {
        let (deleted_by, reason) = match &node.deleted_because {
            Some(why) => (Some(Deleter::AwsCcm), format!("aws-ccm deleted it: {}", without_instance_id(why, node))),
            None if is_leading => (Some(Deleter::Other), "Another client deleted it".into()),
            None => (None, "No leader has said who deleted it".into()),
        };
        Self {
            id: ids::digest(&[&node.uid]),
            kind: RecordKind::Departure,
            time: whole_seconds(now),
            node: node.name.clone(),
            instance_id: node.instance_id().cloned(),
            instance_type: node.label(Label::InstanceType).map(Into::into),
            zone: node.label(Label::ZoneId).or(node.label(Label::Zone)).map(Into::into),
            layers: node.layers().map(Into::into).collect(),
            reservation_id: node.label(Label::Reservation).map(Into::into),
            deleted_by,
            reason: reason.into(),
            faults: node.uncleared_fault_types().into_iter().map(CommonText::from).collect(),
        }
    }

    /// The record of the fault that the `condition` reports. A condition keeps its time for as long as its fault lasts.
    pub fn of_fault(node: &Node, check: Check, condition: &Condition) -> Self {
        let time = whole_seconds(condition.since.unwrap_or(node.created));
        Self {
            id: ids::digest(&[&node.uid, check.into(), &time.to_string()]),
            kind: RecordKind::Fault,
            deleted_by: None,
            reason: format!("EC2's {check} check failed").into(),
            faults: vec![condition.kind.to_string().into()],
            ..Self::of_departure(node, false, time)
        }
    }

    /// How much the record knows of its Node's place. A Node that joins sick gets its condition just before its labels.
    pub fn detail(&self) -> usize {
        usize::from(!self.layers.is_empty())
            + usize::from(self.instance_type.is_some())
            + usize::from(self.reservation_id.is_some())
    }
}

/// The reason without the instance's ID, which the record has in a field of its own. Many records then have the same
/// reason, and that is stored once.
fn without_instance_id(why: &str, node: &Node) -> String {
    match node.instance_id() {
        Some(id) => why.replace(&format!("instance {id}"), "its instance"),
        None => why.into(),
    }
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Keeps one record for each ID. Of two with one ID the first stays, unless the second knows more.
pub fn without_repeats(records: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut by_id: BTreeMap<RecordId, Record> = BTreeMap::new();
    for record in records {
        if by_id
            .get(&record.id)
            .is_none_or(|first| (first.deleted_by, first.detail()) < (record.deleted_by, record.detail()))
        {
            by_id.insert(record.id, record);
        }
    }
    by_id.into_values().collect()
}

/// Puts first what is to be kept longest: the newest [`ALWAYS_KEPT`], then older records with a fault, then the rest.
pub fn sort_by_worth(records: &mut [Record]) {
    records.sort_by_key(|record| Reverse((record.time, record.id)));
    if let Some(older) = records.get_mut(ALWAYS_KEPT..) {
        older.sort_by_key(|record| record.faults.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    fn sick_node(status: &str, since: &str) -> Node {
        let mut node = testing::placed_node_json("gpu", "p5.48xlarge", "az1/nn-1/nn-2");
        node["spec"]["providerID"] = json!("aws:///us-west-2a/i-1");
        node["status"]["conditions"][0] =
            json!({ "type": "EC2SystemImpaired", "status": status, "lastTransitionTime": since });
        testing::node(&node)
    }

    #[test]
    fn a_departure_keeps_a_fault_that_could_no_longer_be_checked() {
        let mut node = sick_node("Unknown", "2026-01-02T00:00:00Z");
        node.deleted_because = Some("instance i-1 is terminated".into());
        let record = Record::of_departure(&node, true, "2026-01-03T00:00:00.5Z".parse().unwrap());
        let expected = json!({
            "kind": "departure", "time": "2026-01-03T00:00:00Z", "node": "gpu", "instanceId": "i-1",
            "instanceType": "p5.48xlarge", "zone": "az1", "layers": ["nn-1", "nn-2"], "reservationId": null,
            "deletedBy": "aws-ccm", "reason": "aws-ccm deleted it: its instance is terminated",
            "faults": ["EC2SystemImpaired"],
        });
        assert_eq!(json!(record), expected);
    }

    #[test]
    fn a_fault_has_one_id_through_a_spell_of_doubt_and_another_when_it_comes_back() {
        let id = |status, since| {
            let node = sick_node(status, since);
            Record::of_fault(&node, Check::System, &node.conditions[0]).id
        };
        assert_eq!(id("True", "2026-01-02T00:00:00Z"), id("Unknown", "2026-01-02T00:00:00Z"));
        assert_ne!(id("True", "2026-01-02T00:00:00Z"), id("True", "2026-01-05T00:00:00Z"));
    }

    #[test]
    fn of_two_records_of_one_departure_the_better_informed_stays_in_either_order() {
        let mut node = sick_node("True", "2026-01-02T00:00:00Z");
        let [by_standby, by_leader] = [false, true].map(|leads| Record::of_departure(&node, leads, Timestamp::MIN));
        node.deleted_because = Some("it is gone".into());
        let by_deleter = Record::of_departure(&node, true, Timestamp::MIN);
        for (worse, better) in [(&by_standby, &by_leader), (&by_leader, &by_deleter)] {
            assert_eq!(without_repeats([worse.clone(), better.clone()]), std::slice::from_ref(better));
            assert_eq!(without_repeats([better.clone(), worse.clone()]), std::slice::from_ref(better));
        }
    }
}
