//! Requests to the API server: each with a deadline, none retried, and optionally limited in rate.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, header::CONTENT_TYPE};
use kube::{Client, Config, config::AuthInfo};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::metrics::METRICS;

const DEADLINE: Duration = Duration::from_secs(10);
const TOKEN_LIFETIME: Duration = Duration::from_hours(1);
/// As good as no limit, and safe from overflow in the limiter.
const MAX_BURST: u32 = 1_000_000;
const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {}: {}", .0.code, .0.message.trim())]
    Refused(Box<kube::core::Status>),
    #[error("the API server did not answer in {0:?}")]
    Silent(Duration),
    #[error("cannot talk to the API server: {0}")]
    Broken(String),
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Broken(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

pub struct Connection {
    config: Config,
    /// A ServiceAccount in `kube-system` to act as, and the connection that obtains its tokens.
    account: Option<(&'static str, Arc<Connection>)>,
    limiter: Option<DefaultDirectRateLimiter>,
    session: tokio::sync::Mutex<Option<Session>>,
}

struct Session {
    client: Client,
    renew_at: Option<Instant>,
}

impl Connection {
    pub fn new(mut config: Config) -> Self {
        // kube's retries would outlast our deadlines and our Lease.
        config.default_retry = false;
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("aws-ccm/", env!("CARGO_PKG_VERSION"))),
        ));
        Self { config, account: None, limiter: None, session: tokio::sync::Mutex::default() }
    }

    pub fn limited_to(self, per_second: f64, burst: u32) -> Self {
        let quota = Duration::try_from_secs_f64(1.0 / per_second).ok().and_then(Quota::with_period);
        let quota =
            quota.map(|quota| quota.allow_burst(NonZeroU32::new(burst.min(MAX_BURST)).unwrap_or(NonZeroU32::MIN)));
        Self { limiter: quota.map(RateLimiter::direct), ..self }
    }

    pub fn acting_as(self, account: &'static str, issuer: Arc<Self>) -> Self {
        Self { account: Some((account, issuer)), ..self }
    }

    pub fn server(&self) -> String {
        self.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default()
    }

    /// Waits until a request may be sent. Apart from sending, so that a writer can check its Lease in between.
    pub async fn ready(&self) -> Result<Ready<'_>, ApiError> {
        if let Some(limiter) = &self.limiter {
            limiter.until_ready().await;
        }
        let mut session = self.session.lock().await;
        let client = match &*session {
            Some(session) if session.renew_at.is_none_or(|at| Instant::now() < at) => session.client.clone(),
            _ => session.insert(self.connect().await?).client.clone(),
        };
        Ok(Ready { connection: self, client })
    }

    async fn connect(&self) -> Result<Session, ApiError> {
        let mut config = self.config.clone();
        let mut renew_at = None;
        if let Some((account, issuer)) = &self.account {
            let token = issuer.token_for(account);
            config.auth_info = AuthInfo { token: Some(token.await?.into()), ..AuthInfo::default() };
            renew_at = Some(Instant::now() + TOKEN_LIFETIME.mul_f64(0.8));
        }
        Ok(Session { client: Client::try_from(config)?, renew_at })
    }

    /// Asks for the token first, because the Go Helm chart's role may not `get` ServiceAccounts.
    fn token_for<'a>(&'a self, account: &'a str) -> BoxFuture<'a, Result<String, ApiError>> {
        const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
        Box::pin(async move {
            let path = format!("{ACCOUNTS}/{account}/token");
            let request = json!({ "spec": { "expirationSeconds": TOKEN_LIFETIME.as_secs() } });
            let granted: Value = match self.post(&path, &request).await {
                Err(error) if error.status() == Some(404) => {
                    match self.post::<Value>(ACCOUNTS, &json!({ "metadata": { "name": account } })).await {
                        Err(error) if error.status() != Some(409) => return Err(error),
                        _ => self.post(&path, &request).await?,
                    }
                }
                outcome => outcome?,
            };
            Ok(granted["status"]["token"].as_str().unwrap_or_default().to_owned())
        })
    }

    /// Drops the pooled connections: when one has gone silent, the others usually have too.
    pub(super) async fn reconnect(&self) {
        *self.session.lock().await = None;
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.ready().await?.send(Method::GET, path, None, DEADLINE).await
    }

    /// Like `get`, with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        self.get(path).await.map(Some).or_else(|error| if error.status() == Some(404) { Ok(None) } else { Err(error) })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, ApiError> {
        self.ready().await?.write(Method::POST, path, JSON, body).await
    }
}

pub struct Ready<'a> {
    connection: &'a Connection,
    pub(super) client: Client,
}

pub(super) fn request(
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<http::Request<Vec<u8>>, ApiError> {
    let request = http::Request::builder().method(method).uri(path);
    let request = match body {
        Some((content_type, body)) => request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes()),
        None => request.body(Vec::new()),
    };
    request.map_err(|error| ApiError::Broken(error.to_string()))
}

impl Ready<'_> {
    /// The server gets the deadline too, so that a write which we gave up on does not land much later.
    pub async fn write<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        let path = format!("{path}?timeout={}s", DEADLINE.as_secs());
        self.send(method, &path, Some((content_type, body)), DEADLINE).await
    }

    pub(super) async fn send<T: DeserializeOwned>(
        self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
        deadline: Duration,
    ) -> Result<T, ApiError> {
        parse(&self.exchange(method, path, body, deadline).await?)
    }

    pub(super) async fn exchange(
        self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
        deadline: Duration,
    ) -> Result<String, ApiError> {
        let started = Instant::now();
        let reply =
            tokio::time::timeout(deadline, self.client.request_text(request(method.clone(), path, body)?)).await;
        let reply = reply.map_err(|_| ApiError::Silent(deadline)).and_then(|reply| Ok(reply?));

        let success = if method == Method::POST { 201 } else { 200 };
        let status = reply.as_ref().map_or_else(ApiError::status, |_| Some(success));
        let code = status.map_or("<error>".into(), |status| status.to_string());
        let host = ("host", self.connection.server());
        METRICS.kube_requests.get_or_create(&vec![("code", code), host.clone(), ("method", method.to_string())]).inc();
        METRICS
            .kube_duration
            .get_or_create(&vec![host, ("verb", method.to_string())])
            .observe(started.elapsed().as_secs_f64());
        if matches!(reply, Err(ApiError::Silent(_))) || status == Some(401) {
            self.connection.reconnect().await;
        }
        reply
    }
}

pub(super) fn parse<T: DeserializeOwned>(reply: &str) -> Result<T, ApiError> {
    serde_json::from_str(reply).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))
}
