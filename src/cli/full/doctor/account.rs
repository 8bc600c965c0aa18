//! The checks of AWS: where we are, and what IAM allows.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{Check, Status, finding, ok};
use crate::{
    aws::{Elb, SampleResources, Site, Sites, TableSelector},
    config::settings::Settings,
    model::{
        action::Action,
        aws_error::{AwsError, ErrorKind},
        ids::InstanceId,
        instance::Instance,
        node::Node,
    },
    plan::network::routes::{FIRST_ROUTES_REMEDY, first_routes_warning},
};

/// How many Ready Nodes are tried, to find one whose instance is in a given site.
const SAMPLE_SIZE: usize = 200;

/// The checks of a `[Site]` have its name before theirs.
pub async fn checks_of_all(settings: &Settings, sites: &Sites, nodes: &[Node]) -> Vec<Check> {
    let of_site = async |site: &Site| {
        let mut checks = checks(settings, site, nodes).await;
        if !site.location.is_home() {
            for check in &mut checks {
                check.name = format!("{}: {}", site.location.name, check.name);
            }
        }
        checks
    };
    join_all(sites.all().map(of_site)).await.into_iter().flatten().collect()
}

async fn checks(settings: &Settings, site: &Site, nodes: &[Node]) -> Vec<Check> {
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
            Status::Warn,
            "AWS identity",
            format!("unknown, since STS gave {}", error.code),
            "The checks below were made all the same.",
        )),
    }

    let ec2 = &site.ec2;
    let is_home = site.location.is_home();
    let ready = nodes.iter().filter(|node| node.ready && node.may_be_in(&site.location.region.value));
    let mut ids: Vec<InstanceId> = ready.filter_map(|node| node.instance_id().cloned()).collect();
    fastrand::shuffle(&mut ids);
    ids.truncate(if settings.cloud.sites.is_empty() { 1 } else { SAMPLE_SIZE });
    let mut instance = None;
    if let Some(first) = ids.first()
        && let Ok(mut found) = ec2.instances(&ids).await
    {
        instance = found.pop();
        checks.push(match &instance {
            Some(instance) => ok("account", format!("EC2 knows {}, the instance of a Ready Node", instance.id)),
            None if site.location.names_its_account => {
                ok("account", "none of the Ready Nodes that were tried is in it")
            }
            None => finding(
                Status::Warn,
                "account",
                format!("EC2 does not know {first}, the instance of a Ready Node"),
                "Check the credentials' account and the region.",
            ),
        });
    }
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

    if let Some(selector) = TableSelector::new(settings, site).filter(|_| is_home && settings.routes.is_some())
        && let Ok(tables) = ec2.route_tables(&selector).await
    {
        samples.table = tables.first().map(|table| table.id.clone());
        checks.push(match tables.len() {
            0 => finding(
                Status::Fail,
                "route tables",
                format!("none has {selector}"),
                "Tag the cluster's tables, or set RouteTableID.",
            ),
            found => ok("route tables", format!("{found} with {selector}")),
        });
        if let Some(warning) = first_routes_warning(&tables, &Vec::from_iter(nodes)) {
            checks.push(finding(Status::Warn, "routes", warning, FIRST_ROUTES_REMEDY));
        }
    }
    let descriptors = settings.controllers.iter().map(|controller| controller.descriptor());
    let actions: BTreeSet<_> = descriptors
        .filter(|descriptor| is_home || descriptor.works_in_every_site)
        .flat_map(|descriptor| descriptor.iam)
        .collect();
    checks.extend(join_all(actions.into_iter().map(|&action| iam(site, action, &samples))).await.into_iter().flatten());
    if let Some(elb) = &site.elb {
        checks.push(load_balancer_rights(elb).await);
    }
    checks
}

fn no_credentials(error: &AwsError) -> Check {
    // The SDK lists every provider that it has tried, and the last words say the most.
    let cause = error.message.rsplit(": ").next().unwrap_or_default();
    finding(
        Status::Fail,
        "AWS credentials",
        format!("there are none that work ({cause:.200})"),
        "Set AWS_PROFILE or the access keys, check RoleARN, or run doctor in the controller's pod.",
    )
}

/// All instances are searched only if `sample` lacks the tag.
async fn cluster_tag(site: &Site, sample: Option<&Instance>) -> Option<Check> {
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
    Some(finding(Status::Warn, NAME, detail, "Correct KubernetesClusterID, or tag the instances."))
}

/// Their APIs have no DryRun, so only reading can be tried.
async fn load_balancer_rights(elb: &Elb) -> Check {
    const NAME: &str = "elasticloadbalancing";
    match tokio::try_join!(elb.classic_balancers(), elb.network_balancers(), elb.target_groups()) {
        Ok(_) => ok(NAME, "listing is allowed; AWS offers no way to try the changes"),
        Err(error) => finding(Status::Fail, NAME, &error, error.remedy()),
    }
}

/// `None` for an action that has no DryRun.
async fn iam(site: &Site, action: Action, samples: &SampleResources) -> Option<Check> {
    let name = action.iam_name();
    let mut outcome = site.ec2.dry_run(action, samples).await?;
    // A running controller draws on the same quota.
    for _ in 0..2 {
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Throttled) {
            outcome = site.ec2.dry_run(action, samples).await?;
        }
    }
    let Err(error) = outcome else { return Some(ok(&name, "allowed")) };
    Some(match error.kind() {
        ErrorKind::Unauthorized if action == Action::ModifyNetworkInterfaceAttribute => {
            finding(Status::Warn, &name, "denied, which matters for instances with several interfaces", error.remedy())
        }
        ErrorKind::Unauthorized => finding(Status::Fail, &name, "denied", error.remedy()),
        ErrorKind::Unsupported if action != Action::DescribeInstanceTopology => {
            finding(Status::Warn, &name, &error.code, error.remedy())
        }
        ErrorKind::Unsupported => {
            finding(Status::Warn, &name, &error.code, "Nodes go into service without layers in this region.")
        }
        ErrorKind::NoAccess | ErrorKind::Unavailable => finding(
            Status::Fail,
            &name,
            format!("{}: {}", error.code, error.message),
            "Check the credentials and the endpoint.",
        ),
        _ => finding(Status::Warn, &name, format!("could not be checked ({})", error.code), "Run doctor again later."),
    })
}
