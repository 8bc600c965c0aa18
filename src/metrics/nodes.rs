//! The gauges that count Nodes.

use std::sync::Arc;

use jiff::Timestamp;
use strum::IntoEnumIterator;

use super::Metrics;
use crate::{
    clock,
    model::{
        allowlist::Allowlist,
        backlog::Backlog,
        census::{Census, IgnoredReason},
        health::Check,
        ids::ReservationId,
        label::Label,
        node::Node,
        problem::{ConditionType, Reason},
    },
};

fn gauge(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Metrics {
    pub(super) fn count_nodes(&self, nodes: &[Arc<Node>], allowlist: &Allowlist) {
        let ours: Vec<&Node> = nodes.iter().map(|node| &**node).filter(|node| node.is_ours()).collect();
        self.count_ignored(&Census::of(nodes.iter().map(|node| &**node)));
        self.count_waiting(&Backlog::of(nodes));
        self.count_faults_and_dates(&ours);
        self.name_affected_nodes(&ours);

        self.nodes.clear();
        for node in &ours {
            let labels = vec![
                ("instance_type", node.label(Label::InstanceType).unwrap_or("unknown").into()),
                ("zone", node.zone().into()),
            ];
            self.nodes.get_or_create(&labels).inc();
        }

        let is_owed_layers =
            |node: &Node| node.lacks_layers(allowlist) || node.condition(ConditionType::TopologyUnavailable).is_some();
        self.nodes_without_layers
            .set(gauge(ours.iter().filter(|node| !node.is_uninitialized() && is_owed_layers(node)).count()));
    }

    fn count_ignored(&self, census: &Census) {
        self.managed_nodes.set(gauge(census.managed));
        for reason in IgnoredReason::iter() {
            let labels = [("reason", reason.into())];
            let ignored = census.ignored.get(&reason).copied().unwrap_or_default();
            self.ignored_nodes.get_or_create(&labels).set(gauge(ignored.all));
            self.ignored_uninitialized_nodes.get_or_create(&labels).set(gauge(ignored.uninitialized));
        }
    }

    fn count_waiting(&self, backlog: &Backlog) {
        self.uninitialized_nodes.set(gauge(backlog.nodes));
        self.oldest_wait.set(backlog.longest_wait(clock::wall()).as_secs().cast_signed());
        for reason in Reason::iter().map(<&str>::from) {
            let blocked = backlog.blocked.get(reason).copied().unwrap_or(0);
            self.blocked_nodes.get_or_create(&[("reason", reason)]).set(gauge(blocked));
        }
    }

    /// Replaces the series of the Capacity Blocks that lack Nodes.
    pub fn show_unjoined<'a>(&self, blocks: impl Iterator<Item = &'a (ReservationId, usize)>) {
        self.unjoined_instances.clear();
        for (reservation, count) in blocks {
            self.unjoined_instances.get_or_create(&vec![("reservation", reservation.to_string())]).set(gauge(*count));
        }
    }

    /// Sets the series that name single Nodes. A Node that is well and has no date gets none. The label `node` is the
    /// one that `kube_pod_info` has.
    fn name_affected_nodes(&self, nodes: &[&Node]) {
        self.node_faults.clear();
        self.node_dates.clear();
        for node in nodes {
            let name = || ("node", node.name.to_string());
            for check in node.faults() {
                self.node_faults.get_or_create(&vec![name(), ("check", check.to_string())]).set(1);
            }
            if let Some(date) = node.available_until() {
                self.node_dates.get_or_create(&vec![name()]).set(date.as_second());
            }
        }
    }

    fn count_faults_and_dates(&self, nodes: &[&Node]) {
        for check in Check::iter() {
            let impaired = nodes.iter().filter(|node| node.faults().any(|fault| fault == check)).count();
            self.impaired_nodes.get_or_create(&[("check", check.into())]).set(gauge(impaired));
        }

        let starts: Vec<Timestamp> = nodes.iter().filter_map(|node| node.dates.maintenance).collect();
        self.maintenance_nodes.set(gauge(starts.len()));
        self.next_maintenance.set(starts.into_iter().min().map_or(0, Timestamp::as_second));

        self.block_ends.clear();
        for node in nodes {
            if let (Some(reservation), Some(start)) = (node.label(Label::Reservation), node.dates.termination) {
                self.block_ends.get_or_create(&vec![("reservation", reservation.into())]).set(start.as_second());
            }
        }
    }
}
