//! The API server in memory on a port of loopback, for a fleet whose pace a real one would set. It allows everything.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header::CONTENT_TYPE},
    serve::ListenerExt,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{MemoryApi, Request};
use crate::sandbox::RUNTIME;

/// How often a watch looks for changes.
const WATCH_PERIOD: Duration = Duration::from_millis(20);

pub struct Server {
    pub url: String,
    pub api: Arc<Mutex<MemoryApi>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start() -> Self {
        let api = Arc::<Mutex<MemoryApi>>::default();
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().fallback(respond).with_state(api.clone());
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let task = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, api, _task: AbortOnDropHandle::new(task) }
    }
}

async fn respond(
    State(api): State<Arc<Mutex<MemoryApi>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Body) {
    let content_type = headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap());
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let request = Request::new(method.as_str(), &uri.to_string(), content_type, body);
    if request.verb == "watch" {
        return (StatusCode::OK, watch(api, request));
    }
    if request.resource.ends_with("reviews") {
        return (StatusCode::CREATED, json!({ "status": { "allowed": true } }).to_string().into());
    }
    let reply = api.lock().serve(&request);
    match reply {
        Ok(object) => (StatusCode::OK, serde_json::to_vec(&*object).unwrap().into()),
        Err(refusal) => (StatusCode::from_u16(refusal.0).unwrap(), refusal.status().to_string().into()),
    }
}

fn watch(api: Arc<Mutex<MemoryApi>>, request: Request) -> Body {
    let end = Instant::now() + Duration::from_secs(request.number("timeoutSeconds").unwrap());
    let first = api.lock().start_of(&request);
    // The state is the version that has been delivered, and `None` after the last lines.
    let next_lines = move |version: Option<u64>| {
        let (api, request) = (api.clone(), request.clone());
        async move {
            let version = version?;
            tokio::time::sleep(WATCH_PERIOD).await;
            let api = api.lock();
            let mut events: Vec<Value> = match api.changes_after(&request.resource, version) {
                Ok(changes) => changes.iter().filter_map(|change| change.event(&request)).collect(),
                Err(refusal) => vec![json!({ "type": "ERROR", "object": refusal.status() })],
            };
            let is_over = Instant::now() >= end;
            events.extend(is_over.then(|| api.bookmark()));
            let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
            Some((Ok::<_, Infallible>(lines), (!is_over).then(|| api.version())))
        }
    };
    Body::from_stream(futures::stream::unfold(Some(first), next_lines))
}
