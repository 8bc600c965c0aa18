//! Telling when a dry run has planned everything, for `--once`. The controllers themselves never end.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Context;
use crate::{
    aws::Site,
    model::{
        aws_error::AwsError,
        change::{PreviewedChange, Subject, Verb},
        controller::Controller,
        time,
    },
    timing,
};

/// What a dry run came to.
pub struct Preview {
    pub changes: BTreeSet<PreviewedChange>,
    /// Why changes may be missing, each with its remedy.
    pub failures: Vec<String>,
    /// What a controller would do without, for lack of a right or of a call. The preview is complete all the same.
    pub remarks: Vec<String>,
}

pub async fn run(context: &Context, collected: &Mutex<BTreeSet<PreviewedChange>>) -> Preview {
    let settle = async {
        until_settled(context, collected, timing::PREVIEW_QUIET).await;
        // A Node is planned anew with each answer, and only its last plan counts. An event is planned only once.
        let is_planned_anew = |PreviewedChange { change, .. }: &PreviewedChange| {
            matches!(change.subject, Subject::Node(..)) && change.verb != Verb::Record
        };
        collected.lock().retain(|change| !is_planned_anew(change));
        context.nodes.announce_all();
        until_settled(context, collected, timing::PREVIEW_TICK * 3).await;
    };
    let nodes = u32::try_from(context.nodes.all().len()).unwrap_or(u32::MAX);
    let limit = timing::PREVIEW_TIME + timing::PREVIEW_TIME_PER_NODE * nodes;
    let has_settled = tokio::time::timeout(limit, settle).await.is_ok();

    let (harmless, failures): (Vec<AwsError>, Vec<AwsError>) = errors(context).partition(is_harmless);
    let mut failures: Vec<String> = failures.iter().map(AwsError::explanation).collect();
    if !has_settled {
        failures.push(format!(
            "The plans had not settled after {}. Try again when the cluster is calmer.",
            time::brief(limit)
        ));
    }
    let mut remarks: Vec<String> = harmless.iter().map(AwsError::explanation).collect();
    for (controller, why) in context.idle.lock().clone() {
        let is_named = context.settings.named_controllers.contains(&controller);
        if is_named { failures.push(why) } else { remarks.push(why) }
    }
    Preview { changes: collected.lock().clone(), failures, remarks }
}

/// The error of each action whose latest call has failed.
fn errors(context: &Context) -> impl Iterator<Item = AwsError> {
    context.sites.all().flat_map(|site| site.ec2.caller.failures())
}

/// Whether the controller would do just what the preview shows, in spite of this error.
fn is_harmless(error: &AwsError) -> bool {
    error.is_ruled_out() && Controller::Health.alone_calls(error.action)
}

/// Waits until no change has been planned for `quiet`, with no call out and no question left that may still be
/// answered.
async fn until_settled(context: &Context, collected: &Mutex<BTreeSet<PreviewedChange>>, quiet: Duration) {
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
        let is_failing = errors(context).any(|error| !is_harmless(&error));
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
