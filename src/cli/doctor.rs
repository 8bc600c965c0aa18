//! `aws-ccm doctor`: would the controller work with these flags, and is the cluster well?

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anstyle::AnsiColor;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{print, rbac};
use crate::{
    authority::Authority,
    config::{
        controllers::Controller,
        flags::{Flags, given},
        settings::{Election, Settings},
    },
    ec2::{self, Environment, Props, TableSelector},
    inspect::count,
    k8s::{self, Connection},
    model::{
        ec2_error::{Action, ErrorKind},
        node::Node,
        problem::{ConditionType, printable},
        time,
        wire::Scope,
    },
};

/// Longer than 20,000 Nodes take to pass the gate at the default quota.
const STUCK_AFTER: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct Options {
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Format,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Check the RBAC of this user, such as system:serviceaccount:kube-system:aws-ccm [default: your own]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Status {
    Ok,
    /// Worth a look, but nothing is known to be broken.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

fn ok(name: &str, detail: impl ToString) -> Check {
    Check { name: name.into(), status: Status::Ok, detail: detail.to_string(), remedy: None }
}

fn finding(status: Status, name: &str, detail: impl ToString, remedy: impl ToString) -> Check {
    Check { status, remedy: Some(remedy.to_string()), ..ok(name, detail) }
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let checks = examine(&options).await;
    let healthy = checks.iter().all(|check| check.status != Status::Fail);
    print(&match options.output {
        Format::Json => {
            serde_json::to_string_pretty(&serde_json::json!({ "healthy": healthy, "checks": checks }))? + "\n"
        }
        Format::Text => table(&checks),
    })?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn table(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let line = |Check { name, status, detail, remedy }: &Check| {
        let style = [AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Red][*status as usize].on_default();
        let text = remedy
            .as_ref()
            .map_or_else(|| detail.clone(), |remedy| format!("{}. {remedy}", detail.trim_end_matches('.')));
        format!("{style}{status:4}{style:#}  {name:width$}  {}\n", printable(&text))
    };
    checks.iter().map(line).collect()
}

async fn examine(options: &Options) -> Vec<Check> {
    let settings = match Settings::load(options.flags.clone()) {
        Ok(settings) => settings,
        Err(error) => return vec![finding(Status::Fail, "config", format!("{error:#}"), "See docs/configuration.md.")],
    };
    let names: Vec<_> = settings.controllers.iter().map(|controller| controller.alias()).collect();
    let mut checks = vec![
        ok("config", given(&settings.flags.cloud_config).unwrap_or("no cloud config")),
        ok("controllers", names.join(", ")),
    ];
    checks.extend(
        settings.cloud.warnings.iter().map(|warning| finding(Status::Warn, "config", warning, "Correct or remove it.")),
    );

    let environment = ec2::discover(&settings, Arc::new(Authority::dry_run())).await;
    let region = environment.as_ref().ok().map(|environment| environment.region.value.clone());
    let scope = Scope { region, selector: settings.flags.node_selector.clone().unwrap_or_default() };
    let cluster = async {
        let kube = &settings.flags.kube;
        let config = match given(&kube.master) {
            Some(master) => k8s::for_controller(given(&kube.kubeconfig), Some(master)).await?,
            None => k8s::for_user(given(&kube.kubeconfig), given(&options.context)).await?,
        };
        let connection = Connection::new(config);
        let mut nodes = k8s::list_nodes(&connection, &scope, "").await?;
        nodes.retain(|node| node.ours);
        anyhow::Ok((connection, nodes))
    };
    let cluster = cluster.await;
    match &environment {
        Ok(environment) => {
            checks.extend(aws(&settings, environment, cluster.as_ref().map_or(&[], |(_, nodes)| nodes)).await)
        }
        Err(error) => {
            checks.push(finding(Status::Fail, "discovery", format!("{error:#}"), "See docs/configuration.md."))
        }
    }
    match &cluster {
        Ok((connection, nodes)) => {
            checks.push(ok("API server", format!("{}, with {}", connection.server(), count(nodes.len(), "Node"))));
            checks.push(permissions(&settings, connection, given(&options.user)).await);
            if let Some(election) = &settings.election {
                checks.push(lease(connection, election).await);
            }
            checks.extend(stuck_nodes(nodes, Timestamp::now()));
            if settings.controllers.contains(&Controller::CloudNode) {
                checks.push(load_balancers(connection).await);
            }
        }
        Err(error) => checks.push(finding(
            Status::Fail,
            "API server",
            format!("{error:#}"),
            "Check the kubeconfig, and that it may list nodes.",
        )),
    }
    checks
}

async fn aws(settings: &Settings, environment: &Environment, nodes: &[Node]) -> Vec<Check> {
    let summary = environment.summary(settings).into_iter();
    let mut checks: Vec<_> =
        summary.map(|(name, setting)| ok(name, format!("{}, from {}", setting.value, setting.source))).collect();
    let ec2 = &environment.ec2;
    let mut props = Props {
        instance: nodes.iter().filter(|node| node.ready).find_map(|node| node.instance_id().cloned()),
        tag: settings.tags.as_ref().and_then(|tags| tags.pairs().clone().pop_first()),
        ..Props::default()
    };
    let mut interface = None;
    if let Some(id) = &props.instance
        && let Ok(found) = ec2.instance(id).await
    {
        interface = found.as_ref().and_then(|instance| Some(instance.interfaces.first()?.id.clone()));
        checks.push(match found {
            Some(_) => ok("account", format!("EC2 knows {id}, the instance of a Ready Node")),
            None => finding(
                Status::Warn,
                "account",
                format!("EC2 does not know {id}, the instance of a Ready Node"),
                "Check the credentials' account and the region.",
            ),
        });
    }
    props.interface = interface;
    if let Some(selector) = TableSelector::new(settings, environment).filter(|_| settings.routed_cidrs.is_some())
        && let Ok(tables) = ec2.route_tables(&selector).await
    {
        props.table = tables.first().map(|table| table.id.clone());
        checks.push(match tables.len() {
            0 => finding(
                Status::Fail,
                "route tables",
                format!("none has {selector}"),
                "Tag the cluster's tables, or set RouteTableID.",
            ),
            found => ok("route tables", format!("{found} with {selector}")),
        });
    }
    let actions: BTreeSet<_> = settings.controllers.iter().flat_map(|controller| controller.ec2_actions()).collect();
    checks.extend(futures::future::join_all(actions.into_iter().map(|&action| iam(environment, action, &props))).await);
    checks
}

async fn iam(environment: &Environment, action: Action, props: &Props) -> Check {
    let name = format!("ec2:{action}");
    let mut outcome = environment.ec2.rehearse(action, props).await;
    // A running controller draws on the same quota.
    for _ in 0..2 {
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Throttled) {
            outcome = environment.ec2.rehearse(action, props).await;
        }
    }
    let Err(error) = outcome else { return ok(&name, "allowed") };
    match error.kind() {
        ErrorKind::Unauthorized if action == Action::ModifyNetworkInterfaceAttribute => {
            finding(Status::Warn, &name, "denied, which matters for instances with several interfaces", error.remedy())
        }
        ErrorKind::Unauthorized => finding(Status::Fail, &name, "denied", error.remedy()),
        ErrorKind::Unsupported => {
            finding(Status::Warn, &name, &error.code, "Nodes go into service without layers in this region.")
        }
        ErrorKind::Unavailable => finding(
            Status::Fail,
            &name,
            format!("{}: {}", error.code, error.message),
            "Check the credentials and the endpoint.",
        ),
        _ => finding(Status::Warn, &name, format!("could not be checked ({})", error.code), "Run doctor again later."),
    }
}

async fn permissions(settings: &Settings, connection: &Connection, user: Option<&str>) -> Check {
    let (needed, who) = (rbac::needed(settings), user.unwrap_or("the current user"));
    let (mut missing, mut unknown) = (Vec::new(), None);
    for permission in &needed {
        match permission.is_granted(connection, user).await {
            Ok(granted) => missing.extend((!granted).then_some(permission)),
            Err(error) => unknown = Some(error),
        }
    }
    let status =
        if missing.iter().all(|permission| permission.is_only_for_metrics()) { Status::Warn } else { Status::Fail };
    match (missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "), unknown) {
        (list, _) if !list.is_empty() => {
            finding(status, "RBAC", format!("{who} may not {list}"), "Grant that, as manifests/base does.")
        }
        (_, Some(error)) => finding(
            Status::Warn,
            "RBAC",
            format!("could not be checked: {error}"),
            "Run doctor as a cluster administrator.",
        ),
        _ => ok("RBAC", format!("{who} has all {} permissions", needed.len())),
    }
}

async fn lease(connection: &Connection, election: &Election) -> Check {
    let name = format!("{}/{}", election.namespace, election.name);
    let warn = |detail: String| {
        finding(Status::Warn, "Lease", detail, "If the controller is deployed, look at its pods' logs.")
    };
    match k8s::holder(connection, election).await {
        Ok(Some((holder, renewed))) => {
            let age = time::between(renewed, Timestamp::now());
            let detail = format!("{name} is held by {holder}, renewed {} ago", time::brief(age));
            if age > 2 * election.lease_duration { warn(detail) } else { ok("Lease", detail) }
        }
        Ok(None) => warn(format!("nobody holds {name}")),
        Err(error) => warn(format!("cannot read {name}: {error}")),
    }
}

fn stuck_nodes(nodes: &[Node], now: Timestamp) -> Vec<Check> {
    let mut groups: BTreeMap<(&str, &str), Vec<&Node>> = BTreeMap::new();
    for node in nodes {
        let (waiting, blocked) = (node.is_uninitialized(), node.condition(ConditionType::CloudInitializationBlocked));
        let group = match (blocked, node.condition(ConditionType::TopologyUnavailable)) {
            (Some(blocked), _) if waiting => ("stuck Nodes", &*blocked.reason),
            _ if waiting && time::between(node.created, now) > STUCK_AFTER => ("stuck Nodes", "no reason given"),
            (_, Some(unavailable)) => ("Nodes without layers", &*unavailable.reason),
            _ => continue,
        };
        groups.entry(group).or_default().push(node);
    }
    let check = |((name, reason), nodes): ((&str, &str), Vec<&Node>)| {
        let status = if nodes[0].is_uninitialized() { Status::Fail } else { Status::Warn };
        finding(status, name, format!("{} ({reason})", nodes.len()), format!("See aws-ccm explain {}", nodes[0].name))
    };
    let none_stuck = groups.values().all(|nodes| !nodes[0].is_uninitialized()).then(|| ok("stuck Nodes", "none"));
    none_stuck.into_iter().chain(groups.into_iter().map(check)).collect()
}

/// One that has an address may well be served by a Go CCM kept for the purpose. One without is not being served.
async fn load_balancers(connection: &Connection) -> Check {
    const NAME: &str = "load balancers";
    const REMEDY: &str = "aws-ccm does not handle them: see \"Service load balancers\" in docs/migration.md.";
    let services = match k8s::unserved_load_balancers(connection).await {
        Ok(services) => services,
        Err(error) => {
            return finding(Status::Warn, NAME, format!("could not be checked: {error}"), "Allow listing services.");
        }
    };
    let such = format!("{} of type LoadBalancer with no class", count(services.len(), "Service"));
    match (services.iter().find(|service| !service.has_address), services.first()) {
        (Some(pending), _) => {
            finding(Status::Fail, NAME, format!("{such}, and {} has no address", pending.name), REMEDY)
        }
        (None, Some(first)) => finding(Status::Warn, NAME, format!("{such}, such as {}", first.name), REMEDY),
        (None, None) => ok(NAME, "no Service needs a cloud controller's load balancer"),
    }
}
