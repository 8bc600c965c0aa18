//! One view of all Nodes and their instances, for the reconciles of all Services.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use tokio::time::Instant;

use super::Shared;
use crate::{
    load_balancer::{
        hosts::{self, Host, Hosts},
        spec::Refusal,
    },
    model::ids::{InstanceId, VpcId},
    runtime::{inbox::Inbox, observed::Observed},
    timing,
};

/// The latest [`Hosts`].
pub struct HostView {
    /// The hosts, and when they last changed. It is `None` until EC2 has answered about most.
    latest: Observed<Option<(Arc<Hosts>, Instant)>>,
    vpc: OnceLock<VpcId>,
    /// The inbox that gets a note whenever a host has come to be running.
    pub arrivals: Inbox<()>,
}

impl HostView {
    /// Makes an empty view. Without a `vpc`, the view takes the Nodes' own VPC for the cluster's.
    pub fn new(vpc: Option<VpcId>) -> Self {
        Self {
            latest: Observed::default(),
            vpc: vpc.map(OnceLock::from).unwrap_or_default(),
            arrivals: Inbox::default(),
        }
    }

    pub async fn until_known(&self) {
        self.latest.until(Option::is_some).await;
    }

    pub async fn until_labelled(&self) {
        let is_labelled = |(hosts, _): &(Arc<Hosts>, _)| hosts.all.values().all(|host| host.labels.is_some());
        self.latest.until(|latest| latest.as_ref().is_some_and(is_labelled)).await;
    }

    pub fn latest(&self) -> Arc<Hosts> {
        self.latest.read(Clone::clone).map(|(hosts, _)| hosts).unwrap_or_default()
    }

    pub fn changed(&self) -> Instant {
        self.latest.read(|latest| latest.as_ref().map_or_else(Instant::now, |(_, changed)| *changed))
    }

    pub fn vpc(&self) -> Result<&VpcId, Refusal> {
        self.vpc.get().ok_or_else(|| {
            let cause = "The cluster's VPC is not known, since its Nodes are in none or in several.";
            Refusal(format!("{cause} Set VPC in the cloud config."))
        })
    }
}

/// Keeps the view current, for ever. A burst of changes updates each load balancer once.
pub async fn follow(shared: &Shared<'_>) {
    let (view, inbox) = (&shared.hosts, shared.context.inbox());
    shared.context.nodes.freshness.until_current().await;
    let deadline = Instant::now() + timing::MAX_WAIT_FOR_HOSTS;
    while gather(shared).values().any(|host| host.is_pending) && Instant::now() < deadline {
        tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
    }
    view.latest.change(|latest| *latest = Some((Arc::new(Hosts::new(gather(shared))), Instant::now())));
    loop {
        inbox.take().await;
        tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
        let (old, new) = (view.latest(), gather(shared));
        if old.all == new {
            continue;
        }
        if new.iter().any(|(id, host)| host.is_running && old.all.get(id).is_none_or(|old| !old.is_running)) {
            view.arrivals.put(&());
        }
        view.latest.change(|latest| *latest = Some((Arc::new(Hosts::new(new)), Instant::now())));
        for name in shared.memories.lock().keys() {
            shared.host_news.put(name);
        }
    }
}

/// The hosts as the Node cache and EC2's answers show them now. This also learns the VPC, if all are in one.
fn gather(shared: &Shared<'_>) -> BTreeMap<InstanceId, Arc<Host>> {
    let (cluster, vpc) = (&shared.config.cluster.id, &shared.hosts.vpc);
    let mut found = BTreeMap::new();
    let mut vpcs = BTreeSet::new();
    for node in shared.context.nodes.all() {
        let node = hosts::regardless_of_selector(&node);
        let Some(id) = node.instance_id().filter(|_| shared.may_be_at_home(&node)) else { continue };
        let lookup = shared.context.sites.instance(&node);
        if lookup.found().is_some_and(|instance| hosts::objection(instance, cluster, vpc.get()).is_some()) {
            continue;
        }
        vpcs.extend(lookup.found().and_then(|instance| instance.vpc.clone()));
        if hosts::exclusion(&node).is_none() {
            found.insert(id.clone(), Arc::new(Host::new(&node, &lookup)));
        }
    }
    if let [only] = Vec::from_iter(&vpcs)[..] {
        vpc.get_or_init(|| only.clone());
    }
    found
}
