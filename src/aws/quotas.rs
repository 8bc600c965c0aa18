//! How fast each action may be called.

use crate::{
    config::settings::Settings,
    model::{action::Action, quota::Quota},
};

/// AWS's documented defaults.
pub const DESCRIBING: Quota = Quota { per_second: 20.0, burst: 100 };
const TAGGING: Quota = Quota { per_second: 10.0, burst: 100 };
/// A little under the bucket of 50, because calls sent in a burst do not arrive in one.
const CHANGING: Quota = Quota { per_second: 5.0, burst: 45 };

/// The load balancer APIs' documented bucket for reading.
const DESCRIBING_BALANCERS: Quota = Quota { per_second: 10.0, burst: 40 };
/// AWS publishes no sizes for their other buckets, so we slow down only when we are throttled.
const UNKNOWN: Quota = Quota { per_second: 100.0, burst: 100 };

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
        Action::Classic(_) | Action::Network(_) if action.to_string().starts_with("Describe") => DESCRIBING_BALANCERS,
        Action::Classic(_) | Action::Network(_) => UNKNOWN,
    }
}
