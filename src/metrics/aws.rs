//! The metrics of the calls to one site.

use std::time::Duration;

use super::METRICS;
use crate::model::{
    action::{Action, Api},
    aws_error::{AwsError, ErrorKind},
    health::Report,
    ids::SiteName,
};

/// Records the calls of one site. Each series has the label `site`, unless the cluster has only one.
#[derive(Clone, Debug)]
pub struct SiteMetrics {
    pub site: Option<SiteName>,
}

impl SiteMetrics {
    /// Creates the series at zero.
    pub fn new(site: Option<SiteName>) -> Self {
        let metrics = Self { site };
        metrics.show(Action::all().filter(|action| !action.is_for_load_balancers()));
        for action in [Action::DescribeInstances, Action::DescribeInstanceTopology, Action::CreateTags] {
            METRICS.batch_size.get_or_create_owned(&metrics.request(action));
        }
        metrics.record_polls(&Report::default());
        metrics
    }

    /// Creates the series of more actions at zero.
    pub fn show(&self, actions: impl IntoIterator<Item = Action>) {
        for action in actions {
            METRICS.aws_duration.get_or_create_owned(&self.request(action));
            METRICS.aws_errors.get_or_create_owned(&self.request(action));
            METRICS.aws_throttled.get_or_create_owned(&self.operation(action));
            METRICS.denied_actions.get_or_create_owned(&self.iam_action(action));
        }
    }

    pub fn record_call(&self, action: Action, error: Option<&AwsError>, took: Duration) {
        // Throttling or an outage says nothing about a right.
        if let kind @ (None | Some(ErrorKind::Unauthorized)) = error.map(AwsError::kind) {
            METRICS.denied_actions.get_or_create(&self.iam_action(action)).set(kind.is_some().into());
        }
        let Some(error) = error else {
            METRICS.aws_duration.get_or_create(&self.request(action)).observe(took.as_secs_f64());
            return;
        };
        METRICS.aws_errors.get_or_create(&self.request(action)).inc();
        if error.kind() == ErrorKind::Throttled {
            METRICS.aws_throttled.get_or_create(&self.operation(action)).inc();
        }
    }

    pub fn record_error_status(&self, action: Action, status: u16) {
        let labels = self.labels(&[
            ("service", action.api().id()),
            ("operation", &action.to_string()),
            ("status_code", &status.to_string()),
        ]);
        METRICS.aws_status.get_or_create(&labels).inc();
    }

    pub fn record_batch(&self, action: Action, instances: usize) {
        METRICS.batch_size.get_or_create(&self.request(action)).observe(instances as f64);
    }

    pub fn record_polls(&self, report: &Report) {
        for (listing, polls) in report.failures() {
            METRICS.failed_health_polls.get_or_create(&self.labels(&[("listing", listing)])).set(polls.into());
        }
    }

    fn request(&self, action: Action) -> Vec<(&'static str, String)> {
        self.labels(&[("request", &request_name(action))])
    }

    fn operation(&self, action: Action) -> Vec<(&'static str, String)> {
        self.labels(&[("operation_name", &action.to_string())])
    }

    fn iam_action(&self, action: Action) -> Vec<(&'static str, String)> {
        self.labels(&[("action", &action.iam_name())])
    }

    fn labels(&self, pairs: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
        let mut labels: Vec<_> = pairs.iter().map(|&(key, value)| (key, value.to_owned())).collect();
        if let Some(site) = &self.site {
            labels.push(("site", site.to_string()));
        }
        labels
    }
}

/// The action's name in snake case, after that of a load balancer API, except that the Go CCM has one in the singular.
fn request_name(action: Action) -> String {
    if action == Action::DescribeInstances {
        return "describe_instance".into();
    }
    let mut name = String::from(match action.api() {
        Api::Clb => "elb",
        Api::Nlb => "elbv2",
        Api::Ec2 | Api::Sts => "",
    });
    for letter in action.to_string().replace("SSL", "Ssl").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
