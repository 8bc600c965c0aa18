//! Requests to the API server: each with a deadline, optionally limited in rate, and none while the server has asked
//! for a pause.

use std::time::Duration;

use http::Method;
use kube::Config;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    error::ApiError,
    request::{Payload, Ready, parse},
    session::{ClientMaker, Sessions, over_the_network},
};
use crate::{model::quota::Quota, runtime::pacer::SharedPacer, timing};

/// How often a request is sent again after the pause that its refusal asked for. kubectl has the same number.
const MAX_RETRIES: usize = 10;
const JSON: &str = "application/json";

/// One client of the API server, with a pace and an identity of its own.
pub struct Connection {
    pub(super) sessions: Sessions,
    server: String,
    limiter: Option<SharedPacer>,
    paused_until: Mutex<Option<Instant>>,
}

impl Connection {
    pub fn new(config: Config) -> Self {
        Self::with_clients_from(over_the_network(), config)
    }

    pub fn with_clients_from(make_client: ClientMaker, config: Config) -> Self {
        Self {
            server: config.cluster_url.authority().map(ToString::to_string).unwrap_or_default(),
            sessions: Sessions::new(config, make_client),
            limiter: None,
            paused_until: Mutex::default(),
        }
    }

    pub fn limited_to(self, quota: Quota) -> Self {
        Self { limiter: Some(SharedPacer::new(quota)), ..self }
    }

    /// The API server's host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Waits until a request may be sent. That is apart from sending, so that a writer can check its Lease in
    /// between.
    pub async fn ready(&self) -> Result<Ready<'_>, ApiError> {
        if let Some(limiter) = &self.limiter {
            limiter.take_token().await;
        }
        let pause = || self.paused_until.lock().filter(|&until| Instant::now() < until);
        while let Some(until) = pause() {
            tokio::time::sleep_until(until).await;
        }
        let Self { sessions, server, paused_until, .. } = self;
        Ok(Ready { server, paused_until, sessions, session: sessions.current().await? })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        parse(&self.request(Method::GET, path, None, timing::API_DEADLINE).await?)
    }

    /// Gets an object, or `None` if it does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, ApiError> {
        parse(&self.request(Method::POST, path, Some((JSON, body)), timing::API_DEADLINE).await?)
    }

    /// Sends the request again after each pause that it is told to make. So it is not for writes that need the Lease.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        payload: Payload<'_>,
        deadline: Duration,
    ) -> Result<Vec<u8>, ApiError> {
        let mut retries = 0;
        loop {
            match self.ready().await?.exchange(method.clone(), path, payload, deadline).await {
                Err(error) if error.retry_after().is_some() && retries < MAX_RETRIES => retries += 1,
                outcome => return outcome,
            }
        }
    }
}
