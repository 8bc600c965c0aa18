//! Validation of the flags for pod CIDRs.

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;

use super::flags::{NetworkFlags, given};
use crate::plan::network::ipam::{Allocator, Pool};

impl NetworkFlags {
    pub(super) fn cluster_cidrs(&self, needed_by: &str) -> anyhow::Result<Vec<IpNet>> {
        let cidrs = ranges("--cluster-cidr", &self.cluster_cidr)?;
        ensure!(!cidrs.is_empty(), "{needed_by} needs --cluster-cidr, the range of pod addresses");
        Ok(cidrs)
    }

    pub(super) fn allocator(&self) -> anyhow::Result<Allocator> {
        ensure!(self.allocate_node_cidrs, "node-ipam-controller needs --allocate-node-cidrs=true as well");
        let cidrs = self.cluster_cidrs("node-ipam-controller")?;
        let size = |flag: &'static str, size: Option<u8>| (flag, size.filter(|&size| size > 0));
        let plain = size("--node-cidr-mask-size", self.node_cidr_mask_size);
        let ipv4 = size("--node-cidr-mask-size-ipv4", self.node_cidr_mask_size_ipv4);
        let ipv6 = size("--node-cidr-mask-size-ipv6", self.node_cidr_mask_size_ipv6);
        if plain.1.is_some() && (cidrs.len() > 1 || ipv4.1.or(ipv6.1).is_some()) {
            bail!("{} is for a single range and stands alone; use {} and {}", plain.0, ipv4.0, ipv6.0);
        }
        for ((flag, size), is_ipv4) in [(ipv4, true), (ipv6, false)] {
            let has_range = cidrs.iter().any(|cidr| cidr.addr().is_ipv4() == is_ipv4);
            ensure!(size.is_none() || has_range, "{flag} is set, but --cluster-cidr has no range of that family");
        }
        let pool = |&cidr: &IpNet| {
            let (family, default) = if cidr.addr().is_ipv4() { (ipv4, 24) } else { (ipv6, 64) };
            let (flag, size) = if plain.1.is_some() { plain } else { family };
            Pool::new(cidr, size.unwrap_or(default)).context(flag)
        };
        let pools = cidrs.iter().map(pool).collect::<Result<_, _>>()?;
        Ok(Allocator::new(pools, &ranges("--service-cluster-ip-range", &self.service_cluster_ip_range)?))
    }
}

fn ranges(flag: &str, value: &Option<String>) -> anyhow::Result<Vec<IpNet>> {
    let parse = |text: &str| match text.trim().parse::<IpNet>() {
        Ok(cidr) => Ok(cidr.trunc()),
        Err(_) => bail!("{flag}: {text:?} is no CIDR such as 10.244.0.0/16"),
    };
    let cidrs: Vec<_> = given(value).iter().flat_map(|text| text.split(',')).map(parse).collect::<Result<_, _>>()?;
    match cidrs[..] {
        [] | [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(cidrs),
        _ => bail!("{flag}: give one range, or an IPv4 and an IPv6 range"),
    }
}
