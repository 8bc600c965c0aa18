//! Who is asking, and whether they may: both delegated to the API server.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use anyhow::Context;
use http::StatusCode;
use moka::sync::Cache;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::warn;
use x509_parser::certificate::X509Certificate;

use crate::{
    config::{
        flags::{ServingFlags, given},
        go_values::List,
    },
    k8s::{self, Connection},
};

/// Reviews in flight. Further requests that need one are turned away; probes never need one.
const MAX_REVIEWS: usize = 16;
/// Anybody who can reach the port can cause a review, and must not be able to flood the API server with them.
const REVIEWS_PER_SECOND: f64 = 50.0;
const REVIEW_BURST: u32 = 100;
const MAX_CACHED: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl User {
    fn anonymous() -> Self {
        Self { username: "system:anonymous".into(), groups: vec!["system:unauthenticated".into()], ..Self::default() }
    }

    /// For a certificate that has been verified.
    pub fn from_certificate(certificate: &X509Certificate<'_>) -> Option<Self> {
        let subject = certificate.subject();
        let groups =
            subject.iter_organization().filter_map(|group| group.as_str().ok()).chain(["system:authenticated"]);
        let username = subject.iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { username, groups: groups.map(Into::into).collect(), ..Self::default() })
    }
}

pub struct AccessControl {
    authenticator: Option<Connection>,
    authorizer: Option<Connection>,
    open_paths: Vec<String>,
    reviews: Semaphore,
    tokens: Cache<String, Option<User>>,
    granted: Cache<(User, String), ()>,
    denied: Cache<(User, String), ()>,
}

fn cache<K: Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static>(ttl: Duration) -> Cache<K, V> {
    Cache::builder().time_to_live(ttl).max_capacity(MAX_CACHED).build()
}

/// Never `--kubeconfig`, as in the Go CCM.
fn delegate(kubeconfig: &Option<String>) -> anyhow::Result<Option<Connection>> {
    let config = k8s::for_controller(given(kubeconfig), None);
    let config = if given(kubeconfig).is_some() { Some(config?) } else { config.ok() };
    Ok(config.map(|config| Connection::new(config).limited_to(REVIEWS_PER_SECOND, REVIEW_BURST)))
}

impl AccessControl {
    pub fn new(flags: &ServingFlags) -> anyhow::Result<Self> {
        let authorizer = delegate(&flags.authorization_kubeconfig)?;
        if authorizer.is_none() {
            warn!("no --authorization-kubeconfig and not in a pod: only --authorization-always-allow-paths are served");
        }
        Ok(Self {
            authenticator: delegate(&flags.authentication_kubeconfig)?,
            authorizer,
            open_paths: List::items(&flags.authorization_always_allow_paths).map(Into::into).collect(),
            reviews: Semaphore::new(MAX_REVIEWS),
            tokens: cache(flags.authentication_token_webhook_cache_ttl),
            granted: cache(flags.authorization_webhook_cache_authorized_ttl),
            denied: cache(flags.authorization_webhook_cache_unauthorized_ttl),
        })
    }

    /// The CA of client certificates, as PEM.
    pub async fn client_ca(&self, flags: &ServingFlags) -> anyhow::Result<Option<String>> {
        if let Some(path) = given(&flags.client_ca_file) {
            return std::fs::read_to_string(path).map(Some).with_context(|| format!("--client-ca-file {path}"));
        }
        let Some(connection) = self.authenticator.as_ref().filter(|_| !flags.authentication_skip_lookup) else {
            return Ok(None);
        };
        match connection
            .find::<Value>("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
            .await
        {
            Ok(found) => Ok(found.and_then(|map| map["data"]["client-ca-file"].as_str().map(Into::into))),
            Err(error) if flags.authentication_tolerate_lookup_failure => {
                warn!(%error, "cannot read the cluster's client CA; client certificates are not accepted");
                Ok(None)
            }
            Err(error) => Err(error).context(
                "cannot read the cluster's client CA; bind the Role extension-apiserver-authentication-reader, \
                 or give --authentication-skip-lookup",
            ),
        }
    }

    pub async fn admit(&self, certified: Option<User>, token: Option<String>, path: &str) -> Result<(), StatusCode> {
        let user = match (certified, token, &self.authenticator) {
            (Some(user), ..) => user,
            (None, Some(token), Some(connection)) => self.authenticate(connection, token).await?,
            _ => User::anonymous(),
        };
        let is_open = |open: &String| open.strip_suffix('*').map_or(open == path, |prefix| path.starts_with(prefix));
        if self.open_paths.iter().any(is_open) || user.groups.iter().any(|group| group == "system:masters") {
            return Ok(());
        }
        self.authorize(user, path).await
    }

    async fn authenticate(&self, connection: &Connection, token: String) -> Result<User, StatusCode> {
        if let Some(user) = self.tokens.get(&token) {
            return user.ok_or(StatusCode::UNAUTHORIZED);
        }
        let status =
            self.review(connection, "/apis/authentication.k8s.io/v1/tokenreviews", json!({ "token": token })).await?;
        let user = User::deserialize(&status["user"]).ok().filter(|_| status["authenticated"] == true);
        self.tokens.insert(token, user.clone());
        user.ok_or(StatusCode::UNAUTHORIZED)
    }

    async fn authorize(&self, user: User, path: &str) -> Result<(), StatusCode> {
        let key = (user, path.to_owned());
        if self.granted.contains_key(&key) {
            return Ok(());
        }
        let connection =
            self.authorizer.as_ref().filter(|_| !self.denied.contains_key(&key)).ok_or(StatusCode::FORBIDDEN)?;
        let User { username, uid, groups, extra } = &key.0;
        let attributes = json!({ "path": path, "verb": "get" });
        let spec = json!({
            "user": username, "uid": uid, "groups": groups, "extra": extra, "nonResourceAttributes": attributes,
        });
        let status = self.review(connection, "/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        let allowed = status["allowed"] == true;
        if allowed { &self.granted } else { &self.denied }.insert(key, ());
        if allowed { Ok(()) } else { Err(StatusCode::FORBIDDEN) }
    }

    async fn review(&self, connection: &Connection, path: &str, spec: Value) -> Result<Value, StatusCode> {
        let _slot = self.reviews.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
        let review = connection.post::<Value>(path, &json!({ "spec": spec })).await;
        let review = review
            .inspect_err(|error| warn!(%error, "cannot review a request"))
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        Ok(review["status"].clone())
    }
}
