//! The calls for load balancers: ELB's first API for a `clb`, its second for an `nlb`, and EC2's for
//! `security_groups` and `subnets`. Nothing is decided here.

mod clb;
mod clb_convert;
mod nlb;
mod nlb_convert;
mod pools;
mod security_groups;
mod subnets;

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use super::model::{Balancer, BalancerKind, PairKind, Pairs, Resource, differing, show_pairs};
use crate::{
    aws::{Caller, Ec2, Sdk, SignedAs, Token, placeholder},
    model::{
        action::{Action, Api, ElbAction::CreateLoadBalancer},
        aws_error::AwsError,
        change::{Change, Subject, Verb},
        ids::{BalancerName, SecurityGroupId, SubnetId},
    },
    text,
};

/// The most that a listing of either ELB API gives at once.
const PAGE_SIZE: i32 = 400;

/// The home site's clients.
pub struct BalancerClient {
    clb: aws_sdk_elasticloadbalancing::Client,
    nlb: aws_sdk_elasticloadbalancingv2::Client,
    ec2: aws_sdk_ec2::Client,
    caller: Arc<Caller>,
}

/// What a load balancer of either kind is created with.
pub struct NewBalancer {
    pub name: BalancerName,
    pub is_internal: bool,
    pub subnets: BTreeSet<SubnetId>,
    pub groups: BTreeSet<SecurityGroupId>,
    pub tags: Pairs,
}

impl BalancerClient {
    pub fn new(sdk: &Sdk<'_>, ec2: &Ec2) -> Self {
        let mut clb = aws_sdk_elasticloadbalancing::config::Builder::from(&sdk.config_for(Api::Clb.id()));
        if let Some(endpoint) = SignedAs::new(sdk.override_for(Api::Clb.id())) {
            clb = clb.endpoint_resolver(endpoint);
        }
        let mut nlb = aws_sdk_elasticloadbalancingv2::config::Builder::from(&sdk.config_for(Api::Nlb.id()));
        if let Some(endpoint) = SignedAs::new(sdk.override_for(Api::Nlb.id())) {
            nlb = nlb.endpoint_resolver(endpoint);
        }
        Self {
            clb: aws_sdk_elasticloadbalancing::Client::from_conf(clb.build()),
            nlb: aws_sdk_elasticloadbalancingv2::Client::from_conf(nlb.build()),
            ec2: ec2.sdk.clone(),
            caller: ec2.caller.clone(),
        }
    }

    /// Waits for the right to create a load balancer, which AWS gives once in five seconds.
    pub async fn creation_token(&self, kind: BalancerKind) -> Token {
        let api = if kind == BalancerKind::Clb { Action::Clb } else { Action::Nlb };
        self.caller.token_for_change(api(CreateLoadBalancer)).await
    }

    pub async fn pairs(&self, kind: PairKind, resource: &Resource) -> Result<Pairs, AwsError> {
        match (kind, resource) {
            (PairKind::Attributes, Resource::Clb(name)) => self.clb_attributes(name).await,
            (PairKind::Attributes, Resource::TargetGroup(arn)) => self.target_group_attributes(arn).await,
            (PairKind::Attributes, Resource::Nlb(arn) | Resource::Listener(arn)) => self.nlb_attributes(arn).await,
            (PairKind::Tags, Resource::Clb(name)) => self.clb_tags(name).await,
            (PairKind::Tags, Resource::Nlb(arn) | Resource::Listener(arn) | Resource::TargetGroup(arn)) => {
                self.v2_tags(arn).await
            }
        }
    }

    /// Sets the `wanted` pairs on a resource that has the `current` ones. No pair is ever removed.
    pub async fn set_pairs(
        &self,
        kind: PairKind,
        resource: &Resource,
        current: &Pairs,
        wanted: &Pairs,
    ) -> Result<(), AwsError> {
        let new = differing(current, wanted);
        let change = Change::new(Verb::Set, kind.into(), Subject::Resource(resource.to_string()))
            .old(show_pairs(current.iter().filter(|(key, _)| new.contains_key(*key))))
            .value(show_pairs(&new));
        match (kind, resource) {
            // A load balancer's attributes are sent whole, since those for its logs are valid only together.
            (PairKind::Attributes, Resource::Clb(name)) => self.set_clb_attributes(name, wanted, change).await,
            (PairKind::Attributes, Resource::Nlb(arn) | Resource::Listener(arn)) => {
                self.set_nlb_attributes(arn, wanted, change).await
            }
            (PairKind::Attributes, Resource::TargetGroup(arn)) => {
                self.set_target_group_attributes(arn, &new, change).await
            }
            (PairKind::Tags, Resource::Clb(name)) => self.add_clb_tags(name, &new, change).await,
            (PairKind::Tags, Resource::Nlb(arn) | Resource::Listener(arn) | Resource::TargetGroup(arn)) => {
                self.add_v2_tags(arn, &new, change).await
            }
        }
    }
}

impl NewBalancer {
    fn describe(&self, kind: impl Display) -> Change {
        let scheme = if self.is_internal { "internal" } else { "public" };
        change(Verb::Create, "load balancer", &self.name)
            .value(format!("{scheme} {kind} in {}", text::list(&self.subnets)))
    }

    fn created(self, dns_name: Option<String>) -> Balancer {
        let Self { name, is_internal, subnets, groups, .. } = self;
        Balancer { dns_name: dns_name.unwrap_or_else(|| placeholder(&name)), name, is_internal, subnets, groups }
    }
}

fn change(verb: Verb, noun: &'static str, resource: &impl ToString) -> Change {
    Change::new(verb, noun, Subject::Resource(resource.to_string()))
}

/// The values as a list for the SDK, or `None` if there are none. The SDK would send an empty list as an empty
/// parameter.
fn texts(values: impl IntoIterator<Item = impl ToString>) -> Option<Vec<String>> {
    Some(values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>()).filter(|texts| !texts.is_empty())
}
