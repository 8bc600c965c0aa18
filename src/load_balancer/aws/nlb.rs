//! The calls for Network Load Balancers, their listeners and their target groups.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancingv2::{
    operation::{
        describe_listeners::DescribeListenersOutput, describe_load_balancers::DescribeLoadBalancersOutput,
        describe_target_groups::DescribeTargetGroupsOutput,
    },
    types as sdk,
};

use super::{BalancerClient, NewBalancer, PAGE_SIZE, change, nlb_convert as convert, texts};
use crate::{
    aws::{Page, Token, placeholder, unless_done_already},
    load_balancer::model::{
        BalancerKind, Pairs,
        nlb::{Nlb, NlbListener, SubnetMapping, TargetGroup},
    },
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        change::{Change, Verb},
        family::Family,
        ids::{Arn, SecurityGroupId},
    },
    text,
};

/// The requests that create and change a target group take its health check in the same fields.
macro_rules! with_health_check {
    ($request:expr, $group:expr) => {
        $request
            .health_check_protocol(convert::sdk_protocol($group.health_check.protocol))
            .health_check_port($group.health_check.port_name())
            .set_health_check_path($group.health_check.path.clone())
            .health_check_interval_seconds($group.health_check.interval)
            .set_health_check_timeout_seconds($group.check_timeout)
            .healthy_threshold_count($group.health_check.healthy_threshold)
            .unhealthy_threshold_count($group.health_check.unhealthy_threshold)
    };
}

/// The requests that create and change a listener take it in the same fields.
macro_rules! with_listener {
    ($request:expr, $listener:expr) => {
        $request
            .port($listener.port)
            .protocol(convert::sdk_protocol($listener.protocol))
            .set_certificates(convert::sdk_certificates($listener))
            .set_ssl_policy($listener.tls_policy.clone())
            .default_actions(convert::sdk_forward($listener))
    };
}

impl BalancerClient {
    /// Every NLB of the account and region, and the groups on the API's other types. The API has no filter.
    pub async fn nlbs(&self) -> Result<(Vec<Nlb>, BTreeSet<SecurityGroupId>), AwsError> {
        let send = |cursor, size| self.nlb.describe_load_balancers().set_marker(cursor).page_size(size).send();
        let page =
            |reply: &DescribeLoadBalancersOutput| Page::new(reply.load_balancers().to_vec(), reply.next_marker());
        let all = self.caller.read_all(Action::Nlb(DescribeLoadBalancers), PAGE_SIZE, send, page).await?;
        let (nlbs, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|found| found.r#type() == Some(&sdk::LoadBalancerTypeEnum::Network));
        let groups = others.iter().flat_map(|other| other.security_groups()).map(|id| id.as_str().into());
        Ok((nlbs.into_iter().filter_map(convert::nlb).collect(), groups.collect()))
    }

    /// Every target group of the account and region.
    pub async fn target_groups(&self) -> Result<Vec<TargetGroup>, AwsError> {
        let send = |cursor, size| self.nlb.describe_target_groups().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeTargetGroupsOutput| {
            Page::new(reply.target_groups().iter().filter_map(convert::target_group), reply.next_marker())
        };
        self.caller.read_all(Action::Nlb(DescribeTargetGroups), PAGE_SIZE, send, page).await
    }

    pub async fn listeners(&self, nlb: &Arn) -> Result<Vec<NlbListener>, AwsError> {
        let request = self.nlb.describe_listeners().load_balancer_arn(&**nlb);
        let send = |cursor, size| request.clone().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeListenersOutput| {
            Page::new(reply.listeners().iter().filter_map(convert::listener), reply.next_marker())
        };
        self.caller.read_all(Action::Nlb(DescribeListeners), PAGE_SIZE, send, page).await
    }

    pub(super) async fn nlb_attributes(&self, nlb: &Arn) -> Result<Pairs, AwsError> {
        let send = || self.nlb.describe_load_balancer_attributes().load_balancer_arn(&**nlb).send();
        let reply = self.caller.read(Action::Nlb(DescribeLoadBalancerAttributes), send).await?;
        Ok(reply.attributes().iter().filter_map(|entry| convert::pair(entry.key(), entry.value())).collect())
    }

    pub(super) async fn set_nlb_attributes(&self, nlb: &Arn, pairs: &Pairs, change: Change) -> Result<(), AwsError> {
        let attribute = |(key, value)| sdk::LoadBalancerAttribute::builder().key(key).value(value).build();
        let request = self.nlb.modify_load_balancer_attributes().load_balancer_arn(&**nlb);
        let send = || request.clone().set_attributes(Some(pairs.iter().map(attribute).collect())).send();
        self.caller.write(Action::Nlb(ModifyLoadBalancerAttributes), change, send).await.map(drop)
    }

    pub(super) async fn target_group_attributes(&self, group: &Arn) -> Result<Pairs, AwsError> {
        let send = || self.nlb.describe_target_group_attributes().target_group_arn(&**group).send();
        let reply = self.caller.read(Action::Nlb(DescribeTargetGroupAttributes), send).await?;
        Ok(reply.attributes().iter().filter_map(|entry| convert::pair(entry.key(), entry.value())).collect())
    }

    pub(super) async fn set_target_group_attributes(
        &self,
        group: &Arn,
        pairs: &Pairs,
        change: Change,
    ) -> Result<(), AwsError> {
        let attribute = |(key, value)| sdk::TargetGroupAttribute::builder().key(key).value(value).build();
        let request = self.nlb.modify_target_group_attributes().target_group_arn(&**group);
        let send = || request.clone().set_attributes(Some(pairs.iter().map(attribute).collect())).send();
        self.caller.write(Action::Nlb(ModifyTargetGroupAttributes), change, send).await.map(drop)
    }

    pub(super) async fn v2_tags(&self, resource: &Arn) -> Result<Pairs, AwsError> {
        let send = || self.nlb.describe_tags().resource_arns(&**resource).send();
        let reply = self.caller.read(Action::Nlb(DescribeTags), send).await?;
        let tags = reply.tag_descriptions().iter().flat_map(|description| description.tags());
        Ok(tags.filter_map(|tag| convert::pair(tag.key(), tag.value())).collect())
    }

    pub(super) async fn add_v2_tags(&self, resource: &Arn, tags: &Pairs, change: Change) -> Result<(), AwsError> {
        let send = || self.nlb.add_tags().resource_arns(&**resource).set_tags(convert::sdk_tags(tags)).send();
        self.caller.write(Action::Nlb(AddTags), change, send).await.map(drop)
    }

    pub async fn create_nlb(
        &self,
        token: Token,
        new: NewBalancer,
        mappings: &[SubnetMapping],
        is_dual_stack: bool,
    ) -> Result<Nlb, AwsError> {
        let request = self
            .nlb
            .create_load_balancer()
            .name(&*new.name)
            .r#type(sdk::LoadBalancerTypeEnum::Network)
            .set_scheme(new.is_internal.then_some(sdk::LoadBalancerSchemeEnum::Internal))
            .set_ip_address_type(is_dual_stack.then_some(sdk::IpAddressType::Dualstack))
            .set_subnet_mappings(Some(mappings.iter().map(convert::sdk_mapping).collect()))
            .set_security_groups(texts(&new.groups))
            .set_tags(convert::sdk_tags(&new.tags));
        let kind =
            if is_dual_stack { format!("dual-stack {}", BalancerKind::Nlb) } else { BalancerKind::Nlb.to_string() };
        let reply = self.caller.write_with(token, new.describe(kind), || request.clone().send()).await?;
        let created = reply.and_then(|reply| convert::nlb(reply.load_balancers().first()?));
        Ok(created.unwrap_or_else(|| Nlb {
            arn: arn_or_placeholder(None, &new.name),
            balancer: new.created(None),
            is_dual_stack,
            ..Nlb::default()
        }))
    }

    pub async fn set_nlb_groups(&self, nlb: &Nlb, groups: &BTreeSet<SecurityGroupId>) -> Result<(), AwsError> {
        let change = change(Verb::Set, "security groups", &nlb.balancer.name)
            .old(text::list(&nlb.balancer.groups))
            .value(text::list(groups));
        let send =
            || self.nlb.set_security_groups().load_balancer_arn(&*nlb.arn).set_security_groups(texts(groups)).send();
        self.caller.write(Action::Nlb(SetSecurityGroups), change, send).await.map(drop)
    }

    pub async fn set_dual_stack(&self, nlb: &Nlb, is_dual_stack: bool) -> Result<(), AwsError> {
        let kind = |is_dual_stack| if is_dual_stack { sdk::IpAddressType::Dualstack } else { sdk::IpAddressType::Ipv4 };
        let change = change(Verb::Set, "address type", &nlb.balancer.name)
            .old(kind(nlb.is_dual_stack))
            .value(kind(is_dual_stack))
            .disruptive(!is_dual_stack);
        let send =
            || self.nlb.set_ip_address_type().load_balancer_arn(&*nlb.arn).ip_address_type(kind(is_dual_stack)).send();
        self.caller.write(Action::Nlb(SetIpAddressType), change, send).await.map(drop)
    }

    pub async fn delete_nlb(&self, nlb: &Nlb) -> Result<(), AwsError> {
        let change = change(Verb::Delete, "load balancer", &nlb.balancer.name);
        let send = || self.nlb.delete_load_balancer().load_balancer_arn(&*nlb.arn).send();
        let outcome = self.caller.write(Action::Nlb(DeleteLoadBalancer), change, send).await;
        unless_done_already(outcome.map(drop), &["LoadBalancerNotFound"])
    }

    pub async fn create_target_group(&self, group: &TargetGroup, tags: &Pairs) -> Result<Arn, AwsError> {
        let request = self
            .nlb
            .create_target_group()
            .name(&*group.name)
            .vpc_id(&*group.vpc)
            .port(group.port)
            .protocol(convert::sdk_protocol(group.protocol))
            .target_type(sdk::TargetTypeEnum::Instance)
            .set_ip_address_type((group.family == Family::Ipv6).then_some(sdk::TargetGroupIpAddressTypeEnum::Ipv6))
            .set_tags(convert::sdk_tags(tags));
        let change = change(Verb::Create, "target group", &group.name)
            .value(format!("{}:{}, checked at {}", group.protocol, group.port, group.health_check));
        let send = || with_health_check!(request.clone(), group).send();
        let reply = self.caller.write(Action::Nlb(CreateTargetGroup), change, send).await?;
        let arn = reply.as_ref().and_then(|reply| reply.target_groups().first()?.target_group_arn());
        Ok(arn_or_placeholder(arn, &group.name))
    }

    /// Gives the target group `old` the health check of `new`.
    pub async fn set_health_check(&self, old: &TargetGroup, new: &TargetGroup) -> Result<(), AwsError> {
        let change = change(Verb::Set, "health check", &old.name).old(&old.health_check).value(&new.health_check);
        let send = || with_health_check!(self.nlb.modify_target_group().target_group_arn(&*old.arn), new).send();
        self.caller.write(Action::Nlb(ModifyTargetGroup), change, send).await.map(drop)
    }

    pub async fn delete_target_group(&self, group: &TargetGroup) -> Result<(), AwsError> {
        let change = change(Verb::Delete, "target group", &group.name);
        let send = || self.nlb.delete_target_group().target_group_arn(&*group.arn).send();
        let outcome = self.caller.write(Action::Nlb(DeleteTargetGroup), change, send).await;
        unless_done_already(outcome.map(drop), &["TargetGroupNotFound"])
    }

    pub async fn create_listener(&self, nlb: &Nlb, listener: &NlbListener, tags: &Pairs) -> Result<Arn, AwsError> {
        let request = self.nlb.create_listener().load_balancer_arn(&*nlb.arn).set_tags(convert::sdk_tags(tags));
        let change = change(Verb::Create, "listener", &nlb.balancer.name).value(listener);
        let send = || with_listener!(request.clone(), listener).send();
        let reply = self.caller.write(Action::Nlb(CreateListener), change, send).await?;
        let arn = reply.as_ref().and_then(|reply| reply.listeners().first()?.listener_arn());
        Ok(arn_or_placeholder(arn, &format!("listener {}", listener.port)))
    }

    pub async fn modify_listener(&self, nlb: &Nlb, old: &NlbListener, new: &NlbListener) -> Result<(), AwsError> {
        let change = change(Verb::Update, "listener", &nlb.balancer.name).old(old).value(new);
        let send = || with_listener!(self.nlb.modify_listener().listener_arn(&*old.arn), new).send();
        self.caller.write(Action::Nlb(ModifyListener), change, send).await.map(drop)
    }

    pub async fn delete_listener(&self, nlb: &Nlb, listener: &NlbListener) -> Result<(), AwsError> {
        let change = change(Verb::Delete, "listener", &nlb.balancer.name).old(listener);
        let send = || self.nlb.delete_listener().listener_arn(&*listener.arn).send();
        let outcome = self.caller.write(Action::Nlb(DeleteListener), change, send).await;
        unless_done_already(outcome.map(drop), &["ListenerNotFound"])
    }
}

/// The ARN from a reply, or a placeholder for what a dry run would have created.
fn arn_or_placeholder(arn: Option<&str>, name: &str) -> Arn {
    arn.unwrap_or(&placeholder(name)).into()
}
