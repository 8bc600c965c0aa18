//! `node-route-controller`: a VPC route for each pod CIDR, in each of the cluster's route tables.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use ipnet::IpNet;
use tracing::{debug, warn};

use super::Context;
use crate::{
    ec2::TableSelector,
    k8s::NodeWriter,
    metrics::METRICS,
    model::{
        ids::InstanceId,
        instance::Instance,
        lookup::{Ask, Urgency},
        node::Node,
        route::{RouteChange, RouteTable},
    },
    plan::{
        routes::{self, Host},
        setbacks::Setbacks,
    },
};

/// A pass ends after this many changes, so that Nodes are told as their routes come and new ones are noticed.
const CHANGES_PER_PASS: usize = 40;
const CONCURRENCY: usize = 8;
/// EC2's listings lag behind its changes, so for this long we go by what we did.
const LAG: Duration = Duration::from_secs(5);
/// How old an instance's description may be: while it is running, and while it is not.
const INSTANCE_AGE: (Duration, Duration) = (Duration::from_mins(5), Duration::from_secs(10));
/// The time between passes while something is failing.
const RETRY: Duration = Duration::from_secs(2);
/// Lets a burst of Node changes share a pass.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub struct Router<'a> {
    context: &'a Context,
    writer: &'a NodeWriter,
    selector: TableSelector,
    cluster: &'a [IpNet],
    /// Changes that succeeded, oldest first.
    done: Vec<(Instant, RouteChange)>,
    /// When we turned off an instance's source/destination check.
    forwarding: HashMap<InstanceId, Instant>,
    setbacks: Setbacks,
    warned_of_no_table: bool,
}

impl<'a> Router<'a> {
    pub fn new(context: &'a Context, writer: &'a NodeWriter, selector: TableSelector, cluster: &'a [IpNet]) -> Self {
        let (done, forwarding, setbacks) = Default::default();
        Self { context, writer, selector, cluster, done, forwarding, setbacks, warned_of_no_table: false }
    }

    pub async fn run(mut self, period: Duration) {
        let inbox = self.context.inbox();
        loop {
            let hosts = self.hosts();
            let soon = self.pass(&hosts).await;
            let next = Instant::now() + soon.map_or(period, |soon| soon.min(period));
            let hosts_change = async {
                loop {
                    inbox.take().await;
                    tokio::time::sleep(DEBOUNCE).await;
                    if !self.hosts().iter().map(Host::essence).eq(hosts.iter().map(Host::essence)) {
                        break;
                    }
                }
            };
            let _ = tokio::time::timeout_at(next.into(), hosts_change).await;
        }
    }

    /// Every Node with pod CIDRs, ours or not, the newest first so that a new one does not queue behind a backlog.
    fn hosts(&self) -> Vec<Host> {
        let mut nodes = self.context.nodes.all();
        nodes.retain(|node| !node.pod_cidrs.is_empty());
        nodes.sort_by(|a, b| (b.created, &b.name).cmp(&(a.created, &a.name)));
        nodes.into_iter().map(|node| Host { instance: self.instance(&node), node }).collect()
    }

    fn instance(&self, node: &Node) -> Option<Arc<Instance>> {
        let query = node.query().filter(|_| node.provider.is_some())?;
        let (lookup, now) = (self.context.cloud.instance(node), self.context.now());
        let age =
            if lookup.found().is_some_and(|instance| instance.is_running()) { INSTANCE_AGE.0 } else { INSTANCE_AGE.1 };
        if lookup.since(now.slot(now.at, age).max(node.history.readiness_changed)).is_none() {
            self.context.cloud.ask(Ask::Instance(query, Urgency::Lacking), node.reference());
        }
        let (instance, at) = (lookup.found()?, lookup.answer.as_ref()?.at);
        let outdated = self.forwarding.get(&instance.id).is_some_and(|&changed| at < changed + LAG);
        Some(if outdated {
            Arc::new(Instance { checks_source_dest: false, ..Instance::clone(instance) })
        } else {
            instance.clone()
        })
    }

    /// Returns how soon another pass is needed, if there is a reason for one.
    async fn pass(&mut self, hosts: &[Host]) -> Option<Duration> {
        METRICS.route_syncs.inc();
        self.done.retain(|(at, _)| at.elapsed() < LAG);
        self.forwarding.retain(|_, at| at.elapsed() < 2 * INSTANCE_AGE.0);
        let Ok(mut tables) = self.context.cloud.ec2.route_tables(&self.selector).await else {
            return Some(RETRY);
        };
        if !std::mem::replace(&mut self.warned_of_no_table, tables.is_empty()) && tables.is_empty() {
            warn!(
                "no route table has {}; tag the cluster's tables, or set RouteTableID in the cloud config",
                self.selector
            );
        }
        if tables.is_empty() {
            return None;
        }
        self.done.iter().for_each(|(_, change)| tables.iter_mut().for_each(|table| change.apply_to(table)));

        // A dry run makes no progress from pass to pass, so each has to cover everything.
        let limit = if self.writer.authority.is_dry_run() { usize::MAX } else { CHANGES_PER_PASS };
        let (changes, more) =
            self.setbacks.select(routes::changes(&tables, hosts, self.cluster), limit, Instant::now());
        let (deletions, others): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| matches!(change, RouteChange::Delete { .. }));
        let made_room = self.apply(deletions, &mut tables).await;
        let created = self.apply(others, &mut tables).await;

        let reported = self.report(hosts, &tables).await;
        if more || made_room || (created && self.setbacks.any_waits_for_room()) {
            return Some(Duration::ZERO);
        }
        (!reported || self.setbacks.any_may_pass()).then_some(RETRY)
    }

    /// Returns whether any change succeeded.
    async fn apply(&mut self, changes: Vec<RouteChange>, tables: &mut [RouteTable]) -> bool {
        let (ec2, before) = (&self.context.cloud.ec2, self.done.len());
        let mut outcomes = stream::iter(changes)
            .map(async |change| (ec2.change_route(&change).await, change))
            .buffer_unordered(CONCURRENCY);
        while let Some((outcome, change)) = outcomes.next().await {
            let now = Instant::now();
            if let Err(error) = outcome {
                if self.setbacks.fail(&change, &error, now) {
                    warn!(%error, "cannot {change}");
                }
                continue;
            }
            self.setbacks.succeed(&change);
            if let RouteChange::Forward { target, .. } = &change {
                self.forwarding.insert(target.instance.clone(), now);
            }
            tables.iter_mut().for_each(|table| change.apply_to(table));
            self.done.push((now, change));
        }
        self.done.len() > before
    }

    /// Returns whether every Node could be told.
    async fn report(&self, hosts: &[Host], tables: &[RouteTable]) -> bool {
        let failures = self.setbacks.by_instance();
        let tell = async |host: &Host| {
            // The calls took a while, and the write is guarded by the Node's version.
            let Some(node) = self.context.nodes.get(&host.node.name).filter(|node| node.uid == host.node.uid) else {
                return true;
            };
            let failure = node.instance_id().and_then(|id| failures.get(id)).copied();
            let plan = routes::report(
                &Host { node: node.clone(), instance: host.instance.clone() },
                tables,
                self.cluster,
                failure,
            );
            plan.notices.iter().for_each(|notice| self.writer.notify(&node, notice));
            let outcome = self.writer.apply(node, plan.writes).await;
            outcome.inspect_err(|error| debug!(node = %host.node.name, %error, "cannot set NetworkUnavailable")).is_ok()
        };
        stream::iter(hosts).map(tell).buffer_unordered(CONCURRENCY).fold(true, async |all, told| all && told).await
    }
}
