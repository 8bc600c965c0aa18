//! The controllers, each with one descriptor of what it is called and what it may do.
//!
//! `--controllers`, `doctor`, `explain` and the tests of the IAM policies and the chart all read these descriptors.

use strum::IntoEnumIterator;

use super::action::{Action, Api};

/// One of the controllers that `--controllers` switches on and off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Controller {
    CloudNode,
    Lifecycle,
    Topology,
    Health,
    Route,
    Ipam,
    Tagging,
    LoadBalancer,
    PodInfo,
}

/// What a controller is called, and what it needs.
pub struct Descriptor {
    pub name: &'static str,
    /// The shorter name that `--controllers` takes too.
    pub alias: &'static str,
    /// Whether `*` switches the controller on. Such a controller must do no harm under a role that lacks its rights.
    pub is_default: bool,
    /// The ServiceAccount that the controller writes as under `--use-service-account-credentials`.
    pub service_account: &'static str,
    /// What the controller writes in Kubernetes, other than events.
    pub rbac: &'static [Right],
    /// The actions of EC2 that the controller calls.
    ec2_actions: &'static [Action],
    /// Whether the controller must tell the cluster's instances or route tables from others.
    pub needs_cluster_id: bool,
    /// True if the controller works in every site, and false if only in the home site.
    pub works_in_every_site: bool,
}

/// An RBAC verb on a resource of the core group, throughout the cluster.
#[derive(Clone, Copy)]
pub struct Right {
    pub verb: &'static str,
    pub resource: &'static str,
}

const PATCH_NODES: Right = Right { verb: "patch", resource: "nodes" };
const PATCH_NODE_STATUS: Right = Right { verb: "patch", resource: "nodes/status" };
const DELETE_NODES: Right = Right { verb: "delete", resource: "nodes" };
const PATCH_SERVICE_STATUS: Right = Right { verb: "patch", resource: "services/status" };
const PATCH_POD_STATUS: Right = Right { verb: "patch", resource: "pods/status" };

const CLOUD_NODE: Descriptor = Descriptor {
    name: "cloud-node-controller",
    alias: "cloud-node",
    is_default: true,
    service_account: "node-controller",
    rbac: &[PATCH_NODES, PATCH_NODE_STATUS],
    ec2_actions: &[Action::DescribeInstances, Action::DescribeInstanceTopology, Action::DescribeAvailabilityZones],
    needs_cluster_id: true,
    works_in_every_site: true,
};

const LIFECYCLE: Descriptor = Descriptor {
    name: "cloud-node-lifecycle-controller",
    alias: "cloud-node-lifecycle",
    is_default: true,
    service_account: "node-controller",
    rbac: &[PATCH_NODES, DELETE_NODES],
    ec2_actions: &[Action::DescribeInstances],
    needs_cluster_id: true,
    works_in_every_site: true,
};

const TOPOLOGY: Descriptor = Descriptor {
    name: "node-topology-controller",
    alias: "node-topology",
    is_default: true,
    service_account: "node-controller",
    rbac: &[PATCH_NODES, PATCH_NODE_STATUS],
    ec2_actions: &[Action::DescribeInstances, Action::DescribeInstanceTopology, Action::DescribeAvailabilityZones],
    needs_cluster_id: false,
    works_in_every_site: true,
};

const HEALTH: Descriptor = Descriptor {
    name: "node-health-controller",
    alias: "node-health",
    is_default: true,
    service_account: "node-controller",
    rbac: &[PATCH_NODES, PATCH_NODE_STATUS],
    ec2_actions: &[
        Action::DescribeInstances,
        Action::DescribeInstanceStatus,
        Action::DescribeCapacityReservations,
        Action::DescribeCapacityBlocks,
        Action::DescribeCapacityBlockStatus,
    ],
    needs_cluster_id: false,
    works_in_every_site: true,
};

const ROUTE: Descriptor = Descriptor {
    name: "node-route-controller",
    alias: "route",
    is_default: true,
    service_account: "route-controller",
    rbac: &[PATCH_NODE_STATUS],
    ec2_actions: &[
        Action::DescribeInstances,
        Action::DescribeRouteTables,
        Action::CreateRoute,
        Action::DeleteRoute,
        Action::ModifyInstanceAttribute,
        Action::ModifyNetworkInterfaceAttribute,
    ],
    needs_cluster_id: true,
    works_in_every_site: false,
};

const IPAM: Descriptor = Descriptor {
    name: "node-ipam-controller",
    alias: "nodeipam",
    is_default: false,
    service_account: "node-controller",
    rbac: &[PATCH_NODES, PATCH_NODE_STATUS],
    ec2_actions: &[],
    needs_cluster_id: false,
    works_in_every_site: true,
};

const TAGGING: Descriptor = Descriptor {
    name: "tagging",
    alias: "tagging",
    is_default: false,
    service_account: "tagging-controller",
    rbac: &[PATCH_NODES],
    // With several sites, a look-up says which of them has the instance.
    ec2_actions: &[Action::DescribeInstances, Action::CreateTags, Action::DeleteTags],
    needs_cluster_id: false,
    works_in_every_site: true,
};

const LOAD_BALANCER: Descriptor = Descriptor {
    name: "service-lb-controller",
    alias: "service",
    is_default: true,
    service_account: "service-controller",
    rbac: &[PATCH_SERVICE_STATUS],
    ec2_actions: &[
        Action::DescribeInstances,
        Action::DescribeAvailabilityZones,
        Action::DescribeRouteTables,
        Action::DescribeSubnets,
        Action::DescribeSecurityGroups,
        Action::CreateSecurityGroup,
        Action::DeleteSecurityGroup,
        Action::AuthorizeSecurityGroupIngress,
        Action::RevokeSecurityGroupIngress,
        Action::CreateTags,
    ],
    needs_cluster_id: true,
    works_in_every_site: false,
};

const POD_INFO: Descriptor = Descriptor {
    name: "pod-info-controller",
    alias: "pod-info",
    is_default: false,
    service_account: "node-controller",
    rbac: &[PATCH_POD_STATUS],
    ec2_actions: &[],
    needs_cluster_id: false,
    works_in_every_site: true,
};

impl Controller {
    pub fn descriptor(self) -> &'static Descriptor {
        match self {
            Self::CloudNode => &CLOUD_NODE,
            Self::Lifecycle => &LIFECYCLE,
            Self::Topology => &TOPOLOGY,
            Self::Health => &HEALTH,
            Self::Route => &ROUTE,
            Self::Ipam => &IPAM,
            Self::Tagging => &TAGGING,
            Self::LoadBalancer => &LOAD_BALANCER,
            Self::PodInfo => &POD_INFO,
        }
    }

    pub fn name(self) -> &'static str {
        self.descriptor().name
    }

    /// The source of the controller's events. The Go CCM's events about Services come from another name than the
    /// controller's.
    pub fn event_source(self) -> &'static str {
        if self == Self::LoadBalancer { self.descriptor().service_account } else { self.name() }
    }

    /// All actions of AWS that the controller calls. Every action of ELB is the load balancer controller's.
    pub fn actions(self) -> impl Iterator<Item = Action> {
        let of_elb = Action::all().filter(|action| matches!(action.api(), Api::Clb | Api::Nlb));
        self.descriptor().ec2_actions.iter().copied().chain(of_elb.filter(move |_| self == Self::LoadBalancer))
    }

    /// Whether this controller needs the action, and no other does.
    pub fn alone_calls(self, action: Action) -> bool {
        Self::iter().all(|controller| controller.actions().any(|other| other == action) == (controller == self))
    }

    pub fn alias(self) -> &'static str {
        self.descriptor().alias
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// ELB makes these calls itself, with our rights, when it creates a load balancer.
    const CALLED_BY_ELB: [&str; 6] = [
        "iam:CreateServiceLinkedRole",
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeAddresses",
        "ec2:DescribeInternetGateways",
        "ec2:DescribeVpcs",
        "ec2:GetSecurityGroupsForVpc",
    ];

    #[test]
    fn each_iam_policy_allows_just_what_its_controller_calls() {
        for controller in Controller::iter().filter(|controller| controller.actions().next().is_some()) {
            let name = controller.name();
            let path = format!("{}/config/iam/{name}.json", env!("CARGO_MANIFEST_DIR"));
            let policy: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
            let statements = policy["Statement"].as_array().unwrap();
            let actions = statements.iter().filter_map(|statement| statement["Action"].as_array()).flatten();
            let mut allowed: BTreeSet<String> = actions.map(|action| action.as_str().unwrap().into()).collect();
            allowed.retain(|action| !CALLED_BY_ELB.contains(&action.as_str()));
            assert_eq!(allowed, controller.actions().map(Action::iam_name).collect(), "{name}");
        }
    }
}
