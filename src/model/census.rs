//! Counting the Nodes that we leave alone, so that a controller in the wrong region does not look healthy.

use std::collections::{BTreeMap, BTreeSet};

use super::{ids::Region, label::Label, node::Node, problem::ConditionType, scope::Ignored};
use crate::text;

/// Why a Node is ignored. This is the `reason` label of the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
pub enum IgnoredReason {
    OtherProvider,
    Fargate,
    HyperPod,
    OtherRegion,
    NotSelected,
    /// The Node is in service, with no sign that an instance was ever found for it.
    #[strum(serialize = "NoProviderID")]
    NoProviderId,
}

/// How many Nodes we manage, and how many we ignore for each reason.
#[derive(Debug, Default)]
pub struct Census {
    pub managed: usize,
    pub ignored: BTreeMap<IgnoredReason, Count>,
    other_regions: BTreeSet<Region>,
    other_regions_waiting: BTreeSet<Region>,
}

/// How many Nodes of one sort there are, and how many of them are not initialized.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub all: usize,
    pub uninitialized: usize,
}

/// Something that suggests a mistake in the region or the selector. It holds no count, so it seldom changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    /// Whether the controller has no Node at all to work on.
    pub is_idle: bool,
    pub cause: String,
    pub remedy: &'static str,
}

fn reason(node: &Node) -> Option<IgnoredReason> {
    let is_unidentified = node.provider.is_none()
        && !node.is_uninitialized()
        && node.condition(ConditionType::CloudInitializationBlocked).is_none()
        && node.label(Label::ZoneId).is_none();
    match node.ignored {
        Some(Ignored::OtherProvider) => Some(IgnoredReason::OtherProvider),
        Some(Ignored::Fargate) => Some(IgnoredReason::Fargate),
        Some(Ignored::HyperPod) => Some(IgnoredReason::HyperPod),
        Some(Ignored::OtherRegion(_)) => Some(IgnoredReason::OtherRegion),
        Some(Ignored::NotSelected) => Some(IgnoredReason::NotSelected),
        None => is_unidentified.then_some(IgnoredReason::NoProviderId),
    }
}

impl Census {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut census = Self::default();
        for node in nodes {
            let Some(reason) = reason(node) else {
                census.managed += 1;
                continue;
            };
            let count = census.ignored.entry(reason).or_default();
            count.all += 1;
            count.uninitialized += usize::from(node.is_uninitialized());
            if let Some(Ignored::OtherRegion(region)) = &node.ignored {
                census.other_regions.insert(region.clone());
                if node.is_uninitialized() {
                    census.other_regions_waiting.insert(region.clone());
                }
            }
        }
        census
    }

    pub fn concern(&self, own_regions: &BTreeSet<Region>) -> Option<Concern> {
        let own_region = list(own_regions);
        // A Node without a providerID may yet turn out to be ours.
        let is_idle =
            self.managed == 0 && !self.ignored.is_empty() && !self.ignored.contains_key(&IgnoredReason::NoProviderId);
        let (cause, remedy) = if is_idle && self.other_regions.is_empty() {
            let reasons = list(self.ignored.keys());
            (format!("every Node is ignored ({reasons})"), "Check --node-selector and the Nodes' providerIDs.")
        } else if is_idle {
            let regions = list(&self.other_regions);
            let cause = format!("every Node is ignored: Nodes are in {regions}, and the controller is in {own_region}");
            (cause, "Correct Region in the cloud config, or AWS_REGION.")
        } else if !self.other_regions_waiting.is_empty() {
            let regions = list(&self.other_regions_waiting);
            let cause =
                format!("uninitialized Nodes in {regions} are ignored, since the controller is in {own_region}");
            (cause, "Add a [Site] for their region to the cloud config.")
        } else {
            return None;
        };
        Some(Concern { is_idle, cause, remedy })
    }
}

/// Lists some of the items. Node labels can name any number of regions.
fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 10;
    text::list(items.into_iter().take(SHOWN))
}

#[cfg(test)]
mod tests {

    use serde_json::json;
    use tokio::time::Instant;

    use super::*;
    use crate::model::{node::UNINITIALIZED, scope::Scope, wire::WireNode};

    const HOME: &str = "aws:///us-west-2a/i-1";
    const ABROAD: &str = "aws:///eu-west-1a/i-2";

    fn node(provider_id: &str, region_label: &str, is_uninitialized: bool) -> Node {
        let taints = if is_uninitialized { json!([{ "key": UNINITIALIZED }]) } else { json!([]) };
        let node = json!({
            "metadata": { "labels": { Label::Region.key(): region_label } },
            "spec": { "providerID": provider_id, "taints": taints },
        });
        let scope = Scope { regions: ["us-west-2".into()].into(), ..Scope::default() };
        serde_json::from_value::<WireNode>(node).unwrap().into_node(&scope, Instant::now())
    }

    #[test]
    fn a_region_label_counts_only_if_it_names_a_region_and_the_provider_id_does_not() {
        for (provider_id, label, is_ours) in [
            ("i-1", "eu-west-1", false),
            ("i-1", "us-gov-west-1", false),
            ("i-1", "US-WEST-2", true),
            ("i-1", "us-west-2a", true),
            ("i-1", "oregon", true),
            ("i-1", "dc-east-1", true),
            ("i-1", "", true),
            (HOME, "eu-west-1", true),
            (ABROAD, "us-west-2", false),
        ] {
            assert_eq!(node(provider_id, label, true).is_ours(), is_ours, "{provider_id} with {label:?}");
        }
    }

    #[test]
    fn there_is_a_concern_if_no_node_is_ours_or_one_abroad_is_waiting() {
        let concern = |nodes: &[(&str, bool)]| {
            let nodes: Vec<_> = nodes.iter().map(|&(id, is_uninitialized)| node(id, "", is_uninitialized)).collect();
            let concern = Census::of(&nodes).concern(&["us-west-2".into()].into());
            concern.map(|concern| (concern.is_idle, concern.cause.contains("eu-west-1")))
        };
        assert_eq!(concern(&[]), None);
        assert_eq!(concern(&[(HOME, true), (ABROAD, false), ("gce://x", true)]), None);
        assert_eq!(concern(&[("", false)]), None);
        assert_eq!(concern(&[(HOME, false), (ABROAD, true)]), Some((false, true)));
        assert_eq!(concern(&[(ABROAD, false)]), Some((true, true)));
        assert_eq!(concern(&[("gce://x", false)]), Some((true, false)));
    }
}
