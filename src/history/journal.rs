//! What one replica has seen happen to Nodes, and does not yet know to be in the history.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::record::{self, Record, RecordId};
use crate::model::{ids::Uid, node::Node};

/// The most unwritten records that are kept, which is about as many as the history holds. A standby writes nothing for
/// days, and so must let records go.
const MAX_UNWRITTEN: usize = 4000;
/// How many records are left when there were too many. The margin spares sorting them again for each new one.
const LEFT_AFTER_TRIM: usize = 3000;

/// A record's ID and its detail. A record is noted again when its Node has got more labels.
type Edition = (RecordId, usize);

fn edition(record: &Record) -> Edition {
    (record.id, record.detail())
}

/// The unwritten records of one replica.
#[derive(Default)]
pub struct Journal {
    unwritten: Vec<Record>,
    /// What has been noted of each Node that is sick or leaving, so that its further changes make no second record.
    noted: BTreeMap<Uid, BTreeSet<Edition>>,
    /// True once this replica leads and has caught up with its predecessor. It then knows of all our deletions.
    pub is_leading: bool,
}

impl Journal {
    /// Takes note of a Node as it is now. A Node departs when its deletion begins, since that cannot be undone.
    pub fn note(&mut self, node: &Node, now: Timestamp) {
        let records = self.records_of(node, node.deleting, now);
        let editions: BTreeSet<Edition> = records.iter().map(edition).collect();
        self.add_news(node, records);
        if !editions.is_empty() {
            self.noted.insert(node.uid.clone(), editions);
        }
    }

    /// Takes note of a Node that no longer exists.
    pub fn note_gone(&mut self, node: &Node, now: Timestamp) {
        self.add_news(node, self.records_of(node, true, now));
    }

    pub fn unwritten(&self) -> &[Record] {
        &self.unwritten
    }

    /// Drops the records that the history has had its chance to take.
    pub fn forget(&mut self, written: &[Record]) {
        let written: BTreeSet<Edition> = written.iter().map(edition).collect();
        self.unwritten.retain(|record| !written.contains(&edition(record)));
    }

    fn records_of(&self, node: &Node, departs: bool, now: Timestamp) -> Vec<Record> {
        if !node.is_ours() {
            return Vec::new();
        }
        let faults = node.uncleared_faults().map(|(check, condition)| Record::of_fault(node, check, condition));
        faults.chain(departs.then(|| Record::of_departure(node, self.is_leading, now))).collect()
    }

    /// Adds the records that were not noted with the Node's last change, and forgets what was.
    fn add_news(&mut self, node: &Node, records: Vec<Record>) {
        let noted = self.noted.remove(&node.uid).unwrap_or_default();
        self.unwritten.extend(records.into_iter().filter(|record| !noted.contains(&edition(record))));
        if self.unwritten.len() > MAX_UNWRITTEN {
            record::sort_by_worth(&mut self.unwritten);
            self.unwritten.truncate(LEFT_AFTER_TRIM);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{history::record::RecordKind, model::label::Label, testing};

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn node(uid: usize, is_sick: bool) -> Node {
        let fault = is_sick.then(|| json!({ "type": "EC2SystemImpaired", "status": "True" }));
        let status = json!({ "conditions": Vec::from_iter(fault) });
        testing::node(&json!({ "metadata": { "name": "n", "uid": uid.to_string() }, "status": status }))
    }

    #[test]
    fn a_fault_and_a_slow_deletion_are_each_noted_once_and_nothing_stays_behind() {
        let mut journal = Journal::default();
        let leaving = Node { deleting: true, ..node(1, true) };
        for version in [&node(1, false), &node(1, true), &node(1, true), &leaving, &leaving] {
            journal.note(version, NOW);
        }
        let written = journal.unwritten().to_vec();
        assert_eq!(
            Vec::from_iter(written.iter().map(|record| record.kind)),
            [RecordKind::Fault, RecordKind::Departure]
        );
        journal.forget(&written);
        journal.note_gone(&leaving, NOW);
        assert!(journal.unwritten.is_empty() && journal.noted.is_empty());
    }

    #[test]
    fn the_fault_of_a_node_that_joins_sick_ends_up_on_record_with_its_switch() {
        let mut journal = Journal::default();
        let mut joining = node(1, true);
        journal.note(&joining, NOW);
        let written = journal.unwritten().to_vec();
        joining.labels = [(Label::Layer(1), "nn-1")].into_iter().collect();
        journal.note(&joining, NOW);
        journal.forget(&written);
        let history = record::without_repeats([&written[..], journal.unwritten()].concat());
        assert_eq!(Vec::from_iter(history.iter().flat_map(|record| &record.layers).map(|layer| &**layer)), ["nn-1"]);
    }

    #[test]
    fn a_node_of_another_provider_has_no_history() {
        let mut journal = Journal::default();
        journal.note_gone(&testing::node(&json!({ "spec": { "providerID": "metal://1" } })), NOW);
        assert_eq!(journal.unwritten(), []);
    }

    #[test]
    fn a_standby_keeps_a_limited_number_of_records_and_the_faults_among_them() {
        let mut journal = Journal::default();
        for uid in 0..3 * MAX_UNWRITTEN {
            journal.note_gone(&node(uid, uid == 0), NOW + std::time::Duration::from_secs(uid as u64));
        }
        assert!(journal.unwritten().len() <= MAX_UNWRITTEN);
        assert_eq!(journal.unwritten().iter().filter(|record| !record.faults.is_empty()).count(), 2);
    }
}
