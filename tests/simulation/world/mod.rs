//! All that is outside the controller: a cluster, its machines in several AWS accounts, and the faults that are on.
//!
//! The world knows the truth, which the controller can only ask about. The invariants judge each write by that truth.

pub mod departures;
pub mod faults;
pub mod health;
pub mod kubelet;
pub mod machines;
pub mod neighbour;
pub mod pods;
pub mod services;
pub mod sites;
pub mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use self::{
    departures::Departures,
    faults::{Fault, Spell},
    machines::Machine,
    services::Service,
    sites::{Site, Sites},
};
use crate::{
    invariants,
    network::SentWrite,
    replicas::Process,
    sandbox::{
        memory_api::{MemoryApi, Reply, Request},
        node::Node,
    },
    trace::Trace,
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);

/// A step that the world takes later.
type Sequel = Box<dyn FnOnce(&mut World) + Send>;

/// The state of one run.
pub struct World {
    /// The world's choices. The controllers draw from the thread's generator, so a change in them moves none of these.
    pub rng: fastrand::Rng,
    pub trace: Trace,
    pub api: MemoryApi,
    /// Wakes the watches when a Node, a pod, a Service or a Lease changes.
    pub api_changed: Arc<Notify>,
    pub sites: Sites,
    pub machines: Vec<Machine>,
    pub services: Vec<Service>,
    pub departures: Departures,
    /// The processes that are running.
    pub processes: Vec<Arc<Process>>,
    pub spells: Vec<Spell>,
    /// How often each fault has struck.
    pub strikes: BTreeMap<Fault, u64>,
    /// The writes that the controllers have sent, other than to Leases, events and the history.
    pub writes: Vec<SentWrite>,
    /// The process that sends the write with this number dies as it does so.
    pub crash_point: Option<usize>,
    /// The IAM actions and the RBAC rights that the controllers have used.
    pub used_rights: BTreeSet<String>,
    /// How many Nodes `--health-taint-limit` allows to be tainted. By default a small cluster has one place.
    pub taint_limit: usize,
    /// True if a second install runs health too. The two may each hand out the last place under that limit.
    pub has_second_install: bool,
    /// True if the controller has `--out-of-service-taint`.
    pub taints_out_of_service: bool,
    /// True if the controller has the [`tags::FLAG`].
    pub copies_tags: bool,
    /// True if the cloud config has `NLBSecurityGroupMode = Managed`.
    pub manages_nlb_groups: bool,
    /// When each site last denied a topology call.
    pub topology_denied: BTreeMap<Site, Instant>,
    /// When a route was last deleted, or a call for one last failed.
    pub route_trouble: Option<Instant>,
    /// When a call last went to the wrong account.
    pub wrong_account_answered: Option<Instant>,
    pub failure: Option<String>,
    pub has_failed: CancellationToken,
    sequels: Vec<(Instant, Sequel)>,
    node_ports_given: u16,
}

impl World {
    pub fn new(seed: u64, trace: Trace) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed).fork(),
            trace,
            api: MemoryApi::default(),
            api_changed: Arc::default(),
            sites: Sites::lay_out(),
            machines: Vec::new(),
            services: Vec::new(),
            departures: Departures::default(),
            processes: Vec::new(),
            spells: Vec::new(),
            strikes: BTreeMap::new(),
            writes: Vec::new(),
            crash_point: None,
            used_rights: BTreeSet::new(),
            taint_limit: 1,
            has_second_install: false,
            taints_out_of_service: false,
            copies_tags: false,
            manages_nlb_groups: false,
            topology_denied: BTreeMap::new(),
            wrong_account_answered: None,
            route_trouble: None,
            failure: None,
            has_failed: CancellationToken::new(),
            sequels: Vec::new(),
            node_ports_given: 0,
        }
    }

    /// Ends the run. The first cause stands.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        self.has_failed.cancel();
    }

    /// Does what the passing of `elapsed` brings about.
    pub fn tick(&mut self, elapsed: Duration) {
        let now = Instant::now();
        let due: Vec<_> = self.sequels.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, sequel) in due {
            sequel(self);
        }
        self.end_spells_that_are_over();
        self.let_listings_catch_up(elapsed);
        self.run_kubelets();
        self.note_keeper();
        invariants::history::check_that_nothing_is_overdue(self);
    }

    /// Takes a further step after a number of seconds from this range.
    pub fn later(&mut self, seconds: std::ops::Range<u64>, sequel: impl FnOnce(&mut Self) + Send + 'static) {
        let at = Instant::now() + Duration::from_secs(self.rng.u64(seconds));
        self.sequels.push((at, Box::new(sequel)));
    }

    /// Whether nothing that the world has begun is still under way.
    pub fn is_at_rest(&self) -> bool {
        self.sequels.is_empty() && self.machines.iter().all(Machine::is_at_rest)
    }

    pub fn one_in(&mut self, cases: u32) -> bool {
        self.rng.u32(..cases) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Has the API server carry out a request, whoever has sent it.
    pub fn serve(&mut self, request: &Request) -> Reply {
        let version = self.api.version();
        let reply = self.api.serve(request);
        if let [change] = self.api.changes_after("nodes", version).unwrap() {
            self.note_departure(&change.clone());
        }
        if request.is_write() && matches!(&*request.resource, "nodes" | "pods" | "services" | "leases") {
            self.api_changed.notify_waiters();
        }
        reply
    }

    /// A request of a kubelet or a person, which meets no fault. As with kubectl, only a status is patched
    /// strategically.
    pub fn kubectl(&mut self, method: &str, path: &str, body: Value) -> Reply {
        let content_type = if path.ends_with("/status") { "strategic" } else { "" };
        self.serve(&Request::new(method, path, content_type, body))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.api.all("nodes").map(|node| Node(Value::clone(node)))
    }

    /// The events about the object of that name, each as `Type Reason: message`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let events = self.api.all("events").filter(|event| event["involvedObject"]["name"] == name);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        events
            .map(|event| format!("{} {}: {}", text(&event["type"]), text(&event["reason"]), text(&event["message"])))
            .collect()
    }
}
