//! Why a reconcile, or a part of it, did not get done. The words go into an event.

use crate::{k8s::WriteError, load_balancer::spec::Refusal, model::aws_error::AwsError};

/// What AWS answers while it has yet to learn that something is new, or that something is no longer in use.
const CODES_OF_LAG: [&str; 9] = [
    "LoadBalancerNotFound",
    "ListenerNotFound",
    "TargetGroupNotFound",
    "InvalidGroup.NotFound",
    "InvalidSecurityGroup",
    "InvalidPermission.Duplicate",
    "DuplicateListener",
    "DependencyViolation",
    "ResourceInUse",
];

/// One part of a reconcile that has failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{}. {}", .0.to_string().trim_end_matches('.'), .0.remedy())]
    Aws(#[from] AwsError),
    #[error("Cannot write to the Service: {0}. Check that the controller may patch services/status.")]
    Write(#[from] WriteError),
    /// The reconcile needs something that usually comes within seconds.
    #[error("Waiting for {0}.")]
    Waiting(String),
}

impl Failure {
    /// Whether it will most likely pass by itself within seconds.
    pub fn will_pass(&self, has_written_lately: bool) -> bool {
        match self {
            Self::Waiting(_) => true,
            Self::Aws(error) => has_written_lately && CODES_OF_LAG.contains(&&*error.code),
            Self::Refused(_) | Self::Write(_) => false,
        }
    }
}
