//! `service-lb-controller`: a Classic or Network Load Balancer for each Service that wants one.
//!
//! One `job` at a time works on a Service. An edit starts a `sync`, which compares everything through `classic` or
//! `network`. A change among the `hosts` only updates the `targets`, from the Service's `record`. A deletion starts a
//! `cleanup`. All jobs share one `inventory` of AWS, one view of the security `groups`, and one writer of the
//! `node_groups`.

mod classic;
mod cleanup;
mod failure;
mod groups;
mod hosts;
mod inventory;
mod job;
mod network;
mod node_groups;
mod record;
mod sync;
mod target_groups;
mod targets;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use self::{
    groups::Groups,
    hosts::HostView,
    inventory::Inventory,
    job::Job,
    node_groups::Claims,
    record::{Record, States},
};
use super::{Context, node_loop::NodeLoop};
use crate::{
    aws::Elb,
    k8s::{NodeWriter, ServiceWriter},
    model::change::Subject,
    model::{
        balancer::ListingLag,
        controller::Controller,
        ids::Uid,
        node::Node,
        service::{Duty, Service},
    },
    plan::load_balancer::{self as plan, BalancerPolicy, hosts::Hosts, identity::ClusterTag},
    runtime::owner::on_behalf_of,
    runtime::{inbox::Inbox, workers},
    timing::Backoff,
};

/// What the jobs of all Services share.
struct Balancers<'a> {
    context: &'a Context,
    policy: BalancerPolicy,
    lag: ListingLag,
    cluster: ClusterTag,
    elb: &'a Elb,
    writer: ServiceWriter<'a>,
    hosts: HostView,
    inventory: Inventory<'a>,
    groups: Groups<'a>,
    claims: Claims,
    /// A job holds the lock of its Service's record.
    records: Mutex<BTreeMap<Uid, Arc<tokio::sync::Mutex<Record>>>>,
    states: States,
    /// The Services whose targets may have changed.
    host_news: Inbox<Uid>,
}

pub async fn run(context: &Context, writer: &NodeWriter) {
    let home = &context.sites.home;
    let Some(settings) = &context.settings.balancers else { return };
    let Some(elb) = &home.elb else { return };
    let Some(cluster) = home.location.cluster() else { return };
    home.ec2.caller.metrics.show(Controller::LoadBalancer.descriptor().iam.iter().copied());

    let fallback_subnet = settings.policy.fallback_subnet.clone().or(home.location.own_subnet.clone());
    let balancers = Balancers {
        context,
        policy: BalancerPolicy { fallback_subnet, ..settings.policy.clone() },
        lag: settings.listing_lag,
        cluster: ClusterTag { id: cluster.id.clone(), is_legacy: home.location.uses_legacy_tag },
        elb,
        writer: ServiceWriter {
            connection: &writer.connection,
            cache: &context.services,
            authority: &writer.authority,
            events: &writer.events,
        },
        hosts: HostView::new(cluster.vpc),
        inventory: Inventory::new(&home.ec2, elb),
        groups: Groups::new(&home.ec2, settings.listing_lag),
        claims: Claims::default(),
        records: Mutex::default(),
        states: States::new(),
        host_news: Inbox::default(),
    };
    let plan_host = |node: &Node, now| plan::hosts::plan(node, &context.sites.instance(node), &cluster.id, now);
    tokio::join!(
        NodeLoop::new("service-hosts", context, writer, plan_host).run(settings.concurrency),
        balancers.hosts.follow(context, &cluster.id, || balancers.announce_new_hosts()),
        workers::run("service", &context.services.news, settings.concurrency, async |uid| balancers.work_on(uid).await),
        workers::run("node", &balancers.host_news, settings.concurrency, async |uid| balancers.update_hosts(uid).await),
    );
}

impl Balancers<'_> {
    fn announce_new_hosts(&self) {
        for uid in self.records.lock().keys() {
            self.host_news.put(uid);
        }
    }

    /// Does whatever the Service is owed.
    async fn work_on(&self, uid: &Uid) -> Result<(), Backoff> {
        let _work = self.context.begin_work();
        let hosts = self.until_ready().await;
        let record = self.records.lock().entry(uid.clone()).or_default().clone();
        let mut record = record.lock().await;
        let Some((service, changed)) = self.context.services.get(uid) else {
            self.records.lock().remove(uid);
            self.claims.remove(uid);
            self.states.set(uid, None);
            return Ok(());
        };
        let earliest = self.earliest_listing(&service, &record);
        let left = earliest.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            return Err(Backoff::fixed(left));
        }
        let since = record.begin_job(changed, Instant::now()).max(earliest);
        let outcome = for_service(&service, Job::new(self, &service, &hosts, &mut record, since).run()).await;
        self.host_news.put(uid);
        outcome
    }

    /// The last leader may have worked on a Service until we began to lead. Its first job waits for that to be listed.
    fn earliest_listing(&self, service: &Service, record: &Record) -> Instant {
        let is_taken_over = service.has_finalizer && record.synced.is_none() && !self.writer.authority.is_dry_run();
        if is_taken_over { self.context.started + self.lag.0 } else { self.context.started }
    }

    /// Registers and deregisters, and reads nothing unless the targets have other security groups than before.
    async fn update_hosts(&self, uid: &Uid) -> Result<(), Backoff> {
        let _work = self.context.begin_work();
        let hosts = self.until_ready().await;
        let Some(record) = self.records.lock().get(uid).cloned() else { return Ok(()) };
        // The job that has it asks for this update when it is done.
        let Ok(mut record) = record.try_lock() else { return Ok(()) };
        let Some((service, _)) = self.context.services.get(uid) else { return Ok(()) };
        if service.duty() != Duty::Serve || record.pools.is_empty() {
            return Ok(());
        }
        let job = Job::new(self, &service, &hosts, &mut record, self.hosts.changed());
        let went_well = for_service(&service, job.follow_hosts()).await;
        // A sync finds out what is really there. One that is backing off comes by itself.
        if !went_well && !record.is_retrying {
            record.is_retrying = true;
            self.context.services.news.put(uid);
        }
        Ok(())
    }

    /// No job starts from a stale cache.
    async fn until_ready(&self) -> Arc<Hosts> {
        self.context.services.freshness.until_current().await;
        self.context.nodes.freshness.until_current().await;
        self.hosts.get().await
    }
}

/// Does `work` under the Service's name, both in the log and in a preview.
async fn for_service<T>(service: &Service, work: impl Future<Output = T>) -> T {
    let owner = Subject::Service(service.to_string());
    on_behalf_of(Some(owner), work).instrument(info_span!("service", name = %service)).await
}
