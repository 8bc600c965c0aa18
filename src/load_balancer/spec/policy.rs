//! What the operator has set for all load balancers.

use super::Refusal;
use crate::{
    load_balancer::model::Port,
    model::ids::{SecurityGroupId, SubnetId},
};

/// What the flags and the cloud config say about all load balancers.
#[derive(Clone, Debug)]
pub struct BalancerPolicy {
    /// The value of `--cluster-name`, which is part of the name of a managed group, and of nothing else.
    pub cluster_name: String,
    /// A group that is attached to every CLB in place of a group of its own.
    pub shared_group: Option<SecurityGroupId>,
    pub edits_node_groups: bool,
    /// Whether a new Network Load Balancer gets a group. A bad value fails only the syncs that need it.
    pub manages_nlb_groups: Result<bool, Refusal>,
    /// The one health check for all Services with `externalTrafficPolicy: Cluster`. A bad value fails only
    /// the syncs of NLBs.
    pub shared_probe: Result<Option<SharedProbe>, Refusal>,
    /// The subnet to use if the VPC has no other for the cluster.
    pub fallback_subnet: Option<SubnetId>,
}

/// The port and the path on which every Node answers for all Services.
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
            manages_nlb_groups: Ok(false),
            shared_probe: Ok(None),
            fallback_subnet: None,
        }
    }
}
