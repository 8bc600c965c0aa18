//! `aws-ccm capacity`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::ensure;
use futures::future::join_all;
use serde_json::json;
use strum::IntoEnumIterator;

use crate::{
    aws::{self, Reservations, Site},
    cli::{AccountOptions, TextFormat, note, print, read, render},
    clock,
    config::{flags::given, settings::Settings},
    fleet::{
        availability::{Availability, Needs},
        capacity::{self, Holding, Inventory},
    },
    k8s::{self, Connection},
    model::{
        aws_error::AwsError,
        health::{Check, CheckResult},
        ids::InstanceId,
        node::Node,
        scope::Scope,
    },
    runtime::authority::Authority,
};

pub async fn run(options: &AccountOptions) -> anyhow::Result<()> {
    let settings = Settings::load(&options.flags)?;
    let sites = aws::discover(&settings, &aws::Access::from_env()?, Arc::new(Authority::dry_run())).await?;
    let connection = Connection::new(k8s::for_tool(&settings.api_server, given(&options.context))?);
    // A Node outside the selector has joined all the same.
    let nodes = read::nodes(&connection, &Scope::default()).await?;
    let (usages, needs) = (read::offers(&connection).await?.unwrap_or_default(), Needs::starting(clock::wall()));
    let availability = Availability::new(&nodes, &usages, &needs);

    let mut holdings = Vec::new();
    let mut failures = Vec::new();
    for outcome in join_all(sites.all().map(|site| holdings_in(site, &nodes, &availability))).await {
        match outcome {
            Ok(found) => holdings.extend(found),
            Err(error) => failures.push(format!("{error}. {}", error.remedy())),
        }
    }
    // One site that fails hides nothing of the others.
    ensure!(failures.is_empty() || !holdings.is_empty(), failures.join(" "));
    print(&match options.output {
        TextFormat::Text => render::capacity::render(&holdings, clock::wall()),
        TextFormat::Json => serde_json::to_string_pretty(&json!({ "capacity": holdings }))? + "\n",
    })?;
    ensure!(failures.is_empty(), failures.join(" "));
    Ok(())
}

async fn holdings_in(site: &Site, nodes: &[Node], availability: &Availability<'_>) -> Result<Vec<Holding>, AwsError> {
    let ec2 = &site.ec2;
    let cluster = site.location.cluster_id.as_ref().map(|id| &id.value);
    let nodes: Vec<&Node> = nodes.iter().filter(|node| node.may_be_in(&site.location.region.value)).collect();
    let ids: Vec<InstanceId> = nodes.iter().filter_map(|node| node.instance_id().cloned()).collect();
    let mut instances = ec2.instances(&ids).await?;
    // The cluster's tagged instances show a reservation of which not one instance has joined.
    if let Some(cluster) = cluster {
        instances.extend(ec2.instances_tagged_for(cluster).await?);
    }
    let mut failures = BTreeSet::new();
    let reservations = or_empty(ec2.reservations(Reservations::All).await, &mut failures);
    let mut reserved: BTreeSet<_> = capacity::live_blocks(&reservations).map(|(id, _)| id.clone()).collect();
    let has_blocks = !reserved.is_empty() || instances.iter().any(|instance| instance.purchase.is_in_block());
    reserved.extend(instances.iter().filter_map(|instance| instance.purchase.reservation.clone()));
    instances.extend(ec2.instances_in(&Vec::from_iter(reserved)).await?);

    let ultraservers = if has_blocks { or_empty(ec2.ultraservers().await, &mut failures) } else { BTreeMap::new() };
    let mut impaired = BTreeSet::new();
    for check in Check::iter().filter(|&check| has_blocks || check != Check::Interconnect) {
        let results = or_empty(ec2.check_results(check).await, &mut failures);
        impaired.extend(
            results.into_iter().filter(|(_, result)| matches!(result, CheckResult::Impaired { .. })).map(|(id, _)| id),
        );
    }
    for failure in failures {
        note(&format!("Some figures are missing: {failure}"));
    }

    Ok(capacity::holdings(&Inventory {
        site: &site.location.name,
        nodes: &nodes,
        instances: &instances,
        reservations: &reservations,
        ultraservers: &ultraservers,
        impaired: &impaired,
        cluster,
        availability,
    }))
}

/// The listing, or an empty one if it has failed. A failure costs only that listing's figures.
fn or_empty<T: Default>(outcome: Result<T, AwsError>, failures: &mut BTreeSet<String>) -> T {
    outcome.unwrap_or_else(|error| {
        failures.insert(error.explanation());
        T::default()
    })
}
