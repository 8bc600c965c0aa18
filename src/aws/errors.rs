//! From the SDK's many kinds of error to our one.

use std::error::Error;

use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::reply::NoReply;
use crate::{
    metrics::SiteMetrics,
    model::{action::Action, aws_error::AwsError},
    text::printable,
};

/// The SDK's error for an operation whose own errors are `E`.
pub type SdkError<E> = result::SdkError<E, HttpResponse>;

/// A request of the SDK that is about to be sent, and whose reply is a `T`.
pub trait SdkRequest<T>: Future<Output = Result<T, SdkError<<Self as SdkRequest<T>>::Error>>> {
    type Error: ProvideErrorMetadata + Error + 'static;
}

impl<T, E: ProvideErrorMetadata + Error + 'static, F: Future<Output = Result<T, SdkError<E>>>> SdkRequest<T> for F {
    type Error = E;
}

pub fn translate<E: ProvideErrorMetadata + Error + 'static>(
    action: Action,
    error: &SdkError<E>,
    metrics: &SiteMetrics,
) -> AwsError {
    let no_reply = anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref::<NoReply>());
    let status = match no_reply {
        Some(&NoReply::Incomplete(status)) => Some(status),
        _ => error.raw_response().map(|response| response.status().as_u16()),
    };
    if let Some(status @ 400..) = status {
        metrics.record_error_status(action, status);
    }
    let code = match (error.code(), no_reply) {
        (Some(code), _) => code,
        (None, Some(NoReply::Unreachable(_))) => AwsError::UNREACHABLE,
        (None, Some(NoReply::TimedOut)) => AwsError::TIMEOUT,
        (None, Some(NoReply::TooLarge)) => AwsError::TOO_LARGE,
        // The request never came as far as being sent. The SDK has no one type for failures to get credentials.
        (None, None) if matches!(error, SdkError::DispatchFailure(_)) => AwsError::NO_CREDENTIALS,
        (None, _) => AwsError::BAD_RESPONSE,
    };
    let message = error.message().map_or_else(|| causes(error), str::to_owned);
    AwsError::new(action, &printable(&format!("{code:.100}")), printable(&message))
}

/// The error and all that led to it, in one line.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
