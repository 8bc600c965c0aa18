//! `node-route-controller`: a VPC route for each pod CIDR, in each of the cluster's route tables.
//!
//! A pass lists the tables and plans the changes. The loops in `calls` make them, and each Node is told as soon as its
//! own are done. All of these run in one task, and share the [`View`] and the [`RouteQueue`].

mod calls;

use std::{
    cell::{Cell, RefCell},
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use ipnet::IpNet;
use tokio::sync::Notify;
use tracing::warn;

use super::{Context, node_loop::NodeLoop};
use crate::{
    aws::TableSelector,
    k8s::NodeWriter,
    metrics::METRICS,
    model::{
        ids::{ClusterId, InstanceId, NodeName},
        instance::Instance,
        lookup::{Ask, Urgency},
        node::Node,
        route::{RouteChange, RouteTable},
    },
    plan::{
        Plan,
        network::{
            condition,
            route_queue::RouteQueue,
            routes::{self, FIRST_ROUTES_REMEDY, Host},
            view::View,
        },
    },
    runtime::inbox::Inbox,
    timing,
};

pub struct Router<'a> {
    context: &'a Context,
    selector: TableSelector,
    cluster_id: ClusterId,
    cluster_cidrs: &'a [IpNet],
    view: RefCell<View>,
    queue: RefCell<RouteQueue>,
    /// The instances whose tags are to be read.
    to_check: Cell<Vec<InstanceId>>,
    /// The Nodes whose condition may have to change.
    to_report: Arc<Inbox<NodeName>>,
    planned: Notify,
    pass_wanted: Notify,
}

impl<'a> Router<'a> {
    pub fn new(
        context: &'a Context,
        selector: TableSelector,
        cluster_id: ClusterId,
        cluster_cidrs: &'a [IpNet],
    ) -> Self {
        Self {
            context,
            selector,
            cluster_id,
            cluster_cidrs,
            view: RefCell::default(),
            queue: RefCell::default(),
            to_check: Cell::default(),
            to_report: context.inbox(),
            planned: Notify::new(),
            pass_wanted: Notify::new(),
        }
    }

    pub async fn run(&self, writer: &NodeWriter, period: Duration, concurrency: NonZeroUsize) {
        let reporter = NodeLoop::new("node-route", self.context, writer, |node: &Node, _| self.report(node));
        tokio::join!(
            self.make_passes(period),
            join_all(RouteChange::ACTIONS.map(|action| self.make_changes(action))),
            self.check_membership(),
            reporter.run_on(&self.to_report, concurrency),
        );
    }

    async fn make_passes(&self, period: Duration) {
        let inbox = self.context.inbox();
        loop {
            METRICS.route_syncs.inc();
            let (hosts, began) = (self.hosts(), Instant::now());
            let wait = match self.context.site.ec2.route_tables(&self.selector).await {
                Ok(tables) => {
                    self.warn_of(&tables, &hosts);
                    self.view.borrow_mut().set_tables(tables, began);
                    self.queue.borrow_mut().forget_full_tables();
                    period
                }
                Err(_) => timing::SYNC_RETRY.min(period),
            };
            self.plan_changes();
            hosts.iter().for_each(|host| self.to_report.put(&host.node.name));
            let asked_for = async {
                self.pass_wanted.notified().await;
                tokio::time::sleep(timing::SYNC_RETRY).await;
            };
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = self.until_changed(&hosts, &inbox) => {}
                () = asked_for => {}
            }
        }
    }

    async fn until_changed(&self, hosts: &[Host], inbox: &Inbox<NodeName>) {
        loop {
            inbox.take().await;
            tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
            if !self.hosts().iter().map(Host::route_inputs).eq(hosts.iter().map(Host::route_inputs)) {
                return;
            }
        }
    }

    /// Logs what is new and odd about a listing.
    fn warn_of(&self, tables: &[RouteTable], hosts: &[Host]) {
        let view = self.view.borrow();
        if tables.is_empty() && (view.listed.is_none() || !view.tables.is_empty()) {
            warn!(
                "no route table has {}; tag the cluster's tables, or set RouteTableID in the cloud config",
                self.selector
            );
        }
        let nodes = hosts.iter().map(|host| &*host.node);
        if view.listed.is_none()
            && nodes.clone().any(routes::was_serving)
            && let Some(warning) = routes::first_routes_warning(tables, nodes)
        {
            warn!(remedy = FIRST_ROUTES_REMEDY, "{warning}");
        }
    }

    fn plan_changes(&self) {
        let (hosts, now) = (self.hosts(), Instant::now());
        let mut view = self.view.borrow_mut();
        let plan = routes::plan(&view.tables, &hosts, self.cluster_cidrs, &view.membership(now));
        self.to_check.set(view.due_for_check(&plan.to_check, now));
        self.queue.borrow_mut().set_wanted(plan.changes);
        self.planned.notify_waiters();
    }

    fn report(&self, node: &Node) -> Plan {
        let Some(instance) = self.instance(node) else { return Plan::default() };
        condition::plan(node, &instance, &self.view.borrow().tables, &self.queue.borrow())
    }

    /// Every Node with pod CIDRs, ours or not, the newest first so that a new one does not queue behind a backlog.
    fn hosts(&self) -> Vec<Host> {
        let mut nodes = self.context.nodes.all();
        nodes.retain(|node| !node.pod_cidrs.is_empty());
        nodes.sort_by(|a, b| (b.created, &b.name).cmp(&(a.created, &a.name)));
        nodes.into_iter().map(|node| Host { instance: self.instance(&node), node }).collect()
    }

    /// Also asks for it, if what is known is too old.
    fn instance(&self, node: &Node) -> Option<Arc<Instance>> {
        let query = node.query().filter(|_| node.provider.is_some() && !node.pod_cidrs.is_empty())?;
        let (lookup, now) = (self.context.site.instance(node), self.context.now());
        let age = if lookup.found().is_some_and(|instance| instance.is_running()) {
            timing::RUNNING_INSTANCE_AGE
        } else {
            timing::IDLE_INSTANCE_AGE
        };
        if lookup.since(now.slot(now.at, age).max(node.history.readiness_changed)).is_none() {
            self.context.site.ask(Ask::Instance(query, Urgency::Lacking), node.reference());
        }
        Some(self.view.borrow().corrected(lookup.found()?, lookup.answer.as_ref()?.at))
    }
}
