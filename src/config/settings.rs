//! Flags and cloud config, checked against each other before anything starts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ValueEnum;
use ipnet::IpNet;

use super::{
    cloud::{CloudConfig, Sourced},
    controllers::{self, Controller},
    flags::{ElectionFlags, Flags, TaggingFlags, given},
    go_values::List,
};
use crate::{
    model::{allowlist::Allowlist, family::Family},
    plan::{
        network::ipam::Allocator,
        node::{addresses, gate, lifecycle},
        tagging::Tags,
    },
};

#[derive(Clone, Debug)]
pub struct Settings {
    /// For the values that need no checking beyond their type.
    pub flags: Flags,
    pub cloud: CloudConfig,
    pub controllers: BTreeSet<Controller>,
    pub addresses: addresses::Policy,
    pub topology: gate::Policy,
    pub allowlist_source: String,
    pub lifecycle: lifecycle::Policy,
    /// Each of these three is there if its controller is enabled.
    pub routed_cidrs: Option<Vec<IpNet>>,
    pub allocator: Option<Allocator>,
    pub tags: Option<Tags>,
    pub election: Option<Election>,
    /// What an operator may not expect of these settings.
    pub remarks: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Settings {
    pub fn load(flags: Flags) -> anyhow::Result<Self> {
        let cloud = given(&flags.cloud_config).map(|path| CloudConfig::read(Path::new(path))).transpose()?;
        Self::new(flags, cloud.unwrap_or_default())
    }

    fn new(flags: Flags, cloud: CloudConfig) -> anyhow::Result<Self> {
        let controllers::Selection { mut enabled, named } = controllers::select(List::items(&flags.controllers))?;
        let (network, mut remarks) = (&flags.network, Vec::new());
        let route_is_named = named.contains(&Controller::Route);
        if !network.configure_cloud_routes {
            enabled.remove(&Controller::Route);
            remarks.extend(route_is_named.then_some("routes stay off: --configure-cloud-routes is false"));
        } else if given(&network.cluster_cidr).is_none() && !route_is_named && enabled.remove(&Controller::Route) {
            remarks.push("routes stay off: there is no --cluster-cidr");
        }
        if !flags.tagging.tags.is_empty() && !enabled.contains(&Controller::Tagging) {
            remarks.push("--tags has no effect: add tagging to --controllers");
        }
        if enabled.is_empty() {
            remarks.push("no controller is enabled: add * to --controllers for the default ones");
        }
        let on = |controller| enabled.contains(&controller);

        let topology = &flags.topology;
        ensure!(topology.topology_api_qps > 0.0, "--topology-api-qps must be more than 0");
        let allowlist = match (&topology.topology_instance_types, &cloud.allowlist) {
            (Some(flag), _) if !flag.pattern().is_empty() => Sourced::new(flag.clone(), "--topology-instance-types"),
            (_, Some(configured)) => configured.clone(),
            _ => Sourced::new(Allowlist::DEFAULT.parse()?, "the default"),
        };
        let extra_label = |name: &str| {
            gate::ExtraLabel::from_str(name, true).map_err(|_| {
                anyhow!("--topology-extra-labels: {name:?} is unknown; use capacity-block or placement-group")
            })
        };
        let election = flags.election.leader_elect && !flags.dry_run;
        let gate = gate::Policy {
            allowlist: allowlist.value,
            gate: topology.topology_gate,
            wait_timeout: Some(topology.topology_wait_timeout).filter(|timeout| !timeout.is_zero()),
            sync_period: topology.topology_sync_period,
            extra_labels: List::items(&topology.topology_extra_labels).map(extra_label).collect::<Result<_, _>>()?,
        };
        Ok(Self {
            addresses: addresses::Policy {
                families: if cloud.families.is_empty() { vec![Family::Ipv4] } else { cloud.families.clone() },
                extent: flags.nodes.node_addresses,
            },
            allowlist_source: allowlist.source,
            lifecycle: lifecycle::Policy {
                monitor_period: flags.nodes.node_monitor_period,
                missing_grace: flags.nodes.node_missing_grace_period,
                out_of_service_taint: flags.nodes.out_of_service_taint,
                gate: on(Controller::Topology).then(|| gate.clone()),
            },
            topology: gate,
            routed_cidrs: on(Controller::Route).then(|| network.cluster_cidrs("node-route-controller")).transpose()?,
            allocator: on(Controller::Ipam).then(|| network.allocator()).transpose()?,
            tags: on(Controller::Tagging).then(|| tags(&flags.tagging)).transpose()?,
            election: election.then(|| Election::new(&flags.election, &enabled)).transpose()?,
            controllers: enabled,
            remarks,
            cloud,
            flags,
        })
    }

    /// Whether some controller must tell the cluster's instances or route tables from others.
    pub fn needs_cluster_id(&self) -> bool {
        [Controller::CloudNode, Controller::Lifecycle, Controller::Route].iter().any(|c| self.controllers.contains(c))
    }
}

fn tags(flags: &TaggingFlags) -> anyhow::Result<Tags> {
    if let Some(resource) = flags.resources.iter().find(|resource| *resource != "instance") {
        bail!("--resources: {resource:?} cannot be tagged; use instance");
    }
    ensure!(flags.tagging_controller_rate_limit >= 0.0, "--tagging-controller-rate-limit must not be negative");
    let pairs: BTreeMap<_, _> = flags.tags.iter().flat_map(|pairs| pairs.0.clone()).collect();
    ensure!(pairs.len() <= 50, "--tags: an instance can have at most 50 tags");
    for (key, value) in &pairs {
        let fits = (1..=127).contains(&key.chars().count()) && value.chars().count() <= 256;
        let reserved = key.to_ascii_lowercase().starts_with("aws:");
        ensure!(
            fits && !reserved,
            "--tags: EC2 refuses {key:?}; a key has 1 to 127 characters and no aws: prefix, a value up to 256"
        );
    }
    Tags::new(pairs).context("the tagging controller needs --tags=KEY=VALUE")
}

impl Election {
    fn new(flags: &ElectionFlags, controllers: &BTreeSet<Controller>) -> anyhow::Result<Self> {
        ensure!(flags.leader_elect_resource_lock == "leases", "--leader-elect-resource-lock: only leases is supported");
        // Alone, the labeler sits beside another CCM, and must not compete for that one's Lease.
        let alone = controllers.iter().eq([&Controller::Topology]);
        let default_name = if alone { "aws-ccm-topology" } else { "cloud-controller-manager" };
        let election = Self {
            namespace: flags.leader_elect_resource_namespace.clone(),
            name: given(&flags.leader_elect_resource_name).unwrap_or(default_name).into(),
            lease_duration: flags.leader_elect_lease_duration,
            renew_deadline: flags.leader_elect_renew_deadline,
            retry_period: flags.leader_elect_retry_period,
        };
        for (flag, name) in [("name", &election.name), ("namespace", &election.namespace)] {
            let legal =
                !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
            ensure!(legal, "--leader-elect-resource-{flag}: use lower-case letters, digits, - and .");
        }
        ensure!(
            election.lease_duration > election.renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        ensure!(
            election.renew_deadline > election.retry_period.mul_f64(1.2) && !election.retry_period.is_zero(),
            "--leader-elect-retry-period must be more than 0, \
             and --leader-elect-renew-deadline more than 1.2 times that"
        );
        Ok(election)
    }
}
