//! Flags and the cloud config, checked against each other before anything starts. No code below this reads a flag.

mod api_server;
mod health;
mod load_balancers;
mod network;
mod nodes;
mod serving;
mod tagging;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::ensure;
pub use api_server::ApiServerSettings;
pub use load_balancers::BalancerSettings;
pub use network::RouteSettings;
pub use nodes::{NodeSettings, TopologySettings};
pub use serving::{Certificate, CertificateFiles, ClientCaSource, ServingSettings};
use strum::IntoEnumIterator;
pub use tagging::TaggingSettings;

use super::{
    cloud::CloudConfig,
    flags::{Flags, given},
    go_values::List,
    selection::{self, Selection},
};
use crate::{
    model::{controller::Controller, leader::Leader},
    plan::{
        self,
        lease::{self, Election},
        network::ipam::Allocator,
        node::lifecycle,
    },
    timing,
};

/// All that the operator has asked for.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cloud_config_path: Option<PathBuf>,
    pub cloud: CloudConfig,
    pub controllers: BTreeSet<Controller>,
    /// The controllers that `--controllers` names, which are not on merely because of `*`.
    pub named_controllers: BTreeSet<Controller>,
    pub dry_run: bool,
    /// Whether the dry run ends once it has planned everything.
    pub once: bool,
    pub api_server: ApiServerSettings,
    /// The Lease to compete for. It is `None` if we work without one.
    pub election: Option<Election>,
    /// The namespace of the main Lease, if this is a labeler or health install. It leaves its work to that Lease's
    /// holder.
    pub main_lease_namespace: Option<String>,
    /// The namespace of the Lease, and of the history.
    pub namespace: String,
    /// The HTTPS server's settings. They are `None` if no port is opened.
    pub serving: Option<ServingSettings>,
    pub nodes: NodeSettings,
    pub topology: TopologySettings,
    pub lifecycle: lifecycle::Policy,
    /// The health controller's settings. Like the settings below, they are there only if their controller is enabled.
    /// The flags of a controller that is off go unchecked.
    pub health: Option<plan::node::health::Policy>,
    pub routes: Option<RouteSettings>,
    pub allocator: Option<Allocator>,
    pub tagging: Option<TaggingSettings>,
    pub balancers: Option<BalancerSettings>,
    /// What an operator may not expect of these settings.
    pub remarks: Vec<&'static str>,
}

impl Settings {
    /// Reads the cloud config that the flags name.
    pub fn load(flags: &Flags) -> anyhow::Result<Self> {
        ensure!(flags.dry_run || !flags.once, "--once is for a preview; add --dry-run");
        let cloud_config_path = given(&flags.cloud_config).map(PathBuf::from);
        let mut cloud = match &cloud_config_path {
            Some(path) => CloudConfig::read(path)?,
            None => CloudConfig::default(),
        };
        let mut remarks = Vec::new();
        let Selection { enabled: mut controllers, named } = enabled_controllers(flags, &mut remarks)?;
        let is_for_services = controllers.contains(&Controller::LoadBalancer);
        let balancers = match is_for_services.then(|| BalancerSettings::new(&flags.balancers, &cloud)).transpose() {
            // A mistake in what only load balancers use must not keep the Nodes from being served.
            Err(error) if !named.contains(&Controller::LoadBalancer) => {
                cloud.warnings.push(format!("service-lb-controller stays off: {error:#}"));
                controllers.remove(&Controller::LoadBalancer);
                None
            }
            outcome => outcome?,
        };
        let is_on = |controller: Controller| controllers.contains(&controller);
        if !cloud.sites.is_empty() && is_on(Controller::Route) {
            remarks.push("only the home site's Nodes get routes");
        }
        if !cloud.sites.is_empty() && is_on(Controller::LoadBalancer) {
            remarks.push("only the home site's Nodes are targets of load balancers");
        }
        let topology = TopologySettings::new(&flags.topology, &cloud)?;
        let takes_lease = flags.election.leader_elect && !flags.dry_run;
        let election = takes_lease.then(|| api_server::election(&flags.election, &controllers)).transpose()?;
        let takes_main_lease = election.as_ref().is_some_and(|election| election.name == lease::MAIN);
        let is_beside_another =
            controllers.is_subset(&[Controller::Topology, Controller::Health, Controller::PodInfo].into());
        let stands_down = is_beside_another && !takes_main_lease && !flags.dry_run;
        Ok(Self {
            dry_run: flags.dry_run,
            once: flags.once,
            api_server: ApiServerSettings::new(&flags.kube),
            serving: ServingSettings::new(&flags.serving)?.filter(|_| !flags.once),
            nodes: NodeSettings::new(flags, &cloud)?,
            lifecycle: lifecycle::Policy {
                monitor_period: if flags.once {
                    timing::PREVIEW_MONITOR_PERIOD
                } else {
                    flags.nodes.node_monitor_period
                },
                missing_grace: flags.nodes.node_missing_grace_period,
                refresh_period: flags.nodes.node_status_update_frequency,
                looks_ahead: flags.once,
                out_of_service_taint: flags.nodes.out_of_service_taint,
                gate: is_on(Controller::Topology).then(|| topology.policy.clone()),
            },
            health: is_on(Controller::Health)
                .then(|| health::policy(&flags.health, flags.nodes.node_status_update_frequency))
                .transpose()?,
            routes: is_on(Controller::Route).then(|| RouteSettings::new(&flags.network)).transpose()?,
            allocator: is_on(Controller::Ipam).then(|| network::allocator(&flags.network)).transpose()?,
            tagging: is_on(Controller::Tagging).then(|| TaggingSettings::new(&flags.tagging)).transpose()?,
            balancers,
            election,
            main_lease_namespace: stands_down.then(|| flags.election.leader_elect_resource_namespace.clone()),
            namespace: flags.election.leader_elect_resource_namespace.clone(),
            named_controllers: named,
            topology,
            controllers,
            remarks,
            cloud_config_path,
            cloud,
        })
    }

    /// Makes these the settings of a running `leader`, as far as its Lease tells. They serve for checks only, since
    /// the flags of its controllers are not known.
    pub fn follow(&mut self, leader: &Leader, lease_name: &str, flags: &Flags) {
        self.controllers = Controller::iter().filter(|&controller| leader.runs(controller)).collect();
        self.balancers = BalancerSettings::new(&flags.balancers, &self.cloud).ok();
        self.balancers.take_if(|_| !leader.runs(Controller::LoadBalancer));
        if flags.node_selector.is_none() {
            self.nodes.selector = leader.scope().selector;
        }
        if let Some(election) = &mut self.election {
            election.name = lease_name.into();
        }
    }

    /// Whether the operator has asked for routes in so many words.
    pub fn insists_on_routes(&self) -> bool {
        self.named_controllers.contains(&Controller::Route) || self.cloud.route_table.is_some()
    }

    /// Whether this install keeps the history, as all do that delete Nodes or find their faults.
    pub fn keeps_history(&self) -> bool {
        let has_news =
            self.controllers.contains(&Controller::Lifecycle) || self.controllers.contains(&Controller::Health);
        has_news && !self.dry_run
    }

    pub fn warns_pods(&self) -> bool {
        self.controllers.contains(&Controller::Health) && !self.dry_run
    }

    pub fn needs_cluster_id(&self) -> bool {
        self.controllers.iter().any(|controller| controller.descriptor().needs_cluster_id)
    }
}

/// The controllers that `--controllers` selects and no other flag rules out.
fn enabled_controllers(flags: &Flags, remarks: &mut Vec<&'static str>) -> anyhow::Result<Selection> {
    let list = if flags.controllers.is_empty() { vec!["*"] } else { List::items(&flags.controllers) };
    let Selection { mut enabled, named } = selection::select(&list)?;
    let route_is_named = named.contains(&Controller::Route);
    let route_is_on_by_default = enabled.contains(&Controller::Route) && !route_is_named;
    if !flags.network.configure_cloud_routes {
        enabled.remove(&Controller::Route);
        if route_is_named {
            remarks.push("routes stay off: --configure-cloud-routes is false");
        }
    } else if route_is_on_by_default && given(&flags.network.cluster_cidr).is_none() {
        enabled.remove(&Controller::Route);
        remarks.push("routes stay off: there is no --cluster-cidr");
    }
    if !flags.tagging.tags.is_empty() && !enabled.contains(&Controller::Tagging) {
        remarks.push("--tags has no effect: add tagging to --controllers");
    }
    if !List::items(&flags.health.health_taints).is_empty() && !enabled.contains(&Controller::Health) {
        remarks.push("--health-taints has no effect: add node-health to --controllers");
    }
    let copies_tags = enabled.contains(&Controller::CloudNode) || enabled.contains(&Controller::Topology);
    if !List::items(&flags.nodes.tag_labels).is_empty() && !copies_tags {
        remarks.push("--tag-labels has no effect: add cloud-node or node-topology to --controllers");
    }
    if enabled.is_empty() {
        remarks.push("no controller is enabled: add * to --controllers for the default ones");
    }
    Ok(Selection { enabled, named })
}
