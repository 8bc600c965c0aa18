//! How fast each action may be called.

use crate::{
    config::settings::Settings,
    model::{action::Action, quota::Quota},
};

/// AWS's documented defaults.
const DESCRIBING: Quota = Quota { per_second: 20.0, burst: 100 };
const TAGGING: Quota = Quota { per_second: 10.0, burst: 100 };
/// A little under the bucket of 50, because calls sent in a burst do not arrive in one.
const CHANGING: Quota = Quota { per_second: 5.0, burst: 45 };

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
        | Action::DescribeCapacityBlockStatus => DESCRIBING,
        Action::CreateTags | Action::DeleteTags => {
            settings.tagging.as_ref().and_then(|tagging| tagging.quota).unwrap_or(TAGGING)
        }
        Action::CreateRoute
        | Action::DeleteRoute
        | Action::ModifyInstanceAttribute
        | Action::ModifyNetworkInterfaceAttribute => CHANGING,
    }
}
