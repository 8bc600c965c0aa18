//! The cluster's reservations, for a terminal.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::table::{self, or_dash};
use crate::{
    config::sites,
    fleet::capacity::{Holding, Stray},
    model::time,
    text::{count, list, printable},
};

const HEADING: [&str; 11] = [
    "RESERVATION",
    "KIND",
    "TYPE",
    "ZONE",
    "BOUGHT",
    "LAUNCHED",
    "JOINED",
    "READY",
    "AVAILABLE",
    "IMPAIRED",
    "TIME LEFT",
];

pub fn render(holdings: &[Holding], now: Timestamp) -> String {
    if holdings.is_empty() {
        return "EC2 knows no running instance of this cluster, and no Capacity Block that is free for it.\n".into();
    }
    let mut rows = vec![HEADING.map(String::from).to_vec()];
    rows.extend(holdings.iter().map(|holding| row(holding, now)));
    if holdings.iter().any(|holding| &*holding.site != sites::HOME) {
        rows[0].push("SITE".into());
        for (row, holding) in rows[1..].iter_mut().zip(holdings) {
            row.push(holding.site.to_string());
        }
    }
    let mut text = table::render(&rows);

    let mut unavailable: BTreeMap<&str, usize> = BTreeMap::new();
    for (reason, nodes) in holdings.iter().flat_map(|holding| &holding.unavailable) {
        *unavailable.entry(reason).or_default() += nodes;
    }
    if !unavailable.is_empty() {
        let reasons = list(unavailable.iter().map(|(reason, nodes)| format!("{nodes} {reason}")));
        text += &format!("\nJoined, but unavailable for jobs: {}.\n", printable(&reasons));
    }

    let mut strays = vec![["INSTANCE", "TYPE", "RESERVATION", "RUNNING FOR"].map(String::from).to_vec()];
    for holding in holdings {
        for Stray { instance_id, launched } in &holding.not_joined {
            let age = launched.map(|launched| time::brief(time::between(launched, now)));
            strays.push(vec![
                instance_id.to_string(),
                holding.instance_type.to_string(),
                or_dash(holding.reservation_id.as_ref()),
                or_dash(age),
            ]);
        }
    }
    if strays.len() > 1 {
        text += &format!("\nRunning, and so billed, but no Node:\n{}", table::render(&strays));
    }

    for holding in
        holdings.iter().filter(|holding| holding.launched == 0 && holding.start.is_none_or(|start| start <= now))
    {
        let id = or_dash(holding.reservation_id.as_ref());
        text += &format!("\n{} is paid for, and this account has launched nothing in it.\n", printable(&id));
    }

    let elsewhere: usize = holdings.iter().map(|holding| holding.in_other_clusters).sum();
    if elsewhere > 0 {
        text += &format!("\nOther clusters have {} in these reservations.\n", count(elsewhere, "instance"));
    }
    text
}

fn row(holding: &Holding, now: Timestamp) -> Vec<String> {
    let left = holding.available_until.or(holding.end).map(|end| time::brief(time::between(now, end)));
    let mut row = vec![
        or_dash(holding.reservation_id.as_ref()),
        holding.capacity_type.to_string(),
        holding.instance_type.to_string(),
        holding.zone.to_string(),
        or_dash(holding.bought),
    ];
    row.extend(
        [holding.launched, holding.joined, holding.ready, holding.available, holding.impaired]
            .map(|number| number.to_string()),
    );
    let wait = holding.start.filter(|&start| now < start).map(|start| time::brief(time::between(now, start)));
    row.push(wait.map_or_else(|| or_dash(left), |wait| format!("starts in {wait}")));
    row
}
