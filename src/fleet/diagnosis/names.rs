//! Which Node a person means.

use super::RecordedEvent;
use crate::{
    history::record::{Record, RecordKind},
    model::{ids::InstanceId, node::Node, provider_id::ProviderId, search::host},
};

/// The text in lower case, without `node/`, and no longer than a name can be.
pub(super) fn tidy(text: &str) -> String {
    format!("{:.253}", text.trim().trim_start_matches("node/")).to_ascii_lowercase()
}

/// The Node's instance, even if it is not ours to look up.
pub fn instance_of(node: &Node) -> Option<&InstanceId> {
    match &node.provider {
        Some(Ok(ProviderId::HyperPod { instance })) => Some(instance),
        _ => node.instance_id(),
    }
}

/// The host name that EC2 gives an instance with this IPv4 address.
pub(super) fn host_of_address(address: &str) -> String {
    format!("ip-{}", address.replace('.', "-"))
}

/// Returns the test of whether `text` is a name, the name without its domain, or the address that the name spells out.
fn stands_for(text: &str) -> impl Fn(&str) -> bool {
    let spelled_out = host_of_address(text);
    move |name| name == text || host(name) == text || host(name) == spelled_out
}

/// The latest departure among the `records` that is the Node's.
pub fn find_departed<'a>(text: &str, records: &'a [Record]) -> Option<&'a Record> {
    let text = tidy(text);
    let is_the_name = stands_for(&text);
    let is_meant = |record: &&Record| is_the_name(&record.node) || record.instance_id.as_deref() == Some(&text);
    let departures = records.iter().filter(|record| record.kind == RecordKind::Departure);
    departures.filter(is_meant).max_by_key(|record| record.time)
}

/// The latest of the `deletions` that is about the Node.
pub fn find_deleted<'a>(text: &str, deletions: &'a [RecordedEvent]) -> Option<&'a RecordedEvent> {
    let text = tidy(text);
    let (is_the_name, mention) = (stands_for(&text), format!("instance {text} "));
    let is_meant = |deletion: &&RecordedEvent| is_the_name(&deletion.node) || deletion.message.contains(&mention);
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
