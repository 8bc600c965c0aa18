//! The controllers. Each gathers facts, has `plan` decide, and applies the result.

mod cloud_node;
pub mod health;
mod ipam;
mod lifecycle;
mod node_loop;
mod pod_info;
pub mod preview;
pub mod rights;
mod routes;
pub mod stand_down;
mod tagging;
mod topology;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

pub use self::node_loop::NodeLoop;
use crate::{
    aws::Sites,
    clock,
    config::settings::Settings,
    k8s::{CacheEvent, Connection, NodeCache, NodeWriter},
    load_balancer,
    metrics::METRICS,
    model::{controller::Controller, ids::NodeName, leader::Leader, lookup::Facts, node::Node, time::Now},
    plan::node::{claim, health::budget::TaintBudget},
    runtime::inbox::Inbox,
    timing,
};

/// Runs one enabled controller for ever. `writer` has the controller's identity, and `reader` the process's own.
pub async fn run(controller: Controller, context: &Context, writer: &NodeWriter, reader: &Connection) {
    match controller {
        Controller::CloudNode => cloud_node::run(context, writer).await,
        Controller::Lifecycle => lifecycle::run(context, writer).await,
        Controller::Topology => topology::run(context, writer).await,
        Controller::Health => health::run(context, writer).await,
        Controller::Route => routes::run(context, writer).await,
        Controller::Ipam => ipam::run(context, writer).await,
        Controller::Tagging => tagging::run(context, writer).await,
        Controller::LoadBalancer => load_balancer::run(context, writer, reader).await,
        Controller::PodInfo => pod_info::run(context, writer, reader).await,
    }
}

/// What all controllers share.
pub struct Context {
    pub settings: Arc<Settings>,
    pub nodes: Arc<NodeCache>,
    pub sites: Arc<Sites>,
    /// When this replica began to lead.
    pub started: Instant,
    /// What this replica says about itself on its Lease, and has taken on from its predecessor.
    leader: Arc<Mutex<Leader>>,
    /// The controllers whose work is left to another install for now.
    standing_down: Mutex<BTreeSet<Controller>>,
    /// Which Nodes may be tainted. The health controller decides that, and a new Node's release goes by it too.
    taint_budget: Mutex<TaintBudget>,
    /// Why each controller that lacks its rights does nothing.
    idle: Mutex<BTreeMap<Controller, String>>,
    /// Counts the work that is more than one call, so that a preview waits for it.
    work: TaskTracker,
}

impl Context {
    pub fn new(settings: Arc<Settings>, nodes: Arc<NodeCache>, sites: Arc<Sites>, leader: Arc<Mutex<Leader>>) -> Self {
        Self {
            settings,
            nodes,
            sites,
            started: Instant::now(),
            leader,
            standing_down: Mutex::default(),
            taint_budget: Mutex::default(),
            idle: Mutex::default(),
            work: TaskTracker::new(),
        }
    }

    pub fn stands_down(&self, controller: Controller) -> bool {
        self.standing_down.lock().contains(&controller)
    }

    /// Says in the metrics whether the controller is at work. A dry run must not pass for a leader, or it would
    /// silence the alert that there is none.
    pub fn show_running(&self, controller: Controller, is_running: bool) {
        METRICS.show_running(controller, is_running && !self.settings.dry_run);
    }

    /// Says in the metrics, and to a preview, that the controller does nothing.
    pub fn note_idle(&self, controller: Controller, why: String) {
        self.show_running(controller, false);
        self.idle.lock().insert(controller, why);
    }

    /// Keeps a preview from ending until the token is dropped.
    pub fn begin_work(&self) -> TaskTrackerToken {
        self.work.token()
    }

    fn is_at_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Has AWS answer the controllers' questions, for ever.
    pub async fn answer_questions(&self) {
        let sites = self.sites.clone();
        self.nodes.observe(move |event| {
            if let CacheEvent::Present(node) = event {
                for site in sites.candidates(node) {
                    site.learn_from(node);
                }
            }
        });
        let sweep = async {
            loop {
                tokio::time::sleep(timing::SWEEP_PERIOD).await;
                for site in self.sites.all() {
                    site.sweep(|node| self.nodes.contains(node));
                }
            }
        };
        let nodes_after = |name: &NodeName, most| self.nodes.after(name, most);
        tokio::join!(self.sites.run(&nodes_after), sweep);
    }

    fn now(&self) -> Now {
        Now { at: Instant::now(), wall: clock::wall(), origin: self.started }
    }

    /// An inbox that starts with every Node, and gets each one that changes or has news from EC2.
    pub fn inbox(&self) -> Arc<Inbox<NodeName>> {
        let inbox = Arc::<Inbox<NodeName>>::default();
        let observer = inbox.clone();
        self.nodes.observe(move |(CacheEvent::Present(node) | CacheEvent::Gone(node))| observer.put(&node.name));
        self.sites.answered.subscribe(inbox.clone());
        inbox
    }

    /// All that is known of the Node besides the Node itself: AWS's answers, and its rivals among the other Nodes.
    fn facts(&self, node: &Node) -> Facts {
        let mut facts = self.sites.facts(node);
        if let Some(instance) = facts.instance.found() {
            facts.rival = claim::rival(node, instance, |claim| self.nodes.oldest_claimant(claim));
        }
        facts.twin = self.nodes.twin_of(node).map(|twin| twin.name.clone());
        if let Some(health) = &self.settings.health {
            facts.may_taint = self.taint_budget.lock().may_taint(node, &health.taints, clock::wall());
        }
        facts
    }
}
