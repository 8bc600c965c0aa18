//! How fast each action may be called.

use crate::{
    config::settings::Settings,
    model::{
        action::{Action, ElbAction},
        quota::Quota,
    },
};

/// The quota of a Describe action. Like the others here, it is AWS's documented default.
pub const DESCRIBING: Quota = Quota { per_second: 20.0, burst: 100 };
const TAGGING: Quota = Quota { per_second: 10.0, burst: 100 };
/// A little under the bucket of 50, because calls sent in a burst do not arrive in one.
const CHANGING: Quota = Quota { per_second: 5.0, burst: 45 };

/// The bucket that all calls of one version of ELB's API share. Each of ELB's buckets is a little under the published
/// one, because calls do not arrive just as they were sent.
pub const ALL_OF_ELB: Quota = Quota { per_second: 9.8, burst: 36 };

/// The actions of one version of ELB's API that share a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ElbCategory {
    Describing,
    Registering,
    CreatingBalancers,
    OtherWrites,
}

impl ElbCategory {
    pub fn of(action: Action) -> Option<Self> {
        use ElbAction::*;
        let (Action::Clb(action) | Action::Nlb(action)) = action else { return None };
        Some(match action {
            DescribeLoadBalancers
            | DescribeLoadBalancerAttributes
            | DescribeTags
            | DescribeListeners
            | DescribeTargetGroups
            | DescribeTargetGroupAttributes
            | DescribeTargetHealth => Self::Describing,
            RegisterInstancesWithLoadBalancer
            | DeregisterInstancesFromLoadBalancer
            | RegisterTargets
            | DeregisterTargets => Self::Registering,
            CreateLoadBalancer => Self::CreatingBalancers,
            _ => Self::OtherWrites,
        })
    }

    fn quota(self) -> Quota {
        match self {
            Self::Describing => ALL_OF_ELB,
            Self::Registering => Quota { per_second: 3.9, burst: 18 },
            Self::CreatingBalancers => Quota { per_second: 0.198, burst: 9 },
            Self::OtherWrites => Quota { per_second: 2.9, burst: 18 },
        }
    }
}

pub fn quota(action: Action, settings: &Settings) -> Quota {
    match action {
        Action::DescribeInstanceTopology => settings.topology.quota,
        Action::DescribeInstances
        | Action::DescribeAvailabilityZones
        | Action::DescribeRouteTables
        | Action::GetCallerIdentity
        | Action::DescribeInstanceStatus
        | Action::DescribeCapacityReservations
        | Action::DescribeCapacityBlocks
        | Action::DescribeCapacityBlockStatus
        | Action::DescribeSubnets
        | Action::DescribeSecurityGroups => DESCRIBING,
        Action::CreateTags | Action::DeleteTags => {
            settings.tagging.as_ref().and_then(|tagging| tagging.quota).unwrap_or(TAGGING)
        }
        Action::CreateRoute
        | Action::DeleteRoute
        | Action::ModifyInstanceAttribute
        | Action::ModifyNetworkInterfaceAttribute
        | Action::CreateSecurityGroup
        | Action::DeleteSecurityGroup
        | Action::AuthorizeSecurityGroupIngress
        | Action::RevokeSecurityGroupIngress => CHANGING,
        Action::Clb(_) | Action::Nlb(_) => ElbCategory::of(action).map_or(ALL_OF_ELB, ElbCategory::quota),
    }
}
