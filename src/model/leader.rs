//! What a leader says about itself on its Lease, so that `explain` knows which Nodes it works on.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    controller::Controller,
    ids::{Region, SiteName},
    scope::Scope,
    time,
};

/// Its value is a [`Leader`] in JSON.
pub const ANNOTATION: &str = "aws-ccm.k8s.aws/leader";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Leader {
    /// A Go replica that takes the Lease over leaves the annotation there. So it counts only while this is the holder.
    pub identity: String,
    /// Their aliases.
    pub controllers: Vec<String>,
    /// Each with its region, the home site first.
    pub sites: Vec<(SiteName, Region)>,
    pub node_selector: String,
}

impl Leader {
    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.iter().any(|alias| alias == controller.alias())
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
    /// As `namespace/name`.
    pub name: String,
    pub holder: Option<String>,
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
    /// `None` if the holder is not aws-ccm, or an older one.
    pub leader: Option<Leader>,
}

impl LeaseStatus {
    /// Allows a second duration for the difference between the holder's clock and ours.
    pub fn is_held(&self, now: Timestamp) -> bool {
        self.holder.is_some() && self.renewed.is_some_and(|renewed| time::between(renewed, now) <= 2 * self.duration)
    }
}
