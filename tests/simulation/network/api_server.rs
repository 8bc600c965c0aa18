//! kube's client talks to the API server in memory through this: RBAC, delays, faults and watches.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::body::Body;
use futures::{FutureExt, future::BoxFuture, stream};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    invariants,
    replicas::Process,
    run::Sim,
    sandbox::memory_api::{Change, Refusal, Reply, Request},
    trace::IS_VERBOSE,
    world::{
        World,
        faults::{Call, Fault},
    },
};

const OWN_ACCESS_REVIEWS: &str = "selfsubjectaccessreviews";

type Response = Result<http::Response<Body>, &'static str>;

/// Makes the clients of one process.
pub fn clients(
    sim: &Sim,
    process: &Arc<Process>,
) -> Arc<dyn Fn(kube::Config) -> kube::Result<kube::Client> + Send + Sync> {
    let (sim, process) = (sim.clone(), process.clone());
    Arc::new(move |config| {
        let (sim, process) = (sim.clone(), process.clone());
        let service = tower::service_fn(move |request| send(&sim, &process, request));
        Ok(kube::Client::new(service, config.default_namespace))
    })
}

fn send(sim: &Sim, process: &Arc<Process>, request: http::Request<kube::client::Body>) -> BoxFuture<'static, Response> {
    if process.killed.is_cancelled() {
        return std::future::pending().boxed();
    }
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().now_or_never().unwrap().unwrap();
    let path = head.uri.path_and_query().unwrap().as_str();
    let content_type = head.headers.get(CONTENT_TYPE).map_or("", |value| value.to_str().unwrap());
    let request =
        Request::new(head.method.as_str(), path, content_type, serde_json::from_slice(&body).unwrap_or_default());
    let mut action = format!("{} {}", request.verb, request.rbac_resource());
    if request.resource == "leases" {
        action = format!("{action} {}", request.name);
    }

    let mut world = sim.world();
    world.trace.call((&process.hostname, request.verb, path, &body));
    // Everybody may ask about their own rights.
    let is_a_review = request.resource == OWN_ACCESS_REVIEWS;
    if !is_a_review {
        world.check_role(process, &request);
    }
    if world.api.would_create(&request) {
        world.check_role(process, &Request { verb: "create", ..request.clone() });
    }
    if request.is_write() && request.resource != "leases" && !is_a_review {
        let write = describe(&request);
        world.check_lease(process, &write);
        if !matches!(&*request.resource, "events" | "configmaps") {
            world.count_write(process, &write);
        }
    }
    let fault =
        world.fault_for(Call { site: None, action: &action, replica: &process.replica }, &Fault::OF_API_REQUESTS);
    let way_there = world.delay(if fault == Some(Fault::ApiLateRequest) { 500..9000 } else { 1..15 });
    let way_back = world.delay(if fault == Some(Fault::ApiLateReply) { 500..9000 } else { 1..15 });

    let (server, process) = (sim.clone(), process.clone());
    let journey = async move {
        sleep(way_there).await;
        let response = respond(&server, process, request, fault);
        sleep(way_back).await;
        response
    };
    let response = sim.carry(journey);
    if fault == Some(Fault::ApiLostReply) { std::future::pending().boxed() } else { response.boxed() }
}

fn respond(sim: &Sim, process: Arc<Process>, request: Request, fault: Option<Fault>) -> Response {
    let refuse = |status| Err(Refusal(status, "an injected fault".into()));
    let mut world = sim.world();
    let reply = match fault {
        Some(Fault::ApiRestart) => return Err("connection refused"),
        Some(Fault::ApiThrottling) => refuse(429),
        Some(Fault::ApiError) => refuse(500),
        Some(Fault::ApiDenial) => refuse(403),
        _ if request.verb == "watch" => {
            let version = world.api.start_of(&request);
            return Ok(http::Response::new(Watch::open(sim, process, &request, version)));
        }
        _ if request.resource == OWN_ACCESS_REVIEWS => Ok(review(&process, &request)),
        _ => world.serve_and_check(&process, &request),
    };
    let (status, mut body) = match reply {
        Ok(object) => (200, serde_json::to_vec(&*object).unwrap()),
        Err(refusal) => (refusal.0, refusal.status().to_string().into_bytes()),
    };
    if fault == Some(Fault::ApiCutReply) {
        body.truncate(body.len() / 2);
    }
    Ok(http::Response::builder().status(status).body(body.into()).unwrap())
}

/// The answer to a process that asks whether its role allows something.
fn review(process: &Process, request: &Request) -> Arc<Value> {
    let field = |name: &str| request.body["spec"]["resourceAttributes"][name].as_str().unwrap();
    let right = format!("{} {}/{}", field("verb"), field("resource"), field("subresource"));
    Arc::new(json!({ "status": { "allowed": process.install.role.has(right.trim_end_matches('/')) } }))
}

fn describe(request: &Request) -> String {
    format!("{} {} {} {}", request.verb, request.rbac_resource(), request.name, request.body)
}

impl World {
    fn check_role(&mut self, process: &Process, request: &Request) {
        match process.install.role.right_for(request) {
            Some(right) if self.used_rights.contains(right) => {}
            Some(right) => drop(self.used_rights.insert(right.into())),
            None => self.fail(format!("the shipped role does not allow {}", describe(request))),
        }
    }

    fn serve_and_check(&mut self, process: &Process, request: &Request) -> Reply {
        let version = self.api.version();
        let reply = self.serve(request);
        let is_worth_a_step = match &*request.resource {
            "leases" => false,
            "events" => *IS_VERBOSE,
            _ => request.is_write() || *IS_VERBOSE,
        };
        if is_worth_a_step {
            let status = reply.as_ref().map_or_else(|refusal| refusal.0, |_| 200);
            self.trace.step(format_args!("{} gets {status} for {}", process.hostname, describe(request)));
        }
        let check: fn(&mut Self, &Change) = match &*request.resource {
            "nodes" => invariants::nodes::check_write,
            "pods" => invariants::pods::check_write,
            "events" => invariants::pods::check_event,
            "configmaps" => invariants::history::check_write,
            _ => return reply,
        };
        if let [change] = self.api.changes_after(&request.resource, version).unwrap() {
            check(self, &change.clone());
        }
        reply
    }
}

/// One open watch. Its events are made as the client reads them, so a paused process finds them waiting.
struct Watch {
    sim: Sim,
    process: Arc<Process>,
    request: Request,
    /// The version of the last event that was delivered.
    version: u64,
    end: Instant,
    is_over: bool,
}

impl Watch {
    fn open(sim: &Sim, process: Arc<Process>, request: &Request, version: u64) -> Body {
        let watch = Self {
            sim: sim.clone(),
            process,
            request: request.clone(),
            version,
            end: Instant::now() + Duration::from_secs(request.number("timeoutSeconds").unwrap()),
            is_over: false,
        };
        watch.note_progress();
        Body::from_stream(stream::unfold(watch, async |mut watch| Some((watch.next_lines().await?, watch))))
    }

    async fn next_lines(&mut self) -> Option<Result<String, &'static str>> {
        if self.is_over {
            return None;
        }
        let changed = self.sim.world().api_changed.clone();
        while !self.has_news() && timeout_at(self.end, changed.notified()).await.is_ok() {}
        let delay = self.sim.world().delay(1..30);
        sleep(delay).await;

        let action = format!("watch {}", self.request.resource);
        let call = Call { site: None, action: &action, replica: &self.process.replica };
        let fault = self.sim.world().fault_for(call, &[Fault::ApiRestart, Fault::StaleWatch]);
        match fault {
            Some(Fault::ApiRestart) => Some(Err("connection reset")),
            Some(_) => std::future::pending().await,
            None => Some(Ok(self.take_events())),
        }
    }

    fn note_progress(&self) {
        if self.request.resource == "nodes" {
            self.process.nodes_version.store(self.version, Relaxed);
        }
    }

    fn has_news(&self) -> bool {
        let world = self.sim.world();
        let is_unchanged = world.api.changes_after(&self.request.resource, self.version).is_ok_and(<[_]>::is_empty);
        !is_unchanged || world.is_under(Fault::ApiRestart)
    }

    /// The lines of all events that are waiting. At the end of the watch a bookmark follows them.
    fn take_events(&mut self) -> String {
        let api = &self.sim.world().api;
        let mut events = match api.changes_after(&self.request.resource, self.version) {
            Ok(changes) => changes.iter().filter_map(|change| change.event(&self.request)).collect(),
            Err(refusal) => vec![json!({ "type": "ERROR", "object": refusal.status() })],
        };
        let has_fallen_behind = api.changes_after(&self.request.resource, self.version).is_err();
        self.version = api.version();
        if !has_fallen_behind {
            self.note_progress();
        }
        self.is_over = Instant::now() >= self.end;
        events.extend(self.is_over.then(|| api.bookmark()));
        events.iter().map(|event| format!("{event}\n")).collect()
    }
}
