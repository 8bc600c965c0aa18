//! Requests to the API server: each with a deadline, optionally limited in rate, and none while the server has asked
//! for a pause.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use http::{Method, header::CONTENT_TYPE};
use kube::{Client, Config, client::Body, config::AuthInfo};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::credentials::{Credentials, Login};
use crate::{k8s::ApiError, metrics::METRICS, model::quota::Quota, timing};

/// As good as no limit, and safe from overflow in the limiter.
const MAX_BURST: u32 = 1_000_000;
/// How often a request is sent again after the pause that its refusal asked for. kubectl has the same number.
const MAX_RETRIES: usize = 10;
const JSON: &str = "application/json";

/// A request's content type and body.
type Payload<'a> = Option<(&'a str, &'a Value)>;

pub struct Connection {
    config: Config,
    credentials: Arc<Credentials>,
    /// A ServiceAccount in `kube-system` to act as, and the connection that obtains its tokens.
    account: Option<(&'static str, Arc<Connection>)>,
    limiter: Option<DefaultDirectRateLimiter>,
    paused_until: Mutex<Option<Instant>>,
    session: tokio::sync::Mutex<Option<Session>>,
}

#[derive(Clone)]
struct Session {
    client: Client,
    identity: Identity,
}

/// Whom a session's client speaks as.
#[derive(Clone)]
enum Identity {
    Own(Arc<Login>),
    ServiceAccount { renew_at: Instant },
}

impl Connection {
    pub fn new(mut config: Config) -> Self {
        // kube's retries would outlast our deadlines and our Lease.
        config.default_retry = false;
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("aws-ccm/", env!("CARGO_PKG_VERSION"))),
        ));
        Self {
            credentials: Credentials::shared(&config),
            config,
            account: None,
            limiter: None,
            paused_until: Mutex::default(),
            session: tokio::sync::Mutex::default(),
        }
    }

    pub fn limited_to(self, quota: Quota) -> Self {
        let interval = Duration::from_secs_f64(1.0 / quota.per_second);
        let burst = NonZeroU32::new(quota.burst.min(MAX_BURST)).unwrap_or(NonZeroU32::MIN);
        let limiter = governor::Quota::with_period(interval).map(|limit| RateLimiter::direct(limit.allow_burst(burst)));
        Self { limiter, ..self }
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
        while let Some(until) = self.pause() {
            tokio::time::sleep_until(until.into()).await;
        }
        Ok(Ready { connection: self, session: self.session().await? })
    }

    fn pause(&self) -> Option<Instant> {
        self.paused_until.lock().filter(|&until| Instant::now() < until)
    }

    /// The open session, or a new one if its credentials have been replaced or are due.
    async fn session(&self) -> Result<Session, ApiError> {
        let mut open = self.session.lock().await;
        let (user, identity) = match (&self.account, &*open) {
            (Some(_), Some(session @ Session { identity: Identity::ServiceAccount { renew_at }, .. }))
                if Instant::now() < *renew_at =>
            {
                return Ok(session.clone());
            }
            (Some((account, issuer)), _) => {
                let user = AuthInfo { token: Some(issuer.token_for(account).await?.into()), ..AuthInfo::default() };
                (
                    user,
                    Identity::ServiceAccount {
                        renew_at: Instant::now() + timing::SERVICE_ACCOUNT_TOKEN_LIFETIME.mul_f64(0.8),
                    },
                )
            }
            (None, _) => {
                let login = self.credentials.current().await;
                let login = login.map_err(|error| ApiError::Credentials(format!("{error:#}")))?;
                if let Some(Session { client, identity: Identity::Own(used) }) = &*open
                    && *used == login
                {
                    return Ok(Session { client: client.clone(), identity: Identity::Own(login) });
                }
                (self.credentials.user_with(&login), Identity::Own(login))
            }
        };
        let mut config = self.config.clone();
        config.auth_info = user;
        Ok(open.insert(Session { client: client(config)?, identity }).clone())
    }

    /// Asks for the token first, because the Go Helm chart's role may not `get` ServiceAccounts.
    fn token_for<'a>(&'a self, account: &'a str) -> BoxFuture<'a, Result<String, ApiError>> {
        const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
        Box::pin(async move {
            let path = format!("{ACCOUNTS}/{account}/token");
            let request = json!({ "spec": { "expirationSeconds": timing::SERVICE_ACCOUNT_TOKEN_LIFETIME.as_secs() } });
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

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        parse(&self.request(Method::GET, path, None, timing::API_DEADLINE).await?)
    }

    /// Like `get`, with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        self.get(path).await.map(Some).or_else(|error| if error.status() == Some(404) { Ok(None) } else { Err(error) })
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

fn client(config: Config) -> Result<Client, ApiError> {
    Client::try_from(config).map_err(|error| {
        let cause = anyhow::Error::new(error).root_cause().to_string();
        // rustls has no public name for this error.
        if cause.contains("UnsupportedCertVersion") {
            let cause = "the client certificate is X.509 v1, and only v3 is supported; \
                         have it issued again with an extension, such as extendedKeyUsage=clientAuth";
            return ApiError::Credentials(cause.into());
        }
        ApiError::Credentials(cause)
    })
}

/// A connection whose turn has come.
pub struct Ready<'a> {
    connection: &'a Connection,
    session: Session,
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

    async fn exchange(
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
        let host = ("host", self.connection.server());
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

    /// Every request and every watch runs in here, so that the whole connection learns from the failure of any.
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
            let mut paused_until = self.connection.paused_until.lock();
            *paused_until = (*paused_until).max(Some(Instant::now() + pause));
        }
        let is_unauthenticated = error.status() == Some(401);
        if is_unauthenticated && let Identity::Own(login) = &self.session.identity {
            self.connection.credentials.reject(login).await;
        }
        // A new client reads the certificate's files again. And when one pooled connection has gone silent, the
        // others usually have too.
        if is_unauthenticated || matches!(error, ApiError::Silent(_)) {
            *self.connection.session.lock().await = None;
        }
        Err(error)
    }
}

pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(reply).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))
}
