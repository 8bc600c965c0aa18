//! Tagging a Node's instance, and marking the Node once that is done.

use std::collections::BTreeMap;

use md5::{Digest, Md5};

use super::Plan;
use crate::model::{
    ec2_error::ErrorKind,
    label::Label,
    lookup::{Ask, Lookup, Tagging, Urgency},
    node::Node,
    problem::Notice,
    time::Now,
    write::Update,
};

/// A set of tags that is never empty: DeleteTags without tags would delete every tag of the instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tags {
    pairs: BTreeMap<String, String>,
    marker: String,
}

impl Tags {
    pub fn new(pairs: BTreeMap<String, String>) -> Option<Self> {
        // The Go CCM's digest, so that a migration tags nothing again. It sorts whole `key=value` strings.
        let mut texts: Vec<String> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        texts.sort();
        let marker = Md5::digest(texts.join(",")).iter().map(|byte| format!("{byte:02x}")).collect();
        (!pairs.is_empty()).then_some(Self { pairs, marker })
    }

    pub fn pairs(&self) -> &BTreeMap<String, String> {
        &self.pairs
    }
}

pub fn plan(node: &Node, tagging: &Lookup<Tagging>, tags: &Tags, now: Now) -> Plan {
    let mut plan = Plan::default();
    let unmarked = node.ours && !node.deleting && node.label(Label::TagMarker) != Some(&tags.marker);
    let Some(id) = node.instance_id().filter(|_| unmarked) else { return plan };
    let first_seen = node.history.first_seen;
    let Some(answer) = tagging.since(first_seen) else {
        plan.asks.push(Ask::Tags(id.clone(), Urgency::Lacking));
        return plan;
    };
    match &answer.value {
        Tagging::Done => {
            plan.update(Update { labels: [(Label::TagMarker, Some(tags.marker.clone()))].into(), ..Update::default() });
        }
        Tagging::Rejected(error) if error.kind() == ErrorKind::UnknownId => {
            if answer.at < plan.every(now.retry_period(first_seen), now) {
                plan.asks.push(Ask::Tags(id.clone(), Urgency::Suspect));
            }
        }
        Tagging::Rejected(error) => {
            plan.notices
                .push(Notice::warning("TaggingFailed", format!("Instance {id} cannot be tagged: {}.", error.code)));
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marker(pairs: &[(&str, &str)]) -> Option<String> {
        Tags::new(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()).map(|tags| tags.marker)
    }

    #[test]
    fn the_marker_is_the_go_ccms() {
        assert_eq!(marker(&[("a", "1"), ("b", "2")]).unwrap(), "9dc867b7f2bf1e40160f90e46628512e");
        assert_eq!(marker(&[("a", "1"), ("a-b", "2")]).unwrap(), "dc82128ad3a623f00d27a6a1d6c4a643");
    }

    #[test]
    fn there_is_no_empty_set_of_tags() {
        assert_eq!(marker(&[]), None);
    }
}
