//! The Services that we owe something. All others are dropped as they arrive.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use tokio::time::Instant;

use super::{SERVICES, WireService};
use crate::{
    k8s::{freshness::Freshness, watch::WatchSink},
    metrics::Source,
    model::{
        ids::Uid,
        service::{Duty, Service},
    },
    runtime::inbox::Inbox,
};

#[derive(Default)]
pub struct ServiceCache {
    state: Mutex<State>,
    /// Gets each Service that needs a sync.
    pub news: Inbox<Uid>,
    pub freshness: Freshness,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Uid, Entry>,
    /// Those that the listing in progress has not shown yet.
    unlisted: BTreeSet<Uid>,
}

struct Entry {
    service: Arc<Service>,
    /// When it last came to need a sync.
    changed: Instant,
}

impl ServiceCache {
    /// With the time from which AWS must be read for it.
    pub fn get(&self, uid: &Uid) -> Option<(Arc<Service>, Instant)> {
        self.state.lock().entries.get(uid).map(|entry| (entry.service.clone(), entry.changed))
    }

    pub fn all(&self) -> Vec<Arc<Service>> {
        self.state.lock().entries.values().map(|entry| entry.service.clone()).collect()
    }

    /// Drops the last copy of a Service that is gone, once it has been cleaned up after.
    pub fn forget_if_gone(&self, uid: &Uid) {
        let entries = &mut self.state.lock().entries;
        if entries.get(uid).is_some_and(|entry| entry.service.is_gone) {
            entries.remove(uid);
            self.news.put(uid);
        }
    }

    /// Keeps the newer of `service` and the cached copy. A listing wins, because versions go backwards when etcd is
    /// restored.
    pub(super) fn store(&self, service: Service, is_listed: bool) {
        let entries = &mut self.state.lock().entries;
        let uid = service.uid.clone();
        let old = entries.get(&uid);
        if old.is_some_and(|old| !is_listed && (old.service.is_gone || old.service.version >= service.version)) {
            return;
        }
        if service.duty() == Duty::Nothing {
            if entries.remove(&uid).is_some() {
                self.news.put(&uid);
            }
            return;
        }
        let changed = match old {
            Some(old) if !service.needs_sync_after(&old.service) => old.changed,
            _ => {
                self.news.put(&uid);
                Instant::now()
            }
        };
        entries.insert(uid, Entry { service: Arc::new(service), changed });
    }

    /// One that still had the finalizer stays, since its load balancer may be there.
    fn remove(&self, uid: &Uid) {
        let entries = &mut self.state.lock().entries;
        let Some(Entry { service, .. }) = entries.remove(uid) else { return };
        if service.has_finalizer {
            let service = Arc::new(Service { is_gone: true, ..Service::clone(&service) });
            entries.insert(uid.clone(), Entry { service, changed: Instant::now() });
        }
        self.news.put(uid);
    }
}

impl WatchSink for ServiceCache {
    type Wire = WireService;
    const KIND: &str = "Services";
    const PATH: &str = SERVICES;
    const SOURCE: Source = Source::Services;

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
        self.state.lock().unlisted.remove(&service.uid);
        self.store(service, true);
    }

    fn finish_listing(&self) {
        let unlisted = std::mem::take(&mut self.state.lock().unlisted);
        for uid in &unlisted {
            self.remove(uid);
        }
    }

    fn changed(&self, wire: WireService) {
        self.store(wire.into(), false);
    }

    fn deleted(&self, wire: WireService) {
        self.remove(&Service::from(wire).uid);
    }
}
