//! `aws-ccm at-risk`.

use std::time::Duration;

use anyhow::Context;

use super::{KubeconfigOptions, TextFormat, namespace_name, note, print, read, render};
use crate::{
    clock,
    config::go_values,
    fleet::risk::{Risks, Survey},
    k8s::{self, ApiError, Connection},
    model::{label::Label, node::Node, pod::Pod, scope::Scope},
};

/// The most Nodes whose pods are listed Node by Node. For more, one listing of all pods is quicker.
const MAX_NODES_LISTED_APART: usize = 200;

/// The arguments of `aws-ccm at-risk`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Count a Node that EC2 takes away within this time, such as 90m or 3d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = go_values::duration_or_days)]
    within: Duration,
    /// Show only the workloads of this namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = namespace_name)]
    namespace: Option<String>,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    #[command(flatten)]
    kubeconfig: KubeconfigOptions,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let connection = options.kubeconfig.connect()?;
    let nodes = read::nodes(&connection, &Scope::default()).await?;
    let now = clock::wall();
    let survey = Survey::new(&nodes, &read::offers(&connection).await?.unwrap_or_default(), now, options.within);
    let has_none_at_risk = survey.nodes_at_risk().is_empty();
    let risks = find_workloads(&connection, survey, options.namespace.as_deref()).await?;

    if has_none_at_risk && !nodes.iter().any(is_checked_by_health) {
        note("No Node has a mark of node-health-controller, so faults and dates may be unknown. Run aws-ccm doctor.");
    }
    print(&match options.output {
        TextFormat::Text => render::at_risk::render(&risks, options.within, now),
        TextFormat::Json => serde_json::to_string_pretty(&risks)? + "\n",
    })
}

fn is_checked_by_health(node: &Node) -> bool {
    node.label(Label::CapacityType).is_some() || node.available_until().is_some()
}

/// Finds the workloads on the Nodes at risk. A Node is idle only if it is so in every namespace, so all namespaces are
/// read, unless the user may not do that.
async fn find_workloads(connection: &Connection, mut survey: Survey, namespace: Option<&str>) -> anyhow::Result<Risks> {
    match (add_pods_of_all_namespaces(connection, &mut survey).await, namespace) {
        (Ok(()), _) => {
            let mut risks = survey.finish();
            risks.workloads.retain(|found| namespace.is_none_or(|namespace| found.workload.namespace == namespace));
            Ok(risks)
        }
        (Err(error), Some(namespace)) if error.status() == Some(403) => {
            let path = format!("/api/v1/namespaces/{namespace}/pods");
            let listed = connection.list(&path, &[("fieldSelector", Pod::ACTIVE)], |pod| survey.add(&pod)).await;
            listed.with_context(|| format!("cannot list the pods of the namespace {namespace}"))?;
            note("You may not list the pods of all namespaces, so no Node is shown as idle.");
            Ok(Risks { idle_nodes: Vec::new(), ..survey.finish() })
        }
        (Err(error), _) => Err(error).context("cannot list pods; if you may read only one namespace, add -n"),
    }
}

async fn add_pods_of_all_namespaces(connection: &Connection, survey: &mut Survey) -> Result<(), ApiError> {
    let nodes = survey.nodes_at_risk();
    if nodes.len() > MAX_NODES_LISTED_APART {
        connection.list(k8s::PODS, &[("fieldSelector", Pod::ACTIVE)], |pod| survey.add(&pod)).await?;
        return Ok(());
    }
    for node in &nodes {
        for pod in k8s::pods_on(connection, node).await? {
            survey.add(&pod);
        }
    }
    Ok(())
}
