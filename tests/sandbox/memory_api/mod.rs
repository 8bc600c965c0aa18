//! An API server in memory, for the kinds that the controllers use. It is a state machine with no I/O.
//!
//! It has what the controllers rely on: versions and conflicts, patches, finalizers, listings in pages, and a history
//! for watches. `tests/e2e/memory_api.rs` sends one table of requests to it and to the real server, and compares the
//! replies, so that the two cannot drift apart.

mod patch;
mod request;
mod rules;
mod selector;
pub mod server;

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

pub use request::Request;
use serde_json::{Value, json};

/// The status code and the body of an error, or the body of a success.
pub type Reply = Result<Arc<Value>, Refusal>;

/// An HTTP status and its message.
#[derive(Clone, Debug)]
pub struct Refusal(pub u16, pub String);

/// The stored objects, and their history.
pub struct MemoryApi {
    resources: BTreeMap<String, Resource>,
    /// The version of the latest change to anything.
    version: u64,
    /// The history up to this version is forgotten.
    compacted: u64,
}

/// The objects of one kind.
#[derive(Default)]
struct Resource {
    /// By `namespace/name`.
    objects: BTreeMap<String, Arc<Value>>,
    history: Vec<Change>,
}

/// One object's creation, update or deletion.
#[derive(Clone)]
pub struct Change {
    pub version: u64,
    key: String,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

impl Change {
    /// The line of the `watch`, if it gets one. To a watch with a selector, an object that stops matching is deleted.
    pub fn event(&self, watch: &Request) -> Option<Value> {
        let [before, after] =
            [&self.before, &self.after].map(|side| side.as_ref().filter(|object| watch.selects(object)));
        let (kind, object) = match (before, after) {
            (None, Some(after)) => ("ADDED", after),
            (_, Some(after)) => ("MODIFIED", after),
            (before, None) => ("DELETED", before?),
        };
        let mut event = json!({ "type": kind, "object": **object });
        event["object"]["metadata"]["resourceVersion"] = json!(self.version.to_string());
        Some(event)
    }
}

impl Refusal {
    /// The body that the server sends.
    pub fn status(&self) -> Value {
        json!({ "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": self.0, "message": self.1 })
    }
}

fn refuse<T>(status: u16, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, message.into()))
}

fn now() -> Value {
    json!(format!("{:.0}", aws_ccm::clock::wall()))
}

impl Default for MemoryApi {
    /// Versions begin at 1, because a client that names version 0 means any version.
    fn default() -> Self {
        Self { resources: BTreeMap::new(), version: 1, compacted: 0 }
    }
}

impl MemoryApi {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The version after which a watch begins.
    pub fn start_of(&self, watch: &Request) -> u64 {
        if let Some(version @ 1..) = watch.number("resourceVersion") {
            return version;
        }
        let wants_bookmarks = watch.parameters.get("allowWatchBookmarks").is_some_and(|value| value == "true");
        assert!(!wants_bookmarks, "an API server with an older etcd refuses bookmarks on a watch from any version");
        self.version
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Arc<Value>> {
        self.resources.get(resource)?.objects.get(&format!("{namespace}/{name}"))
    }

    pub fn all(&self, resource: &str) -> impl Iterator<Item = &Arc<Value>> {
        self.resources.get(resource).into_iter().flat_map(|resource| resource.objects.values())
    }

    /// What a watch from `version` has to deliver.
    pub fn changes_after(&self, resource: &str, version: u64) -> Result<&[Change], Refusal> {
        if version < self.compacted {
            return refuse(410, "too old resource version");
        }
        let history = self.resources.get(resource).map_or(&[][..], |resource| &resource.history);
        Ok(&history[history.partition_point(|change| change.version <= version)..])
    }

    /// The last line of a watch that has delivered everything.
    pub fn bookmark(&self) -> Value {
        let metadata = json!({ "resourceVersion": self.version.to_string() });
        json!({ "type": "BOOKMARK", "object": { "apiVersion": "v1", "kind": "", "metadata": metadata } })
    }

    /// Forgets the history, as a restart of the real server does.
    pub fn compact(&mut self) {
        self.compact_up_to(self.version);
    }

    pub fn compact_up_to(&mut self, version: u64) {
        self.compacted = self.compacted.max(version);
        for resource in self.resources.values_mut() {
            resource.history.retain(|change| change.version > version);
        }
    }

    /// Whether the request is a server-side apply of an object that does not exist.
    pub fn would_create(&self, request: &Request) -> bool {
        request.is_apply && self.get(&request.resource, &request.namespace, &request.name).is_none()
    }

    /// Answers any request but a watch.
    pub fn serve(&mut self, request: &Request) -> Reply {
        match request.verb {
            "list" => return self.list(request),
            "create" => return self.create(request),
            "patch" if self.would_create(request) => return self.create(request),
            _ => {}
        }
        let Some(old) = self.get(&request.resource, &request.namespace, &request.name).cloned() else {
            return refuse(404, format!("{} {:?} not found", request.resource, request.name));
        };
        match request.verb {
            "get" => Ok(old),
            "update" => self.replace(request, old, request.body.clone()),
            "patch" => {
                let mut new = Value::clone(&old);
                patch::apply(&mut new, &request.body, request.is_strategic);
                self.replace(request, old, new)
            }
            "delete" => self.delete(request, old),
            other => panic!("{other} has no single reply"),
        }
    }

    /// A token to continue with is the listing's version and its last key, so every page is from that version.
    fn list(&self, request: &Request) -> Reply {
        assert!(request.namespace.is_empty(), "the API server in memory lists only across all namespaces");
        let token = request.parameters.get("continue").and_then(|token| token.split_once(':'));
        let (version, last_key) = token.map_or((self.version, ""), |(version, key)| (version.parse().unwrap(), key));

        // Each object that has changed since, as it was at that version.
        let later_changes = self.changes_after(&request.resource, version)?.iter().rev();
        let earlier: BTreeMap<&String, _> = later_changes.map(|change| (&change.key, &change.before)).collect();
        let is_wanted = |&(key, object): &(&String, &Arc<Value>)| key.as_str() > last_key && request.selects(object);
        let limit = request.number("limit").map_or(usize::MAX, |limit| limit.try_into().unwrap());

        let present = self.resources.get(&request.resource).into_iter();
        let present = present.flat_map(|all| all.objects.range::<str, _>((Excluded(last_key), Unbounded)));
        let unchanged = present.filter(|(key, _)| !earlier.contains_key(key)).filter(is_wanted);
        let restored = earlier.iter().filter_map(|(&key, before)| Some((key, before.as_ref()?))).filter(is_wanted);
        let mut rest: Vec<_> = unchanged.take(limit.saturating_add(1)).chain(restored).collect();
        rest.sort_by_key(|&(key, _)| key);
        let items: Vec<&Value> = rest.iter().take(limit).map(|(_, object)| &***object).collect();
        let mut page = json!({ "metadata": { "resourceVersion": version.to_string() }, "items": items });
        if rest.len() > limit {
            page["metadata"]["continue"] = json!(format!("{version}:{}", rest[limit - 1].0));
        }
        Ok(Arc::new(page))
    }

    fn create(&mut self, request: &Request) -> Reply {
        let mut new = request.body.clone();
        let name = new["metadata"]["name"].as_str().expect("a name").to_owned();
        if self.get(&request.resource, &request.namespace, &name).is_some() {
            return refuse(409, format!("{} {name:?} already exists", request.resource));
        }
        let metadata = &mut new["metadata"];
        metadata["uid"] =
            json!(uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).as_uuid().to_string());
        metadata["creationTimestamp"] = now();
        metadata["namespace"] = json!(Some(&request.namespace).filter(|namespace| !namespace.is_empty()));
        rules::prune(&mut new);
        if let Some(objection) = rules::objection(&Value::Null, &new) {
            return refuse(422, objection);
        }
        Ok(self.store(&Request { name, ..request.clone() }, new))
    }

    fn replace(&mut self, request: &Request, old: Arc<Value>, mut new: Value) -> Reply {
        let named_version = &new["metadata"]["resourceVersion"];
        if !named_version.is_null() && *named_version != old["metadata"]["resourceVersion"] {
            return refuse(409, "the object has been modified");
        }
        rules::restrict(&old, &mut new, request.is_for_status);
        rules::prune(&mut new);
        if let Some(objection) = rules::objection(&old, &new) {
            return refuse(422, objection);
        }
        if new == *old {
            return Ok(old);
        }
        if rules::is_terminating(&new) && !rules::has_finalizers(&new) {
            self.record(request, None);
            return Ok(Arc::new(new));
        }
        Ok(self.store(request, new))
    }

    fn delete(&mut self, request: &Request, old: Arc<Value>) -> Reply {
        let mut preconditions = request.body["preconditions"].as_object().into_iter().flatten();
        if let Some((field, _)) = preconditions.find(|(field, value)| old["metadata"][field] != **value) {
            return refuse(409, format!("the precondition on {field} has failed"));
        }
        if !rules::has_finalizers(&old) {
            self.record(request, None);
        } else if !rules::is_terminating(&old) {
            let mut new = Value::clone(&old);
            new["metadata"]["deletionTimestamp"] = now();
            return Ok(self.store(request, new));
        }
        Ok(old)
    }

    fn store(&mut self, request: &Request, mut object: Value) -> Arc<Value> {
        object["metadata"]["resourceVersion"] = json!((self.version + 1).to_string());
        let object = Arc::new(object);
        self.record(request, Some(object.clone()));
        object
    }

    fn record(&mut self, request: &Request, after: Option<Arc<Value>>) {
        self.version += 1;
        let resource = self.resources.entry(request.resource.clone()).or_default();
        let key = format!("{}/{}", request.namespace, request.name);
        let before = match &after {
            Some(after) => resource.objects.insert(key.clone(), after.clone()),
            None => resource.objects.remove(&key),
        };
        resource.history.push(Change { version: self.version, key, before, after });
    }
}
