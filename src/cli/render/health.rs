//! Faults and dates in a few words.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{fleet::member::Member, model::time, text};

/// Sums up the members' health, as in "2 impaired (system), 3 end in 5d or later". The text is empty if all is well.
pub fn summary<'a>(members: impl Iterator<Item = &'a Member>, now: Timestamp) -> String {
    let members: Vec<_> = members.collect();
    let mut parts = Vec::new();
    let checks: BTreeSet<_> = members.iter().flat_map(|member| &member.faults).collect();
    let impaired = members.iter().filter(|member| !member.faults.is_empty()).count();
    if impaired > 0 {
        parts.push(format!("{impaired} impaired ({})", text::list(checks)));
    }

    let dates: Vec<_> = members.iter().filter_map(|member| member.available_until).collect();
    if let Some(&first) = dates.iter().min() {
        let verb = if dates.len() == 1 { "ends" } else { "end" };
        let later = if dates.iter().any(|&date| date != first) { " or later" } else { "" };
        parts.push(format!("{} {verb} {}{later}", dates.len(), time_left(first, now)));
    }
    parts.join(", ")
}

/// Describes the faults and the date of one Node.
pub fn of_member(member: &Member, now: Timestamp) -> String {
    let mut parts = Vec::new();
    if !member.faults.is_empty() {
        parts.push(format!("impaired ({})", text::list(&member.faults)));
    }
    if let Some(date) = member.available_until {
        parts.push(format!("ends {}", time_left(date, now)));
    }
    parts.join(", ")
}

pub fn time_left(date: Timestamp, now: Timestamp) -> String {
    if date <= now { "now".into() } else { format!("in {}", time::brief(time::between(now, date))) }
}
