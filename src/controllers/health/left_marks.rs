//! Removing health's marks once the controller has been switched off. A fault that stayed on a Node would be true for
//! ever, and repair tools act on it.

use std::time::Duration;

use futures::{StreamExt, stream};
use tracing::{info, warn};

use crate::{
    clock,
    controllers::Context,
    k8s::{self, Connection, NodeWriter, WriteError},
    model::{controller::Controller, leader::Leader, node::Node},
    plan::{lease, node::marks},
    timing,
};

/// Removes any marks that an earlier leader on our Lease has left. Until that is done the Lease says so,
/// and a successor carries on.
pub async fn remove(context: &Context, connection: &Connection, writer: &NodeWriter) {
    let Some(earlier) = context.leader.lock().health_marks_left_by.clone() else { return };
    let mut delay = Duration::ZERO;
    while !is_kept_elsewhere(context, connection, &earlier).await {
        match remove_once(context, connection, writer, &earlier).await {
            Ok(()) => break,
            Err(WriteError::Outdated) => {}
            Err(error) => warn!(%error, "cannot remove the marks of node-health-controller, which is off; retrying"),
        }
        delay = timing::LEFT_MARKS_BACKOFF.next(delay);
        tokio::time::sleep(delay).await;
    }
    context.leader.lock().health_marks_left_by = None;
}

/// Whether health has merely moved to another install. A Lease that we may not read counts as none.
async fn is_kept_elsewhere(context: &Context, connection: &Connection, earlier: &Leader) -> bool {
    let Some(election) = &context.settings.election else { return false };
    for name in lease::DEFAULT_NAMES.into_iter().filter(|&name| name != election.name) {
        let Ok(Some(status)) = k8s::lease_status(connection, &election.namespace, name).await else { continue };
        let leader = status.live_leader(clock::wall());
        if leader.is_some_and(|leader| leader.runs(Controller::Health) && leader.covers(earlier)) {
            info!("node-health-controller is off, and the leader on the Lease {name} keeps its marks");
            return true;
        }
    }
    false
}

/// Removes the marks from the Nodes that the `earlier` leader worked on. Its `--node-selector` may differ from ours.
async fn remove_once(
    context: &Context,
    connection: &Connection,
    writer: &NodeWriter,
    earlier: &Leader,
) -> Result<(), WriteError> {
    let nodes = k8s::list_nodes(connection, &earlier.scope()).await?;
    let unmark = async |node: Node| {
        let writes = marks::removal(&node, &[Controller::Health]);
        writer.apply(node.into(), writes).await
    };
    let outcomes = stream::iter(nodes.into_iter().filter(Node::is_ours)).map(unmark);
    let outcomes: Vec<_> = outcomes.buffer_unordered(context.settings.nodes.concurrency.get()).collect().await;
    outcomes.into_iter().collect()
}
