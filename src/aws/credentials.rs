//! Credentials for `RoleARN`. The SDK's own provider cannot add the source headers that the Go CCM sends.

use std::time::SystemTime;

use aws_credential_types::{
    Credentials, StaticStabilityEligible,
    provider::{ProvideCredentials, error::CredentialsError, future},
};
use aws_sdk_sts::error::ProvideErrorMetadata;

use crate::config::keys::Role;

/// The credentials of an assumed role. The SDK caches them, and asks again some minutes before it expires.
#[derive(Debug)]
pub struct AssumedRole {
    pub sts: aws_sdk_sts::Client,
    pub role: Role,
}

impl AssumedRole {
    async fn assume(&self) -> Result<Credentials, CredentialsError> {
        let Role { arn, account, source_arn } = self.role.clone();
        let request = self.sts.assume_role().role_arn(arn).role_session_name("aws-ccm").duration_seconds(900);
        let request = request.customize().mutate_request(move |request| {
            // The account and the ARN were checked to be plain ASCII when the cloud config was read.
            request.headers_mut().insert("x-amz-source-account", account.clone());
            if let Some(source_arn) = &source_arn {
                request.headers_mut().insert("x-amz-source-arn", source_arn.clone());
            }
        });
        let output = request.send().await.map_err(|error| match error.code() {
            // The SDK would otherwise go on with the old credentials, and hide the denial.
            Some("AccessDenied") => CredentialsError::non_recoverable(error),
            _ => CredentialsError::provider_error(error),
        })?;
        let granted =
            output.credentials.ok_or_else(|| CredentialsError::unhandled("sts:AssumeRole gave no credentials"))?;
        let expiry = SystemTime::try_from(granted.expiration).ok();
        let mut credentials = Credentials::new(
            granted.access_key_id,
            granted.secret_access_key,
            Some(granted.session_token),
            expiry,
            "RoleARN",
        );
        // Without this mark the SDK renews them only in their last 10 s, and then every call waits for STS.
        credentials.set_property(StaticStabilityEligible::default());
        Ok(credentials)
    }
}

impl ProvideCredentials for AssumedRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.assume())
    }
}
