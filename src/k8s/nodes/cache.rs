//! The one Node cache that all controllers read.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::{Mutex, RwLock};

use crate::{
    k8s::Freshness,
    model::{
        ids::{InstanceId, NodeName},
        node::{Node, NodeRef},
        scope::Scope,
        wire::WireNode,
    },
    plan::node::claim::Claim,
};

pub enum Change<'a> {
    Present(&'a Arc<Node>),
    /// Deleted, or replaced by another Node of the same name.
    Gone(&'a Arc<Node>),
}

type Observer = Box<dyn Fn(&Change<'_>) + Send>;

pub struct NodeCache {
    scope: Scope,
    state: RwLock<State>,
    observers: Mutex<Vec<Observer>>,
    pub freshness: Freshness,
}

#[derive(Default)]
struct State {
    nodes: HashMap<NodeName, Arc<Node>>,
    claims: BTreeSet<(Claim, NodeName)>,
    /// While a listing is read: the Nodes that we have written to since it began, and so know better than it does.
    written_since_listing: Option<HashSet<NodeName>>,
}

impl State {
    fn note_write(&mut self, name: &NodeName) {
        if let Some(written) = &mut self.written_since_listing {
            written.insert(name.clone());
        }
    }

    fn is_ahead_of_listing(&self, name: &NodeName) -> bool {
        self.written_since_listing.as_ref().is_some_and(|written| written.contains(name))
    }
}

fn claim(node: &Node) -> Option<(Claim, NodeName)> {
    Some((Claim::of(node)?, node.name.clone()))
}

/// Where a version of a Node comes from decides what it may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Replaces even newer versions, because they go backwards when etcd is restored. But it never undoes a write
    /// that we made after the listing began.
    List,
    /// Replaces older versions. The reply to our own write may have overtaken it.
    Watch,
    /// Replaces older versions of the same Node, but never revives one whose deletion has overtaken it.
    Reply,
}

impl NodeCache {
    pub fn new(scope: Scope) -> Self {
        Self { scope, state: RwLock::default(), observers: Mutex::default(), freshness: Freshness::default() }
    }

    pub fn get(&self, name: &NodeName) -> Option<Arc<Node>> {
        self.state.read().nodes.get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Node>> {
        self.state.read().nodes.values().cloned().collect()
    }

    pub fn contains(&self, node: &NodeRef) -> bool {
        self.get(&node.name).is_some_and(|cached| cached.uid == node.uid)
    }

    pub fn claimants(&self, claim: Claim) -> Vec<Arc<Node>> {
        let state = self.state.read();
        let names = state.claims.range((claim.clone(), NodeName::default())..).take_while(|(other, _)| *other == claim);
        names.filter_map(|(_, name)| state.nodes.get(name).cloned()).collect()
    }

    /// A Node whose providerID names the instance.
    pub fn holder_of(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.claimants(Claim::Instance(instance.clone())).pop()
    }

    /// The other Nodes whose providerID names the same instance.
    pub fn twins_of(&self, node: &Node) -> Vec<Arc<Node>> {
        let Some(instance) = node.instance_id() else { return Vec::new() };
        let mut holders = self.claimants(Claim::Instance(instance.clone()));
        holders.retain(|holder| holder.name != node.name);
        holders
    }

    /// Calls `observer` for every Node now, and then for each change as it is stored. A Ready Node's heartbeat is
    /// no change.
    pub fn observe(&self, observer: impl Fn(&Change<'_>) + Send + 'static) {
        let mut observers = self.observers.lock();
        self.all().iter().for_each(|node| observer(&Change::Present(node)));
        observers.push(Box::new(observer));
    }

    pub fn store(&self, wire: WireNode, origin: Origin) -> Arc<Node> {
        let observers = self.observers.lock();
        let node = wire.into_node(&self.scope, Instant::now());
        let old = self.get(&node.name);
        let (previous, replaced) = match old.clone() {
            Some(old) if old.uid == node.uid => (Some(old), None),
            other => (None, other),
        };
        let may_go_back = origin == Origin::List && !self.state.read().is_ahead_of_listing(&node.name);
        let node = match &previous {
            Some(previous) if !may_go_back && node.version <= previous.version => return Arc::new(node),
            Some(previous) => Arc::new(node.succeeding(previous)),
            None if origin == Origin::Reply => return Arc::new(node),
            None => Arc::new(node),
        };
        {
            let mut state = self.state.write();
            if let Some(claim) = old.as_deref().and_then(claim) {
                state.claims.remove(&claim);
            }
            state.claims.extend(claim(&node));
            if origin == Origin::Reply {
                state.note_write(&node.name);
            }
            state.nodes.insert(node.name.clone(), node.clone());
        }
        // A Node that gets a twin has news too.
        let has_new_instance = previous.as_ref().is_none_or(|previous| previous.instance_id() != node.instance_id());
        let twins = if has_new_instance { self.twins_of(&node) } else { Vec::new() };
        let changed = previous.is_none_or(|previous| Node { version: node.version, ..Node::clone(&previous) } != *node);
        let changes = [replaced.as_ref().map(Change::Gone), changed.then_some(Change::Present(&node))];
        for change in changes.into_iter().flatten().chain(twins.iter().take(1).map(Change::Present)) {
            observers.iter().for_each(|observer| observer(&change));
        }
        node
    }

    pub fn remove(&self, name: &NodeName) {
        let observers = self.observers.lock();
        let Some(node) = self.state.write().nodes.remove(name) else { return };
        if let Some(claim) = claim(&node) {
            self.state.write().claims.remove(&claim);
        }
        observers.iter().for_each(|observer| observer(&Change::Gone(&node)));
    }

    /// Notes a deletion of ours before the watch shows it, so that it is not planned twice.
    pub fn mark_deleting(&self, node: &Node) {
        let mut state = self.state.write();
        if let Some(cached) = state.nodes.get_mut(&node.name).filter(|cached| cached.uid == node.uid) {
            Arc::make_mut(cached).deleting = true;
            state.note_write(&node.name);
        }
    }

    pub fn begin_listing(&self) {
        self.state.write().written_since_listing = Some(HashSet::new());
    }

    pub fn finish_listing(&self, began: Instant) {
        self.state.write().written_since_listing = None;
        self.freshness.listing_finished(began);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What observers hear of these versions of one name, all stored after a listing began.
    fn heard(versions: &[(Origin, &str, u64, bool)]) -> Vec<String> {
        let (cache, log) = (NodeCache::new(Scope::default()), Arc::new(Mutex::new(Vec::new())));
        let sink = log.clone();
        cache.observe(move |change| {
            sink.lock().push(match change {
                Change::Present(node) => format!("{}@{}", node.uid, node.version),
                Change::Gone(node) => format!("-{}", node.uid),
            });
        });
        cache.begin_listing();
        for &(origin, uid, version, cordoned) in versions {
            let metadata = json!({ "name": "n", "uid": uid, "resourceVersion": version.to_string() });
            let node = json!({ "metadata": metadata, "spec": { "unschedulable": cordoned } });
            cache.store(serde_json::from_value(node).unwrap(), origin);
        }
        log.lock().clone()
    }

    #[test]
    fn a_heartbeat_triggers_nothing() {
        use Origin::*;
        assert_eq!(heard(&[(List, "a", 1, false), (Watch, "a", 2, false), (Watch, "a", 3, true)]), ["a@1", "a@3"]);
    }

    #[test]
    fn neither_a_late_watch_event_nor_a_slow_listing_undoes_our_write() {
        use Origin::*;
        for late in [Watch, List] {
            assert_eq!(heard(&[(Watch, "a", 1, false), (Reply, "a", 3, true), (late, "a", 2, false)]), ["a@1", "a@3"]);
        }
    }

    #[test]
    fn a_listing_takes_a_node_back_to_a_restored_version() {
        use Origin::*;
        assert_eq!(heard(&[(Watch, "a", 3, true), (List, "a", 1, false)]), ["a@3", "a@1"]);
    }

    #[test]
    fn a_recreated_node_ends_the_old_one_and_no_reply_brings_that_back() {
        use Origin::*;
        assert_eq!(heard(&[(List, "a", 1, false), (List, "b", 5, false), (Reply, "a", 2, true)]), ["a@1", "-a", "b@5"]);
    }
}
