//! The checks of AWS: where we are, and what IAM allows.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{Checkup, Grade, finding, instances::ReadyNodes, ok};
use crate::{
    aws::{SampleResources, Site, Sites, TableSelector},
    clock,
    config::settings::Settings,
    model::{
        action::Action,
        aws_error::{AwsError, ErrorKind},
        controller::Controller,
        instance::Instance,
        node::Node,
        route::RouteTable,
    },
    plan::network::{
        need,
        routes::{FIRST_ROUTES_REMEDY, first_routes_warning},
    },
    text::count,
};

/// What the checks of AWS know of the cluster.
pub struct ClusterSample<'a> {
    pub nodes: &'a [Node],
    /// Whether the leader has found that the cluster works without routes.
    pub routes_stay_off: bool,
    /// Whether some Service wants a load balancer from us.
    pub has_services: bool,
}

/// Checks every site. The checks of a `[Site]` have its name before theirs.
pub async fn checks_of_all(settings: &Settings, sites: &Sites, cluster: &ClusterSample<'_>) -> Vec<Checkup> {
    let ready = ReadyNodes::look_up(sites, cluster.nodes).await;
    let of_site = async |site: &Site| {
        let mut checks = checks(settings, site, cluster, &ready).await;
        if !site.location.is_home() {
            for check in &mut checks {
                check.name = format!("{}: {}", site.location.name, check.name);
            }
        }
        checks
    };
    join_all(sites.all().map(of_site)).await.into_iter().flatten().collect()
}

async fn checks(settings: &Settings, site: &Site, cluster: &ClusterSample<'_>, ready: &ReadyNodes<'_>) -> Vec<Checkup> {
    let summary = site.location.summary(settings).into_iter();
    let mut checks: Vec<_> =
        summary.map(|(name, setting)| ok(name, format!("{}, from {}", setting.value, setting.source))).collect();
    match site.identity().await {
        Ok(arn) => checks.push(ok("AWS identity", arn)),
        Err(error) if error.code == AwsError::NO_CREDENTIALS => {
            // Every other call would fail in the same way.
            checks.push(no_credentials(&error));
            return checks;
        }
        Err(error) => checks.push(finding(
            Grade::Warn,
            "AWS identity",
            format!("unknown, since STS gave {}", error.code),
            "The checks below were made all the same.",
        )),
    }

    let ec2 = &site.ec2;
    let is_home = site.location.is_home();
    let mut found = ready.found_in(site);
    if is_home {
        checks.extend(ready.check_of_all());
    } else {
        checks.push(ok("account", format!("it has the instances of {}", count(found.len(), "Ready Node"))));
    }
    let instance = found.pop();
    let mut samples = SampleResources {
        instance: instance.as_ref().map(|instance| instance.id.clone()),
        interface: instance.as_ref().and_then(|instance| Some(instance.interfaces.first()?.id.clone())),
        tag: settings.tagging.as_ref().and_then(|tagging| tagging.tags.pairs().clone().pop_first()),
        table: None,
    };
    // Another site may well have no Nodes for now.
    if (is_home || instance.is_some())
        && let Some(check) = cluster_tag(site, instance.as_deref()).await
    {
        checks.push(check);
    }

    let mut controllers = settings.controllers.clone();
    controllers.retain(|controller| is_home || controller.descriptor().works_in_every_site);
    if !cluster.has_services && !settings.named_controllers.contains(&Controller::LoadBalancer) {
        controllers.remove(&Controller::LoadBalancer);
    }
    if let Some(selector) = TableSelector::new(settings, site).filter(|_| controllers.contains(&Controller::Route))
        && let Ok(tables) = ec2.route_tables(&selector).await
    {
        let nodes = Vec::from_iter(cluster.nodes);
        if !settings.insists_on_routes() && need::stay_off(&tables, &nodes, cluster.routes_stay_off, clock::wall()) {
            checks.push(ok("routes", format!("{}. {}", need::STAY_OFF, need::STAY_OFF_REMEDY)));
            controllers.remove(&Controller::Route);
        } else {
            samples.table = tables.first().map(|table| table.id.clone());
            checks.extend(route_tables(&selector, &tables, &nodes));
        }
    }
    let actions: BTreeSet<_> = controllers.iter().flat_map(|controller| controller.actions()).collect();
    let rights = join_all(actions.into_iter().map(|action| iam(settings, site, action, &samples))).await;
    checks.extend(rights.into_iter().flatten());
    checks
}

fn route_tables(selector: &TableSelector, tables: &[RouteTable], nodes: &[&Node]) -> Vec<Checkup> {
    const NAME: &str = "route tables";
    let mut checks = vec![match tables.len() {
        0 => {
            finding(Grade::Fail, NAME, format!("none has {selector}"), "Tag the cluster's tables, or set RouteTableID.")
        }
        found => ok(NAME, format!("{found} with {selector}")),
    }];
    if let Some(warning) = first_routes_warning(tables, nodes) {
        checks.push(finding(Grade::Warn, "routes", warning, FIRST_ROUTES_REMEDY));
    }
    checks
}

fn no_credentials(error: &AwsError) -> Checkup {
    // The SDK lists every provider that it has tried, and the last words say the most.
    let cause = error.message.rsplit(": ").next().unwrap_or_default();
    finding(
        Grade::Fail,
        "AWS credentials",
        format!("there are none that work ({cause:.200})"),
        "Set AWS_PROFILE or the access keys, check RoleARN, or run doctor in the controller's pod.",
    )
}

/// Checks that some instance has the cluster's tag. All instances are searched only if `sample` lacks it.
async fn cluster_tag(site: &Site, sample: Option<&Instance>) -> Option<Checkup> {
    const NAME: &str = "cluster tag";
    let id = &site.location.cluster_id.as_ref()?.value;
    let is_carried = sample.is_some_and(|instance| instance.clusters.contains(id))
        || !site.ec2.instances_tagged_for(id).await.ok()?.is_empty();
    if is_carried {
        return Some(ok(NAME, format!("instances carry {}", id.tag())));
    }
    let mut detail = format!("no instance carries {}", id.tag());
    if let Some(instance) = sample
        && let Some(other) = instance.clusters.first()
    {
        detail += &format!("; {} is tagged for {other}", instance.id);
    }
    Some(finding(Grade::Warn, NAME, detail, "Correct KubernetesClusterID, or tag the instances."))
}

/// Checks that IAM allows the action. There is no check for an action that has no DryRun.
async fn iam(settings: &Settings, site: &Site, action: Action, samples: &SampleResources) -> Option<Checkup> {
    let name = action.iam_name();
    let mut outcome = site.ec2.dry_run(action, samples).await?;
    // A running controller draws on the same quota.
    for _ in 0..2 {
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Throttled) {
            outcome = site.ec2.dry_run(action, samples).await?;
        }
    }
    let Err(error) = outcome else { return Some(ok(&name, "allowed")) };
    // Under the Go CCM's policy all else works, so health is missed only by those who have asked for it by name.
    let is_optional =
        Controller::Health.alone_calls(action) && !settings.named_controllers.contains(&Controller::Health);
    Some(match error.kind() {
        ErrorKind::Unauthorized if is_optional => {
            finding(Grade::Warn, &name, "denied, so Nodes lack the faults or dates that come from it", error.remedy())
        }
        ErrorKind::Unauthorized if action == Action::ModifyNetworkInterfaceAttribute => {
            finding(Grade::Warn, &name, "denied, which matters for instances with several interfaces", error.remedy())
        }
        ErrorKind::Unauthorized => finding(Grade::Fail, &name, "denied", error.remedy()),
        ErrorKind::Unsupported if action != Action::DescribeInstanceTopology => {
            finding(Grade::Warn, &name, &error.code, error.remedy())
        }
        ErrorKind::Unsupported => {
            finding(Grade::Warn, &name, &error.code, "Nodes go into service without layers in this region.")
        }
        ErrorKind::NoAccess | ErrorKind::Unavailable => finding(
            Grade::Fail,
            &name,
            format!("{}: {}", error.code, error.message),
            "Check the credentials and the endpoint.",
        ),
        _ => finding(Grade::Warn, &name, format!("could not be checked ({})", error.code), "Run doctor again later."),
    })
}
