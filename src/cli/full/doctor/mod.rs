//! `aws-ccm doctor`: would the controller work with these flags, and is the cluster well?

mod account;
mod cluster;
mod rbac;

use std::{process::ExitCode, sync::Arc};

use anstyle::AnsiColor;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{
    aws::{self, Sites},
    cli::{DoctorOptions, TextFormat, print},
    config::{flags::given, settings::Settings},
    k8s::{self, Connection},
    model::{census::Census, controller::Controller, scope::Scope},
    runtime::authority::Authority,
    text::{count, printable},
};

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

pub async fn run(options: DoctorOptions) -> anyhow::Result<ExitCode> {
    let checks = examine(&options).await;
    let healthy = checks.iter().all(|check| check.status != Status::Fail);
    print(&match options.account.output {
        TextFormat::Json => {
            serde_json::to_string_pretty(&serde_json::json!({ "healthy": healthy, "checks": checks }))? + "\n"
        }
        TextFormat::Text => table(&checks),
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

async fn examine(options: &DoctorOptions) -> Vec<Check> {
    let settings = match Settings::load(&options.account.flags) {
        Ok(settings) => settings,
        Err(error) => return vec![finding(Status::Fail, "config", format!("{error:#}"), "See docs/configuration.md.")],
    };
    let names: Vec<_> = settings.controllers.iter().map(|controller| controller.alias()).collect();
    let mut checks = vec![
        ok(
            "config",
            settings.cloud_config_path.as_ref().map_or("no cloud config".into(), |path| path.to_string_lossy()),
        ),
        ok("controllers", names.join(", ")),
    ];
    let warnings =
        settings.cloud.warnings.iter().cloned().chain(aws::allowlist_warning(&settings.topology.policy.allowlist));
    checks.extend(warnings.map(|warning| finding(Status::Warn, "config", warning, "Correct or remove it.")));

    let sites = aws::discover(&settings, Arc::new(Authority::dry_run())).await;
    let scope = Scope {
        regions: sites.as_ref().map(Sites::regions).unwrap_or_default(),
        selector: settings.nodes.selector.clone(),
        ..Scope::default()
    };
    let cluster = async {
        let connection = Connection::new(k8s::for_tool(&settings.api_server, given(&options.account.context))?);
        let mut nodes = k8s::list_nodes(&connection, &scope, "").await?;
        let census = Census::of(&nodes);
        nodes.retain(|node| node.is_ours());
        anyhow::Ok((connection, nodes, census))
    };
    let cluster = cluster.await;
    match &sites {
        Ok(sites) => checks.extend(
            account::checks_of_all(&settings, sites, cluster.as_ref().map_or(&[], |(_, nodes, _)| nodes)).await,
        ),
        Err(error) => {
            checks.push(finding(Status::Fail, "discovery", format!("{error:#}"), "See docs/configuration.md."))
        }
    }
    match &cluster {
        Ok((connection, nodes, census)) => {
            checks.push(ok("API server", format!("{}, with {}", connection.server(), count(nodes.len(), "Node"))));
            checks.push(cluster::permissions(&settings, connection, given(&options.user)).await);
            if let Some(election) = &settings.election {
                checks.push(cluster::lease(connection, election).await);
            }
            checks.push(cluster::ignored_nodes(census, &scope.regions));
            checks.extend(cluster::shared_instances(nodes));
            checks.extend(cluster::stuck_nodes(nodes, &settings.topology.policy.allowlist, Timestamp::now()));
            if let Some(check) = cluster::impaired_nodes(nodes) {
                checks.push(check);
            }
            if settings.controllers.contains(&Controller::CloudNode) || settings.balancers.is_some() {
                checks.push(cluster::load_balancers(connection, settings.balancers.is_some()).await);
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
