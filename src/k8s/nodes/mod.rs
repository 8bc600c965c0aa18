//! Reading and writing Nodes. The watch fills the `cache`, and so do the replies to the `writer`.

pub mod cache;
pub mod writer;

use tokio::time::Instant;

use super::{ApiError, Connection};
use crate::model::{node::Node, scope::Scope, wire::WireNode};

const NODES: &str = "/api/v1/nodes";

/// Lists the Nodes once, for commands that look and leave.
pub async fn list_nodes(connection: &Connection, scope: &Scope) -> Result<Vec<Node>, ApiError> {
    let mut nodes = Vec::new();
    let keep = |node: WireNode| nodes.push(node.into_node(scope, Instant::now()));
    connection.list(NODES, &[], keep).await?;
    Ok(nodes)
}
