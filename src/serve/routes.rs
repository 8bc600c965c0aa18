//! The paths that are served, behind authentication and authorization.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    auth::{AccessControl, User},
    client_certificate::Untrusted,
};
use crate::{k8s::NodeCache, metrics::METRICS, model::allowlist::Allowlist, runtime::authority::Authority};

pub struct Status {
    pub nodes: Arc<NodeCache>,
    pub authority: Arc<Authority>,
    pub allowlist: Allowlist,
}

pub fn router(status: Arc<Status>, access: Arc<AccessControl>) -> Router {
    Router::new()
        .route("/healthz", get(live))
        .route("/livez", get(live))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(status)
        .layer(middleware::from_fn_with_state(access, guard))
}

async fn guard(
    State(access): State<Arc<AccessControl>>,
    Extension(certified): Extension<Option<Result<User, Untrusted>>>,
    request: Request,
    next: Next,
) -> Response {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim().to_owned());
    let path = request.uri().path().to_owned();
    if let (Some(Err(untrusted)), None) = (&certified, &token) {
        return (StatusCode::UNAUTHORIZED, format!("Unauthorized: {untrusted}")).into_response();
    }
    match access.admit(certified.and_then(Result::ok), token, &path).await {
        Ok(()) => next.run(request).await,
        Err(status) => (status, status.canonical_reason().unwrap_or_default()).into_response(),
    }
}

async fn live(State(status): State<Arc<Status>>, uri: Uri) -> Response {
    checks(&uri, &[("leaderElection", !status.authority.has_lapsed())])
}

/// A standby is ready too: it is doing its job.
async fn ready(State(status): State<Arc<Status>>, uri: Uri) -> Response {
    checks(
        &uri,
        &[("leaderElection", !status.authority.has_lapsed()), ("nodeCache", status.nodes.freshness.is_following())],
    )
}

/// Kubernetes' health format, with its `verbose` and `exclude` parameters.
fn checks(uri: &Uri, checks: &[(&str, bool)]) -> Response {
    let query = || url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let counted = || checks.iter().filter(|(name, _)| !query().any(|(key, value)| key == "exclude" && value == *name));
    let healthy = counted().all(|&(_, passes)| passes);
    if healthy && !query().any(|(key, _)| key == "verbose") {
        return "ok".into_response();
    }
    let lines =
        counted().map(|&(name, passes)| if passes { format!("[+]{name} ok\n") } else { format!("[-]{name} failed\n") });
    (if healthy { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }, lines.collect::<String>())
        .into_response()
}

async fn metrics(State(status): State<Arc<Status>>) -> Response {
    const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match METRICS.render(&status.nodes.all(), &status.allowlist) {
        Ok(page) => ([(header::CONTENT_TYPE, OPENMETRICS)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
