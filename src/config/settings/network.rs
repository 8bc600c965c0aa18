//! The settings for pod CIDRs and their routes.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;

use crate::{
    config::flags::{NetworkFlags, given},
    model::{controller::Controller, family::Family},
    plan::network::ipam::{Allocator, CidrPool},
};

const MASK_FLAG: &str = "--node-cidr-mask-size";
const IPV4_MASK_FLAG: &str = "--node-cidr-mask-size-ipv4";
const IPV6_MASK_FLAG: &str = "--node-cidr-mask-size-ipv6";

/// The settings of `node-route-controller`.
#[derive(Clone, Debug)]
pub struct RouteSettings {
    pub cluster_cidrs: Vec<IpNet>,
    /// How often the route tables are checked.
    pub period: Duration,
}

impl RouteSettings {
    pub(super) fn new(flags: &NetworkFlags) -> anyhow::Result<Self> {
        Ok(Self { cluster_cidrs: cluster_cidrs(flags, Controller::Route)?, period: flags.route_reconciliation_period })
    }
}

pub(super) fn allocator(flags: &NetworkFlags) -> anyhow::Result<Allocator> {
    ensure!(flags.allocate_node_cidrs, "node-ipam-controller needs --allocate-node-cidrs=true as well");
    let cidrs = cluster_cidrs(flags, Controller::Ipam)?;
    // To Go programs, a size of 0 is no size.
    let [any_size, ipv4_size, ipv6_size] =
        [flags.node_cidr_mask_size, flags.node_cidr_mask_size_ipv4, flags.node_cidr_mask_size_ipv6]
            .map(|size| size.filter(|&size| size > 0));
    if any_size.is_some() && (cidrs.len() > 1 || ipv4_size.is_some() || ipv6_size.is_some()) {
        bail!("{MASK_FLAG} is for a single range and stands alone; use {IPV4_MASK_FLAG} and {IPV6_MASK_FLAG}");
    }
    for (flag, size, family) in [(IPV4_MASK_FLAG, ipv4_size, Family::Ipv4), (IPV6_MASK_FLAG, ipv6_size, Family::Ipv6)] {
        let has_range = cidrs.iter().any(|cidr| Family::of(cidr.addr()) == family);
        ensure!(size.is_none() || has_range, "{flag} is set, but --cluster-cidr has no range of that family");
    }

    let mut pools = Vec::new();
    for cidr in cidrs {
        let (flag, size) = match (any_size, Family::of(cidr.addr())) {
            (Some(size), _) => (MASK_FLAG, size),
            (None, Family::Ipv4) => (IPV4_MASK_FLAG, ipv4_size.unwrap_or(24)),
            (None, Family::Ipv6) => (IPV6_MASK_FLAG, ipv6_size.unwrap_or(64)),
        };
        pools.push(CidrPool::new(cidr, size).context(flag)?);
    }
    Ok(Allocator::new(pools, &ranges("--service-cluster-ip-range", &flags.service_cluster_ip_range)?))
}

fn cluster_cidrs(flags: &NetworkFlags, needed_by: Controller) -> anyhow::Result<Vec<IpNet>> {
    let cidrs = ranges("--cluster-cidr", &flags.cluster_cidr)?;
    ensure!(!cidrs.is_empty(), "{} needs --cluster-cidr, the range of pod addresses", needed_by.name());
    Ok(cidrs)
}

/// Reads a flag that holds no range, one range, or one range of each family.
fn ranges(flag: &str, value: &Option<String>) -> anyhow::Result<Vec<IpNet>> {
    let Some(list) = given(value) else { return Ok(Vec::new()) };
    let mut cidrs = Vec::new();
    for text in list.split(',') {
        let Ok(cidr) = text.trim().parse::<IpNet>() else { bail!("{flag}: {text:?} is no CIDR such as 10.244.0.0/16") };
        cidrs.push(cidr.trunc());
    }
    match cidrs[..] {
        [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(cidrs),
        _ => bail!("{flag}: give one range, or an IPv4 and an IPv6 range"),
    }
}
