//! The settings for tagging instances.

use std::{collections::BTreeMap, num::NonZeroUsize};

use anyhow::{Context, bail, ensure};

use crate::{config::flags::TaggingFlags, model::quota::Quota, plan::tagging::Tags};

/// The settings of the controller `tagging`.
#[derive(Clone, Debug)]
pub struct TaggingSettings {
    pub tags: Tags,
    /// Whether one call may name many instances.
    pub is_batched: bool,
    /// The pace of the tagging calls. `None` leaves it at EC2's quota.
    pub quota: Option<Quota>,
    /// How many Nodes are marked as tagged at once.
    pub concurrency: NonZeroUsize,
}

impl TaggingSettings {
    pub(super) fn new(flags: &TaggingFlags) -> anyhow::Result<Self> {
        if let Some(resource) = flags.resources.iter().find(|resource| *resource != "instance") {
            bail!("--resources: {resource:?} cannot be tagged; use instance");
        }
        let quota =
            Quota { per_second: flags.tagging_controller_rate_limit, burst: flags.tagging_controller_burst_limit };
        ensure!(quota.per_second >= 0.0, "--tagging-controller-rate-limit must not be negative");
        Ok(Self {
            tags: tags(flags)?,
            is_batched: flags.tagging_controller_enable_batching,
            quota: (quota.per_second > 0.0 && quota.burst > 0).then_some(quota),
            concurrency: flags.tagging_controller_concurrent_node_syncs,
        })
    }
}

fn tags(flags: &TaggingFlags) -> anyhow::Result<Tags> {
    let pairs: BTreeMap<_, _> = flags.tags.iter().flat_map(|pairs| pairs.0.clone()).collect();
    ensure!(pairs.len() <= 50, "--tags: an instance can have at most 50 tags");
    for (key, value) in &pairs {
        let fits = (1..=127).contains(&key.chars().count()) && value.chars().count() <= 256;
        let is_reserved = key.to_ascii_lowercase().starts_with("aws:");
        ensure!(
            fits && !is_reserved,
            "--tags: EC2 refuses {key:?}; a key has 1 to 127 characters and no aws: prefix, a value up to 256"
        );
    }
    Tags::new(pairs).context("the tagging controller needs --tags=KEY=VALUE")
}
