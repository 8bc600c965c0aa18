//! The simulator on a port of loopback, with the metadata service beside it.

use std::convert::Infallible;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
    routing::{any, post},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Call, REGION, Sites,
    exchange::{Reply, Request},
};
use crate::sandbox::RUNTIME;

pub(super) fn start(sites: Sites) -> (String, AbortOnDropHandle<()>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = Router::new().route("/", post(query)).route("/latest/{*path}", any(metadata)).with_state(sites);
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    (url, AbortOnDropHandle::new(RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() })))
}

async fn query(State(sites): State<Sites>, headers: HeaderMap, body: String) -> (StatusCode, Body) {
    let request = Request::parse(|name| headers.get(name)?.to_str().ok(), body.as_bytes());
    // The answer is made on arrival and delayed afterwards, so it can be out of date by the time it is read.
    let (answer, latency) = tokio::task::block_in_place(|| {
        let cloud = sites.addressed_by(&request);
        let mut cloud = cloud.lock();
        (cloud.serve(&request), if request.action() == "AssumeRole" { cloud.sts_latency } else { cloud.latency })
    });
    tokio::time::sleep(latency).await;
    match request.reply(answer) {
        Reply::Body(status, body) => (status, body.into()),
        Reply::Silence => std::future::pending().await,
        Reply::Flood => {
            let blanks = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20]));
            (StatusCode::OK, Body::from_stream(futures::stream::repeat(blanks)))
        }
    }
}

async fn metadata(State(sites): State<Sites>, uri: Uri) -> impl IntoResponse {
    let own = {
        let cloud = sites.0.lock()[0].clone();
        let mut cloud = cloud.lock();
        cloud.calls.push(Call { action: "metadata".into(), outcome: "ok", ..Call::default() });
        cloud.own_instance.clone()
    };
    let Some(id) = own else { return std::future::pending().await };
    let document: Value = json!({ "region": REGION, "instanceId": id });
    let (status, body) = match uri.path() {
        "/latest/api/token" => (StatusCode::OK, "token".into()),
        "/latest/meta-data/instance-id" => (StatusCode::OK, id),
        "/latest/dynamic/instance-identity/document" => (StatusCode::OK, document.to_string()),
        _ => (StatusCode::NOT_FOUND, String::new()),
    };
    (status, [("x-aws-ec2-metadata-token-ttl-seconds", "21600")], body)
}
