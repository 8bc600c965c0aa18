//! What `--dry-run --once` prints.

use std::collections::{BTreeMap, BTreeSet};

use super::table;
use crate::{
    model::change::Change,
    text::{count, printable},
};

/// Each change under its subject, and then the totals.
pub fn render(changes: &BTreeSet<Change>) -> String {
    if changes.is_empty() {
        return "aws-ccm would change nothing.\n".into();
    }
    let mut by_subject: BTreeMap<String, Vec<&Change>> = BTreeMap::new();
    let mut totals: BTreeMap<String, usize> = BTreeMap::new();
    for change in changes {
        by_subject.entry(change.subject.to_string()).or_default().push(change);
        *totals.entry(format!("{} {}", change.verb, change.noun)).or_default() += 1;
    }

    let mut text = String::new();
    for (subject, changes) in &by_subject {
        text += &format!("{}\n", printable(subject));
        for Change { verb, noun, old, value, reason, .. } in changes {
            text += &format!("  {verb} {noun}\n");
            for (label, detail) in [("old", old), ("new", value), ("why", reason)] {
                if let Some(detail) = detail {
                    text += &format!("    {label}: {}\n", printable(detail));
                }
            }
        }
    }
    let mut rows = vec![vec!["CHANGE".to_owned(), "COUNT".to_owned()]];
    rows.extend(totals.into_iter().map(|(kind, number)| vec![kind, number.to_string()]));
    format!(
        "{text}\n{}aws-ccm would make {} to {}.\n",
        table::render(&rows),
        count(changes.len(), "change"),
        count(by_subject.len(), "object")
    )
}
