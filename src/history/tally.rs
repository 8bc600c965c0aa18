//! Counting faults by what their Nodes have in common, so that a bad rack stands out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use serde::Serialize;

use super::record::{Record, RecordKind};

/// What faults are counted by.
#[derive(Clone, Copy, Debug, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum GroupBy {
    /// The switch that the Node hangs on
    Switch,
    /// The instance type
    Type,
    /// The capacity reservation
    Reservation,
}

/// The faults of the Nodes that have one switch, type or reservation. This is also its shape in `-o json`.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally<'a> {
    /// The switch, type or reservation that the Nodes share. It is `None` for the Nodes that have none.
    pub key: Option<&'a str>,
    pub faults: usize,
    /// How many machines had the faults. One machine that keeps failing is no sign of a bad rack.
    pub instances: usize,
    /// How many faults there were of each condition type.
    pub conditions: BTreeMap<&'a str, usize>,
    pub latest: Timestamp,
}

impl GroupBy {
    fn key(self, record: &Record) -> Option<&str> {
        match self {
            Self::Switch => record.layers.last().map(|switch| &**switch),
            Self::Type => record.instance_type.as_deref(),
            Self::Reservation => record.reservation_id.as_deref(),
        }
    }
}

/// The groups that have had a fault. The one with the most instances comes first, and the one without a key last.
pub fn groups(records: &[Record], by: GroupBy) -> Vec<Tally<'_>> {
    let mut faults_by_key: BTreeMap<Option<&str>, Vec<&Record>> = BTreeMap::new();
    for record in records.iter().filter(|record| record.kind == RecordKind::Fault) {
        faults_by_key.entry(by.key(record)).or_default().push(record);
    }
    let mut groups: Vec<Tally<'_>> = faults_by_key.into_iter().map(|(key, faults)| group(key, &faults)).collect();
    groups.sort_by_key(|group| (group.key.is_none(), Reverse((group.instances, group.faults))));
    groups
}

fn group<'a>(key: Option<&'a str>, faults: &[&'a Record]) -> Tally<'a> {
    let instances: BTreeSet<_> = faults.iter().map(|record| (&record.node, &record.instance_id)).collect();
    let mut conditions = BTreeMap::new();
    for condition in faults.iter().flat_map(|record| &record.faults) {
        *conditions.entry(&**condition).or_default() += 1;
    }
    let latest = faults.iter().map(|record| record.time).max().unwrap_or_default();
    Tally { key, faults: faults.len(), instances: instances.len(), conditions, latest }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn a_switch_with_several_sick_machines_comes_before_one_machine_that_keeps_failing() {
        let record = |kind, name, path| {
            let node = testing::node(&testing::placed_node_json(name, "p5.48xlarge", path));
            Record { kind, ..Record::of_departure(&node, true, Timestamp::UNIX_EPOCH) }
        };
        let mut records = vec![record(RecordKind::Fault, "flaky", "az1/top/nn-a"); 3];
        records.extend(["b1", "b2"].map(|name| record(RecordKind::Fault, name, "az1/top/nn-b")));
        records.extend(["m1", "m2", "m3"].map(|name| record(RecordKind::Fault, name, "az1")));
        records.push(record(RecordKind::Departure, "c1", "az1/top/nn-c"));
        let counts =
            |by| Vec::from_iter(groups(&records, by).iter().map(|group| (group.key, group.instances, group.faults)));
        assert_eq!(counts(GroupBy::Switch), [(Some("nn-b"), 2, 2), (Some("nn-a"), 1, 3), (None, 3, 3)]);
        assert_eq!(counts(GroupBy::Type), [(Some("p5.48xlarge"), 6, 8)]);
    }
}
