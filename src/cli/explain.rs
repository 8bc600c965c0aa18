//! `aws-ccm explain`.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1;
use strum::IntoEnumIterator;

use super::{ClusterOptions, LeaseOptions, TextFormat, print, render};
use crate::{
    clock,
    fleet::diagnosis::{Diagnosis, Evidence, Record, names},
    k8s::{self, Connection},
    model::{controller::Controller, leader::Leader, problem::DELETING_NODE},
    text,
};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Each Node's name, with or without its domain, or its instance ID or IP address
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    #[command(flatten)]
    lease: LeaseOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let connection = options.cluster.connect()?;
    let leases = options.lease.read(&connection).await.ok();
    let now = clock::wall();
    // Only the leader knows which Nodes it ignores.
    let leader = leases.iter().flatten().find_map(|lease| lease.live_leader(now));
    let nodes = k8s::list_nodes(&connection, &leader.map(Leader::scope).unwrap_or_default(), "").await;
    let nodes = nodes.with_context(|| format!("cannot list the Nodes at {}", connection.server()))?;
    let evidence =
        Evidence { nodes: &nodes, leases: leases.as_deref(), allowlist: &options.cluster.topology_instance_types, now };

    let mut diagnoses = Vec::new();
    let mut errors = Vec::new();
    for name in &options.nodes {
        match diagnose(&connection, name, &evidence).await {
            Ok(found) => diagnoses.extend(found),
            Err(error) => errors.push(error.to_string()),
        }
    }
    print(&match options.output {
        TextFormat::Text => {
            diagnoses.iter().map(|diagnosis| render::explain::render(diagnosis, now)).collect::<Vec<_>>().join("\n")
        }
        TextFormat::Json => serde_json::to_string_pretty(&serde_json::json!({ "nodes": diagnoses }))? + "\n",
    })?;
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(())
}

async fn diagnose(connection: &Connection, name: &str, evidence: &Evidence<'_>) -> anyhow::Result<Vec<Diagnosis>> {
    let mut diagnoses = Vec::new();
    for node in names::find(name, evidence.nodes) {
        let events = events(connection, &format!("involvedObject.uid={}", node.uid)).await;
        diagnoses.push(Diagnosis::of(node, events, evidence));
    }
    if diagnoses.is_empty()
        && let Some(deletion) = names::find_deleted(name, &events(connection, &format!("reason={DELETING_NODE}")).await)
    {
        diagnoses.push(Diagnosis::of_deleted(deletion.clone()));
    }
    if diagnoses.is_empty() {
        ensure!(!evidence.nodes.is_empty(), "the cluster has no Nodes");
        anyhow::bail!(
            "there is no Node {name:?}; the closest names are {}",
            text::list(names::closest(name, evidence.nodes))
        );
    }
    Ok(diagnoses)
}

/// Our own events that match. The conditions say the most, so a user who may not read events gets none, and no error.
async fn events(connection: &Connection, field_selector: &str) -> Vec<Record> {
    let mut records = Vec::new();
    let keep = |event: v1::Event| {
        if let Some(record) = record(event) {
            records.push(record);
        }
    };
    let listed = connection.list("/api/v1/namespaces/default/events", &[("fieldSelector", field_selector)], keep).await;
    if listed.is_ok() { records } else { Vec::new() }
}

fn record(event: v1::Event) -> Option<Record> {
    let component = event.source?.component?;
    Controller::iter().find(|controller| controller.name() == component)?;
    Some(Record {
        node: event.involved_object.name?.as_str().into(),
        reason: event.reason?,
        message: event.message?,
        time: event.last_timestamp?.0,
    })
}
