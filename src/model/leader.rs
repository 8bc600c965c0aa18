//! What a leader says about itself on its Lease, for `explain`, `doctor`, other installs and its successor.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    controller::Controller,
    ids::{Region, SiteName},
    scope::Scope,
    time,
};

/// The Lease's annotation that holds a [`Leader`] in JSON.
pub const ANNOTATION: &str = "aws-ccm.k8s.aws/leader";

/// What an aws-ccm says about itself on the Lease that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Leader {
    /// The leader's name as the Lease's holder. A Go replica that takes the Lease over leaves the annotation there, so
    /// the annotation counts only while this name is the holder's.
    pub identity: String,
    /// The aliases of the controllers that the leader runs.
    pub controllers: Vec<String>,
    /// The sites that the leader serves, each with its region. The home site is first.
    pub sites: Vec<(SiteName, Region)>,
    pub node_selector: String,
    /// An earlier leader that ran the health controller, while this one does not and has yet to remove its marks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_marks_left_by: Option<Box<Leader>>,
    /// Whether the cluster has been found to work without routes. That still holds once all its Nodes are new.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub routes_stay_off: bool,
}

impl Leader {
    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.iter().any(|alias| alias == controller.alias())
    }

    /// Takes on what the leader before us has left undone, or has found out.
    pub fn succeed(&mut self, predecessor: Self) {
        self.routes_stay_off = predecessor.routes_stay_off;
        self.health_marks_left_by = match (self.runs(Controller::Health), predecessor.runs(Controller::Health)) {
            (true, _) => None,
            (false, true) => Some(Box::new(predecessor)),
            (false, false) => predecessor.health_marks_left_by,
        };
    }

    /// Whether this leader works on every Node that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let is_selected = self.node_selector.is_empty() || self.node_selector == other.node_selector;
        is_selected && self.scope().regions.is_superset(&other.scope().regions)
    }

    pub fn scope(&self) -> Scope {
        Scope {
            regions: self.sites.iter().map(|(_, region)| region.clone()).collect(),
            selector: self.node_selector.parse().unwrap_or_default(),
            ..Scope::default()
        }
    }
}

/// A Lease as an onlooker sees it.
#[derive(Clone, Debug)]
pub struct LeaseStatus {
    /// The Lease's name, as `namespace/name`.
    pub name: String,
    pub holder: Option<String>,
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
    /// What the holder says about itself. It is `None` if the holder is not aws-ccm.
    pub leader: Option<Leader>,
}

impl LeaseStatus {
    /// Whether somebody holds the Lease now. It counts as held for twice its duration, to allow for the difference
    /// between the holder's clock and ours.
    pub fn is_held(&self, now: Timestamp) -> bool {
        self.holder.is_some() && self.renewed.is_some_and(|renewed| time::between(renewed, now) <= 2 * self.duration)
    }

    /// The aws-ccm that holds the Lease now, if one does.
    pub fn live_leader(&self, now: Timestamp) -> Option<&Leader> {
        self.leader.as_ref().filter(|_| self.is_held(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(controllers: &[&str], selector: &str, regions: &[&str]) -> Leader {
        Leader {
            controllers: controllers.iter().map(|&alias| alias.into()).collect(),
            sites: regions.iter().map(|&region| (region.into(), region.into())).collect(),
            node_selector: selector.into(),
            ..Leader::default()
        }
    }

    #[test]
    fn healths_marks_are_owed_from_leader_to_leader_until_one_runs_health_again() {
        let with_health = leader(&["node-health"], "pool=a", &[]);
        let mut previous = Leader { routes_stay_off: true, ..with_health.clone() };
        for (controllers, is_owed) in [("route", true), ("route", true), ("node-health", false)] {
            let mut next = leader(&[controllers], "", &[]);
            next.succeed(serde_json::from_value(serde_json::json!(previous)).unwrap());
            let owed_selector = next.health_marks_left_by.as_ref().map(|earlier| &*earlier.node_selector);
            assert_eq!((owed_selector, next.routes_stay_off), (is_owed.then_some("pool=a"), true));
            previous = next;
        }
    }

    #[test]
    fn a_leader_covers_another_only_with_all_of_its_nodes() {
        let labeler = leader(&[], "pool=a", &["us-west-2"]);
        assert!(leader(&[], "", &["us-west-2", "eu-west-1"]).covers(&labeler));
        assert!(labeler.covers(&labeler));
        assert!(!leader(&[], "pool=b", &["us-west-2"]).covers(&labeler));
        assert!(!leader(&[], "", &["eu-west-1"]).covers(&labeler));
    }
}
