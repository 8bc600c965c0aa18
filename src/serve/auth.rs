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
    config::settings::{ClientCaSource, ServingSettings},
    k8s::{self, Connection},
    model::quota::Quota,
    text::{self, printable},
};

/// The most reviews in flight. Further requests that need one are turned away; probes never need one.
const MAX_REVIEWS: usize = 16;
/// The pace of the reviews. Anybody who can reach the port can cause one, and must not be able to flood the API server
/// with them.
const REVIEW_QUOTA: Quota = Quota { per_second: 50.0, burst: 100 };
const MAX_CACHED: u64 = 256;

/// A client, as Kubernetes describes users.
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

    /// The user that a verified certificate names.
    pub fn from_certificate(certificate: &X509Certificate<'_>) -> Option<Self> {
        let subject = certificate.subject();
        let groups =
            subject.iter_organization().filter_map(|group| group.as_str().ok()).chain(["system:authenticated"]);
        let username = subject.iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { username, groups: groups.map(Into::into).collect(), ..Self::default() })
    }
}

/// Decides who may read a path, and remembers the API server's verdicts for a short while.
pub struct AccessControl {
    authenticator: Option<Connection>,
    authorizer: Option<Connection>,
    open_paths: Vec<String>,
    reviews: Semaphore,
    /// The user of each token that was lately reviewed, or `None` for a token that is nobody's.
    tokens: Cache<String, Option<User>>,
    /// The users who were lately granted access, each with the path.
    granted: Cache<(User, String), ()>,
    denied: Cache<(User, String), ()>,
}

fn cache<K: Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static>(ttl: Duration) -> Cache<K, V> {
    Cache::builder().time_to_live(ttl).max_capacity(MAX_CACHED).build()
}

/// The connection for reviews: by their own kubeconfig, or else as the pod's ServiceAccount if we are in a pod. As in
/// the Go CCM, `--kubeconfig` is never used.
fn review_connection(kubeconfig: Option<&str>) -> anyhow::Result<Option<Connection>> {
    match k8s::for_controller(kubeconfig, None) {
        Ok(config) => Ok(Some(Connection::new(config).limited_to(REVIEW_QUOTA))),
        Err(error) if kubeconfig.is_some() => Err(error),
        Err(_) => Ok(None),
    }
}

impl AccessControl {
    pub fn new(settings: &ServingSettings) -> anyhow::Result<Self> {
        let authorizer = review_connection(settings.authorization_kubeconfig.as_deref())?;
        if authorizer.is_none() {
            warn!("no --authorization-kubeconfig and not in a pod: only --authorization-always-allow-paths are served");
        }
        Ok(Self {
            authenticator: review_connection(settings.authentication_kubeconfig.as_deref())?,
            authorizer,
            open_paths: settings.open_paths.clone(),
            reviews: Semaphore::new(MAX_REVIEWS),
            tokens: cache(settings.token_ttl),
            granted: cache(settings.grant_ttl),
            denied: cache(settings.denial_ttl),
        })
    }

    /// The CA of client certificates, as PEM.
    pub async fn client_ca(&self, source: &ClientCaSource) -> anyhow::Result<Option<String>> {
        match (source, &self.authenticator) {
            (ClientCaSource::File(path), _) => {
                text::read(path).map(Some).with_context(|| format!("--client-ca-file {}", path.display()))
            }
            (&ClientCaSource::Cluster { is_required }, Some(connection)) => {
                clusters_client_ca(connection, is_required).await
            }
            (ClientCaSource::Cluster { .. }, None) | (ClientCaSource::None, _) => Ok(None),
        }
    }

    fn is_open(&self, path: &str) -> bool {
        self.open_paths.iter().any(|open| match open.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            None => path == open,
        })
    }

    /// Decides whether a request may read the path. `certified` is the user that the client's certificate names.
    pub async fn admit(&self, certified: Option<User>, token: Option<String>, path: &str) -> Result<(), StatusCode> {
        let user = match (certified, token, &self.authenticator) {
            (Some(user), ..) => user,
            (None, Some(token), Some(connection)) => self.authenticate(connection, token).await?,
            _ => User::anonymous(),
        };
        if self.is_open(path) || user.groups.iter().any(|group| group == "system:masters") {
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
        if self.denied.contains_key(&key) {
            return Err(StatusCode::FORBIDDEN);
        }
        let connection = self.authorizer.as_ref().ok_or(StatusCode::FORBIDDEN)?;
        let User { username, uid, groups, extra } = &key.0;
        let attributes = json!({ "path": path, "verb": "get" });
        let spec = json!({
            "user": username, "uid": uid, "groups": groups, "extra": extra, "nonResourceAttributes": attributes,
        });
        let status = self.review(connection, "/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        if status["allowed"] == true {
            self.granted.insert(key, ());
            Ok(())
        } else {
            self.denied.insert(key, ());
            Err(StatusCode::FORBIDDEN)
        }
    }

    async fn review(&self, connection: &Connection, path: &str, spec: Value) -> Result<Value, StatusCode> {
        let _slot = self.reviews.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
        match connection.post::<Value>(path, &json!({ "spec": spec })).await {
            Ok(review) => Ok(review["status"].clone()),
            Err(error) => {
                warn!(cause = printable(&error.to_string()), "cannot review a request");
                Err(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }
}

async fn clusters_client_ca(connection: &Connection, is_required: bool) -> anyhow::Result<Option<String>> {
    const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    match connection.find::<Value>(CONFIG_MAP).await {
        Ok(found) => Ok(found.and_then(|map| map["data"]["client-ca-file"].as_str().map(Into::into))),
        Err(error) if is_required => Err(error).context(
            "cannot read the cluster's client CA; bind the Role extension-apiserver-authentication-reader, \
             or give --authentication-skip-lookup",
        ),
        Err(error) => {
            let cause = printable(&error.to_string());
            warn!(cause, "cannot read the cluster's client CA; client certificates are not accepted");
            Ok(None)
        }
    }
}
