//! The label `available-until`, and the two dates that it is the earlier of.

use k8s_openapi::jiff::Timestamp;

use super::Subject;
use crate::{
    model::{
        capacity::{Dates, Reservation, termination_start},
        health::Report,
    },
    plan::{Node, Update, node::health::Label},
};

/// What a poll says about one date.
#[derive(Clone, Copy)]
enum News {
    Date(Timestamp),
    NoDate,
    None,
}

impl News {
    fn applied_to(self, stored: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Self::Date(date) => Some(date),
            Self::NoDate => None,
            Self::None => stored,
        }
    }
}

pub(super) fn update(update: &mut Update, node: &Node, subject: &Subject<'_>, report: &Report) {
    let maintenance = maintenance(subject, report);
    let termination = termination(node, subject, report);
    let dates = Dates {
        maintenance: maintenance.applied_to(node.dates.maintenance),
        termination: termination.applied_to(node.dates.termination),
    };

    let annotations = [
        (Dates::MAINTENANCE_ANNOTATION, node.dates.maintenance, dates.maintenance),
        (Dates::TERMINATION_ANNOTATION, node.dates.termination, dates.termination),
    ];
    for (key, stored, date) in annotations {
        if date != stored {
            update.annotations.insert(key, date.map(|date| date.to_string()));
        }
    }

    // A label that has lost its annotations is still a date, and no error may clear one.
    let is_all_known = matches!((maintenance, termination), (News::NoDate, News::NoDate));
    if dates.earlier().is_some() || node.dates.earlier().is_some() || is_all_known {
        let seconds = dates.earlier().map(|date| date.as_second().max(0).to_string());
        update.set_label(node, Label::AvailableUntil, seconds.as_deref());
    }
}

fn maintenance(subject: &Subject<'_>, report: &Report) -> News {
    let (Some(id), Some(all)) = (subject.id, report.maintenance.answer()) else { return News::None };
    all.get(id).map_or(News::NoDate, |event| News::Date(event.start))
}

fn termination(node: &Node, subject: &Subject<'_>, report: &Report) -> News {
    let Some(purchase) = subject.purchase else { return News::None };
    if !purchase.is_in_block() {
        return News::NoDate;
    }
    // A reservation that is not listed may be newer than the poll.
    let reservation = purchase.reservation.as_ref().and_then(|id| report.reservations.answer()?.get(id));
    let Some(Reservation { end: Some(end), block, .. }) = reservation else { return News::None };

    let is_ultraserver = match purchase.block.as_ref().or(block.as_ref()) {
        Some(block) => report.ultraservers.answer().and_then(|all| all.get(block).copied()),
        None => Some(false),
    };
    // In doubt the earlier time is the safe one, unless the Node's date shows that the later one was right.
    let was_ordinary = node.dates.termination == Some(termination_start(*end, false));
    News::Date(termination_start(*end, is_ultraserver.unwrap_or(!was_ordinary)))
}
