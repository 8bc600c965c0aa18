//! Which Node a person means.

use std::net::IpAddr;

use super::RecordedEvent;
use crate::history::record::{Record, RecordKind};
use crate::model::{ids::InstanceId, node::Node, provider_id::ProviderId};

/// In lower case, without `node/`, and no longer than a name can be.
fn tidy(text: &str) -> String {
    format!("{:.253}", text.trim().trim_start_matches("node/")).to_ascii_lowercase()
}

fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// Also of a Node that is not ours to look up.
pub fn instance_of(node: &Node) -> Option<&InstanceId> {
    match &node.provider {
        Some(Ok(ProviderId::HyperPod { instance })) => Some(instance),
        _ => node.instance_id(),
    }
}

fn has_address(node: &Node, ip: IpAddr) -> bool {
    node.first_node_ip() == Some(ip) || node.addresses.iter().any(|address| address.address.parse() == Ok(ip))
}

/// Whether `text` is the name without its domain, or the IPv4 address that such a name spells out.
fn abbreviates(text: &str, name: &str) -> bool {
    host(name) == text || host(name) == format!("ip-{}", text.replace('.', "-"))
}

/// The Node with that name. Or else all that have it as their host name, instance ID or IP address.
pub fn find<'a>(text: &str, all: &'a [Node]) -> Vec<&'a Node> {
    let text = tidy(text);
    if let Some(node) = all.iter().find(|node| *node.name == text) {
        return vec![node];
    }
    let ip = text.parse().ok();
    let is_meant = |node: &&Node| {
        abbreviates(&text, &node.name)
            || instance_of(node).is_some_and(|id| **id == text)
            || ip.is_some_and(|ip| has_address(node, ip))
    };
    all.iter().filter(is_meant).collect()
}

/// The latest departure among the `records` that is the Node's.
pub fn find_departed<'a>(text: &str, records: &'a [Record]) -> Option<&'a Record> {
    let text = tidy(text);
    let is_meant = |record: &&Record| {
        *record.node == text || abbreviates(&text, &record.node) || record.instance_id.as_deref() == Some(&text)
    };
    let departures = records.iter().filter(|record| record.kind == RecordKind::Departure);
    departures.filter(is_meant).max_by_key(|record| record.time)
}

/// The latest of the `deletions` that is about the Node.
pub fn find_deleted<'a>(text: &str, deletions: &'a [RecordedEvent]) -> Option<&'a RecordedEvent> {
    let text = tidy(text);
    let is_meant = |deletion: &&RecordedEvent| {
        *deletion.node == text
            || abbreviates(&text, &deletion.node)
            || deletion.message.contains(&format!("instance {text} "))
    };
    deletions.iter().filter(is_meant).max_by_key(|deletion| deletion.time)
}

pub fn closest<'a>(text: &str, all: &'a [Node]) -> Vec<&'a str> {
    let text = tidy(text);
    let mut names: Vec<&str> = all.iter().map(|node| &*node.name).collect();
    names.sort_by_cached_key(|&name| {
        (strsim::levenshtein(&text, name).min(strsim::levenshtein(&text, host(name))), name)
    });
    names.truncate(3);
    names
}
