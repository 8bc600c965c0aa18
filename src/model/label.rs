//! The labels that we write or read. Any other is neither cached nor written, unless `--tag-labels` covers it.

use std::{borrow::Cow, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    InstanceType,
    BetaInstanceType,
    Zone,
    BetaZone,
    Region,
    BetaRegion,
    ZoneId,
    /// Counted from 1, the top of the network.
    Layer(u8),
    CapacityBlock,
    PlacementGroup,
    Partition,
    Vpc,
    /// NVIDIA's and HyperPod's names for an UltraServer, which we only read.
    GpuClique,
    UltraServer,
    /// In seconds since 1970, so that a node affinity can compare it.
    AvailableUntil,
    CapacityType,
    Reservation,
    /// The digest of the tags that the Node's instance was given.
    TagMarker,
}

const LAYER_PREFIX: &str = "topology.k8s.aws/network-node-layer-";

impl Label {
    pub fn key(self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::InstanceType => "node.kubernetes.io/instance-type",
            Self::BetaInstanceType => "beta.kubernetes.io/instance-type",
            Self::Zone => "topology.kubernetes.io/zone",
            Self::BetaZone => "failure-domain.beta.kubernetes.io/zone",
            Self::Region => "topology.kubernetes.io/region",
            Self::BetaRegion => "failure-domain.beta.kubernetes.io/region",
            Self::ZoneId => "topology.k8s.aws/zone-id",
            Self::Layer(number) => return format!("{LAYER_PREFIX}{number}").into(),
            Self::CapacityBlock => "topology.k8s.aws/capacity-block-id",
            Self::PlacementGroup => "topology.k8s.aws/placement-group",
            Self::Partition => "topology.k8s.aws/placement-group-partition",
            Self::Vpc => "aws-ccm.k8s.aws/vpc-id",
            Self::GpuClique => "nvidia.com/gpu.clique",
            Self::UltraServer => "topology.k8s.aws/ultraserver-id",
            Self::AvailableUntil => "aws-ccm.k8s.aws/available-until",
            Self::CapacityType => "aws-ccm.k8s.aws/capacity-type",
            Self::Reservation => "aws-ccm.k8s.aws/capacity-reservation-id",
            Self::TagMarker => "k8s.io/cloud-provider-aws",
        })
    }

    pub fn from_key(key: &str) -> Option<Self> {
        use Label::*;
        let layer = key.strip_prefix(LAYER_PREFIX).and_then(|number| number.parse().ok()).filter(|&number| number > 0);
        [InstanceType, BetaInstanceType, Zone, BetaZone, Region, BetaRegion]
            .into_iter()
            .chain([ZoneId, CapacityBlock, PlacementGroup, Partition, Vpc, GpuClique, UltraServer])
            .chain([AvailableUntil, CapacityType, Reservation, TagMarker])
            .chain(layer.map(Layer))
            .find(|label| label.key() == key)
    }

    /// Whether the value comes from DescribeInstanceTopology.
    pub fn is_topology(self) -> bool {
        matches!(self, Self::Layer(_) | Self::CapacityBlock)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key())
    }
}

/// Whether the API server accepts `value` as the value of a label.
pub fn is_legal_value(value: &str) -> bool {
    let is_punctuation = |c: char| matches!(c, '-' | '_' | '.');
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || is_punctuation(c))
        && value.trim_matches(is_punctuation) == value
}

/// Whether the API server accepts `key` as the key of a label: a name, perhaps after a DNS name and a slash.
pub fn is_legal_key(key: &str) -> bool {
    let is_dns_part = |part: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && part.trim_matches('-') == part
    };
    let (is_domain_legal, name) = match key.split_once('/') {
        Some((domain, name)) => (domain.len() <= 253 && domain.split('.').all(is_dns_part), name),
        None => (true, key),
    };
    is_domain_legal && !name.is_empty() && is_legal_value(name)
}
