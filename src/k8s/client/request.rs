//! Sending one request: its deadline, its metrics, and what its failure means for the whole connection.

use std::time::Duration;

use http::{Method, header::CONTENT_TYPE};
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    error::ApiError,
    session::{Session, Sessions},
};
use crate::{metrics::METRICS, timing};

/// A request's content type and body.
pub type Payload<'a> = Option<(&'a str, &'a Value)>;

/// A connection whose turn has come.
pub struct Ready<'a> {
    pub(super) server: &'a str,
    /// The end of the pause that the server has asked of the whole connection.
    pub(super) paused_until: &'a Mutex<Option<Instant>>,
    pub(super) sessions: &'a Sessions,
    pub(super) session: Session,
}

impl Ready<'_> {
    /// Sends a write. The server gets the deadline too, so that a write which we gave up on does not land much later.
    pub async fn write<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        let path = format!("{path}?timeout={}s", timing::API_DEADLINE.as_secs());
        self.send(method, &path, Some((content_type, body)), timing::API_DEADLINE).await
    }

    pub async fn send<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
        deadline: Duration,
    ) -> Result<T, ApiError> {
        parse(&self.exchange(method, path, payload, deadline).await?)
    }

    pub(super) async fn exchange(
        self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
        deadline: Duration,
    ) -> Result<Vec<u8>, ApiError> {
        let started = Instant::now();
        let read = async {
            let body = self.open(method.clone(), path, payload).await?;
            body.collect_bytes().await.map(Vec::from).map_err(ApiError::broken)
        };
        let reply = self.within(deadline, read).await;

        let success = if method == Method::POST { 201 } else { 200 };
        let status = reply.as_ref().map_or_else(ApiError::status, |_| Some(success));
        let code = status.map_or("<error>".into(), |status| status.to_string());
        let host = ("host", self.server.to_owned());
        METRICS.kube_requests.get_or_create(&vec![("code", code), host.clone(), ("method", method.to_string())]).inc();
        METRICS
            .kube_duration
            .get_or_create(&vec![host, ("verb", method.to_string())])
            .observe(started.elapsed().as_secs_f64());
        reply
    }

    /// Sends a request, and returns the body of a good reply unread. To be called [`within`](Self::within) a deadline.
    pub async fn open(&self, method: Method, path: &str, payload: Payload<'_>) -> Result<Body, ApiError> {
        let request = http::Request::builder().method(method).uri(path);
        let request = match payload {
            Some((kind, body)) => request.header(CONTENT_TYPE, kind).body(body.to_string().into_bytes().into()),
            None => request.body(Body::empty()),
        };
        let response = self.session.client.send(request.map_err(ApiError::broken)?).await;
        let (head, body) = response.map_err(ApiError::broken)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(ApiError::from_response(&head, &body.collect_bytes().await.unwrap_or_default()))
    }

    /// Runs a request or a watch with a deadline. All run in here, so that the whole connection learns from the failure
    /// of any.
    pub async fn within<T>(
        &self,
        deadline: Duration,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let error = match tokio::time::timeout(deadline, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error,
            Err(_) => ApiError::Silent(deadline),
        };
        if let Some(pause) = error.retry_after() {
            let mut paused_until = self.paused_until.lock();
            *paused_until = (*paused_until).max(Some(Instant::now() + pause));
        }
        self.sessions.learn_from(&error, &self.session).await;
        Err(error)
    }
}

pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(reply).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))
}
