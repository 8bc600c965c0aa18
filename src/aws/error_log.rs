//! Logging a failing action once, and not with every retry.

use std::collections::BTreeSet;

use tokio::time::Instant;
use tracing::{debug, info, warn};

use crate::{
    model::{
        action::Action,
        aws_error::{AwsError, ErrorKind},
    },
    timing,
};

/// A spell of failures of one action, in which each error code is logged once.
#[derive(Default)]
pub struct ErrorLog {
    /// The error of the latest call, if that failed.
    pub latest: Option<AwsError>,
    logged_codes: BTreeSet<String>,
    /// A success ends the spell only from this time on.
    lasts_until: Option<Instant>,
}

impl ErrorLog {
    pub fn log_failure(&mut self, error: &AwsError, now: Instant) {
        // An unknown ID, a refused request and a denied optional action are everyday replies. The caller reports them
        // if they matter.
        let is_done_without = error.kind() == ErrorKind::Unauthorized && error.action.is_optional();
        if error.is_about_an_id() || error.kind() == ErrorKind::Rejected || is_done_without {
            debug!("{error}");
            return;
        }
        self.latest = Some(error.clone());
        let lasts_until = if error.is_about_every_call() { now } else { now + timing::RECOVERY_TIME };
        self.lasts_until = self.lasts_until.max(Some(lasts_until));
        let is_new_code = self.logged_codes.insert(error.code.clone());
        if is_new_code {
            warn!(remedy = error.remedy(), "{error}");
        } else {
            debug!("{error}");
        }
    }

    pub fn log_success(&mut self, action: Action, now: Instant) {
        self.latest = None;
        if self.lasts_until.is_some_and(|until| until <= now) {
            *self = Self::default();
            info!("{action} works again");
        }
    }
}
