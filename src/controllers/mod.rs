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
    aws::Resolvers,
    k8s::{Change, NodeCache},
    model::{
        ids::NodeName,
        instance::Instance,
        lookup::{Facts, Query},
        node::Node,
        time::Now,
    },
    runtime::inbox::Inbox,
};

/// What all controllers share.
pub struct Context {
    pub nodes: Arc<NodeCache>,
    pub cloud: Arc<Resolvers>,
    pub started: Instant,
}

impl Context {
    fn now(&self) -> Now {
        Now { at: Instant::now(), wall: Timestamp::now(), origin: self.started }
    }

    /// An inbox that starts with every Node, and gets each one that changes or has news from EC2.
    fn inbox(&self) -> Arc<Inbox> {
        let inbox = Arc::<Inbox>::default();
        let sink = inbox.clone();
        self.nodes.observe(move |(Change::Present(node) | Change::Gone(node))| sink.put(&node.name));
        self.cloud.answered.subscribe(inbox.clone());
        inbox
    }

    fn facts(&self, node: &Node) -> Facts {
        let facts = self.cloud.facts(node);
        let rival = facts.instance.found().and_then(|instance| self.rival(node, instance));
        let twin = self.nodes.twins_of(node).first().map(|twin| twin.name.clone());
        Facts { rival, twin, ..facts }
    }

    /// Anybody can give a node IP, so a match by that alone yields to any other Node that has the instance.
    fn rival(&self, node: &Node, instance: &Instance) -> Option<NodeName> {
        let Some(Query::Search(search)) = node.query() else { return None };
        let ip = search.ip.filter(|_| !search.matches_name(instance))?;
        let owner = self.nodes.holder_of(&instance.id).or_else(|| self.nodes.first_with_ip(ip))?;
        (owner.name != node.name).then(|| owner.name.clone())
    }
}
