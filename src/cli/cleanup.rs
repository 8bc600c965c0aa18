//! `aws-ccm cleanup`.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use strum::IntoEnumIterator;

use super::{KubeconfigOptions, LeaseOptions, note, print, read};
use crate::{
    clock,
    k8s::{self, ApiError, Connection, Events, MarkedObject, NodeCache, NodeWriter, WriteError},
    model::{controller::Controller, leader::LeaseStatus, node::Node, scope::Scope},
    plan::node::marks,
    runtime::authority::Authority,
    text::{self, count, printable},
};

/// How many Nodes are written to at once.
const CONCURRENCY: usize = 16;
/// How often the Nodes are listed and cleaned. A Node that changes between the two is left for the next round.
const ROUNDS: usize = 5;

/// The arguments of `aws-ccm cleanup`.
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
    services: Vec<MarkedObject>,
    pods: Vec<MarkedObject>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let connection = Arc::new(options.kubeconfig.connect()?);
    let marked = Marked {
        services: or_left_alone("Services", k8s::marked_services(&connection).await),
        pods: or_left_alone("Pods", k8s::marked_pods(&connection).await),
        nodes: marked_nodes(&connection).await?,
    };
    let annotated = || marked.services.iter().chain(&marked.pods);
    let lines: Vec<String> = marked.nodes.iter().map(node_line).chain(annotated().map(annotations_line)).collect();
    if lines.is_empty() {
        return print("No Node, Service or pod has anything that only aws-ccm writes.\n");
    }
    print(&lines.concat())?;

    let leases = options.lease.read(&connection).await.context("cannot tell whether a controller is running")?;
    let objects = count(lines.len(), "object");
    match (objection(&marked, &leases, clock::wall()), options.yes) {
        (Some(objection), true) => bail!("nothing was removed: {objection}"),
        (Some(objection), false) => note(&format!("Nothing was changed. Before you add --yes: {objection}.")),
        (None, false) => note(&format!("Nothing was changed. Add --yes to remove this from {objects}.")),
        (None, true) => {
            for object in annotated() {
                object.unmark(&connection).await.with_context(|| format!("cannot clean the {}", object.title))?;
            }
            unmark_nodes(connection, marked.nodes).await?;
            note(&format!("Removed this from {objects}."));
        }
    }
    Ok(())
}

fn or_left_alone(kind: &str, listed: Result<Vec<MarkedObject>, ApiError>) -> Vec<MarkedObject> {
    listed.unwrap_or_else(|error| {
        note(&format!("{kind} are left as they are, since they cannot be listed: {error}"));
        Vec::new()
    })
}

fn all_controllers() -> Vec<Controller> {
    Controller::iter().collect()
}

/// The EC2 Nodes that have a mark of ours, by name. Others, such as HyperPod's, get like labels from their provider.
async fn marked_nodes(connection: &Connection) -> anyhow::Result<Vec<Node>> {
    let mut nodes = read::nodes(connection, &Scope::default()).await?;
    nodes.retain(|node| node.is_ours() && !marks::removal(node, &all_controllers()).is_empty());
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

fn node_line(node: &Node) -> String {
    let writes = marks::removal(node, &all_controllers());
    let marks = writes.iter().filter_map(|planned| planned.write.describe(node).old);
    printable(&format!("Node {}: {}", node.name, text::list(marks))) + "\n"
}

fn annotations_line(object: &MarkedObject) -> String {
    let annotations = object.annotations.iter().map(|key| format!("annotation {key}"));
    printable(&format!("{}: {}", object.title, text::list(annotations))) + "\n"
}

/// Why the marks must stay for now: a leader runs a controller that would write some of them back.
fn objection(Marked { nodes, pods, .. }: &Marked, leases: &[LeaseStatus], now: Timestamp) -> Option<String> {
    let has_marks = |&controller: &Controller| nodes.iter().any(|node| !marks::removal(node, &[controller]).is_empty());
    let mut owners: BTreeSet<Controller> = Controller::iter().filter(has_marks).collect();
    owners.extend((!pods.is_empty()).then_some(Controller::PodInfo));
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
    // A cleanup's writes come with no event, so nothing has to post any.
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
