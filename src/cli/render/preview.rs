//! What `--dry-run --once` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::table;
use crate::{
    model::change::{Change, PreviewedChange, Subject},
    text::{self, count, printable},
};

/// How many names stand above changes that are alike. The JSON has them all.
const NAMES_SHOWN: usize = 5;

/// The disruptive changes, then the others, and then the totals.
pub fn render(changes: &BTreeSet<PreviewedChange>) -> String {
    if changes.is_empty() {
        return "aws-ccm would change nothing.\n".into();
    }
    let (disruptive, others): (Vec<_>, Vec<_>) = changes.iter().partition(|found| found.change.is_disruptive);
    let mut text = if disruptive.is_empty() {
        "It would delete, revoke and taint nothing.\n\n".into()
    } else {
        // Each of these objects is named, however many they are.
        format!("It would delete, revoke or taint:\n\n{}\n", folded(&disruptive, usize::MAX))
    };
    if !others.is_empty() {
        text += &format!("Its other changes:\n\n{}\n", folded(&others, NAMES_SHOWN));
    }

    let mut totals: BTreeMap<String, usize> = BTreeMap::new();
    for PreviewedChange { change, .. } in changes {
        *totals.entry(format!("{} {}", change.verb, change.noun)).or_default() += 1;
    }
    let mut rows = vec![vec!["CHANGE".to_owned(), "COUNT".to_owned()]];
    rows.extend(totals.into_iter().map(|(kind, number)| vec![kind, number.to_string()]));
    let owners: BTreeSet<&Subject> = changes.iter().map(|found| &found.owner).collect();
    format!(
        "{text}{}aws-ccm would make {} to {}.\n",
        table::render(&rows),
        count(changes.len(), "change"),
        count(owners.len(), "object")
    )
}

/// Prints each change once, under the names of all objects that get the very same change.
fn folded(changes: &[&PreviewedChange], names_shown: usize) -> String {
    let mut owners_by_change: BTreeMap<String, Vec<&Subject>> = BTreeMap::new();
    for found in changes {
        owners_by_change.entry(lines(found)).or_default().push(&found.owner);
    }
    let mut changes_by_owners: BTreeMap<Vec<&Subject>, String> = BTreeMap::new();
    for (lines, owners) in owners_by_change {
        *changes_by_owners.entry(owners).or_default() += &lines;
    }

    let mut text = String::new();
    for (owners, lines) in changes_by_owners {
        let unnamed = owners.len().saturating_sub(names_shown);
        let more = if unnamed > 0 { format!(" and {unnamed} more") } else { String::new() };
        text += &format!("{}{more}\n{lines}", printable(&text::list(owners.iter().take(names_shown))));
    }
    text
}

fn lines(found: &PreviewedChange) -> String {
    let Change { verb, noun, old, value, reason, .. } = &found.change;
    let resource = resource(found).map(|resource| format!(" ({})", printable(resource))).unwrap_or_default();
    let mut text = format!("  {verb} {noun}{resource}\n");
    for (label, detail) in [("old", old), ("new", value), ("why", reason)] {
        if let Some(detail) = detail {
            text += &format!("    {label}: {}\n", printable(detail));
        }
    }
    text
}

/// What is changed in AWS on behalf of a Node or a Service.
fn resource(found: &PreviewedChange) -> Option<&str> {
    match &found.change.subject {
        Subject::Resource(resource) if found.change.subject != found.owner => Some(resource),
        _ => None,
    }
}

/// Every change, the disruptive ones first.
pub fn json(changes: &BTreeSet<PreviewedChange>, failures: &[String]) -> Value {
    let mut changes: Vec<&PreviewedChange> = changes.iter().collect();
    changes.sort_by_key(|found| !found.change.is_disruptive);
    let entry = |found: &PreviewedChange| {
        let (kind, name) = match &found.owner {
            Subject::Node(name, _) => ("Node", &**name),
            Subject::Service(name) => ("Service", name.as_str()),
            Subject::Pod(name) => ("Pod", name.as_str()),
            Subject::Resource(name) => ("AWS", name.as_str()),
        };
        let change = &found.change;
        json!({
            "kind": kind, "name": name, "resource": resource(found), "disruptive": change.is_disruptive,
            "verb": change.verb.to_string(), "what": change.noun,
            "old": change.old, "new": change.value, "why": change.reason,
        })
    };
    let changes = Vec::from_iter(changes.into_iter().map(entry));
    json!({ "complete": failures.is_empty(), "failures": failures, "changes": changes })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::Verb;

    #[test]
    fn disruptive_changes_come_first_and_like_changes_are_folded() {
        let node = |number: usize| Subject::Node(format!("n{number}").as_str().into(), None);
        let label = |number| (node(number), Change::new(Verb::Update, "Node", node(number)).old("a=1").value("a=2"));
        let deletion = |number| (node(number), Change::new(Verb::Delete, "Node", node(number)).reason("it is gone"));
        let rule = Change::new(Verb::Remove, "rule", Subject::Resource("sg-1".into())).old("tcp\n80").disruptive(true);
        let changes =
            (1..8).map(label).chain((2..9).map(deletion)).chain([(Subject::Service("web/shop".into()), rule)]);
        let changes: BTreeSet<_> = changes.map(|(owner, change)| PreviewedChange::new(owner, change)).collect();

        insta::assert_snapshot!("preview", anstream::adapter::strip_str(&render(&changes)).to_string());
        let listed = json(&changes, &[]);
        assert_eq!(
            (&listed["changes"][7]["name"], &listed["changes"][7]["resource"]),
            (&json!("web/shop"), &json!("sg-1"))
        );
        assert_eq!((&listed["changes"][8]["disruptive"], &listed["changes"][8]["old"]), (&json!(false), &json!("a=1")));
    }
}
