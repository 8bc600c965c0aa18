//! `aws-ccm doctor`: would the controller work with these flags, and is the cluster well?

mod account;
mod autoscaler;
mod balancers;
mod cluster;
mod features;
mod instances;
mod rbac;

use std::{process::ExitCode, sync::Arc};

use anstyle::AnsiColor;
use serde::Serialize;

use crate::{
    aws::{self, Sites},
    cli::{DoctorOptions, TextFormat, print},
    clock,
    config::{
        flags::{Flags, given},
        settings::Settings,
    },
    k8s::{self, Connection},
    load_balancer::services,
    model::{census::Census, controller::Controller, leader::Leader, scope::Scope},
    plan::lease,
    runtime::authority::Authority,
    text::{count, printable},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Grade {
    Ok,
    /// The finding is worth a look, but nothing is known to be broken.
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Checkup {
    name: String,
    status: Grade,
    detail: String,
    remedy: Option<String>,
}

fn ok(name: &str, detail: impl ToString) -> Checkup {
    Checkup { name: name.into(), status: Grade::Ok, detail: detail.to_string(), remedy: None }
}

fn finding(status: Grade, name: &str, detail: impl ToString, remedy: impl ToString) -> Checkup {
    Checkup { status, remedy: Some(remedy.to_string()), ..ok(name, detail) }
}

pub async fn run(options: DoctorOptions) -> anyhow::Result<ExitCode> {
    let checks = examine(&options).await;
    let healthy = checks.iter().all(|check| check.status != Grade::Fail);
    print(&match options.account.output {
        TextFormat::Json => {
            serde_json::to_string_pretty(&serde_json::json!({ "healthy": healthy, "checks": checks }))? + "\n"
        }
        TextFormat::Text => table(&checks),
    })?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn table(checks: &[Checkup]) -> String {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let line = |Checkup { name, status, detail, remedy }: &Checkup| {
        let style = [AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Red][*status as usize].on_default();
        let text = remedy
            .as_ref()
            .map_or_else(|| detail.clone(), |remedy| format!("{}. {remedy}", detail.trim_end_matches('.')));
        format!("{style}{status:4}{style:#}  {name:width$}  {}\n", printable(&text))
    };
    checks.iter().map(line).collect()
}

/// The first aws-ccm that holds one of the Leases, with that Lease's name. One that cannot be read counts as none.
async fn live_leader<'a>(connection: &Connection, flags: &'a Flags) -> Option<(&'a str, Leader)> {
    let election = &flags.election;
    for name in given(&election.leader_elect_resource_name).map_or(lease::DEFAULT_NAMES.into(), |name| vec![name]) {
        match k8s::lease_status(connection, &election.leader_elect_resource_namespace, name).await {
            Ok(Some(status)) if status.live_leader(clock::wall()).is_some() => return Some((name, status.leader?)),
            // The server is out of reach, which a later check reports.
            Err(error) if error.status().is_none() => return None,
            _ => {}
        }
    }
    None
}

async fn examine(options: &DoctorOptions) -> Vec<Checkup> {
    let flags = &options.account.flags;
    let mut settings = match Settings::load(flags) {
        Ok(settings) => settings,
        Err(error) => {
            return vec![finding(Grade::Fail, "config", format!("{error:#}"), "See docs/reference/configuration.md.")];
        }
    };
    let connection = k8s::for_tool(&settings.api_server, given(&options.account.context)).map(Connection::new);
    let leader = match &connection {
        Ok(connection) => live_leader(connection, flags).await,
        Err(_) => None,
    };
    let mut source = String::new();
    if let Some((lease_name, leader)) = leader.as_ref().filter(|_| flags.controllers.is_empty()) {
        settings.follow(leader, lease_name, flags);
        source = format!(", as the leader on the Lease {lease_name} runs them");
    }
    let names: Vec<_> = settings.controllers.iter().map(|controller| controller.alias()).collect();
    let mut checks = vec![
        ok(
            "config",
            settings.cloud_config_path.as_ref().map_or("no cloud config".into(), |path| path.to_string_lossy()),
        ),
        ok("controllers", names.join(", ") + &source),
    ];
    let warnings = settings.cloud.warnings.iter().chain(&settings.cloud.remarks).cloned();
    let warnings = warnings.chain(aws::allowlist_warning(&settings.topology.policy.allowlist));
    checks.extend(warnings.map(|warning| finding(Grade::Warn, "config", warning, "Correct or remove it.")));

    let sites =
        async { aws::discover(&settings, &aws::Access::from_env()?, Arc::new(Authority::dry_run())).await }.await;
    let scope = Scope {
        regions: sites.as_ref().map(Sites::regions).unwrap_or_default(),
        selector: settings.nodes.selector.clone(),
        keeps_all_labels: settings.balancers.is_some(),
        ..Scope::default()
    };
    let cluster = async {
        let connection = connection?;
        let all_nodes = k8s::list_nodes(&connection, &scope).await?;
        let nodes: Vec<_> = all_nodes.iter().filter(|node| node.is_ours()).cloned().collect();
        let services = services::list_served(&connection).await;
        anyhow::Ok((connection, nodes, all_nodes, services))
    };
    let cluster = cluster.await;
    match &sites {
        Ok(sites) => {
            let cluster = account::ClusterSample {
                nodes: cluster.as_ref().map_or(&[], |(_, nodes, ..)| nodes),
                has_services: matches!(&cluster, Ok((.., Ok(services))) if !services.is_empty()),
                routes_stay_off: leader.is_some_and(|(_, leader)| leader.routes_stay_off),
            };
            checks.extend(account::checks_of_all(&settings, sites, &cluster).await);
        }
        Err(error) => {
            checks.push(finding(Grade::Fail, "discovery", format!("{error:#}"), "See docs/reference/configuration.md."))
        }
    }
    match &cluster {
        Ok((connection, nodes, all_nodes, services)) => {
            checks.push(ok("API server", format!("{}, with {}", connection.server(), count(nodes.len(), "Node"))));
            checks.push(cluster::permissions(&settings, connection, given(&options.user)).await);
            checks.extend(features::checks(&settings, connection, given(&options.user)).await);
            if let Some(election) = &settings.election {
                checks.push(cluster::lease(connection, election).await);
            }
            checks.push(cluster::ignored_nodes(&Census::of(all_nodes), &scope.regions));
            checks.extend(cluster::shared_instances(nodes));
            checks.extend(cluster::stuck_nodes(nodes, &settings.topology.policy.allowlist, clock::wall()));
            checks.extend(cluster::impaired_nodes(nodes));
            checks.extend(autoscaler::checks(&settings, connection, nodes).await);
            if settings.controllers.contains(&Controller::CloudNode) || settings.balancers.is_some() {
                checks.extend(balancers::checks(&settings, services, sites.as_ref().ok(), all_nodes).await);
            }
        }
        Err(error) => checks.push(finding(
            Grade::Fail,
            "API server",
            format!("{error:#}"),
            "Check the kubeconfig, and that it may list nodes.",
        )),
    }
    checks
}
