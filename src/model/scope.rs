//! Which Nodes are ours to work on.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ids::Region,
    label::Label,
    provider_id::{InvalidProviderId, ProviderId},
    selector::Selector,
    tag_labels::TagLabelKeys,
};

/// Which Nodes we work on, and how much of each we keep. The default takes every EC2 Node.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The regions of our sites. An empty set stands for any region.
    pub regions: BTreeSet<Region>,
    pub selector: Selector,
    /// Whether every label of a Node is kept. A Service can choose its targets by any label, and nothing else needs
    /// more than the few that we know.
    pub keeps_all_labels: bool,
    /// The labels that tags can set, which are kept too.
    pub tag_labels: TagLabelKeys,
}

/// Why a Node is not ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ignored {
    OtherProvider,
    Fargate,
    HyperPod,
    OtherRegion(Region),
    NotSelected,
}

impl Scope {
    pub fn ignores(
        &self,
        provider: Option<&Result<ProviderId, InvalidProviderId>>,
        region: Option<&Region>,
        labels: &BTreeMap<String, String>,
    ) -> Option<Ignored> {
        // A Node outside the selector is no sign of anything else, so that reason comes first.
        if !self.selector.matches(labels) {
            return Some(Ignored::NotSelected);
        }
        match (provider, region) {
            (Some(Ok(ProviderId::OtherScheme)), _) => Some(Ignored::OtherProvider),
            (Some(Ok(ProviderId::Fargate)), _) => Some(Ignored::Fargate),
            (Some(Ok(ProviderId::HyperPod { .. })), _) => Some(Ignored::HyperPod),
            (_, Some(region)) if !self.regions.is_empty() && !self.regions.contains(region) => {
                Some(Ignored::OtherRegion(region.clone()))
            }
            _ => None,
        }
    }
}

/// The region that a Node's providerID names, or else its label.
pub fn region_of(
    provider: Option<&Result<ProviderId, InvalidProviderId>>,
    labels: &BTreeMap<String, String>,
) -> Option<Region> {
    let of_zone = match provider {
        Some(Ok(ProviderId::Ec2 { zone: Some(zone), .. })) => zone.region(),
        _ => None,
    };
    of_zone.or_else(|| Region::from_label(labels.get(&*Label::Region.key())?))
}
