//! Which Nodes are ours to work on.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ids::Region,
    label::Label,
    provider_id::{InvalidProviderId, ProviderId},
    selector::Selector,
};

/// The default takes every EC2 Node.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Empty for any.
    pub regions: BTreeSet<Region>,
    pub selector: Selector,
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
        labels: &BTreeMap<String, String>,
    ) -> Option<Ignored> {
        // A Node outside the selector is no sign of anything else, so that reason comes first.
        if !self.selector.matches(labels) {
            return Some(Ignored::NotSelected);
        }
        let region_of_zone = match provider {
            Some(Ok(ProviderId::OtherScheme)) => return Some(Ignored::OtherProvider),
            Some(Ok(ProviderId::Fargate)) => return Some(Ignored::Fargate),
            Some(Ok(ProviderId::HyperPod { .. })) => return Some(Ignored::HyperPod),
            Some(Ok(ProviderId::Ec2 { zone: Some(zone), .. })) => zone.region(),
            _ => None,
        };
        let region_of_label = labels.get(&*Label::Region.key()).and_then(|value| Region::from_label(value));
        let region = region_of_zone.or(region_of_label)?;
        let is_elsewhere = !self.regions.is_empty() && !self.regions.contains(&region);
        is_elsewhere.then_some(Ignored::OtherRegion(region))
    }
}
