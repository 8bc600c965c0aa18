//! An HTTP hop before the API server that refuses or delays chosen requests, and keeps a log of all.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, api::Api, control_plane::ControlPlane};

/// What a 429 asks for.
pub const RETRY_AFTER: Duration = Duration::from_secs(3);

pub struct Interposer {
    /// The `--kubeconfig` flag that leads through it. Requests go on as the user `ccm`.
    pub flag: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// With the query.
    pub path: String,
    pub body: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Refuse(u16),
    /// The server acts at once, and its reply is this late.
    Delay(Duration),
    /// The server acts, and the client hears 502.
    LoseReply,
}

type Rule = Box<dyn FnMut(&Request) -> Verdict + Send>;

struct Shared {
    upstream: Mutex<Api>,
    rule: Mutex<Rule>,
    log: Mutex<Vec<Request>>,
    break_watches: Notify,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    pub fn lists_nodes(&self) -> bool {
        self.path.starts_with("/api/v1/nodes?limit=")
    }
}

fn as_ccm(plane: &ControlPlane) -> Api {
    Api::new(&plane.kubeconfig_for(plane.port, "ccm"))
}

impl Interposer {
    pub fn before(plane: &ControlPlane) -> Self {
        let shared = Arc::new(Shared {
            upstream: Mutex::new(as_ccm(plane)),
            rule: Mutex::new(Box::new(|_| Verdict::Pass)),
            log: Mutex::default(),
            break_watches: Notify::new(),
        });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let cluster = json!({ "server": format!("http://{}", listener.local_addr().unwrap()) });
        let flag = format!("--kubeconfig={}", plane.kubeconfig_with(&cluster, &json!({})));
        let router = Router::new().fallback(relay).with_state(shared.clone());
        let server = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { flag, shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn set_rule(&self, rule: impl FnMut(&Request) -> Verdict + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    pub fn switch_to(&self, plane: &ControlPlane) {
        let api = as_ccm(plane);
        *self.shared.upstream.lock() = api;
    }

    /// Drops the connections of the open watches.
    pub fn break_watches(&self) {
        self.shared.break_watches.notify_waiters();
    }

    pub fn requests(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.shared.log.lock().iter().filter(|request| wanted(request)).cloned().collect()
    }
}

async fn relay(State(shared): State<Arc<Shared>>, head: Parts, body: String) -> Response {
    let method = head.method.to_string();
    let path = head.uri.to_string();
    let mut request = Request { at: Instant::now(), method, path, body, verdict: Verdict::Pass };
    request.verdict = shared.rule.lock()(&request);
    shared.log.lock().push(request.clone());
    if let Verdict::Refuse(code) = request.verdict {
        return refusal(code);
    }

    let mut onward = http::Request::builder().method(head.method).uri(head.uri);
    if let Some(kind) = head.headers.get(header::CONTENT_TYPE) {
        onward = onward.header(header::CONTENT_TYPE, kind);
    }
    let upstream = shared.upstream.lock().clone();
    let Ok(response) = upstream.0.send(onward.body(request.body.clone().into_bytes().into()).unwrap()).await else {
        return refusal(502);
    };
    match request.verdict {
        Verdict::Delay(delay) => tokio::time::sleep(delay).await,
        Verdict::LoseReply => return refusal(502),
        Verdict::Pass | Verdict::Refuse(_) => {}
    }
    let status = response.status();
    let chunks = response.into_body().into_data_stream().map_err(io::Error::other);
    if !request.is_watch() {
        return (status, Body::from_stream(chunks)).into_response();
    }
    let chunks = futures::stream::unfold((chunks.boxed(), shared), async |(mut chunks, shared)| {
        let chunk: io::Result<Bytes> = tokio::select! {
            chunk = chunks.next() => chunk?,
            () = shared.break_watches.notified() => Err(io::Error::other("broken on purpose")),
        };
        Some((chunk, (chunks, shared)))
    });
    (status, Body::from_stream(chunks)).into_response()
}

fn refusal(code: u16) -> Response {
    let status = json!({ "kind": "Status", "status": "Failure", "code": code, "message": "refused on purpose" });
    let mut response = (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response();
    if code == 429 {
        response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER.as_secs().into());
    }
    response
}
