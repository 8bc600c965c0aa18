//! Asking for the instances that AWS services manage, which listings hide by default. Not every region may take the
//! parameter for that.

use tokio::time::Instant;
use tracing::info;

use super::Ec2;
use crate::{aws::Token, model::aws_error::AwsError, timing};

impl Ec2 {
    /// Calls `list` with the value for `IncludeManagedResources`, and again with none if EC2 rejects that.
    pub(super) async fn with_managed_instances<T>(
        &self,
        token: Token,
        list: impl AsyncFn(Token, Option<bool>) -> Result<T, AwsError>,
    ) -> Result<T, AwsError> {
        let action = token.action();
        if self.skip_managed_until.lock().get(&action).is_some_and(|&until| Instant::now() < until) {
            return list(token, None).await;
        }
        match list(token, Some(true)).await {
            Err(error) if error.is_about_a_parameter() => {
                let found = list(self.caller.token(action).await, None).await?;
                info!("{action} does not take the parameter IncludeManagedResources; doing without it");
                self.skip_managed_until.lock().insert(action, Instant::now() + timing::REJECTED_PARAMETER_MEMORY);
                Ok(found)
            }
            outcome => outcome,
        }
    }
}
