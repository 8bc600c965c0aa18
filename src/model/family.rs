//! IPv4 or IPv6.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// A family of IP addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Family {
    #[default]
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }

    pub fn other(self) -> Self {
        if self == Self::Ipv4 { Self::Ipv6 } else { Self::Ipv4 }
    }

    /// The range that holds every address of the family.
    pub fn everywhere(self) -> IpNet {
        if self == Self::Ipv4 { Ipv4Net::default().into() } else { Ipv6Net::default().into() }
    }
}
