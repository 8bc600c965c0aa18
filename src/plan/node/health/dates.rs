//! The label `available-until`, and the two dates that it is the earlier of.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::news::{HealthNews, News};
use crate::{
    model::{
        capacity::{Dates, Purchase, Reservation, termination_start},
        ids::{BlockId, ReservationId},
        label::Label,
    },
    plan::{Node, Update},
};

pub(super) fn update(update: &mut Update, node: &Node, news: &HealthNews<'_>) {
    let annotations = [
        (Dates::MAINTENANCE_ANNOTATION, node.dates.maintenance, news.dates.maintenance),
        (Dates::TERMINATION_ANNOTATION, node.dates.termination, news.dates.termination),
    ];
    for (key, stored, date) in annotations {
        if date != stored {
            update.annotations.insert(key, date.map(|date| date.to_string()));
        }
    }

    // A label that has lost its annotations is still a date, and no error may clear one.
    let is_all_known = news.maintenance.answered().is_some() && news.termination.answered().is_some();
    if news.dates.earlier().is_some() || node.dates.earlier().is_some() || is_all_known {
        let seconds = news.dates.earlier().map(|date| date.as_second().max(0).to_string());
        update.set_label(node, Label::AvailableUntil, seconds.as_deref());
    }
}

/// When EC2 begins to terminate the instances of the Node's Capacity Block, if it is in one.
pub(super) fn termination(
    node: &Node,
    purchase: Option<&Purchase>,
    reservations: Option<&BTreeMap<ReservationId, Reservation>>,
    ultraservers: Option<&BTreeMap<BlockId, bool>>,
) -> News<Option<Timestamp>> {
    let Some(purchase) = purchase else { return News::None };
    if !purchase.is_in_block() {
        return News::Answered(None);
    }
    // A reservation that is not listed may be newer than the poll.
    let reservation = purchase.reservation.as_ref().and_then(|id| reservations?.get(id));
    let Some(Reservation { end: Some(end), block, .. }) = reservation else { return News::None };

    let is_ultraserver = match purchase.block.as_ref().or(block.as_ref()) {
        Some(block) => ultraservers.and_then(|all| all.get(block).copied()),
        None => Some(false),
    };
    // In doubt the earlier time is the safe one, unless the Node's date shows that the later one was right.
    let was_ordinary = node.dates.termination == Some(termination_start(*end, false));
    News::Answered(Some(termination_start(*end, is_ultraserver.unwrap_or(!was_ordinary))))
}
