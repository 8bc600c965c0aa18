//! Telling when a dry run has planned everything, for `--once`. The controllers themselves never end.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::bail;
use parking_lot::Mutex;

use super::Context;
use crate::{
    aws::Site,
    model::{
        aws_error::AwsError,
        change::{Change, Subject, Verb},
    },
    timing,
};

/// What a dry run came to.
pub struct Preview {
    pub changes: BTreeSet<Change>,
    /// The calls that keep failing. What depends on them is missing from the changes.
    pub failures: Vec<AwsError>,
}

pub async fn run(context: &Context, collected: &Mutex<BTreeSet<Change>>) -> anyhow::Result<Preview> {
    if context.settings.balancers.is_some() {
        let freshness = &context.services.freshness;
        tokio::select! {
            () = freshness.until_current() => {}
            () = freshness.until_lost_for(timing::API_DEADLINE) => {
                bail!("cannot follow Services; the warnings above say why")
            }
        }
    }

    until_settled(context, collected, timing::PREVIEW_QUIET).await;
    // A Node is planned anew with each answer, and only its last plan counts. An event is planned only once.
    collected.lock().retain(|change| !matches!(change.subject, Subject::Node(..)) || change.verb == Verb::Record);
    context.nodes.announce_all();
    until_settled(context, collected, timing::PREVIEW_TICK * 3).await;
    Ok(Preview { changes: collected.lock().clone(), failures: failures(context) })
}

fn failures(context: &Context) -> Vec<AwsError> {
    context.sites.all().flat_map(|site| site.ec2.caller.failures()).collect()
}

/// Waits until no change has been planned for `quiet`, with no call out and no question left that may still be
/// answered.
async fn until_settled(context: &Context, collected: &Mutex<BTreeSet<Change>>, quiet: Duration) {
    let mut seen = (0, 0);
    let mut progressed = Instant::now();
    let mut idle_since = None;
    loop {
        tokio::time::sleep(timing::PREVIEW_TICK).await;
        let unanswered: usize = context.sites.all().map(Site::unanswered).sum();
        let current = (collected.lock().len(), unanswered);
        if current != seen || context.is_at_work() {
            seen = current;
            progressed = Instant::now();
            idle_since = None;
        }
        let is_failing = !failures(context).is_empty();
        let is_stuck = is_failing && progressed.elapsed() >= quiet * 5;
        if is_stuck {
            return;
        }
        let is_idle = unanswered == 0 && context.sites.all().all(|site| !site.ec2.caller.has_calls_out());
        if is_idle && idle_since.get_or_insert_with(Instant::now).elapsed() >= quiet {
            return;
        }
    }
}
