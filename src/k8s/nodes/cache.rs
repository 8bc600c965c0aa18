//! The one Node cache that all controllers read.
//!
//! A Node's versions come from listings, from the watch and from the replies to our own writes, and in any order. Say
//! that we untaint version 7, and the reply brings version 9. The watch then delivers version 8, which is dropped. So
//! no controller plans on a Node as it was before a write of ours.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::NODES;
use crate::{
    k8s::{Freshness, watch::WatchSink},
    metrics::SyncSource,
    model::{
        ids::{InstanceId, NodeName},
        node::{Node, NodeRef, Timeline},
        overwrite::Part,
        scope::Scope,
        wire::WireNode,
    },
    plan::node::claim::Claim,
};

/// What an observer hears.
pub enum CacheEvent<'a> {
    Present(&'a Arc<Node>),
    /// The Node was deleted, or replaced by another of the same name.
    Gone(&'a Arc<Node>),
}

type Observer = Box<dyn Fn(&CacheEvent<'_>) + Send>;

/// Every Node of the cluster, as a watch and the replies to our own writes have shown it.
pub struct NodeCache {
    scope: RwLock<Scope>,
    state: RwLock<State>,
    observers: Mutex<Vec<Observer>>,
    pub freshness: Freshness,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<NodeName, Arc<Node>>,
    /// What each Node says of its machine. Among Nodes that say the same, the oldest comes first.
    claims: BTreeSet<(Claim, Timestamp, NodeName)>,
    listing: Option<ListingInProgress>,
    /// The parts of each Node that our writes in flight are changing.
    being_written: BTreeMap<NodeName, Vec<Part>>,
}

/// A listing that is being read.
struct ListingInProgress {
    /// The Nodes that the listing has not shown yet.
    unlisted: BTreeSet<NodeName>,
    /// The Nodes that we have written to since it began, and so know better than it does.
    written: BTreeSet<NodeName>,
}

impl State {
    fn insert(&mut self, node: &Arc<Node>) {
        self.remove(&node.name);
        if let Some(claim) = Claim::of(node) {
            self.claims.insert((claim, node.created, node.name.clone()));
        }
        self.nodes.insert(node.name.clone(), node.clone());
    }

    fn remove(&mut self, name: &NodeName) -> Option<Arc<Node>> {
        let node = self.nodes.remove(name)?;
        if let Some(claim) = Claim::of(&node) {
            self.claims.remove(&(claim, node.created, name.clone()));
        }
        Some(node)
    }

    /// The Nodes that make the claim, the oldest first.
    fn claimants(&self, claim: Claim) -> impl Iterator<Item = &Arc<Node>> {
        let from_the_first = self.claims.range((claim.clone(), Timestamp::MIN, NodeName::default())..);
        from_the_first.take_while(move |(other, ..)| *other == claim).filter_map(|(.., name)| self.nodes.get(name))
    }

    fn note_write(&mut self, name: &NodeName) {
        if let Some(listing) = &mut self.listing {
            listing.written.insert(name.clone());
        }
    }

    /// Whether `node` takes the place of what is cached under its name.
    fn accepts(&self, node: &Node, source: VersionSource) -> bool {
        let Some(cached) = self.nodes.get(&node.name).filter(|cached| cached.uid == node.uid) else {
            return source != VersionSource::Reply;
        };
        let is_ahead_of_listing = self.listing.as_ref().is_some_and(|listing| listing.written.contains(&node.name));
        node.version > cached.version || (source == VersionSource::List && !is_ahead_of_listing)
    }
}

/// Where a version of a Node comes from. That decides which cached version it may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VersionSource {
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
        Self {
            scope: RwLock::new(scope),
            state: RwLock::default(),
            observers: Mutex::default(),
            freshness: Freshness::default(),
        }
    }

    /// Keeps every label of every Node from now on. That costs memory, and one more listing.
    pub fn keep_all_labels(&self) {
        if !std::mem::replace(&mut self.scope.write().keeps_all_labels, true) {
            self.freshness.want_listing();
        }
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

    /// Returns up to `most` Nodes whose names follow `name`. After the last name it goes on with the first.
    pub fn after(&self, name: &NodeName, most: usize) -> Vec<Arc<Node>> {
        let nodes = &self.state.read().nodes;
        let in_turn = nodes.range((Bound::Excluded(name), Bound::Unbounded)).chain(nodes.range(..=name));
        in_turn.take(most).map(|(_, node)| node.clone()).collect()
    }

    pub fn oldest_claimant(&self, claim: Claim) -> Option<Arc<Node>> {
        self.state.read().claimants(claim).next().cloned()
    }

    /// A Node whose providerID names the instance.
    pub fn holder_of(&self, instance: &InstanceId) -> Option<Arc<Node>> {
        self.oldest_claimant(Claim::Instance(instance.clone()))
    }

    /// The oldest other Node whose providerID names the same instance.
    pub fn twin_of(&self, node: &Node) -> Option<Arc<Node>> {
        let claim = Claim::Instance(node.instance_id()?.clone());
        self.state.read().claimants(claim).find(|holder| holder.name != node.name).cloned()
    }

    /// Calls `observer` for every Node now, and then for each change as it is stored. A Ready Node's heartbeat is
    /// no change.
    pub fn observe(&self, observer: impl Fn(&CacheEvent<'_>) + Send + 'static) {
        for node in self.all() {
            observer(&CacheEvent::Present(&node));
        }
        self.observers.lock().push(Box::new(observer));
    }

    /// Has every Node looked at again.
    pub fn announce_all(&self) {
        for node in self.all() {
            self.tell_observers(&CacheEvent::Present(&node));
        }
    }

    pub(super) fn store(&self, wire: WireNode, source: VersionSource) -> Arc<Node> {
        let node = wire.into_node(&self.scope.read(), Instant::now());
        if !self.state.read().accepts(&node, source) {
            return Arc::new(node);
        }
        let (previous, replaced) = match self.get(&node.name) {
            Some(old) if old.uid == node.uid => (Some(old), None),
            other => (None, other),
        };
        let node = Arc::new(match &previous {
            Some(previous) => node
                .succeeding(previous, self.state.read().being_written.get(&previous.name).map_or(&[], Vec::as_slice)),
            None => node,
        });
        self.state.write().insert(&node);
        if source == VersionSource::Reply {
            self.state.write().note_write(&node.name);
        }

        if let Some(replaced) = &replaced {
            self.tell_observers(&CacheEvent::Gone(replaced));
        }
        if previous.as_ref().is_none_or(|previous| differs(previous, &node)) {
            self.tell_observers(&CacheEvent::Present(&node));
        }
        // A Node that gets a twin has news too.
        if previous.is_none_or(|previous| previous.instance_id() != node.instance_id())
            && let Some(twin) = self.twin_of(&node)
        {
            self.tell_observers(&CacheEvent::Present(&twin));
        }
        node
    }

    fn remove(&self, name: &NodeName) {
        let removed = self.state.write().remove(name);
        if let Some(node) = removed {
            self.tell_observers(&CacheEvent::Gone(&node));
        }
    }

    fn tell_observers(&self, event: &CacheEvent<'_>) {
        for observer in self.observers.lock().iter() {
            observer(event);
        }
    }

    /// Notes that a write of ours is changing these `parts`. The watch may show that before the reply does.
    pub(super) fn begin_write(&self, node: &Node, parts: &[Part]) {
        self.state.write().being_written.entry(node.name.clone()).or_default().extend(parts);
    }

    /// Notes the end of a write of ours. `expected` is the Node as the reply showed it or, after a failure, as it was
    /// before. Where the cached Node differs from that, the change was another writer's after all.
    pub(super) fn end_write(&self, expected: &Node, parts: &[Part]) {
        let State { nodes, being_written, .. } = &mut *self.state.write();
        let mut others = being_written.remove(&expected.name).unwrap_or_default();
        for part in parts {
            if let Some(index) = others.iter().position(|other| other == part) {
                others.swap_remove(index);
            }
        }
        if !others.is_empty() {
            being_written.insert(expected.name.clone(), others);
        }
        let Some(cached) = nodes.get_mut(&expected.name).filter(|cached| cached.uid == expected.uid) else { return };
        for &part in parts {
            if part.differs(expected, cached) {
                Arc::make_mut(cached).overwrites.note(part, Instant::now());
            }
        }
    }

    /// Notes why we are asking for the Node's deletion, since the watch may show that before the reply does.
    pub(super) fn set_deleted_because(&self, node: &Node, why: Option<&str>) {
        self.edit(node, |cached| cached.deleted_because = why.map(Into::into));
    }

    /// Notes a deletion of ours before the watch shows it, so that it is not planned twice.
    pub(super) fn mark_deleting(&self, node: &Node) {
        if let Some(marked) = self.edit(node, |cached| cached.deleting = true) {
            self.state.write().note_write(&node.name);
            self.tell_observers(&CacheEvent::Present(&marked));
        }
    }

    /// Changes the cached Node and returns it, unless it is gone or another has taken its name.
    fn edit(&self, node: &Node, change: impl FnOnce(&mut Node)) -> Option<Arc<Node>> {
        let mut state = self.state.write();
        let cached = state.nodes.get_mut(&node.name).filter(|cached| cached.uid == node.uid)?;
        change(Arc::make_mut(cached));
        Some(cached.clone())
    }
}

/// Whether two versions differ in more than their number, and a Ready Node's heartbeat.
fn differs(previous: &Node, node: &Node) -> bool {
    let heartbeat = if node.ready { node.heartbeat } else { previous.heartbeat };
    let timeline = Timeline { heartbeat_moved: node.timeline.heartbeat_moved, ..previous.timeline };
    Node { version: node.version, heartbeat, timeline, ..previous.clone() } != *node
}

impl WatchSink for NodeCache {
    type Wire = WireNode;
    const KIND: &str = "Nodes";
    const PATH: &str = NODES;
    const SOURCE: SyncSource = SyncSource::Nodes;

    fn resource_version(node: &WireNode) -> &str {
        node.resource_version()
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    fn begin_listing(&self) {
        let mut state = self.state.write();
        state.listing =
            Some(ListingInProgress { unlisted: state.nodes.keys().cloned().collect(), written: BTreeSet::new() });
    }

    fn listed(&self, node: WireNode) {
        if let Some(listing) = &mut self.state.write().listing {
            listing.unlisted.remove(node.name());
        }
        self.store(node, VersionSource::List);
    }

    fn finish_listing(&self) {
        let Some(listing) = self.state.write().listing.take() else { return };
        for name in &listing.unlisted {
            self.remove(name);
        }
    }

    fn changed(&self, node: WireNode) {
        self.store(node, VersionSource::Watch);
    }

    fn deleted(&self, node: WireNode) {
        self.remove(node.name());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::label::Label;

    /// What observers hear of these versions of one name, all stored after a listing began.
    fn heard(versions: &[(VersionSource, &str, u64, bool)]) -> Vec<String> {
        let cache = NodeCache::new(Scope::default());
        let log = Arc::new(Mutex::new(Vec::new()));
        let sink = log.clone();
        cache.observe(move |change| {
            sink.lock().push(match change {
                CacheEvent::Present(node) => format!("{}@{}", node.uid, node.version),
                CacheEvent::Gone(node) => format!("-{}", node.uid),
            });
        });
        cache.begin_listing();
        for &(source, uid, version, cordoned) in versions {
            let metadata = json!({ "name": "n", "uid": uid, "resourceVersion": version.to_string() });
            let node = json!({ "metadata": metadata, "spec": { "unschedulable": cordoned } });
            cache.store(serde_json::from_value(node).unwrap(), source);
        }
        log.lock().clone()
    }

    #[test]
    fn nodes_are_found_in_turn_and_by_their_instance_with_the_oldest_first() {
        let cache = NodeCache::new(Scope::default());
        let [a, b, _] = [("a", 2022), ("b", 2020), ("c", 2021)].map(|(name, year)| {
            let metadata = json!({ "name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z") });
            let node = json!({ "metadata": metadata, "spec": { "providerID": "i-1" } });
            cache.store(serde_json::from_value(node).unwrap(), VersionSource::Watch)
        });
        let twin_of = |node| cache.twin_of(node).unwrap().name.to_string();
        assert_eq!([twin_of(&a), twin_of(&b)], ["b", "c"]);
        let names_after = |most| String::from_iter(cache.after(&b.name, most).iter().map(|node| &*node.name));
        assert_eq!([names_after(2), names_after(9)], ["ca", "cab"]);
    }

    #[test]
    fn a_heartbeat_triggers_nothing() {
        use VersionSource::*;
        assert_eq!(heard(&[(List, "a", 1, false), (Watch, "a", 2, false), (Watch, "a", 3, true)]), ["a@1", "a@3"]);
    }

    #[test]
    fn neither_a_late_watch_event_nor_a_slow_listing_undoes_our_write() {
        use VersionSource::*;
        for late in [Watch, List] {
            assert_eq!(heard(&[(Watch, "a", 1, false), (Reply, "a", 3, true), (late, "a", 2, false)]), ["a@1", "a@3"]);
        }
    }

    #[test]
    fn a_change_is_another_writers_unless_a_write_of_ours_has_made_it() {
        let wire = |version: u64, switch: &str| {
            let labels = json!({ Label::Layer(1).key(): switch });
            let metadata = json!({ "name": "n", "resourceVersion": version.to_string(), "labels": labels });
            serde_json::from_value(json!({ "metadata": metadata })).unwrap()
        };
        // The watch shows these switches while we write the switch "ours", which succeeds or not.
        for (watched, succeeds, is_overwritten) in [
            (&[][..], true, false),
            (&["ours"], true, false),
            (&["ours", "theirs"], true, true),
            (&["theirs"], false, true),
            (&[], false, false),
        ] {
            let cache = NodeCache::new(Scope::default());
            let before = cache.store(wire(1, "old"), VersionSource::Watch);
            cache.begin_write(&before, &[Part::Topology]);
            for (version, switch) in (2..).zip(watched) {
                cache.store(wire(version, switch), VersionSource::Watch);
            }
            let expected = if succeeds { cache.store(wire(2, "ours"), VersionSource::Reply) } else { before };
            cache.end_write(&expected, &[Part::Topology]);
            let overwritten = || cache.all()[0].overwrites.of(Part::Topology).is_some();
            assert_eq!(overwritten(), is_overwritten, "{watched:?}");

            cache.store(wire(9, "later"), VersionSource::Watch);
            assert!(overwritten());
        }
    }

    #[test]
    fn a_listing_takes_a_node_back_to_a_restored_version() {
        use VersionSource::*;
        assert_eq!(heard(&[(Watch, "a", 3, true), (List, "a", 1, false)]), ["a@3", "a@1"]);
    }

    #[test]
    fn a_recreated_node_ends_the_old_one_and_no_reply_brings_that_back() {
        use VersionSource::*;
        assert_eq!(heard(&[(List, "a", 1, false), (List, "b", 5, false), (Reply, "a", 2, true)]), ["a@1", "-a", "b@5"]);
    }
}
