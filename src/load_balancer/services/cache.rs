//! All Services, by the name of their load balancer. Only the identity is kept of a Service that we owe nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::WireService;
use crate::{
    k8s::{Freshness, SERVICES, WatchSink},
    load_balancer::model::service::{NextAction, Service, ServiceRequest},
    metrics::SyncSource,
    model::ids::BalancerName,
    runtime::inbox::Inbox,
};

/// The latest version of each Service.
#[derive(Default)]
pub struct ServiceCache {
    state: Mutex<State>,
    /// The inbox that gets each Service which needs a reconcile.
    pub news: Inbox<BalancerName>,
    pub freshness: Freshness,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<BalancerName, CachedService>,
    /// The Services that the listing in progress has not shown yet.
    unlisted: BTreeSet<BalancerName>,
}

/// A Service, and when it last came to need a reconcile.
#[derive(Clone)]
pub struct CachedService {
    pub service: Arc<Service>,
    pub changed: Instant,
}

impl CachedService {
    fn is_owed_something(&self) -> bool {
        self.service.next_action() != NextAction::Nothing
    }
}

impl ServiceCache {
    /// The Service, unless we owe it nothing.
    pub fn get(&self, name: &BalancerName) -> Option<CachedService> {
        self.state.lock().entries.get(name).filter(|entry| entry.is_owed_something()).cloned()
    }

    /// The Services that we owe something.
    pub fn all(&self) -> Vec<Arc<Service>> {
        let entries = &self.state.lock().entries;
        entries.values().filter(|entry| entry.is_owed_something()).map(|entry| entry.service.clone()).collect()
    }

    /// Notes that AWS has something under this name. If its Service has stopped wanting that, it is owed a cleanup.
    pub fn note_in_aws(&self, name: &BalancerName) {
        let entries = &mut self.state.lock().entries;
        let is_abandoned = |entry: &&CachedService| !entry.is_owed_something() && !entry.service.request.has_class;
        if let Some(CachedService { service, .. }) = entries.get(name).filter(is_abandoned) {
            self.replace(entries, Service { has_lost_finalizer: true, ..Service::clone(service) });
        }
    }

    /// The first Service that we owe nothing, and that `is_sought`.
    pub fn find_unserved(&self, is_sought: impl Fn(&Service) -> bool) -> Option<BalancerName> {
        let entries = &self.state.lock().entries;
        let mut unserved = entries.iter().filter(|(_, entry)| !entry.is_owed_something());
        unserved.find(|(_, entry)| is_sought(&entry.service)).map(|(name, _)| name.clone())
    }

    /// Notes that the Service has been cleaned up after, and that its finalizer went in this `version`.
    pub fn note_release(&self, name: &BalancerName, version: u64) {
        let entries = &mut self.state.lock().entries;
        let Some(CachedService { service, .. }) = entries.get(name) else { return };
        if service.is_gone {
            entries.remove(name);
            return self.news.put(name);
        }
        let has_finalizer = service.has_finalizer && service.version > version;
        let version = version.max(service.version);
        self.replace(entries, Service { version, has_finalizer, has_lost_finalizer: false, ..Service::clone(service) });
    }

    /// Keeps the newer of `service` and the cached copy. A listing wins, because versions go backwards when etcd is
    /// restored.
    pub(super) fn store(&self, mut service: Service, is_listed: bool) {
        let entries = &mut self.state.lock().entries;
        if let Some(CachedService { service: old, .. }) = entries.get(&service.balancer_name) {
            if !is_listed && (old.is_gone || old.version >= service.version) {
                return;
            }
            service.has_lost_finalizer = old.may_have_balancer() && !service.has_finalizer;
        }
        self.replace(entries, service);
    }

    fn replace(&self, entries: &mut BTreeMap<BalancerName, CachedService>, mut service: Service) {
        let name = service.balancer_name.clone();
        if service.next_action() == NextAction::Nothing {
            let ServiceRequest { is_load_balancer, has_class, .. } = service.request;
            service.request = ServiceRequest { is_load_balancer, has_class, ..ServiceRequest::default() };
        }
        let old = entries.get(&name);
        let changed = old.filter(|old| !service.needs_sync_after(&old.service)).map(|old| old.changed);
        let entry = CachedService { service: Arc::new(service), changed: changed.unwrap_or_else(Instant::now) };
        if changed.is_none() && (entry.is_owed_something() || old.is_some_and(CachedService::is_owed_something)) {
            self.news.put(&name);
        }
        entries.insert(name, entry);
    }

    /// Forgets a deleted Service. One that may still have a load balancer stays until its cleanup.
    fn remove(&self, name: &BalancerName) {
        let entries = &mut self.state.lock().entries;
        if let Some(CachedService { service, .. }) = entries.get(name).filter(|entry| entry.service.may_have_balancer())
        {
            self.replace(entries, Service { is_gone: true, ..Service::clone(service) });
        } else if entries.remove(name).is_some_and(|entry| entry.is_owed_something()) {
            self.news.put(name);
        }
    }
}

impl WatchSink for ServiceCache {
    type Wire = WireService;
    const KIND: &str = "Services";
    const PATH: &str = SERVICES;
    const SOURCE: SyncSource = SyncSource::Services;

    fn resource_version(service: &WireService) -> &str {
        service.metadata.resource_version.as_deref().unwrap_or_default()
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    fn begin_listing(&self) {
        let state = &mut *self.state.lock();
        state.unlisted = state.entries.keys().cloned().collect();
    }

    fn listed(&self, wire: WireService) {
        let service = Service::from(wire);
        self.state.lock().unlisted.remove(&service.balancer_name);
        self.store(service, true);
    }

    fn finish_listing(&self) {
        let unlisted = std::mem::take(&mut self.state.lock().unlisted);
        for name in &unlisted {
            self.remove(name);
        }
    }

    fn changed(&self, wire: WireService) {
        self.store(wire.into(), false);
    }

    fn deleted(&self, wire: WireService) {
        self.remove(&Service::from(wire).balancer_name);
    }
}
