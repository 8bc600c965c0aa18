//! The invariants of the history: each departure is there once, and within the stated minute.
//!
//! A departure may be missing only if no leader had seen its Node, or if a leader crashed within that minute.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::Instant;

use crate::{
    replicas::Process,
    sandbox::memory_api::Change,
    world::{
        World,
        departures::{StoredRecord, records_in},
    },
};

/// The stated minute, and the time that the requests take.
const MAX_DELAY: Duration = Duration::from_secs(63);
/// How long a process takes to hear of a deletion, or to list the Nodes when it begins to lead.
const TIME_TO_NOTICE: Duration = Duration::from_secs(1);

pub fn check_write(world: &mut World, change: &Change) {
    let [before, after] = [&change.before, &change.after].map(|config_map| records_in(config_map.as_ref()));
    if let Err(error) = is_true_and_loses_nothing(world, &before, &after) {
        world.fail(format!("the history {error}"));
    }
    for departure in &mut world.departures.all {
        departure.is_recorded = after.iter().any(|record| record.id == departure.record_id);
    }
}

/// No run has enough Nodes to fill the history.
fn is_true_and_loses_nothing(world: &World, before: &[StoredRecord], after: &[StoredRecord]) -> Result<()> {
    let ids: BTreeSet<u64> = after.iter().map(|record| record.id).collect();
    ensure!(ids.len() == after.len(), "has a record twice");
    for record in before {
        ensure!(ids.contains(&record.id), "has lost {record:?}");
    }
    for record in after.iter().filter(|record| record.kind == "departure") {
        let has_happened =
            world.departures.all.iter().any(|real| (real.record_id, &real.name) == (record.id, &record.node));
        ensure!(has_happened, "has {record:?}, and that Node has not left");
    }
    Ok(())
}

pub fn check_that_nothing_is_overdue(world: &mut World) {
    if let Some((keeper, _)) = world.departures.keeper.clone().filter(|(keeper, _)| !keeper.killed.is_cancelled()) {
        expect_recorded(world, &keeper, MAX_DELAY, "a minute later");
    }
}

pub fn check_clean_stop(world: &mut World, process: &Arc<Process>) {
    expect_recorded(world, process, TIME_TO_NOTICE, "after a clean stop");
}

/// Fails the run if `process` keeps the history, and has had the time of `allowed` to record a departure.
fn expect_recorded(world: &mut World, process: &Arc<Process>, allowed: Duration, when: &str) {
    let departures = &world.departures;
    let Some((_, leading_since)) = departures.keeper.as_ref().filter(|(keeper, _)| Arc::ptr_eq(keeper, process)) else {
        return;
    };
    let able_since = departures.excused_until.map_or(*leading_since, |until| until.max(*leading_since));
    let mut owed = departures.all.iter().filter(|departure| !departure.is_recorded && departure.was_seen_by(process));
    if let Some(departure) = owed.find(|departure| departure.at.max(able_since) + allowed < Instant::now()) {
        world.fail(format!("the departure of {} is not in the history {when}", departure.name));
    }
}
