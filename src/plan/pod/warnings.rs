//! The Warnings for the pods of a Node that is sick or ends soon, and whose turn it is to get them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    model::{
        ids::Uid,
        node::Node,
        problem::{CAPACITY_BLOCK_ENDING, Event},
        time::{self, Now},
    },
    timing,
};

/// The events that one Node's state calls for. Their words change only when there is something new to say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warnings {
    pub for_pods: Vec<Event>,
    /// The end of its Capacity Block. A fault and a scheduled event come with the Node's condition instead.
    pub for_node: Option<Event>,
}

impl Warnings {
    pub fn of(node: &Node, now: Timestamp) -> Self {
        if !node.is_ours() {
            return Self::default();
        }
        let is_near = |date: &Timestamp| time::between(now, *date) <= timing::END_WARNING_LEAD;
        let mut for_pods = fault_warnings(node);
        for_pods.extend(node.available_until().filter(is_near).map(|date| end_warning(node, date)));
        let for_node = node.dates.termination.filter(is_near).map(|start| {
            let cause = format!("EC2 begins to terminate its Capacity Block at {start:.0}");
            Event::warning(CAPACITY_BLOCK_ENDING, format!("{cause}. Extend the block, or finish its work by then."))
        });
        Self { for_pods, for_node }
    }
}

fn fault_warnings(node: &Node) -> Vec<Event> {
    let confirmed = node.uncleared_faults().filter(|(_, condition)| condition.holds());
    let warnings = confirmed.map(|(check, condition)| {
        let since = condition.since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
        let message = format!(
            "The pod's Node {} has failed EC2's {check} check{since} ({}). Move the work to another Node.",
            node.name, condition.kind
        );
        Event::warning("NodeImpaired", message)
    });
    warnings.collect()
}

fn end_warning(node: &Node, date: Timestamp) -> Event {
    let because = match node.dates.termination {
        Some(start) if start.as_second() == date.as_second() => "EC2 begins to terminate its Capacity Block",
        _ => "EC2 starts the maintenance that it has scheduled",
    };
    let message = format!(
        "The pod's Node {} is available only until {date:.0}, when {because}. Finish or write a checkpoint by then.",
        node.name
    );
    Event::warning("NodeEnding", message)
}

/// What has been done for each Node that has warnings. A visit lists the Node's pods, and posts what they lack.
#[derive(Default)]
pub struct Visits(BTreeMap<Uid, LastVisit>);

/// The outcome of the latest visit to one Node.
struct LastVisit {
    warnings: Warnings,
    /// The IDs of the events that have been posted, so that one which has expired is not posted again.
    posted: BTreeSet<u64>,
    /// When to look for pods that have started since, or to try again.
    next: Instant,
    backoff: Duration,
}

/// A visit that is due.
pub struct Visit {
    pub node: Arc<Node>,
    pub warnings: Warnings,
    /// The IDs of the events that need no posting. The visit adds those that it posts.
    pub posted: BTreeSet<u64>,
}

impl Visits {
    /// The visits that are due: the Nodes with a fault first, then those that end soonest, and repeats last. It forgets
    /// the Nodes that are gone or well again.
    pub fn due(&mut self, nodes: &[Arc<Node>], now: Now) -> Vec<Visit> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for node in nodes {
            let warnings = Warnings::of(node, now.wall);
            let last = earlier.remove(&node.uid);
            // A fault that is in doubt may be confirmed again, and its pods have had their warning.
            if warnings == Warnings::default() && node.uncleared_faults().next().is_none() {
                continue;
            }
            let is_news = last.as_ref().is_none_or(|last| last.warnings != warnings);
            if warnings != Warnings::default() && (is_news || last.as_ref().is_some_and(|last| last.next <= now.at)) {
                let posted = last.as_ref().map(|last| last.posted.clone()).unwrap_or_default();
                let order = (!is_news, node.faults().next().is_none(), node.available_until());
                due.push((order, Visit { node: node.clone(), warnings, posted }));
            }
            self.0.extend(last.map(|last| (node.uid.clone(), last)));
        }
        due.sort_by_key(|(order, _)| *order);
        due.into_iter().map(|(_, visit)| visit).collect()
    }

    /// Takes note of a visit that has ended. One that `has_failed` is repeated sooner.
    pub fn end(&mut self, Visit { node, warnings, posted }: Visit, has_failed: bool, now: Instant) {
        let earlier_backoff = self.0.get(&node.uid).map(|last| last.backoff).unwrap_or_default();
        let backoff = if has_failed { timing::WARNING_BACKOFF.next(earlier_backoff) } else { Duration::ZERO };
        let next = now + if has_failed { backoff } else { timing::NEW_POD_CHECK_PERIOD };
        self.0.insert(node.uid.clone(), LastVisit { warnings, posted, next, backoff });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{capacity::Dates, label::Label},
        testing,
    };

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
    const HOUR: Duration = Duration::from_hours(1);

    /// A Node whose system check has this `status`, in a block that ends after this many hours.
    fn node(name: &str, status: &str, hours_left: u32) -> Arc<Node> {
        let end = START + HOUR * hours_left;
        let metadata = json!({
            "name": name, "uid": name,
            "labels": { Label::AvailableUntil.key(): end.as_second().to_string() },
            "annotations": { Dates::TERMINATION_ANNOTATION: end },
        });
        let status = json!({ "conditions": [{ "type": "EC2SystemImpaired", "status": status }] });
        Arc::new(testing::node(&json!({ "metadata": metadata, "status": status })))
    }

    /// Makes the visits that are due after this long, each of which posts one more event. Returns the name of each
    /// Node, and how many events it was known to have.
    fn visit(visits: &mut Visits, nodes: &[Arc<Node>], origin: Instant, after: Duration) -> Vec<String> {
        let now = Now { at: origin + after, wall: START + after, origin };
        let due = visits.due(nodes, now);
        let make = |mut visit: Visit| {
            let summary = format!("{} {}", visit.node.name, visit.posted.len());
            visit.posted.insert(after.as_secs());
            visits.end(visit, false, now.at);
            summary
        };
        due.into_iter().map(make).collect()
    }

    #[test]
    fn a_confirmed_fault_and_a_date_within_a_day_each_give_one_warning() {
        let reasons = |node: Arc<Node>| {
            let Warnings { for_pods, for_node } = Warnings::of(&node, START);
            Vec::from_iter(for_pods.into_iter().chain(for_node).map(|event| event.reason)).join(" ")
        };
        assert_eq!(reasons(node("n", "False", 25)), "");
        assert_eq!(reasons(node("n", "Unknown", 25)), "");
        assert_eq!(reasons(node("n", "True", 25)), "NodeImpaired");
        assert_eq!(reasons(node("n", "True", 24)), "NodeImpaired NodeEnding CapacityBlockEnding");
    }

    #[test]
    fn faults_go_first_and_repeats_last() {
        let (mut visits, origin) = (Visits::default(), Instant::now());
        let nodes = [
            node("later", "False", 25),
            node("soon", "False", 9),
            node("sooner", "False", 8),
            node("sick", "True", 99),
        ];
        assert_eq!(visit(&mut visits, &nodes, origin, Duration::ZERO), ["sick 0", "sooner 0", "soon 0"]);
        assert_eq!(visit(&mut visits, &nodes, origin, Duration::from_mins(1)), [""; 0]);
        assert_eq!(visit(&mut visits, &nodes, origin, HOUR), ["later 0", "sick 1", "sooner 1", "soon 1"]);
    }

    #[test]
    fn what_was_posted_is_remembered_through_a_doubt_and_forgotten_after_a_recovery() {
        let (mut visits, origin) = (Visits::default(), Instant::now());
        let steps = (0..).zip(["True", "Unknown", "True", "False", "True"]);
        let made = steps.map(|(hours, status)| visit(&mut visits, &[node("n", status, 99)], origin, HOUR * hours));
        assert_eq!(made.flatten().collect::<Vec<_>>(), ["n 0", "n 1", "n 0"]);
    }
}
