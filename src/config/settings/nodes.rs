//! The settings for initializing and labelling Nodes.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;

use crate::{
    config::{
        cloud::CloudConfig,
        flags::{Flags, TopologyFlags, given},
        go_values::List,
        keys::Sourced,
    },
    model::{allowlist::Allowlist, family::Family, quota::Quota, selector::Selector, tag_labels::TagLabelKeys},
    plan::node::{
        addresses,
        gate::{self, ExtraLabel},
    },
};

/// The settings that all controllers of Nodes share.
#[derive(Clone, Debug)]
pub struct NodeSettings {
    /// Which Nodes are ours.
    pub selector: Selector,
    pub addresses: addresses::Policy,
    pub tag_labels: TagLabelKeys,
    /// How often the addresses and standard labels of a Node in service are checked.
    pub refresh_period: Duration,
    /// How many Nodes each controller writes to at once.
    pub concurrency: NonZeroUsize,
    /// How many Nodes in service are refreshed at once.
    pub refresh_concurrency: NonZeroUsize,
}

/// The settings of the gate, and of the calls for topology.
#[derive(Clone, Debug)]
pub struct TopologySettings {
    pub policy: gate::Policy,
    /// Where the policy's allowlist came from.
    pub allowlist_source: String,
    /// How long we remember that a type or the region has no topology. Either gains one rarely.
    pub unsupported_ttl: Duration,
    /// How long we make no call after a denial. Somebody is likely to be fixing IAM right now.
    pub denied_ttl: Duration,
    pub quota: Quota,
}

impl NodeSettings {
    pub(super) fn new(flags: &Flags, cloud: &CloudConfig) -> anyhow::Result<Self> {
        let families = if cloud.families.is_empty() { vec![Family::Ipv4] } else { cloud.families.clone() };
        let concurrency = flags.nodes.concurrent_node_syncs;
        let updates = usize::try_from(flags.nodes.concurrent_node_status_updates).unwrap_or(0);
        Ok(Self {
            tag_labels: TagLabelKeys::parse(&List::items(&flags.nodes.tag_labels)).context("--tag-labels")?,
            selector: flags.node_selector.clone().unwrap_or_default(),
            addresses: addresses::Policy { families, extent: flags.nodes.node_addresses },
            refresh_period: flags.nodes.node_status_update_frequency,
            concurrency,
            refresh_concurrency: NonZeroUsize::new(updates).unwrap_or(concurrency),
        })
    }
}

impl TopologySettings {
    pub(super) fn new(flags: &TopologyFlags, cloud: &CloudConfig) -> anyhow::Result<Self> {
        ensure!(flags.topology_api_qps > 0.0, "--topology-api-qps must be more than 0");
        let allowlist = match (&flags.topology_instance_types, &cloud.allowlist) {
            (Some(flag), _) if !flag.pattern().is_empty() => Sourced::new(flag.clone(), "--topology-instance-types"),
            (_, Some(configured)) => configured.clone(),
            _ => Sourced::new(Allowlist::DEFAULT.parse()?, "the default"),
        };
        let slinky_topology = given(&flags.slinky_topology).map(String::from);
        let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        ensure!(
            slinky_topology.as_ref().is_none_or(is_plain),
            "--slinky-topology: use the name from topology.yaml, such as aws"
        );
        Ok(Self {
            policy: gate::Policy {
                allowlist: allowlist.value,
                gate: flags.topology_gate,
                wait_timeout: Some(flags.topology_wait_timeout).filter(|timeout| !timeout.is_zero()),
                sync_period: flags.topology_sync_period,
                extra_labels: extra_labels(&flags.topology_extra_labels)?,
                labels_vpc: !cloud.sites.is_empty(),
                slinky_topology,
            },
            allowlist_source: allowlist.source,
            unsupported_ttl: flags.topology_cache_ttl,
            denied_ttl: flags.topology_denied_ttl,
            quota: Quota { per_second: flags.topology_api_qps, burst: flags.topology_api_burst.get() },
        })
    }
}

fn extra_labels(list: &[List]) -> anyhow::Result<Vec<ExtraLabel>> {
    let mut labels = vec![ExtraLabel::CapacityBlock];
    for item in List::items(list) {
        let label = extra_label(item.trim_start_matches('-'))?;
        labels.retain(|&other| other != label);
        if !item.starts_with('-') {
            labels.push(label);
        }
    }
    Ok(labels)
}

fn extra_label(name: &str) -> anyhow::Result<ExtraLabel> {
    ExtraLabel::from_str(name, true).map_err(|_| {
        anyhow!("--topology-extra-labels: {name:?} is unknown; use capacity-block, placement-group or partition")
    })
}
