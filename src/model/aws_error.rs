//! How a call to AWS fails, and what an operator can do about it.

use super::{
    action::Action,
    ids::{InstanceId, SiteName},
};

/// How the codes of [`ErrorKind::Rejected`] begin.
const REJECTION_PREFIXES: [&str; 5] =
    ["Route", "InvalidRoute", "InvalidInstanceID", "InvalidNetworkInterface", "IncorrectInstanceState"];

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", self.headline())]
pub struct AwsError {
    pub action: Action,
    /// AWS's error code, or one of the constants below when no answer came.
    pub code: String,
    pub message: String,
    /// The site that was called. It is `None` if the cluster has only one.
    pub site: Option<SiteName>,
}

/// What an error means for the caller. AWS promises nothing of HTTP statuses, so errors are told apart by code alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Throttled,
    Unauthorized,
    Unsupported,
    /// An ID in the request is unknown, perhaps only because it is new.
    UnknownId,
    MalformedId,
    /// EC2 understood the request and refused it, which says nothing about the next request.
    Rejected,
    /// EC2 is out of reach, or we have no credentials that it takes.
    NoAccess,
    /// EC2 did not get through this request, or gave a code that we do not know. The next may fare better.
    Unavailable,
}

impl AwsError {
    pub const TIMEOUT: &str = "Timeout";
    pub const UNREACHABLE: &str = "Unreachable";
    pub const NO_CREDENTIALS: &str = "NoCredentials";
    pub const BAD_RESPONSE: &str = "BadResponse";
    pub const TOO_LARGE: &str = "ReplyTooLarge";
    pub const NOT_LEADER: &str = "NotLeader";

    pub fn new(action: Action, code: &str, message: impl Into<String>) -> Self {
        Self { action, code: code.into(), message: message.into(), site: None }
    }

    pub fn kind(&self) -> ErrorKind {
        match self.code.as_str() {
            "RequestLimitExceeded" | "Throttling" | "ThrottlingException" | "DependencyThrottle" => {
                ErrorKind::Throttled
            }
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => ErrorKind::Unauthorized,
            "UnsupportedOperation" | "InvalidAction" => ErrorKind::Unsupported,
            "InvalidInstanceID.NotFound" | "InvalidInstance" | "InvalidTarget" => ErrorKind::UnknownId,
            "InvalidInstanceID.Malformed" | "InvalidID" => ErrorKind::MalformedId,
            Self::UNREACHABLE | Self::NO_CREDENTIALS | Self::NOT_LEADER => ErrorKind::NoAccess,
            "AuthFailure" | "RequestExpired" | "ExpiredToken" | "InvalidClientTokenId" | "SignatureDoesNotMatch" => {
                ErrorKind::NoAccess
            }
            "Blocked" | "OptInRequired" => ErrorKind::NoAccess,
            "DryRunOperation" | "TagLimitExceeded" => ErrorKind::Rejected,
            code if REJECTION_PREFIXES.iter().any(|prefix| code.starts_with(prefix)) => ErrorKind::Rejected,
            Self::TIMEOUT | Self::TOO_LARGE | Self::BAD_RESPONSE => ErrorKind::Unavailable,
            "InternalError" | "InternalFailure" | "Unavailable" | "ServiceUnavailable" => ErrorKind::Unavailable,
            // The load balancer APIs have a hundred codes for refusing a request.
            _ if self.action.is_for_load_balancers() => ErrorKind::Rejected,
            _ => ErrorKind::Unavailable,
        }
    }

    /// Whether any other request would have failed as well. Every other error is about its own request alone, since
    /// IAM can deny, and EC2 can choke on, a single resource.
    pub fn is_about_every_call(&self) -> bool {
        matches!(self.kind(), ErrorKind::Throttled | ErrorKind::NoAccess)
    }

    /// Whether EC2 says that it, or one of its zones, is down.
    pub fn is_an_outage(&self) -> bool {
        matches!(self.code.as_str(), "Unavailable" | "ServiceUnavailable")
    }

    /// Whether the reply was too slow or too large, so that a smaller request may succeed.
    pub fn is_about_size(&self) -> bool {
        matches!(self.code.as_str(), Self::TIMEOUT | Self::TOO_LARGE)
    }

    /// Whether IAM, or what the region offers, rules the call out. Asking again soon would be in vain.
    pub fn is_ruled_out(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unauthorized | ErrorKind::Unsupported) || self.is_about_a_parameter()
    }

    /// Whether some instance in a batch is at fault, so that the others would succeed without it.
    pub fn is_about_an_id(&self) -> bool {
        matches!(self.kind(), ErrorKind::UnknownId | ErrorKind::MalformedId) || self.code == "TagLimitExceeded"
    }

    pub fn is_about_a_parameter(&self) -> bool {
        self.code == "UnknownParameter" || self.code.starts_with("InvalidParameter")
    }

    pub fn names(&self, id: &InstanceId) -> bool {
        self.message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(|word| word == &**id)
    }

    /// Whether a quota is full, so that something has to be removed before the request can succeed.
    pub fn is_for_lack_of_room(&self) -> bool {
        matches!(&*self.code, "RouteLimitExceeded" | "RulesPerSecurityGroupLimitExceeded" | "TooManyTargets")
    }

    /// The cause and the remedy, for a Node or an event. It leaves out AWS's message, which differs from try to try.
    pub fn explanation(&self) -> String {
        format!("{}. {}", self.headline(), self.remedy())
    }

    fn headline(&self) -> String {
        let site = self.site.as_ref().map(|site| format!(" in the site {site}")).unwrap_or_default();
        format!("{} failed with {}{site}", self.action.iam_name(), self.code)
    }

    /// The action that IAM has denied. ELB makes calls of its own with our rights, and if one of those is denied, its
    /// message names that action.
    fn denied_action(&self) -> String {
        let rest = self.message.split_once("not authorized to perform:").map_or("", |(_, rest)| rest.trim_start());
        let named = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != ':' && c != '-').next().unwrap_or_default();
        let is_another = named.contains(':') && named != self.action.iam_name();
        if is_another { named.into() } else { self.action.to_string() }
    }

    pub fn remedy(&self) -> String {
        let action = self.action;
        match (self.kind(), self.code.as_str()) {
            (ErrorKind::Throttled, _) => {
                format!(
                    "It is being retried. If this lasts, find what else uses the account's {action} quota, or have \
                     it raised."
                )
            }
            (ErrorKind::Unauthorized, _) => {
                format!("Allow {} in the controller's IAM policy; no restart is needed.", self.denied_action())
            }
            (ErrorKind::Unsupported, _) => "This region does not offer the call.".into(),
            (_, "InvalidInstance" | "InvalidTarget") => {
                "Only a running instance can be registered; it is being retried.".into()
            }
            (_, "RulesPerSecurityGroupLimitExceeded") => {
                "Use fewer ports or source ranges, or raise the VPC quota of rules for a security group.".into()
            }
            (_, "TooManyTargets") => {
                "Choose fewer Nodes with target-node-labels, or raise the quota of targets.".into()
            }
            (_, "DependencyViolation" | "ResourceInUse" | "OperationNotPermitted") => {
                "It is being retried. If this lasts, remove what uses or protects it.".into()
            }
            (ErrorKind::Rejected, _) if action.is_for_load_balancers() => {
                "It is being retried. Check the Service's annotations, and the account's quotas.".into()
            }
            (ErrorKind::UnknownId, _) => "EC2 can take minutes to learn of a new instance; it is being retried.".into(),
            (_, "RouteLimitExceeded") => "The table is full: raise the VPC quota \"Routes per route table\".".into(),
            (_, "RouteAlreadyExists") => {
                "Delete that route if it is stale, or give the cluster a pod range of its own.".into()
            }
            (_, "TagLimitExceeded") => "Remove some of the instance's tags; it is tried again later.".into(),
            (ErrorKind::MalformedId, _) => "Correct the kubelet's --provider-id.".into(),
            (_, Self::TIMEOUT | Self::UNREACHABLE) => {
                format!("It is being retried. Check that the controller can reach the {} endpoint.", action.api().id())
            }
            (ErrorKind::NoAccess, _) => {
                "Check the controller's AWS credentials, RoleARN and clock, and that it can reach STS.".into()
            }
            _ => "It is being retried. The controller's log has EC2's full message.".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::action::ElbAction;

    #[test]
    fn the_remedy_for_a_denial_names_the_action_that_aws_names() {
        for (message, action) in [
            ("User: a is not authorized to perform: ec2:DescribeVpcs on resource: *", "ec2:DescribeVpcs"),
            ("User: a is not authorized to perform: elasticloadbalancing:CreateLoadBalancer.", "CreateLoadBalancer"),
            ("Access denied", "CreateLoadBalancer"),
        ] {
            let error = AwsError::new(Action::Nlb(ElbAction::CreateLoadBalancer), "AccessDenied", message);
            assert!(error.remedy().starts_with(&format!("Allow {action} in")), "{}", error.remedy());
        }
    }
}
