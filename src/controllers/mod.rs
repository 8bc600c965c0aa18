//! The controllers. Each gathers facts, has `plan` decide, and applies the result.

pub mod cloud_node;
pub mod ipam;
pub mod lifecycle;
mod node_loop;
pub mod routes;
pub mod tagging;
pub mod topology;

use std::{sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;

use crate::{
    aws::Site,
    k8s::{Change, NodeCache},
    model::{ids::NodeName, lookup::Facts, node::Node, time::Now},
    plan::node::claim,
    runtime::inbox::Inbox,
};

/// What all controllers share.
pub struct Context {
    pub nodes: Arc<NodeCache>,
    pub site: Arc<Site>,
    pub started: Instant,
}

impl Context {
    fn now(&self) -> Now {
        Now { at: Instant::now(), wall: Timestamp::now(), origin: self.started }
    }

    /// An inbox that starts with every Node, and gets each one that changes or has news from EC2.
    fn inbox(&self) -> Arc<Inbox<NodeName>> {
        let inbox = Arc::<Inbox<NodeName>>::default();
        let sink = inbox.clone();
        self.nodes.observe(move |(Change::Present(node) | Change::Gone(node))| sink.put(&node.name));
        self.site.answered.subscribe(inbox.clone());
        inbox
    }

    fn facts(&self, node: &Node) -> Facts {
        let facts = self.site.facts(node);
        let rival = facts
            .instance
            .found()
            .and_then(|instance| claim::rival(node, instance, |claim| self.nodes.claimants(claim)));
        let twin = self.nodes.twins_of(node).first().map(|twin| twin.name.clone());
        Facts { rival, twin, ..facts }
    }
}
