//! The decisions about the load balancers of Services.
//!
//! A Service's `annotations` are parsed once, into a `spec`. The other modules each compare one part of that with what
//! AWS has. The Go CCM's names, defaults and rule descriptions are kept exactly, so that either can take over from
//! the other.

pub mod annotations;
pub mod classic;
mod health_check;
pub mod hosts;
pub mod identity;
pub mod network;
pub mod node_groups;
pub mod own_groups;
pub mod spec;
pub mod subnets;
pub mod targets;
#[cfg(test)]
mod tests;

use crate::model::{
    balancer::Port,
    ids::{SecurityGroupId, SubnetId},
    problem::Event,
};

/// What the flags and the cloud config say about all load balancers.
#[derive(Clone, Debug)]
pub struct BalancerPolicy {
    /// Part of the name of a managed group, and of nothing else.
    pub cluster_name: String,
    /// Attached to a Classic Load Balancer in place of a group of its own.
    pub shared_group: Option<SecurityGroupId>,
    pub edits_node_groups: bool,
    /// Whether a new Network Load Balancer gets a group. A bad value fails only the syncs that need it.
    pub manages_network_groups: Result<bool, Refusal>,
    /// The one health check for all Services with `externalTrafficPolicy: Cluster`. The same goes for a bad value.
    pub shared_probe: Result<Option<SharedProbe>, Refusal>,
    /// Used if the VPC has no other for the cluster.
    pub fallback_subnet: Option<SubnetId>,
}

#[derive(Clone, Debug)]
pub struct SharedProbe {
    pub port: Port,
    pub path: String,
}

impl Default for BalancerPolicy {
    fn default() -> Self {
        Self {
            cluster_name: "kubernetes".into(),
            shared_group: None,
            edits_node_groups: true,
            manages_network_groups: Ok(false),
            shared_probe: Ok(None),
            fallback_subnet: None,
        }
    }
}

/// Why a Service cannot have what it asks for, with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

fn refuse<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(why.into()))
}

/// The warning for something that the load balancer goes without.
pub fn not_applied(message: impl Into<String>) -> Event {
    Event::warning("LoadBalancerSettingIgnored", message)
}
