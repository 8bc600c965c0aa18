//! Tagging a Node's instance, and marking the Node once that is done.

use std::{collections::BTreeMap, fmt};

use md5::{Digest, Md5};
use tokio::time::Instant;

use super::Plan;
use crate::{
    model::{
        aws_error::{AwsError, ErrorKind},
        ids::InstanceId,
        label::Label,
        lookup::{Ask, Lookup, LookupFailure, Tagging, Urgency},
        node::Node,
        overwrite::Part,
        problem::Event,
        time::Now,
        write::Update,
    },
    text, timing,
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
        let marker = hex::encode(Md5::digest(texts.join(",")));
        (!pairs.is_empty()).then_some(Self { pairs, marker })
    }

    pub fn pairs(&self) -> &BTreeMap<String, String> {
        &self.pairs
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::list(self.pairs.iter().map(|(key, value)| format!("{key}={value}"))))
    }
}

/// Plans the tags of the Node's instance. `tagging` is `None` until it is known which site the Node is in.
pub fn plan(node: &Node, tagging: Option<&Lookup<Tagging>>, tags: &Tags, now: Now) -> Plan {
    let mut plan = Plan::default();
    let unmarked = node.is_ours() && !node.deleting && node.label(Label::TagMarker) != Some(&tags.marker);
    // No call could reach the instance of a machine that is in none of our sites.
    let Some(id) = node.instance_id().filter(|_| unmarked && !node.is_out_of_sight) else { return plan };
    let first_seen = node.timeline.first_seen;
    let Some(tagging) = tagging else {
        let fresh = plan.every(now.retry_period(first_seen), now).max(first_seen);
        if let Some(query) = node.query() {
            plan.asks.push(Ask::Instance { query, urgency: Urgency::Lacking, fresh });
        }
        return plan;
    };
    let is_due = match tagging.since(node.answers_count_from(Part::Tags)).map(|answer| (&answer.value, answer.at)) {
        None => true,
        Some((Tagging::Done, _)) => {
            plan.update(Update { labels: [(Label::TagMarker, Some(tags.marker.clone()))].into(), ..Update::default() });
            false
        }
        Some((Tagging::Rejected(error), at)) => match error.kind() {
            ErrorKind::UnknownId => {
                report_from(&mut plan, first_seen + timing::NEW_INSTANCE_LAG, id, error, now);
                at < plan.every(now.retry_period(first_seen), now)
            }
            ErrorKind::MalformedId => {
                report_from(&mut plan, at, id, error, now);
                false
            }
            _ => {
                report_from(&mut plan, at, id, error, now);
                at < plan.every(timing::TAG_LIMIT_RETRY, now)
            }
        },
    };
    if is_due {
        plan.asks.push(Ask::Tags(id.clone(), Urgency::Lacking));
    }
    // Throttling is part of any large scale-up, and says nothing about this Node.
    if let Some(LookupFailure { error, since }) = &tagging.failure
        && error.kind() != ErrorKind::Throttled
    {
        report_from(&mut plan, *since + timing::REPORT_AFTER, id, error, now);
    }
    plan
}

fn report_from(plan: &mut Plan, from: Instant, id: &InstanceId, error: &AwsError, now: Now) {
    if now.at < from {
        return plan.wake_by(from);
    }
    let message = format!("Instance {id} cannot be tagged: {}. {}", error.code, error.remedy());
    plan.events.push(Event::warning("TaggingFailed", message));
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
