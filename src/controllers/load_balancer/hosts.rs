//! One view of all Nodes and their instances, for the jobs of all Services.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use crate::{
    controllers::Context,
    model::ids::{ClusterId, VpcId},
    plan::load_balancer::{Refusal, hosts::Hosts},
    runtime::observed::Observed,
    timing,
};

pub struct HostView {
    /// With the time of its last change. `None` until the first is good enough.
    latest: Observed<Option<(Arc<Hosts>, Instant)>>,
    vpc: OnceLock<VpcId>,
}

impl HostView {
    /// Without a `vpc` it goes by that of the Nodes.
    pub fn new(vpc: Option<VpcId>) -> Self {
        Self { latest: Observed::default(), vpc: vpc.map(OnceLock::from).unwrap_or_default() }
    }

    pub async fn get(&self) -> Arc<Hosts> {
        self.latest.until(Option::is_some).await;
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

    /// Keeps the view current, for ever. A burst of changes makes one call of `announce`.
    pub async fn follow(&self, context: &Context, cluster: &ClusterId, announce: impl Fn()) {
        let inbox = context.inbox();
        context.nodes.freshness.until_current().await;
        let deadline = Instant::now() + timing::MAX_WAIT_FOR_HOSTS;
        while gather(context, cluster).is_pending && Instant::now() < deadline {
            tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
        }
        loop {
            let hosts = gather(context, cluster);
            if let [vpc] = Vec::from_iter(&hosts.vpcs)[..] {
                self.vpc.get_or_init(|| vpc.clone());
            }
            let is_news = self.latest.read(|latest| latest.as_ref().is_none_or(|(known, _)| **known != hosts));
            if is_news {
                self.latest.change(|latest| *latest = Some((Arc::new(hosts), Instant::now())));
                announce();
            }
            inbox.take().await;
            tokio::time::sleep(timing::SYNC_DEBOUNCE).await;
        }
    }
}

fn gather(context: &Context, cluster: &ClusterId) -> Hosts {
    let mut hosts = Hosts::default();
    for node in context.nodes.all() {
        if context.sites.site_of(&node).is_some_and(|site| !site.location.is_home()) {
            continue;
        }
        let lookup = context.sites.instance(&node);
        hosts.is_pending |= node.is_ours() && node.instance_id().is_some() && lookup.answer.is_none();
        hosts.add(&node, lookup.found().map(|instance| &**instance), cluster);
    }
    hosts
}
