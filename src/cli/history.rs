//! `aws-ccm history`.

use std::time::Duration;

use anyhow::anyhow;
use serde_json::json;

use super::{KubeconfigOptions, TextFormat, namespace_name, note, print, render};
use crate::{
    clock,
    config::go_values,
    history::{
        self, store,
        tally::{self, GroupBy},
    },
    model::time,
};

/// The arguments of `aws-ccm history`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Show only the records of this last stretch of time, such as 12h or 7d [default: all]
    #[arg(long, value_name = "DURATION", value_parser = go_values::duration_or_days)]
    since: Option<Duration>,
    /// Count the faults by this, in place of listing the records
    #[arg(long, value_name = "KEY", ignore_case = true)]
    by: Option<GroupBy>,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    /// The namespace of the controller's Lease, beside which the history is
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = namespace_name)]
    leader_elect_resource_namespace: String,
    #[command(flatten)]
    kubeconfig: KubeconfigOptions,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let connection = options.kubeconfig.connect()?;
    let namespace = &options.leader_elect_resource_namespace;
    let stored = store::read(&connection, namespace).await;
    let stored = stored.map_err(|error| anyhow!("cannot show the history: {error}. {}", error.remedy()))?;
    if stored.is_none() {
        note(&format!(
            "There is no ConfigMap {namespace}/{}. The controller makes it when the first Node leaves or falls sick. \
             aws-ccm doctor says whether it may.",
            history::NAME
        ));
    }

    let now = clock::wall();
    let mut records = stored.unwrap_or_default();
    records.retain(|record| options.since.is_none_or(|since| time::between(record.time, now) <= since));
    let groups = options.by.map(|by| (by, tally::groups(&records, by)));
    print(&match (options.output, groups) {
        (TextFormat::Text, None) => render::history::render_records(&records),
        (TextFormat::Text, Some((by, groups))) => render::history::render_groups(&groups, by, now),
        (TextFormat::Json, groups) => {
            let groups = groups.map(|(_, groups)| groups);
            serde_json::to_string_pretty(&json!({ "records": records, "groups": groups }))? + "\n"
        }
    })
}
