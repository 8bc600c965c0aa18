//! The AWS actions that we call.

/// One of AWS's APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Ec2,
    Sts,
}

impl Service {
    /// As the SDKs, the Go CCM's metrics and a `[ServiceOverride]` name it.
    pub fn id(self) -> &'static str {
        match self {
            Self::Ec2 => "EC2",
            Self::Sts => "STS",
        }
    }

    fn iam_prefix(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
        }
    }
}

/// Each has a quota of its own, in each account and region.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr,
)]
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
}

impl Action {
    pub fn service(self) -> Service {
        if self == Self::GetCallerIdentity { Service::Sts } else { Service::Ec2 }
    }

    /// Such as `ec2:CreateRoute`.
    pub fn iam_name(self) -> String {
        format!("{}:{self}", self.service().iam_prefix())
    }
}
