//! An instance's place in EC2's network, and the question that finds it out.

use std::{str::FromStr, sync::Arc, time::Instant};

use k8s_openapi::jiff::Timestamp;
use regex::Regex;

use super::{
    ec2_error::Ec2Error,
    ids::{InstanceType, Zone},
    instance::Instance,
    label::Label,
    node::Node,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// From the top of the network down to the switch that the instance hangs on. Never empty.
    pub layers: Vec<String>,
    pub zone_id: Option<String>,
    pub capacity_block: Option<String>,
    pub placement_group: Option<String>,
}

/// How the instance looked when we asked. An empty answer means something only in this light.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub kind: InstanceType,
    pub zone: Zone,
    pub running: bool,
    pub launched: Option<Timestamp>,
}

impl From<&Instance> for Probe {
    fn from(instance: &Instance) -> Self {
        Self {
            kind: instance.kind.clone(),
            zone: instance.zone.clone(),
            running: instance.is_running(),
            launched: instance.launched,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub probe: Probe,
    pub reply: Reply,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Layers(Arc<Topology>),
    Nothing {
        received: Instant,
    },
    /// The call failed because of this very ID.
    Rejected(Arc<Ec2Error>),
}

/// EC2 will answer for no instance at all, so no call is made for a while.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub error: Arc<Ec2Error>,
    pub until: Instant,
}

/// The instance types whose Nodes wait for a definitive answer.
#[derive(Clone, Debug)]
pub struct Allowlist(Regex);

#[derive(Debug, thiserror::Error)]
#[error("not a regular expression: {0}")]
pub struct InvalidAllowlist(String);

impl Allowlist {
    pub const DEFAULT: &str = r"^((hpc|trn|p|inf)[0-9]+[a-z]*(-[a-z0-9]+)?|g6e|g7e)\.[0-9a-z-]*$";

    pub fn covers(&self, kind: &str) -> bool {
        self.0.is_match(kind)
    }

    /// Whether the Node should have layers, going by its instance type label, and has none.
    pub fn finds_wanting(&self, node: &Node) -> bool {
        !node.has_layers() && node.label(Label::InstanceType).is_some_and(|kind| self.covers(kind))
    }

    pub fn pattern(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Allowlist {
    type Err = InvalidAllowlist;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        // The regex crate draws the error over several lines, of which the last says what is wrong.
        let last_line = |text: String| text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Regex::new(pattern).map(Self).map_err(|error| InvalidAllowlist(last_line(error.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_allowlist_covers_the_accelerated_and_hpc_families() {
        let allowlist: Allowlist = Allowlist::DEFAULT.parse().unwrap();
        for kind in "p5.48xlarge p6-b200.48xlarge p6e-gb200.36xlarge trn1n.32xlarge hpc7a.96xlarge inf2.xlarge g6e.xlarge g7e.2xlarge".split(' ') {
            assert!(allowlist.covers(kind), "{kind}");
        }
        for kind in ["m5.large", "g6.xlarge", "g5.48xlarge", "i4i.large", ""] {
            assert!(!allowlist.covers(kind), "{kind}");
        }
    }
}
