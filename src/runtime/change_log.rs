//! The log line of a change: a plain phrase, with the details in fields.

use tracing::{Level, field::display};

use crate::model::change::{Change, Importance, Subject};

/// Logs one change. It is a macro because tracing wants the level as a constant.
macro_rules! log {
    ($level:expr, $change:expr, $error:expr, $($phrase:tt)*) => {{
        let (node, instance, resource) = match &$change.subject {
            Subject::Node(node, instance) => (Some(display(node)), instance.as_ref().map(display), None),
            other => (None, None, Some(other.to_string())),
        };
        let Change { old, value, reason, .. } = $change;
        let error: Option<String> = $error;
        tracing::event!($level, node, instance, resource, old, value, reason, error, $($phrase)*)
    }};
}

pub fn made(change: &Change, importance: Importance) {
    let verb = change.verb.past_tense();
    match importance {
        Importance::Detail => log!(Level::DEBUG, change, None, "{verb} {}", change.noun),
        Importance::Normal => log!(Level::INFO, change, None, "{verb} {}", change.noun),
        Importance::Warning => log!(Level::WARN, change, None, "{verb} {}", change.noun),
    }
}

pub fn withheld(change: &Change) {
    log!(Level::INFO, change, None, "dry run: would {} {}", change.verb, change.noun);
}

pub fn failed(change: &Change, error: &impl ToString) {
    log!(Level::WARN, change, Some(error.to_string()), "cannot {} {}", change.verb, change.noun);
}
