//! `node-route-controller`: a VPC route for each pod CIDR, in each of the cluster's route tables.
//!
//! `changes` keeps the tables right. Beside it, a Node loop tells each Node as soon as its own changes are done.

mod changes;

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tracing::{info, warn};

use super::{Context, node_loop::NodeLoop};
use crate::{
    aws::TableSelector,
    k8s::NodeWriter,
    metrics::METRICS,
    model::{
        aws_error::AwsError,
        controller::Controller,
        ids::{ClusterId, InstanceId, NodeName},
        instance::Instance,
        node::Node,
        overwrite::Part,
        route::RouteTable,
    },
    plan::{
        Plan,
        network::{
            change_queue::ChangeQueue,
            condition, need,
            routes::{self, FIRST_ROUTES_REMEDY, RoutedNode},
            view::RouteView,
        },
    },
    runtime::inbox::Inbox,
    timing,
};

/// What the loops of this controller share.
struct Router<'a> {
    context: &'a Context,
    selector: TableSelector,
    cluster_id: ClusterId,
    cluster_cidrs: &'a [IpNet],
    queue: Mutex<ChangeQueue>,
    /// Wakes all who wait for the queue to change.
    queue_changed: Notify,
    pass_wanted: Notify,
    view: Mutex<RouteView>,
    /// The Nodes that may need other routes.
    news: Arc<Inbox<NodeName>>,
    /// The Nodes whose condition may have to change.
    to_report: Arc<Inbox<NodeName>>,
    /// The instances whose tags are to be read.
    to_check: Mutex<Vec<InstanceId>>,
}

pub async fn run(context: &Context, writer: &NodeWriter) {
    let Some(settings) = &context.settings.routes else { return };
    let Some(selector) = TableSelector::new(&context.settings, &context.sites.home) else { return };
    let Some(cluster) = context.sites.home.location.cluster() else { return };
    let stays_off =
        !context.settings.insists_on_routes() && works_without_routes(context, &selector, settings.period).await;
    context.leader.lock().routes_stay_off = stays_off;
    if stays_off {
        info!(remedy = need::STAY_OFF_REMEDY, "{}", need::STAY_OFF);
        context.show_running(Controller::Route, false);
        return std::future::pending().await;
    }
    let router = Router {
        context,
        selector,
        cluster_id: cluster.id,
        cluster_cidrs: &settings.cluster_cidrs,
        queue: Mutex::default(),
        queue_changed: Notify::new(),
        pass_wanted: Notify::new(),
        view: Mutex::default(),
        news: context.inbox(),
        to_report: context.inbox(),
        to_check: Mutex::default(),
    };
    let reporter = NodeLoop::new("node-route", context, writer, |node: &Node, _| router.report(node));
    tokio::join!(
        router.keep_tables_right(settings.period),
        router.check_membership(),
        reporter.run_on(&router.to_report, context.settings.nodes.concurrency),
    );
}

/// Waits until there is a table to route in, and says whether the cluster has shown that it needs no routes.
async fn works_without_routes(context: &Context, selector: &TableSelector, period: Duration) -> bool {
    let stay_off = |tables: &[RouteTable]| {
        let nodes = context.nodes.all();
        let nodes: Vec<&Node> = nodes.iter().map(|node| &**node).collect();
        need::stay_off(tables, &nodes, context.leader.lock().routes_stay_off, context.now().wall)
    };
    let mut has_warned = false;
    loop {
        let work = context.begin_work();
        context.nodes.freshness.until_current().await;
        let wait = match context.sites.home.ec2.route_tables(selector).await {
            Ok(tables) if !tables.is_empty() => return stay_off(&tables),
            // Without a table there is no route, so the Nodes alone can show that the cluster works without.
            Ok(_) if stay_off(&[]) => return true,
            Ok(_) => {
                if !std::mem::replace(&mut has_warned, true) {
                    warn_of_no_table(selector);
                }
                period
            }
            Err(error) if error.is_ruled_out() => context.settings.topology.denied_ttl,
            Err(_) => timing::SYNC_RETRY.min(period),
        };
        drop(work);
        tokio::time::sleep(wait).await;
    }
}

fn warn_of_no_table(selector: &TableSelector) {
    let remedy = "Tag the cluster's tables, or set RouteTableID in the cloud config.";
    warn!(remedy, "no route table has {selector}");
}

impl Router<'_> {
    async fn read_tables(&self) -> Result<(), AwsError> {
        METRICS.route_syncs.inc();
        let began = Instant::now();
        let tables = self.context.sites.home.ec2.route_tables(&self.selector).await?;
        let nodes = self.nodes();
        self.warn_of(&tables, &nodes);
        let mut view = self.view.lock();
        view.set_tables(tables, began);
        view.forget_departed_instances(&nodes);
        for node in &nodes {
            self.to_report.put(&node.name);
        }
        Ok(())
    }

    /// Works out the changes again, without reading AWS.
    fn plan_changes(&self) {
        let routed_nodes = self.routed_nodes();
        let now = Instant::now();
        let mut view = self.view.lock();
        let plan = routes::plan(&view.tables, &routed_nodes, self.cluster_cidrs, &view.membership(now));
        *self.to_check.lock() = view.due_for_check(&plan.to_check, now);
        self.queue.lock().set_wanted(plan.changes);
        self.queue_changed.notify_waiters();
    }

    /// Every Node with pod CIDRs, ours or not, the newest first so that a new one does not queue behind a backlog.
    fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes = self.context.nodes.all();
        nodes.retain(|node| !node.pod_cidrs.is_empty());
        nodes.sort_by(|a, b| b.created.cmp(&a.created).then_with(|| b.name.cmp(&a.name)));
        nodes
    }

    fn routed_nodes(&self) -> Vec<RoutedNode> {
        let with_instance = |node: Arc<Node>| RoutedNode {
            instance: self.look_up_instance(&node),
            is_elsewhere: self.context.sites.site_of(&node).is_some_and(|site| !site.location.is_home()),
            node,
        };
        self.nodes().into_iter().map(with_instance).collect()
    }

    /// The Node's instance, if it is in the home site. It is asked for again if what is known is too old.
    fn look_up_instance(&self, node: &Node) -> Option<Arc<Instance>> {
        if !routes::needs_instance(node) {
            return None;
        }
        let sites = &self.context.sites;
        let lookup = sites.instance(node);
        if let Some(ask) = routes::instance_question(node, &lookup, self.context.now()) {
            sites.ask(&ask, node);
        }
        sites.site_of(node).filter(|site| site.location.is_home())?;
        Some(self.view.lock().corrected(lookup.found()?, lookup.answer.as_ref()?.at))
    }

    /// Plans the Node's `NetworkUnavailable` condition.
    fn report(&self, node: &Node) -> Plan {
        let Some(instance) = self.look_up_instance(node) else { return Plan::default() };
        let view = self.view.lock();
        // The next listing has every Node planned again.
        if view.listed < node.overwrites.of(Part::Network) {
            return Plan::default();
        }
        condition::plan(node, &instance, &view.tables, &self.queue.lock())
    }

    /// Logs what is new and odd about a listing.
    fn warn_of(&self, tables: &[RouteTable], nodes: &[Arc<Node>]) {
        let view = self.view.lock();
        let is_first_listing = view.listed.is_none();
        if tables.is_empty() && (is_first_listing || !view.tables.is_empty()) {
            warn_of_no_table(&self.selector);
        }
        let nodes: Vec<&Node> = nodes.iter().map(|node| &**node).collect();
        if is_first_listing
            && nodes.iter().any(|node| routes::was_serving(node))
            && let Some(warning) = routes::first_routes_warning(tables, &nodes)
        {
            warn!(remedy = FIRST_ROUTES_REMEDY, "{warning}");
        }
    }

    /// Where a route leads to an instance and no Node wants it, finds out whether that instance is the cluster's.
    async fn check_membership(&self) {
        loop {
            let due = std::mem::take(&mut *self.to_check.lock());
            if due.is_empty() {
                self.queue_changed.notified().await;
                continue;
            }
            let at = Instant::now();
            match self.context.sites.home.ec2.instances(&due).await {
                Ok(found) => self.view.lock().note_membership(&due, &found, &self.cluster_id, at),
                Err(_) => tokio::time::sleep(timing::SYNC_RETRY).await,
            }
            self.plan_changes();
        }
    }
}
