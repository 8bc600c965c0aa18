//! The AWS SDK talks to the simulator through this: IAM, delays and faults.

use std::{fmt, sync::Arc};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
};
use tokio::time::{Instant, sleep};

use crate::{
    invariants,
    replicas::Process,
    run::Sim,
    sandbox::ec2::{
        CUT, DENIED, Ec2, THROTTLED, TOPOLOGY, elb,
        exchange::{Reply, Request},
        wire::refuse,
    },
    trace::IS_VERBOSE,
    world::{
        World,
        faults::{Call, Fault},
    },
};

/// The HTTP client of one process.
pub fn client(sim: &Sim, process: &Arc<Process>) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(Connector { sim: sim.clone(), process: process.clone() });
    http_client_fn(move |_, _| connector.clone())
}

struct Connector {
    sim: Sim,
    process: Arc<Process>,
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.process.hostname)
    }
}

impl HttpConnector for Connector {
    fn call(&self, http: HttpRequest) -> HttpConnectorFuture {
        let process = self.process.clone();
        if process.killed.is_cancelled() {
            return HttpConnectorFuture::new(std::future::pending());
        }
        let body = http.body().bytes().unwrap();
        let mut request = Request::parse(|name| http.headers().get(name), body);

        let mut world = self.sim.world();
        world.trace.call((&process.hostname, &request.signed, body));
        world.check_policy(&process, &request);
        if request.is_write() {
            let write = describe(&request);
            world.check_lease(&process, &write);
            world.count_write(&process, &write);
        }
        let ec2 = world.sites.home().addressed_by(&request);
        let call = Call { site: Some(world.sites.site_of(&ec2)), action: request.action(), replica: &process.replica };
        let faults = Fault::OF_AWS_CALLS.into_iter().filter(|&fault| can_strike(fault, &request));
        let fault = world.fault_for(call, &Vec::from_iter(faults));
        let way_there = world.delay(5..60);
        let way_back = world.delay(if fault == Some(Fault::AwsLateReply) { 1000..14_000 } else { 20..200 });

        let sim = self.sim.clone();
        let reply = self.sim.carry(async move {
            sleep(way_there).await;
            request.arrived = tokio::time::Instant::now();
            let reply = sim.world().serve_aws(&process, &ec2, &request, fault);
            sleep(way_back).await;
            reply
        });
        HttpConnectorFuture::new(async move {
            match reply.await {
                Reply::Body(status, body) if fault != Some(Fault::AwsLostReply) => {
                    Ok(HttpResponse::new(status.into(), body.into()))
                }
                _ => std::future::pending().await,
            }
        })
    }
}

fn can_strike(fault: Fault, request: &Request) -> bool {
    match fault {
        // A role's ARN names its account, so only the process's own keys can be another account's.
        Fault::WrongAccount => {
            let is_about_instances =
                ["DescribeInstance", "DescribeCapacity"].map(|start| request.action().starts_with(start));
            is_about_instances.contains(&true) && !request.signed[0].starts_with("role-")
        }
        // The SDK retries such errors of STS from one budget for the whole process, which would tie runs together.
        Fault::AwsThrottling | Fault::AwsError | Fault::AwsCutReply => request.action() != "AssumeRole",
        _ => true,
    }
}

fn describe(request: &Request) -> String {
    let fields = request.query.0.iter().filter(|(key, _)| !matches!(key.as_str(), "Action" | "Version"));
    let fields: Vec<String> = fields.map(|(key, value)| format!("{key}={value}")).collect();
    format!("{} {}", request.action(), fields.join(" "))
}

impl World {
    fn check_policy(&mut self, process: &Process, request: &Request) {
        match process.install.policy.actions_for(request) {
            Ok(actions) => self.used_rights.extend(actions),
            Err(action) => {
                self.fail(format!("the shipped IAM policy does not allow {action}, for {}", describe(request)))
            }
        }
    }

    fn serve_aws(&mut self, process: &Process, ec2: &Ec2, request: &Request, fault: Option<Fault>) -> Reply {
        let is_ec2 = !request.query.is_for_elb() && request.action() != "AssumeRole";
        let before = request.is_write().then(|| invariants::aws::Before::write(self));
        let answer = match fault {
            Some(Fault::AwsThrottling) => refuse(if is_ec2 { THROTTLED } else { elb::THROTTLED }, "an injected fault"),
            Some(Fault::AwsError) => refuse("InternalError", "an injected fault"),
            Some(Fault::AwsDenial) => refuse(if is_ec2 { DENIED } else { elb::DENIED }, "an injected fault"),
            Some(Fault::AwsCutReply) => ec2.cloud().serve(request).and(refuse(CUT, "")),
            Some(Fault::WrongAccount) => {
                self.wrong_account_answered = Some(Instant::now());
                self.sites.wrong_account.cloud().serve(request)
            }
            _ => ec2.cloud().serve(request),
        };
        let outcome = answer.as_ref().map_or_else(|(code, _)| *code, |_| "ok");
        if request.is_write() || *IS_VERBOSE {
            let site = self.sites.site_of(ec2);
            self.trace.step(format_args!("{} gets {outcome} in {site:?} for {}", process.hostname, describe(request)));
        }
        let is_for_a_route = request.action() == "CreateRoute" || request.query.get("SourceDestCheck.Value").is_some();
        if request.action() == "DeleteRoute" || (is_for_a_route && (outcome != "ok" || fault.is_some())) {
            self.route_trouble = Some(Instant::now());
        }
        if request.action() == TOPOLOGY {
            self.note_excuses(ec2, request, outcome, fault == Some(Fault::WrongAccount));
        }
        if let Some(before) = before {
            before.check(self);
        }
        request.reply(answer)
    }

    /// Notes the machines that a topology call's answer lets through the gate without layers: all of a site after a
    /// denial, and a running one that was left out. No client can tell that answer from the truth.
    fn note_excuses(&mut self, ec2: &Ec2, request: &Request, outcome: &str, is_wrong_account: bool) {
        let site = self.sites.site_of(ec2);
        if outcome == DENIED {
            self.topology_denied.insert(site, Instant::now());
        }
        for instance_id in request.query.ids().into_iter().filter(|_| outcome == "ok") {
            let Some(id) = self.machine_with_instance(&instance_id) else { continue };
            let instance = self.instance(id);
            if instance.state == "running" && (is_wrong_account || !instance.visible) {
                self.machines[id].excused_from_layers = Some(Instant::now());
            }
        }
    }
}
