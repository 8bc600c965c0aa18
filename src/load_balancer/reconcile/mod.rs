//! The I/O: it reads AWS and the Services, has the pure modules decide, and makes the calls.
//!
//! One reconcile at a time works on a `service`. An edit starts a `sync`, which goes through `clb` or `nlb`. A change
//! among the hosts updates only the `targets`, and a deletion starts a `cleanup`. All reconciles share the `listings`,
//! and take turns at each security group through `group_rules`. `checks` look for what was changed by hand.

mod checks;
mod clb;
mod cleanup;
mod failure;
mod group_rules;
mod host_view;
mod listings;
mod nlb;
mod own_groups;
mod pairs;
mod service;
mod states;
mod sync;
mod target_groups;
mod targets;

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use self::{
    group_rules::GroupTurns,
    host_view::HostView,
    listings::Listings,
    service::{Reconcile, ServiceMemory},
    states::States,
};
use super::{
    account::Account,
    assessment::Config,
    aws::BalancerClient,
    hosts,
    model::service::{NextAction, Service},
    need::{Need, UnlistedUse},
    schedule::ListingLag,
    services::{cache::ServiceCache, writer::ServiceWriter},
    spec::{names::ClusterTag, policy::BalancerPolicy},
};
use crate::{
    controllers::{Context, NodeLoop, rights},
    k8s::{self, Connection, NodeWriter, Permission},
    model::{change::Subject, controller::Controller, ids::BalancerName, node::Node},
    runtime::{
        inbox::Inbox,
        owner::on_behalf_of,
        work_queue::Priority,
        workers::{self, ForEachKey},
    },
    timing::{self, Backoff},
};

/// What the reconciles of all Services share.
struct Shared<'a> {
    context: &'a Context,
    config: Config,
    lag: ListingLag,
    concurrency: NonZeroUsize,
    client: &'a BalancerClient,
    services: &'a ServiceCache,
    writer: ServiceWriter<'a>,
    hosts: HostView,
    listings: Listings,
    group_turns: GroupTurns,
    usage: Mutex<BTreeMap<BalancerName, UnlistedUse>>,
    /// What is remembered of each Service. A reconcile holds the lock on its Service's memory.
    memories: Mutex<BTreeMap<BalancerName, Arc<tokio::sync::Mutex<ServiceMemory>>>>,
    states: States,
    /// When the latest routine check began. Every Service reads AWS afresh after one.
    routine_check: Mutex<Instant>,
    /// The inbox that gets each Service whose targets may have changed.
    host_news: Inbox<BalancerName>,
    /// The inbox that gets a note whenever some rule may have become needless.
    rule_news: Inbox<()>,
}

/// Runs the controller for ever. `reader` is the connection on which it follows the Services.
pub async fn run(context: &Context, writer: &NodeWriter, reader: &Connection) {
    let to_read = ["list", "watch"].map(|verb| (Permission::to(verb, "services"), reader));
    let to_write = (Permission::to("patch", "services/status"), &*writer.connection);
    let remedy = "Grant that, as manifests/base does. If another CCM serves Services, add -service to --controllers.";
    let start_up = rights::until_granted(context, Controller::LoadBalancer, to_read, to_write, remedy).await;
    let (services, states) = (ServiceCache::default(), States::new());
    let serve = async {
        services.freshness.until_current().await;
        drop(start_up);
        // A cluster without load balancers costs no call to AWS.
        for name in services.news.take().await {
            services.news.put(&name);
        }
        let Some(shared) = Shared::new(context, writer, &services, states) else { return };
        shared.serve(writer).await;
    };
    tokio::select! {
        biased;
        () = k8s::follow(reader, &services) => {}
        () = serve => {}
    }
}

impl<'a> Shared<'a> {
    fn new(context: &'a Context, writer: &'a NodeWriter, services: &'a ServiceCache, states: States) -> Option<Self> {
        let (home, settings) = (&context.sites.home, context.settings.balancers.as_ref()?);
        let cluster = home.location.cluster()?;
        let fallback_subnet = settings.policy.fallback_subnet.clone().or(home.location.own_subnet.clone());
        let NodeWriter { connection, authority, events, .. } = writer;
        home.ec2.caller.metrics.show(Controller::LoadBalancer.actions());
        Some(Self {
            context,
            config: Config {
                cluster: ClusterTag { id: cluster.id, is_legacy: home.location.uses_legacy_tag },
                policy: BalancerPolicy { fallback_subnet, ..settings.policy.clone() },
            },
            lag: settings.listing_lag,
            concurrency: settings.concurrency,
            client: home.balancers.as_ref()?,
            services,
            writer: ServiceWriter { connection, cache: services, authority, events },
            hosts: HostView::new(cluster.vpc),
            listings: Listings::default(),
            group_turns: GroupTurns::default(),
            usage: Mutex::default(),
            memories: Mutex::default(),
            states,
            routine_check: Mutex::new(Instant::now()),
            host_news: Inbox::default(),
            rule_news: Inbox::default(),
        })
    }

    async fn serve(&self, writer: &NodeWriter) {
        let concurrency = self.concurrency;
        let plan_host = |node: &Node, now| {
            let node = hosts::regardless_of_selector(node);
            let lookup = self.context.sites.instance(&node);
            let mut plan = hosts::plan(&node, &lookup, &self.config.cluster.id, self.hosts.vpc().ok(), now);
            plan.events.retain(|_| self.may_be_at_home(&node));
            plan
        };
        let work = async {
            self.let_predecessor_settle().await;
            let reconcile = async |name: &BalancerName| self.work_on(name).await;
            let reconcile = ForEachKey { priority: |name: &_| self.priority(name), work: &reconcile };
            let follow_hosts = async |name: &BalancerName| self.follow_hosts(name).await;
            let follow_hosts = ForEachKey { priority: |_: &_| Priority::Normal, work: &follow_hosts };
            tokio::join!(
                biased;
                checks::run(self),
                group_rules::sweep_for_ever(self),
                workers::run("service", &self.services.news, concurrency, reconcile),
                workers::run("node", &self.host_news, concurrency, follow_hosts),
            );
        };
        tokio::join!(
            biased;
            NodeLoop::new("service-hosts", self.context, writer, plan_host).run(concurrency),
            host_view::follow(self),
            work,
        );
    }

    /// Whether the Node is in the home site, or may yet turn out to be.
    fn may_be_at_home(&self, node: &Node) -> bool {
        self.context.sites.site_of(node).is_none_or(|site| site.location.is_home())
    }

    /// Waits until a listing can show the last leader's writes. That leader may have written to AWS until we began to
    /// lead.
    async fn let_predecessor_settle(&self) {
        let had_predecessor = self.services.all().iter().any(|service| service.has_finalizer);
        if had_predecessor && !self.writer.authority.is_dry_run() {
            tokio::time::sleep_until(self.context.started + self.lag.0).await;
        }
    }

    /// A fresh edit of a load balancer that exists overtakes routine checks, and creations that wait for AWS's bucket.
    fn priority(&self, name: &BalancerName) -> Priority {
        let is_urgent = self.services.get(name).is_some_and(|entry| {
            let exists = entry.service.hostname().is_some() || entry.service.next_action() == NextAction::CleanUp;
            exists && entry.changed.elapsed() < timing::MAX_LISTING_AGE
        });
        if is_urgent { Priority::High } else { Priority::Normal }
    }

    /// Does whatever the Service is owed. An `Err` says when to try again.
    async fn work_on(&self, name: &BalancerName) -> Result<(), Backoff> {
        let _work = self.context.begin_work();
        self.until_ready(name).await;
        let memory = self.memories.lock().entry(name.clone()).or_default().clone();
        let mut memory = memory.lock().await;
        let Some(entry) = self.services.get(name) else {
            self.memories.lock().remove(name);
            self.usage.lock().remove(name);
            self.states.set(name, None);
            return Ok(());
        };
        let outcome = for_service(&entry.service.clone(), Reconcile::new(self, entry, &mut memory).run()).await;
        self.host_news.put(name);
        outcome
    }

    async fn follow_hosts(&self, name: &BalancerName) -> Result<(), Backoff> {
        let _work = self.context.begin_work();
        self.until_ready(name).await;
        let Some(memory) = self.memories.lock().get(name).cloned() else { return Ok(()) };
        // A reconcile that has the memory asks for this update again when it is done.
        let Ok(mut memory) = memory.try_lock() else { return Ok(()) };
        if let Some(entry) = self.services.get(name).filter(|entry| entry.service.next_action() == NextAction::Serve) {
            for_service(&entry.service.clone(), targets::follow_hosts(Reconcile::new(self, entry, &mut memory))).await;
        }
        Ok(())
    }

    /// Waits until the caches are current, so that no reconcile starts from a stale one.
    async fn until_ready(&self, name: &BalancerName) {
        self.services.freshness.until_current().await;
        if self.services.get(name).is_some_and(|entry| !hosts::required_labels(&entry.service).is_empty()) {
            self.context.nodes.keep_all_labels();
            self.hosts.until_labelled().await;
        }
        self.context.nodes.freshness.until_current().await;
        self.hosts.until_known().await;
    }

    fn need<'n>(&'n self, service: &Service, account: &'n Account) -> Need<'n> {
        let usage = self.usage.lock().get(&service.balancer_name).cloned().unwrap_or_default();
        Need::of(service, self.hosts.latest().targets_of(service), usage, account, &self.config)
    }
}

/// Does `work` under the Service's name, both in the log and in a preview.
async fn for_service<T>(service: &Service, work: impl Future<Output = T>) -> T {
    let owner = Subject::Service(service.to_string());
    on_behalf_of(Some(owner), work).instrument(info_span!("service", name = %service)).await
}
