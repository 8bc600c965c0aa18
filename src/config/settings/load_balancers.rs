//! The settings for the load balancers of Services.

use std::num::NonZeroUsize;

use anyhow::Context;

use crate::{
    config::{cloud::CloudConfig, flags::BalancerFlags},
    load_balancer::{schedule::ListingLag, spec::policy::BalancerPolicy},
};

/// The settings of `service-lb-controller`.
#[derive(Clone, Debug)]
pub struct BalancerSettings {
    pub policy: BalancerPolicy,
    /// How many Services are worked on at once.
    pub concurrency: NonZeroUsize,
    pub listing_lag: ListingLag,
}

impl BalancerSettings {
    pub(super) fn new(flags: &BalancerFlags, cloud: &CloudConfig) -> anyhow::Result<Self> {
        let policy = cloud.balancers.clone().transpose().context("the cloud config")?.unwrap_or_default();
        let concurrency = usize::try_from(flags.concurrent_service_syncs).ok().and_then(NonZeroUsize::new);
        Ok(Self {
            policy: BalancerPolicy { cluster_name: flags.cluster_name.clone(), ..policy },
            listing_lag: ListingLag(flags.load_balancer_listing_lag),
            concurrency: concurrency.context("--concurrent-service-syncs: use a positive number")?,
        })
    }
}
