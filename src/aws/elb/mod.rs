//! The calls to Elastic Load Balancing: its first API for `classic` load balancers, and version 2 for `network` ones.

mod classic;
mod classic_convert;
mod network;
mod network_convert;
mod pools;

use std::{collections::BTreeSet, sync::Arc};

use super::{caller::Caller, sdk::Sdk, signing::SignedAs};
use crate::{
    aws::retrying::placeholder,
    model::{
        action::Api,
        balancer::{Balancer, BalancerKind, Tags},
        change::{Change, Subject, Verb},
        ids::{BalancerName, SecurityGroupId, SubnetId},
    },
    text,
};

/// The most that a listing of either API gives at once.
const PAGE_SIZE: i32 = 400;

/// The clients of one site.
pub struct Elb {
    classic: aws_sdk_elasticloadbalancing::Client,
    network: aws_sdk_elasticloadbalancingv2::Client,
    caller: Arc<Caller>,
}

/// What a load balancer of either kind is created with.
pub struct NewBalancer {
    pub name: BalancerName,
    pub is_internal: bool,
    pub groups: BTreeSet<SecurityGroupId>,
    pub tags: Tags,
}

impl Elb {
    pub(super) fn new(sdk: &Sdk<'_>, caller: Arc<Caller>) -> Self {
        let mut classic = aws_sdk_elasticloadbalancing::config::Builder::from(&sdk.config_for(Api::Classic.id()));
        if let Some(endpoint) = SignedAs::new(sdk.override_for(Api::Classic.id())) {
            classic = classic.endpoint_resolver(endpoint);
        }
        let mut network = aws_sdk_elasticloadbalancingv2::config::Builder::from(&sdk.config_for(Api::Network.id()));
        if let Some(endpoint) = SignedAs::new(sdk.override_for(Api::Network.id())) {
            network = network.endpoint_resolver(endpoint);
        }
        Self {
            classic: aws_sdk_elasticloadbalancing::Client::from_conf(classic.build()),
            network: aws_sdk_elasticloadbalancingv2::Client::from_conf(network.build()),
            caller,
        }
    }
}

impl NewBalancer {
    fn describe(&self, kind: BalancerKind, subnets: &BTreeSet<SubnetId>) -> Change {
        let scheme = if self.is_internal { "internal" } else { "public" };
        Change::new(Verb::Create, "load balancer", Subject::Resource(self.name.to_string()))
            .value(format!("{scheme} {kind} in {}", text::list(subnets)))
    }

    fn created(self, dns_name: Option<String>, subnets: BTreeSet<SubnetId>) -> Balancer {
        let dns_name = dns_name.unwrap_or_else(|| placeholder(&self.name));
        Balancer { name: self.name, dns_name, is_internal: self.is_internal, subnets, groups: self.groups }
    }
}

/// The SDK would send an empty list as an empty parameter.
fn texts(values: impl IntoIterator<Item = impl ToString>) -> Option<Vec<String>> {
    Some(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>()).filter(|texts| !texts.is_empty())
}
