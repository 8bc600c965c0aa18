//! Why a job, or a part of it, did not get done. The words go into an event.

use crate::{k8s::WriteError, model::aws_error::AwsError, plan::load_balancer::Refusal};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{}. {}", .0.to_string().trim_end_matches('.'), .0.remedy())]
    Aws(#[from] AwsError),
    #[error("Cannot write to the Service: {0}. Check that the controller may patch services/status.")]
    Write(#[from] WriteError),
    /// For something that usually takes seconds.
    #[error("Waiting for {0}.")]
    Waiting(String),
}

impl Failure {
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Whether the load balancer works in spite of it, only without some targets.
    pub fn is_about_targets(&self) -> bool {
        matches!(self, Self::Aws(error) if error.is_about_an_id() || error.code == "TooManyTargets")
    }

    /// Whether AWS does not know something, perhaps only because it is new.
    pub fn is_not_found(&self) -> bool {
        const CODES: [&str; 4] =
            ["LoadBalancerNotFound", "TargetGroupNotFound", "InvalidGroup.NotFound", "InvalidSecurityGroup"];
        matches!(self, Self::Aws(error) if CODES.contains(&&*error.code))
    }
}
