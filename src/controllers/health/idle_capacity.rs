//! The metric for Capacity Blocks that are paid for and not at work. No Node can show that, so EC2 is asked.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tracing::{Instrument, debug};

use crate::{
    aws::{Reservations, Site},
    clock,
    controllers::Context,
    fleet::{
        availability::Availability,
        capacity::{self, Inventory},
    },
    metrics::METRICS,
    model::{aws_error::AwsError, capacity::Stage, controller::Controller, ids::ReservationId, node::Node},
};

/// The idle capacity is counted once in this many health polls. Its alert waits for half an hour anyway.
const HEALTH_POLLS_PER_COUNT: u32 = 5;

/// Keeps the metric current, for ever. A site whose calls fail keeps its last figures.
pub async fn run(context: &Context, poll_period: Duration) {
    let by_site = Mutex::new(BTreeMap::new());
    let count_in = async |site: &Site| loop {
        tokio::time::sleep(poll_period * HEALTH_POLLS_PER_COUNT).await;
        context.nodes.freshness.until_current().await;
        match unjoined_in(context, site).instrument(site.span()).await {
            Ok(unjoined) => {
                let mut by_site = by_site.lock();
                by_site.insert(site.location.name.clone(), unjoined);
                METRICS.show_unjoined(by_site.values().flatten());
            }
            Err(error) => debug!(%error, "cannot count the instances that Capacity Blocks lack"),
        }
    };
    join_all(context.sites.all().map(count_in)).await;
}

/// Counts, for each running block, the instances that are neither Nodes nor another cluster's.
async fn unjoined_in(context: &Context, site: &Site) -> Result<Vec<(ReservationId, usize)>, AwsError> {
    // Under a policy without health's actions, one more call would only be one more denial.
    if context.stands_down(Controller::Health) || !site.report.lock().has_status() {
        return Ok(Vec::new());
    }
    let mut blocks = site.ec2.reservations(Reservations::WithAnEnd).await?;
    let nodes = context.nodes.all();
    let nodes: Vec<&Node> = nodes.iter().map(|node| &**node).collect();
    blocks.retain(|_, reservation| reservation.is_block && reservation.stage == Stage::Active);
    capacity::drop_fully_joined(&mut blocks, &nodes);

    let instances = site.ec2.instances_in(&Vec::from_iter(blocks.keys().cloned())).await?;
    let holdings = capacity::holdings(&Inventory {
        site: &site.location.name,
        nodes: &nodes,
        instances: &instances,
        reservations: &blocks,
        ultraservers: &Default::default(),
        impaired: &Default::default(),
        cluster: site.location.cluster_id.as_ref().map(|id| &id.value),
        // Only whether a Node has joined matters here.
        availability: &Availability::new(&[], &Default::default(), &Default::default()),
    });
    let unjoined =
        |holding: capacity::Holding| Some((holding.reservation_id.clone()?, holding.unjoined(clock::wall())?));
    Ok(holdings.into_iter().filter_map(unjoined).collect())
}
