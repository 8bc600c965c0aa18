//! What we keep of an EC2 instance.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use internment::ArcIntern;
use jiff::Timestamp;

use super::{
    capacity::Purchase,
    ids::{ClusterId, CommonText, InstanceId, InstanceType, InterfaceId, SecurityGroupId, SubnetId, VpcId, Zone},
    tag_labels::WantedLabels,
};

/// An EC2 instance, with only what some decision depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub instance_type: InstanceType,
    pub state: State,
    /// Why the instance was stopped or terminated, such as `Server.SpotInstanceTermination: ...`.
    pub state_reason: Option<Box<str>>,
    /// The latest start. It changes when the instance may have moved to another host.
    pub launched: Option<Timestamp>,
    pub zone: Zone,
    pub zone_id: Option<CommonText>,
    pub vpc: Option<VpcId>,
    pub subnet: Option<SubnetId>,
    /// The groups of the instance's primary interface, in the order of their IDs.
    pub security_groups: ArcIntern<Vec<SecurityGroupId>>,
    pub placement_group: Option<CommonText>,
    /// The instance's partition, if its placement group has partitions.
    pub partition: Option<i32>,
    pub purchase: Purchase,
    pub private_dns: Option<CommonText>,
    pub public_dns: Option<CommonText>,
    pub public_ip: Option<IpAddr>,
    /// The interfaces in use, by network card and then device, so the primary one is first. At most one of them has
    /// no address.
    pub interfaces: Vec<Interface>,
    /// Whether the instance's primary interface has a primary IPv6 address, as a target of IPv6 traffic must.
    pub has_primary_ipv6: bool,
    pub checks_source_dest: bool,
    /// The clusters that the instance's tags name.
    pub clusters: ArcIntern<Vec<ClusterId>>,
    pub has_legacy_cluster_tag: bool,
    /// The labels that the instance's tags ask for. No other tag is kept.
    pub tag_labels: WantedLabels,
}

/// The state of an instance, as EC2 names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
    #[default]
    Unknown,
}

/// A network interface of an instance, with its private addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub id: InterfaceId,
    /// The primary address, then the others in ascending order.
    pub ipv4: Vec<Ipv4Addr>,
    /// The primary address if there is one, then the others in EC2's order, which may vary.
    pub ipv6: Vec<Ipv6Addr>,
}

impl State {
    /// Whether the instance is on its way out or gone, and can never run again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }
}

impl Instance {
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn private_ips(&self) -> impl Iterator<Item = IpAddr> {
        self.interfaces.iter().flat_map(|Interface { ipv4, ipv6, .. }| {
            ipv4.iter().copied().map(IpAddr::V4).chain(ipv6.iter().copied().map(IpAddr::V6))
        })
    }

    pub fn has_private_ip(&self, ip: IpAddr) -> bool {
        self.private_ips().any(|own| own == ip)
    }
}
