//! The subnets of a VPC.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;

use super::Tags;
use crate::model::ids::{SubnetId, Zone};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: SubnetId,
    pub zone: Zone,
    /// `None` if it has only IPv6.
    pub range: Option<Ipv4Net>,
    pub tags: Tags,
}

/// What else it takes to choose among them.
#[derive(Clone, Debug, Default)]
pub struct VpcLayout {
    /// For each subnet with a route table of its own, whether that leads to an internet gateway.
    pub is_public: BTreeMap<SubnetId, bool>,
    /// The same for the main table, which the other subnets use.
    pub is_public_by_default: bool,
    /// Local Zones, Wavelength Zones and the like.
    pub special_zones: BTreeSet<Zone>,
}
