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

/// What the probes and the metrics report on.
pub struct ServerState {
    pub nodes: Arc<NodeCache>,
    pub authority: Arc<Authority>,
    pub allowlist: Allowlist,
}

pub fn router(status: Arc<ServerState>, access: Arc<AccessControl>) -> Router {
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
    let token = bearer_token(&request);
    let path = request.uri().path().to_owned();
    if let (Some(Err(untrusted)), None) = (&certified, &token) {
        return (StatusCode::UNAUTHORIZED, format!("Unauthorized: {untrusted}")).into_response();
    }
    match access.admit(certified.and_then(Result::ok), token, &path).await {
        Ok(()) => next.run(request).await,
        Err(status) => (status, status.canonical_reason().unwrap_or_default()).into_response(),
    }
}

fn bearer_token(request: &Request) -> Option<String> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
}

async fn live(State(status): State<Arc<ServerState>>, uri: Uri) -> Response {
    checks(&uri, &[("leaderElection", !status.authority.has_lapsed())])
}

/// Answers `/readyz`. A standby is ready too: it is doing its job.
async fn ready(State(status): State<Arc<ServerState>>, uri: Uri) -> Response {
    checks(
        &uri,
        &[("leaderElection", !status.authority.has_lapsed()), ("nodeCache", status.nodes.freshness.is_following())],
    )
}

/// Answers in Kubernetes' health format, with its `verbose` and `exclude` parameters.
fn checks(uri: &Uri, checks: &[(&str, bool)]) -> Response {
    let query: Vec<_> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let mut is_healthy = true;
    let mut report = String::new();
    for &(name, passes) in checks {
        if query.iter().any(|(key, value)| key == "exclude" && value == name) {
            continue;
        }
        is_healthy &= passes;
        report += &if passes { format!("[+]{name} ok\n") } else { format!("[-]{name} failed\n") };
    }
    if !is_healthy {
        (StatusCode::INTERNAL_SERVER_ERROR, report).into_response()
    } else if query.iter().any(|(key, _)| key == "verbose") {
        report.into_response()
    } else {
        "ok".into_response()
    }
}

async fn metrics(State(status): State<Arc<ServerState>>) -> Response {
    const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match METRICS.render(&status.nodes.all(), &status.allowlist) {
        Ok(page) => ([(header::CONTENT_TYPE, OPENMETRICS)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
