//! The listings of capacity reservations and Capacity Blocks. They name no IDs, since one unknown ID would fail a call.

use std::collections::BTreeMap;

use aws_sdk_ec2::types as sdk;

use super::{Ec2, LARGEST_PAGE, convert, filter};
use crate::{
    aws::paging::Page,
    model::{
        action::Action,
        aws_error::AwsError,
        capacity::{Reservation, Stage},
        ids::{BlockId, ReservationId},
    },
};

/// Which reservations to list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reservations {
    All,
    /// The reservations that have an end. Every Capacity Block is among them.
    WithAnEnd,
}

impl Ec2 {
    pub async fn reservations(&self, which: Reservations) -> Result<BTreeMap<ReservationId, Reservation>, AwsError> {
        let mut request = self.sdk.describe_capacity_reservations();
        if which == Reservations::WithAnEnd {
            request = request.filters(filter("end-date-type", ["limited"]));
        }
        let page = async |token, cursor, size| {
            let reply =
                self.caller.read_once(token, request.clone().set_next_token(cursor).max_results(size).send()).await?;
            Ok(Page::new(reply.capacity_reservations().iter().filter_map(reservation), reply.next_token()))
        };
        let token = self.caller.token(Action::DescribeCapacityReservations).await;
        Ok(self.caller.sized_pages(token, LARGEST_PAGE, page).await?.into_iter().collect())
    }

    /// Whether each Capacity Block is an UltraServer.
    pub async fn ultraservers(&self) -> Result<BTreeMap<BlockId, bool>, AwsError> {
        let request = self.sdk.describe_capacity_blocks();
        let entry = |block: &sdk::CapacityBlock| {
            Some((block.capacity_block_id()?.into(), convert::text(block.ultraserver_type()).is_some()))
        };
        let page = async |token, cursor, size| {
            let reply =
                self.caller.read_once(token, request.clone().set_next_token(cursor).max_results(size).send()).await?;
            Ok(Page::new(reply.capacity_blocks().iter().filter_map(entry), reply.next_token()))
        };
        let token = self.caller.token(Action::DescribeCapacityBlocks).await;
        Ok(self.caller.sized_pages(token, LARGEST_PAGE, page).await?.into_iter().collect())
    }
}

fn reservation(found: &sdk::CapacityReservation) -> Option<(ReservationId, Reservation)> {
    let reservation = Reservation {
        instance_type: found.instance_type().unwrap_or_default().into(),
        zone: found.availability_zone().unwrap_or_default().into(),
        size: found.total_instance_count().unwrap_or(0).try_into().unwrap_or(0),
        stage: match found.state().map(sdk::CapacityReservationState::as_str) {
            Some("active") => Stage::Active,
            Some("scheduled" | "pending" | "payment-pending" | "assessing" | "delayed") => Stage::Upcoming,
            _ => Stage::Over,
        },
        start: convert::time(found.start_date()),
        end: convert::time(found.end_date()),
        is_block: found.reservation_type() == Some(&sdk::CapacityReservationType::CapacityBlock),
        block: convert::block_id(found.capacity_block_id()),
    };
    Some((found.capacity_reservation_id()?.into(), reservation))
}
