//! The calls to EC2, with a module for each kind of resource.

pub mod capacity;
pub mod convert;
pub mod dry_run;
mod health;
pub mod instances;
mod managed;
pub mod routes;
pub mod statuses;
pub mod tags;
pub mod topology;
pub mod zones;

use std::{collections::BTreeMap, sync::Arc};

use aws_sdk_ec2::types::Filter;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{caller::Caller, sdk::Sdk, signing::SignedAs};
use crate::model::{
    action::{Action, Api},
    tag_labels::TagLabelKeys,
};

/// The largest page that most of EC2's listings allow.
pub const LARGEST_PAGE: i32 = 1000;
/// The largest page that DescribeRouteTables allows.
pub const LARGEST_TABLE_PAGE: i32 = 100;
/// EC2's limit for all filters of a call together.
pub const MAX_FILTER_VALUES: usize = 200;

/// The EC2 client of one site.
pub struct Ec2 {
    pub sdk: aws_sdk_ec2::Client,
    pub caller: Arc<Caller>,
    tag_labels: TagLabelKeys,
    /// The actions for which EC2 has rejected the parameter that asks for managed instances.
    skip_managed_until: Mutex<BTreeMap<Action, Instant>>,
}

impl Ec2 {
    pub(super) fn new(sdk: &Sdk<'_>, caller: Arc<Caller>) -> Self {
        let service_id = Api::Ec2.id();
        let mut config = aws_sdk_ec2::config::Builder::from(&sdk.config_for(service_id));
        if let Some(endpoint) = SignedAs::new(sdk.override_for(service_id)) {
            config = config.endpoint_resolver(endpoint);
        }
        Self {
            sdk: aws_sdk_ec2::Client::from_conf(config.build()),
            caller,
            tag_labels: sdk.tag_labels.clone(),
            skip_managed_until: Mutex::default(),
        }
    }
}

pub fn filter(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Filter {
    Filter::builder().name(name).set_values(Some(texts(values))).build()
}

fn texts(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}
