//! The subnets of a VPC.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::Pairs;
use crate::model::{
    family::Family,
    ids::{SubnetId, Zone},
};

/// One subnet of the cluster's VPC.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subnet {
    pub id: SubnetId,
    pub zone: Zone,
    /// The subnet's address blocks, of either family.
    pub ranges: Vec<IpNet>,
    pub is_on_an_outpost: bool,
    pub tags: Pairs,
}

impl Subnet {
    pub fn has(&self, family: Family) -> bool {
        self.ranges.iter().any(|range| Family::of(range.addr()) == family)
    }
}

/// The routes and the zones of a VPC, as far as the choice of subnets depends on them.
#[derive(Clone, Debug, Default)]
pub struct VpcLayout {
    /// Whether a subnet's route table leads to an internet gateway, for each subnet with a table of its own.
    pub is_public: BTreeMap<SubnetId, bool>,
    /// Whether the main table, which the other subnets use, leads to an internet gateway.
    pub is_public_by_default: bool,
    /// The zones that are no Availability Zones: Local Zones, Wavelength Zones and the like.
    pub special_zones: BTreeSet<Zone>,
}
