//! `aws-ccm cleanup`.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use strum::IntoEnumIterator;

use super::{KubeconfigOptions, LeaseOptions, note, print};
use crate::{
    clock,
    k8s::{self, Connection, Events, MarkedService, NodeCache, NodeWriter, WriteError},
    model::{controller::Controller, leader::LeaseStatus, node::Node, scope::Scope},
    plan::node::marks,
    runtime::authority::Authority,
    text::{self, count, printable},
};

/// How many Nodes are written to at once.
const CONCURRENCY: usize = 16;
/// How often the Nodes are listed and cleaned. A Node that changes between the two is left for the next round.
const ROUNDS: usize = 5;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Remove what is listed
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    lease: LeaseOptions,
    #[command(flatten)]
    kubeconfig: KubeconfigOptions,
}

/// All that is to be removed.
struct Marked {
    nodes: Vec<Node>,
    services: Vec<MarkedService>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let connection = Arc::new(options.kubeconfig.connect()?);
    let services = k8s::marked_services(&connection).await.unwrap_or_else(|error| {
        note(&format!("Services are left as they are, since they cannot be listed: {error}"));
        Vec::new()
    });
    let marked = Marked { nodes: marked_nodes(&connection).await?, services };
    if marked.nodes.is_empty() && marked.services.is_empty() {
        return print("No Node or Service has anything that only aws-ccm writes.\n");
    }
    print(&marked.nodes.iter().map(node_line).chain(marked.services.iter().map(service_line)).collect::<String>())?;

    let leases = options.lease.read(&connection).await.context("cannot tell whether a controller is running")?;
    let objects = count(marked.nodes.len() + marked.services.len(), "object");
    match (objection(&marked.nodes, &leases, clock::wall()), options.yes) {
        (Some(objection), true) => bail!("nothing was removed: {objection}"),
        (Some(objection), false) => note(&format!("Nothing was changed. Before you add --yes: {objection}.")),
        (None, false) => note(&format!("Nothing was changed. Add --yes to remove this from {objects}.")),
        (None, true) => {
            for service in &marked.services {
                service.unmark(&connection).await.with_context(|| format!("cannot clean the Service {service}"))?;
            }
            unmark_nodes(connection, marked.nodes).await?;
            note(&format!("Removed this from {objects}."));
        }
    }
    Ok(())
}

fn all_controllers() -> Vec<Controller> {
    Controller::iter().collect()
}

/// The EC2 Nodes that have a mark of ours, by name. Others, such as HyperPod's, get like labels from their provider.
async fn marked_nodes(connection: &Connection) -> anyhow::Result<Vec<Node>> {
    let nodes = k8s::list_nodes(connection, &Scope::default(), "").await;
    let mut nodes = nodes.with_context(|| format!("cannot list the Nodes at {}", connection.server()))?;
    nodes.retain(|node| node.is_ours() && !marks::removal(node, &all_controllers()).is_empty());
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

fn node_line(node: &Node) -> String {
    let writes = marks::removal(node, &all_controllers());
    let marks = writes.iter().filter_map(|planned| planned.write.describe(node).old);
    printable(&format!("Node {}: {}", node.name, text::list(marks))) + "\n"
}

fn service_line(service: &MarkedService) -> String {
    let annotations = service.annotations.iter().map(|key| format!("annotation {key}"));
    printable(&format!("Service {service}: {}", text::list(annotations))) + "\n"
}

/// Why the marks must stay for now: a leader runs a controller that would write some of them back.
fn objection(nodes: &[Node], leases: &[LeaseStatus], now: Timestamp) -> Option<String> {
    let has_marks = |&controller: &Controller| nodes.iter().any(|node| !marks::removal(node, &[controller]).is_empty());
    let owners: BTreeSet<Controller> = Controller::iter().filter(has_marks).collect();
    leases.iter().find_map(|lease| {
        let leader = lease.live_leader(now)?;
        let controller = owners.iter().find(|&&controller| leader.runs(controller))?;
        Some(format!(
            "{} holds the Lease {} and runs {}, which would write its marks back; \
             stop it, and wait for the Lease to end",
            leader.identity,
            lease.name,
            controller.name()
        ))
    })
}

async fn unmark_nodes(connection: Arc<Connection>, mut nodes: Vec<Node>) -> anyhow::Result<()> {
    let authority = Arc::new(Authority::Sole);
    // These writes come with no event, so nothing has to post any.
    let (events, _) = Events::new(String::new(), connection.clone(), authority.clone());
    let writer = NodeWriter { connection, cache: Arc::new(NodeCache::new(Scope::default())), authority, events };
    let unmark = async |node: Node| {
        let (name, writes) = (node.name.clone(), marks::removal(&node, &all_controllers()));
        match writer.apply(node.into(), writes).await {
            Ok(()) | Err(WriteError::Outdated) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot clean the Node {name}")),
        }
    };
    for _ in 0..ROUNDS {
        let outcomes: Vec<_> = stream::iter(nodes).map(unmark).buffer_unordered(CONCURRENCY).collect().await;
        outcomes.into_iter().collect::<anyhow::Result<()>>()?;
        nodes = marked_nodes(&writer.connection).await?;
        if nodes.is_empty() {
            return Ok(());
        }
    }
    bail!("the marks keep coming back on {}; stop any aws-ccm that runs without a Lease", count(nodes.len(), "Node"))
}
