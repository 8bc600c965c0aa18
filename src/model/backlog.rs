//! The Nodes that wait to be initialized, summed up for the log and the metrics.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{node::Node, problem::ConditionType, time};

/// The Nodes that are waiting to be initialized, counted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub nodes: usize,
    /// How many of the Nodes report each reason for being blocked.
    pub blocked: BTreeMap<String, usize>,
    oldest: Option<Timestamp>,
}

impl Backlog {
    pub fn of(nodes: &[Arc<Node>]) -> Self {
        let waiting: Vec<_> = nodes.iter().filter(|node| node.is_ours() && node.is_uninitialized()).collect();
        let mut blocked = BTreeMap::new();
        for condition in waiting.iter().filter_map(|node| node.condition(ConditionType::CloudInitializationBlocked)) {
            *blocked.entry(condition.reason.clone()).or_default() += 1;
        }
        Self { nodes: waiting.len(), blocked, oldest: waiting.iter().map(|node| node.created).min() }
    }

    pub fn longest_wait(&self, now: Timestamp) -> Duration {
        self.oldest.map_or(Duration::ZERO, |created| time::between(created, now))
    }
}
