//! Telling of a feature that keeps failing: one line in the log when that begins and ends, and a metric meanwhile.

use std::fmt::Display;

use tracing::{debug, info, warn};

use crate::{metrics::METRICS, text::printable};

/// A part of the controller's work that nothing else depends on.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Feature {
    History,
    PodWarnings,
    PodInfo,
}

/// How the latest attempts of one feature have gone.
pub struct FailureLog {
    feature: Feature,
    /// The remedy of the latest failure, unless a success has followed. Another remedy means another cause.
    remedy: Option<&'static str>,
}

impl FailureLog {
    pub fn new(feature: Feature) -> Self {
        let log = Self { feature, remedy: None };
        log.show();
        log
    }

    pub fn failed(&mut self, error: &impl Display, remedy: &'static str) {
        let cause = printable(&error.to_string());
        if self.remedy.replace(remedy) == Some(remedy) {
            debug!(cause, "cannot {}", self.task());
        } else {
            warn!(cause, remedy, "cannot {}; retrying", self.task());
        }
        self.show();
    }

    pub fn succeeded(&mut self) {
        if self.remedy.take().is_some() {
            info!("can {} again", self.task());
            self.show();
        }
    }

    fn task(&self) -> &'static str {
        match self.feature {
            Feature::History => "write the history",
            Feature::PodWarnings => "warn the pods of sick and ending Nodes",
            Feature::PodInfo => "annotate pods",
        }
    }

    fn show(&self) {
        METRICS.failing_features.get_or_create(&[("feature", self.feature.into())]).set(self.remedy.is_some().into());
    }
}
