//! The AWS actions that we call.

use std::fmt;

use strum::IntoEnumIterator;

/// One of AWS's APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    Ec2,
    Sts,
    /// The first version of Elastic Load Balancing.
    Clb,
    /// The second version of Elastic Load Balancing.
    Nlb,
}

impl Api {
    /// The API's name, as the SDKs, the Go CCM's metrics and a `[ServiceOverride]` have it.
    pub fn id(self) -> &'static str {
        match self {
            Self::Ec2 => "EC2",
            Self::Sts => "STS",
            Self::Clb => "Elastic Load Balancing",
            Self::Nlb => "Elastic Load Balancing v2",
        }
    }

    fn iam_prefix(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
            Self::Clb | Self::Nlb => "elasticloadbalancing",
        }
    }
}

/// One action of AWS. Each of EC2's has a quota of its own, in each account and region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::EnumIter, strum::IntoStaticStr)]
pub enum Action {
    DescribeInstances,
    DescribeInstanceTopology,
    DescribeAvailabilityZones,
    DescribeInstanceStatus,
    DescribeCapacityReservations,
    DescribeCapacityBlocks,
    DescribeCapacityBlockStatus,
    DescribeRouteTables,
    CreateRoute,
    DeleteRoute,
    ModifyInstanceAttribute,
    ModifyNetworkInterfaceAttribute,
    CreateTags,
    DeleteTags,
    GetCallerIdentity,
    DescribeSubnets,
    DescribeSecurityGroups,
    CreateSecurityGroup,
    DeleteSecurityGroup,
    AuthorizeSecurityGroupIngress,
    RevokeSecurityGroupIngress,
    Clb(ElbAction),
    Nlb(ElbAction),
}

/// An action of either load balancer API. IAM does not tell the two apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, strum::EnumIter, strum::IntoStaticStr)]
pub enum ElbAction {
    #[default]
    DescribeLoadBalancers,
    CreateLoadBalancer,
    DeleteLoadBalancer,
    DescribeLoadBalancerAttributes,
    ModifyLoadBalancerAttributes,
    DescribeTags,
    AddTags,
    // Only the Classic API has these.
    CreateLoadBalancerListeners,
    DeleteLoadBalancerListeners,
    #[strum(serialize = "SetLoadBalancerListenerSSLCertificate")]
    SetListenerCertificate,
    ConfigureHealthCheck,
    RegisterInstancesWithLoadBalancer,
    DeregisterInstancesFromLoadBalancer,
    AttachLoadBalancerToSubnets,
    DetachLoadBalancerFromSubnets,
    ApplySecurityGroupsToLoadBalancer,
    CreateLoadBalancerPolicy,
    SetLoadBalancerPoliciesOfListener,
    SetLoadBalancerPoliciesForBackendServer,
    // Only version 2 has these.
    DescribeListeners,
    SetSecurityGroups,
    SetIpAddressType,
    CreateListener,
    ModifyListener,
    DeleteListener,
    DescribeTargetGroups,
    CreateTargetGroup,
    ModifyTargetGroup,
    DeleteTargetGroup,
    DescribeTargetGroupAttributes,
    ModifyTargetGroupAttributes,
    DescribeTargetHealth,
    RegisterTargets,
    DeregisterTargets,
}

impl Action {
    pub fn all() -> impl Iterator<Item = Self> {
        use ElbAction::{CreateLoadBalancerListeners, DescribeListeners};
        let of_clb = ElbAction::iter().filter(|action| *action < DescribeListeners).map(Self::Clb);
        let of_nlb =
            ElbAction::iter().filter(|action| !(CreateLoadBalancerListeners..DescribeListeners).contains(action));
        Self::iter()
            .filter(|action| matches!(action.api(), Api::Ec2 | Api::Sts))
            .chain(of_clb)
            .chain(of_nlb.map(Self::Nlb))
    }

    pub fn api(self) -> Api {
        match self {
            Self::GetCallerIdentity => Api::Sts,
            Self::Clb(_) => Api::Clb,
            Self::Nlb(_) => Api::Nlb,
            _ => Api::Ec2,
        }
    }

    /// The action's name in an IAM policy, such as `ec2:CreateRoute`.
    pub fn iam_name(self) -> String {
        format!("{}:{self}", self.api().iam_prefix())
    }

    /// Whether nothing but load balancers needs the action.
    pub fn is_for_load_balancers(self) -> bool {
        matches!(
            self,
            Self::Clb(_)
                | Self::Nlb(_)
                | Self::DescribeSubnets
                | Self::DescribeSecurityGroups
                | Self::CreateSecurityGroup
                | Self::DeleteSecurityGroup
                | Self::AuthorizeSecurityGroupIngress
                | Self::RevokeSecurityGroupIngress
        )
    }

    /// Whether the Go CCM's IAM policies lack the action, so that we must work without it.
    pub fn is_optional(self) -> bool {
        use ElbAction::*;
        let (Self::Clb(action) | Self::Nlb(action)) = self else { return false };
        matches!(
            action,
            DescribeTags | SetListenerCertificate | DescribeTargetGroupAttributes | ModifyTargetGroupAttributes
        )
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Clb(action) | Self::Nlb(action) => action.into(),
            _ => self.into(),
        })
    }
}
