//! The history, for a terminal.

use jiff::Timestamp;

use super::table::{self, or_dash};
use crate::{
    history::{
        record::{Record, RecordKind},
        tally::{GroupBy, Tally},
    },
    model::time,
    text,
};

pub fn render_records(records: &[Record]) -> String {
    if records.is_empty() {
        return "No departure and no fault is on record for that time.\n".into();
    }
    let mut rows = vec![["TIME", "KIND", "NODE", "INSTANCE", "TYPE", "SWITCH", "REASON"].map(String::from).to_vec()];
    for record in records {
        let has_left_sick = record.kind == RecordKind::Departure && !record.faults.is_empty();
        let faults = if has_left_sick { format!(". It had {}", text::list(&record.faults)) } else { String::new() };
        rows.push(vec![
            record.time.to_string(),
            record.kind.to_string(),
            record.node.to_string(),
            or_dash(record.instance_id.as_ref()),
            or_dash(record.instance_type.as_ref()),
            or_dash(record.layers.last()),
            format!("{}{faults}", record.reason),
        ]);
    }
    table::render(&rows)
}

pub fn render_groups(groups: &[Tally<'_>], by: GroupBy, now: Timestamp) -> String {
    if groups.is_empty() {
        return "No fault is on record for that time.\n".into();
    }
    let mut rows = vec![[&by.to_string(), "INSTANCES", "FAULTS", "LATEST", "CONDITIONS"].map(String::from).to_vec()];
    for group in groups {
        rows.push(vec![
            or_dash(group.key),
            group.instances.to_string(),
            group.faults.to_string(),
            format!("{} ago", time::brief(time::between(group.latest, now))),
            text::list(group.conditions.iter().map(|(condition, count)| format!("{count} {condition}"))),
        ]);
    }
    table::render(&rows)
}
