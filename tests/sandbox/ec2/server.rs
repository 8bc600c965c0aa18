//! The simulator's HTTP side: faults, throttling, latency and the call log.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
    routing::{any, post},
    serve::ListenerExt,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CUT, Call, Cloud, DENIED, FLOOD, HANG, LOST, PARTNER, REGION, THROTTLED,
    actions::Answer,
    elb, is_write, wire,
    wire::{Query, Refusal, refuse},
};
use crate::sandbox::RUNTIME;

type Shared = Arc<Mutex<Cloud>>;
pub type Sites = Arc<Mutex<Vec<Shared>>>;

pub fn start(sites: Sites) -> (String, AbortOnDropHandle<()>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = Router::new().route("/", post(query)).route("/latest/{*path}", any(metadata)).with_state(sites);
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    (url, AbortOnDropHandle::new(RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() })))
}

async fn query(State(sites): State<Sites>, headers: HeaderMap, body: String) -> (StatusCode, Body) {
    let query = Query(url::form_urlencoded::parse(body.as_bytes()).into_owned().collect());
    let action = query.get("Action").unwrap_or_default();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let scope: Vec<_> = header("authorization")
        .and_then(|text| text.split("Credential=").nth(1))
        .unwrap_or("////")
        .split('/')
        .collect();

    let cloud = site_for(&sites, scope[0], scope[2]);
    // The answer is made on arrival and delayed afterwards, so it can be out of date by the time it is read.
    let (outcome, latency) = {
        let mut cloud = cloud.lock();
        let outcome = match cloud.admit(action, &query) {
            Ok(()) => cloud.perform(action, &query),
            Err((LOST, message)) => cloud.perform(action, &query).and(refuse("InternalError", message)),
            Err(refusal) => Err(refusal),
        };
        cloud.calls.push(Call {
            action: action.into(),
            ids: query.ids(),
            destination: query.get("DestinationCidrBlock").or(query.get("DestinationIpv6CidrBlock")).map(Into::into),
            outcome: outcome.as_ref().map_or_else(|(code, _)| *code, |_| "ok"),
            signed: [0, 2, 3].map(|part| scope[part].into()),
            source_account: header("x-amz-source-account").map(Into::into),
        });
        (outcome, if action == "AssumeRole" { cloud.sts_latency } else { cloud.latency })
    };
    tokio::time::sleep(latency).await;
    let xml = |body: &Value| wire::xml(body, if query.is_for_elb() { "member" } else { "item" });
    match outcome {
        Ok(body) => (StatusCode::OK, xml(&json!({ format!("{action}Response"): body })).into()),
        Err((HANG, _)) => std::future::pending().await,
        Err((CUT, _)) => (StatusCode::OK, format!("<{action}Response><requestId>1</requestId>").into()),
        Err((FLOOD, _)) => {
            let blanks = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20]));
            (StatusCode::OK, Body::from_stream(futures::stream::repeat(blanks)))
        }
        Err((code, message)) => {
            let status = match code {
                THROTTLED | "Unavailable" => StatusCode::SERVICE_UNAVAILABLE,
                "InternalError" => StatusCode::INTERNAL_SERVER_ERROR,
                DENIED | elb::DENIED => StatusCode::FORBIDDEN,
                "AuthFailure" => StatusCode::UNAUTHORIZED,
                "DryRunOperation" => StatusCode::PRECONDITION_FAILED,
                _ => StatusCode::BAD_REQUEST,
            };
            let error = json!({ "Error": { "Code": code, "Message": message } });
            let body = if query.is_for_elb() {
                json!({ "ErrorResponse": error })
            } else {
                json!({ "Response": { "Errors": error, "RequestID": fastrand::u64(..) } })
            };
            (status, xml(&body).into())
        }
    }
}

/// A role's access key has its account in it. The home site takes whatever is for no other.
fn site_for(sites: &Sites, key: &str, region: &str) -> Shared {
    let sites = sites.lock();
    let is_for = |site: &&Shared| {
        let site = site.lock();
        site.region == region && site.account.map_or(!key.contains(PARTNER), |account| key.contains(account))
    };
    sites[1..].iter().find(is_for).unwrap_or(&sites[0]).clone()
}

impl Cloud {
    fn perform(&mut self, action: &str, query: &Query) -> Answer {
        if !is_write(action) {
            return self.answer(action, query);
        }
        self.elb.before_write();
        let answer = self.answer(action, query)?;
        self.check_watched_ports(query);
        self.writes_until_freeze = self.writes_until_freeze.map(|left| left - 1);
        Ok(answer)
    }

    fn admit(&mut self, action: &str, query: &Query) -> Result<(), Refusal> {
        if self.writes_until_freeze == Some(0) {
            return refuse(HANG, "frozen");
        }
        let dry_run = query.get("DryRun") == Some("true");
        let spends = !dry_run || self.quirks.dry_run_spends_token;
        if spends && self.buckets.get_mut(action).is_some_and(|bucket| !bucket.take()) {
            return refuse(if query.is_for_elb() { elb::THROTTLED } else { THROTTLED }, "Request limit exceeded.");
        }
        if let Some((fault, left @ 1..)) = self.faults.get_mut(action) {
            *left -= 1;
            return refuse(fault, format!("an injected fault, reference {}", fastrand::u64(..)));
        }
        let attached = query.get("NetworkInterfaceId").and_then(|interface| self.attachment(interface));
        for id in query.ids().into_iter().chain(attached.map(|(instance, _)| instance.id.clone())) {
            if let Some(fault) = self.instance_faults.get(&(action.into(), id.clone())) {
                return refuse(fault, format!("an injected fault for {id}"));
            }
        }
        if dry_run { refuse("DryRunOperation", "the request would have succeeded") } else { Ok(()) }
    }
}

async fn metadata(State(sites): State<Sites>, uri: Uri) -> impl IntoResponse {
    let own = {
        let cloud = sites.lock()[0].clone();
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
