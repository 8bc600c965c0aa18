//! The labels that we write or read. Any other is neither cached nor written, unless `--tag-labels` covers it.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::LazyLock};

use internment::ArcIntern;
use strum::IntoEnumIterator;

use super::ids::CommonText;

/// The key of a label that some decision depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumIter)]
pub enum Label {
    InstanceType,
    BetaInstanceType,
    Zone,
    BetaZone,
    Region,
    BetaRegion,
    ZoneId,
    /// A switch above the instance. Layers are counted from 1, the top of the network.
    Layer(u8),
    CapacityBlock,
    PlacementGroup,
    Partition,
    Vpc,
    /// NVIDIA's name for an UltraServer, which we only read.
    GpuClique,
    /// HyperPod's name for an UltraServer, which we only read.
    UltraServer,
    /// When EC2 may take the instance away. It is in seconds since 1970, so that a node affinity can compare it.
    AvailableUntil,
    CapacityType,
    Reservation,
    /// The digest of the tags that the Node's instance was given.
    TagMarker,
}

/// The values that one Node has under those keys. All Nodes with the same values share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(ArcIntern<Box<[Entry]>>);

type Entry = (Label, CommonText);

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

    /// The label that has this key, if we know it.
    pub fn from_key(key: &str) -> Option<Self> {
        static BY_KEY: LazyLock<BTreeMap<Cow<'static, str>, Label>> = LazyLock::new(|| {
            let other_than_layers = Label::iter().filter(|label| !matches!(label, Label::Layer(_)));
            let all = other_than_layers.chain((1..=u8::MAX).map(Label::Layer));
            all.map(|label| (label.key(), label)).collect()
        });
        BY_KEY.get(key).copied()
    }

    /// Whether the value comes from DescribeInstanceTopology.
    pub fn is_topology(self) -> bool {
        matches!(self, Self::Layer(_) | Self::CapacityBlock)
    }
}

impl Labels {
    /// The value of one label.
    pub fn get(&self, label: Label) -> Option<&str> {
        self.iter().find(|&(other, _)| other == label).map(|(_, value)| value)
    }

    /// Each label with its value, in the order of [`Label`].
    pub fn iter(&self) -> impl Iterator<Item = (Label, &str)> {
        self.0.iter().map(|(label, value)| (*label, &**value))
    }

    /// The labels that have a value.
    pub fn keys(&self) -> impl Iterator<Item = Label> {
        self.0.iter().map(|&(label, _)| label)
    }
}

/// Collects labels. Of two values for one label, the later wins.
impl<'a> FromIterator<(Label, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Label, &'a str)>>(labels: I) -> Self {
        let sorted = BTreeMap::from_iter(labels);
        Self(ArcIntern::new(sorted.into_iter().map(|(label, value)| (label, value.into())).collect()))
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
