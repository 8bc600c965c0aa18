//! How a request to the API server fails.

use std::time::Duration;

use http::{header::RETRY_AFTER, response::Parts};
use kube::core::Status;

use crate::timing;

/// Why a request to the API server has failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {status}: {message}")]
    Refused { status: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server did not answer in {0:?}")]
    Silent(Duration),
    #[error("cannot talk to the API server: {0}")]
    Broken(String),
    #[error("cannot use the credentials for the API server: {0}")]
    Credentials(String),
}

impl ApiError {
    /// Reads a response with an error status, which may be a proxy's page and not the API server's JSON.
    pub fn from_response(head: &Parts, body: &[u8]) -> Self {
        let message = match serde_json::from_slice::<Status>(body) {
            Ok(status) => status.message,
            Err(_) => format!("{:.200}", String::from_utf8_lossy(body)),
        };
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Self::refused(head.status.as_u16(), &message, seconds)
    }

    /// Reads the error that ends a watch.
    pub fn from_status(status: &Status) -> Self {
        let seconds = status.details.as_ref().map(|details| details.retry_after_seconds.into());
        Self::refused(status.code, &status.message, seconds.filter(|&seconds| seconds > 0))
    }

    fn refused(status: u16, message: &str, retry_after_seconds: Option<u64>) -> Self {
        let retry_after = match (status, retry_after_seconds) {
            (429 | 500.., Some(seconds)) => {
                Some(Duration::from_secs(seconds).clamp(timing::MIN_API_PAUSE, timing::MAX_API_PAUSE))
            }
            (429, None) => Some(timing::MIN_API_PAUSE),
            _ => None,
        };
        Self::Refused { status, message: message.trim().into(), retry_after }
    }

    pub fn broken(error: impl Into<anyhow::Error>) -> Self {
        Self::Broken(error.into().root_cause().to_string())
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    /// How long the server wants to hear nothing from us.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { None }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Credentials(_) | Self::Refused { status: 401, .. } => "Check the controller's kubeconfig or token.",
            Self::Refused { status: 403, .. } => "Check the controller's RBAC and admission policies.",
            Self::Refused { status: 429, .. } => {
                "The API server is shedding load. Check its priority and fairness settings for the controller."
            }
            Self::Refused { .. } => "Check the cluster's admission policies and webhooks, and the API server's log.",
            Self::Silent(_) | Self::Broken(_) => "Check the API server, and the network on the way to it.",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_overload_asks_for_a_pause_and_never_an_endless_one() {
        for (status, header, seconds) in [
            (429, "5", Some(5)),
            (429, "soon", Some(1)),
            (429, "0", Some(1)),
            (503, "86400", Some(60)),
            (503, "", None),
            (403, "5", None),
        ] {
            let response = http::Response::builder().status(status).header(RETRY_AFTER, header).body(()).unwrap();
            let error = ApiError::from_response(&response.into_parts().0, b"<html>");
            assert_eq!(error.retry_after(), seconds.map(Duration::from_secs), "{status} with {header:?}");
        }
    }
}
