//! The settings for reporting faults and dates.

use std::time::Duration;

use anyhow::bail;

use crate::{
    config::{flags::HealthFlags, go_values::List},
    plan::node::health::{self, taints},
};

pub(super) fn policy(flags: &HealthFlags, refresh_period: Duration) -> anyhow::Result<health::Policy> {
    let mut taints = taints::Policy {
        impaired: flags.health_taints.is_empty(),
        maintenance: false,
        lead_time: flags.maintenance_lead_time,
        limit: flags.health_taint_limit,
    };
    for name in List::items(&flags.health_taints) {
        match &*name.to_ascii_lowercase() {
            "impaired" => taints.impaired = true,
            "maintenance" => taints.maintenance = true,
            _ => bail!("--health-taints: {name:?} is unknown; use impaired, maintenance or both"),
        }
    }
    Ok(health::Policy { poll_period: flags.health_poll_period, refresh_period, taints })
}
