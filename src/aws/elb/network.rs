//! The calls for Network Load Balancers, their listeners and their target groups.

use aws_sdk_elasticloadbalancingv2::{
    operation::{
        describe_listeners::DescribeListenersOutput, describe_load_balancers::DescribeLoadBalancersOutput,
        describe_target_groups::DescribeTargetGroupsOutput,
    },
    types as sdk,
};

use super::{Elb, NewBalancer, PAGE_SIZE, network_convert as convert, texts};
use crate::{
    aws::{
        paging::Page,
        retrying::{placeholder, unless_done_already},
    },
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        balancer::{
            BalancerKind, Tags,
            network::{Attributes, Network, NetworkChange, NetworkListener, SubnetMapping, TargetGroup},
        },
        change::{Change, Subject, Verb},
        ids::Arn,
    },
};

/// Two kinds of request take a health check in the same fields.
macro_rules! with_health_check {
    ($request:expr, $check:expr) => {
        $request
            .health_check_protocol(convert::sdk_protocol($check.protocol))
            .health_check_port($check.port_name())
            .set_health_check_path($check.path.clone())
            .health_check_interval_seconds($check.interval)
            .healthy_threshold_count($check.healthy_threshold)
            .unhealthy_threshold_count($check.unhealthy_threshold)
    };
}

/// And two take a listener.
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

impl Elb {
    /// All of the account and region: the API has no filter.
    pub async fn network_balancers(&self) -> Result<Vec<Network>, AwsError> {
        let send = |cursor, size| self.network.describe_load_balancers().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeLoadBalancersOutput| {
            Page::new(reply.load_balancers().iter().filter_map(convert::network), reply.next_marker())
        };
        self.caller.read_all(Action::Network(DescribeLoadBalancers), PAGE_SIZE, send, page).await
    }

    /// The same goes for these.
    pub async fn target_groups(&self) -> Result<Vec<TargetGroup>, AwsError> {
        let send = |cursor, size| self.network.describe_target_groups().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeTargetGroupsOutput| {
            Page::new(reply.target_groups().iter().filter_map(convert::target_group), reply.next_marker())
        };
        self.caller.read_all(Action::Network(DescribeTargetGroups), PAGE_SIZE, send, page).await
    }

    pub async fn listeners(&self, balancer: &Arn) -> Result<Vec<NetworkListener>, AwsError> {
        let send = |cursor, size| {
            self.network.describe_listeners().load_balancer_arn(&**balancer).set_marker(cursor).page_size(size).send()
        };
        let page = |reply: &DescribeListenersOutput| {
            Page::new(reply.listeners().iter().filter_map(convert::listener), reply.next_marker())
        };
        self.caller.read_all(Action::Network(DescribeListeners), PAGE_SIZE, send, page).await
    }

    pub async fn network_attributes(&self, balancer: &Arn) -> Result<Attributes, AwsError> {
        let send = || self.network.describe_load_balancer_attributes().load_balancer_arn(&**balancer).send();
        let reply = self.caller.read(Action::Network(DescribeLoadBalancerAttributes), send).await?;
        Ok(reply.attributes().iter().filter_map(|entry| convert::pair(entry.key(), entry.value())).collect())
    }

    pub async fn target_group_attributes(&self, group: &Arn) -> Result<Attributes, AwsError> {
        let send = || self.network.describe_target_group_attributes().target_group_arn(&**group).send();
        let reply = self.caller.read(Action::Network(DescribeTargetGroupAttributes), send).await?;
        Ok(reply.attributes().iter().filter_map(|entry| convert::pair(entry.key(), entry.value())).collect())
    }

    pub async fn network_tags(&self, resource: &Arn) -> Result<Tags, AwsError> {
        let send = || self.network.describe_tags().resource_arns(&**resource).send();
        let reply = self.caller.read(Action::Network(DescribeTags), send).await?;
        let tags = reply.tag_descriptions().iter().flat_map(|description| description.tags());
        Ok(tags.filter_map(|tag| convert::pair(tag.key(), tag.value())).collect())
    }

    pub async fn create_network(&self, new: NewBalancer, mappings: &[SubnetMapping]) -> Result<Network, AwsError> {
        let request = self
            .network
            .create_load_balancer()
            .name(&*new.name)
            .r#type(sdk::LoadBalancerTypeEnum::Network)
            .set_scheme(new.is_internal.then_some(sdk::LoadBalancerSchemeEnum::Internal))
            .set_subnet_mappings(Some(mappings.iter().map(convert::sdk_mapping).collect()))
            .set_security_groups(texts(&new.groups))
            .set_tags(convert::sdk_tags(&new.tags));
        let subnets = mappings.iter().map(|mapping| mapping.subnet.clone()).collect();
        let change = new.describe(BalancerKind::Network, &subnets);
        let reply = self.caller.write(Action::Network(CreateLoadBalancer), change, || request.clone().send()).await?;
        let created = reply.and_then(|reply| convert::network(reply.load_balancers().first()?));
        Ok(created.unwrap_or_else(|| Network {
            arn: placeholder(&new.name).as_str().into(),
            balancer: new.created(None, subnets),
            ..Network::default()
        }))
    }

    /// `None` in a dry run. AWS may give back an existing group with these settings, and its targets.
    pub async fn create_target_group(&self, group: &TargetGroup, tags: &Tags) -> Result<Option<Arn>, AwsError> {
        let request = self
            .network
            .create_target_group()
            .name(&*group.name)
            .vpc_id(&*group.vpc)
            .port(group.port)
            .protocol(convert::sdk_protocol(group.protocol))
            .target_type(sdk::TargetTypeEnum::Instance)
            .set_tags(convert::sdk_tags(tags));
        let request = with_health_check!(request, group.health_check);
        let change = Change::new(Verb::Create, "target group", Subject::Resource(group.name.to_string()))
            .value(format!("{}:{}, checked at {}", group.protocol, group.port, group.health_check));
        let reply = self.caller.write(Action::Network(CreateTargetGroup), change, || request.clone().send()).await?;
        Ok(reply.and_then(|reply| Some(reply.target_groups().first()?.target_group_arn()?.into())))
    }

    pub async fn create_listener(
        &self,
        balancer: &Network,
        listener: &NetworkListener,
        tags: &Tags,
    ) -> Result<(), AwsError> {
        let request =
            self.network.create_listener().load_balancer_arn(&*balancer.arn).set_tags(convert::sdk_tags(tags));
        let request = with_listener!(request, listener);
        let change = Change::new(Verb::Create, "listener", Subject::Resource(balancer.balancer.name.to_string()))
            .value(listener);
        self.caller.write(Action::Network(CreateListener), change, || request.clone().send()).await.map(drop)
    }

    /// For what outlives its load balancer.
    pub async fn delete_target_group(&self, group: &TargetGroup) -> Result<(), AwsError> {
        let change = Change::new(Verb::Delete, "target group", Subject::Resource(group.name.to_string()));
        let send = || self.network.delete_target_group().target_group_arn(&*group.arn).send();
        let outcome = self.caller.write(Action::Network(DeleteTargetGroup), change, send).await;
        unless_done_already(outcome.map(drop), &["TargetGroupNotFound"])
    }

    pub async fn change_network(&self, network: &Network, change: &NetworkChange) -> Result<(), AwsError> {
        macro_rules! send {
            ($action:ident, $request:expr) => {{
                let description = change.describe(&network.balancer.name);
                self.caller.write(Action::Network($action), description, || $request.send()).await.map(drop)
            }};
        }
        let sdk = &self.network;
        match change {
            NetworkChange::ModifyListener(listener) => {
                send!(ModifyListener, with_listener!(sdk.modify_listener().listener_arn(&*listener.arn), listener))
            }
            NetworkChange::DeleteListener(listener) => unless_done_already(
                send!(DeleteListener, sdk.delete_listener().listener_arn(&*listener.arn)),
                &["ListenerNotFound"],
            ),
            NetworkChange::SetAttributes(attributes) => {
                let attribute = |(key, value)| sdk::LoadBalancerAttribute::builder().key(key).value(value).build();
                let request = sdk
                    .modify_load_balancer_attributes()
                    .load_balancer_arn(&*network.arn)
                    .set_attributes(Some(attributes.iter().map(attribute).collect()));
                send!(ModifyLoadBalancerAttributes, request.clone())
            }
            NetworkChange::SetHealthCheck(group, check) => send!(
                ModifyTargetGroup,
                with_health_check!(sdk.modify_target_group().target_group_arn(&*group.arn), check)
            ),
            NetworkChange::SetTargetGroupAttributes(group, attributes) => {
                let attribute = |(key, value)| sdk::TargetGroupAttribute::builder().key(key).value(value).build();
                let request = sdk
                    .modify_target_group_attributes()
                    .target_group_arn(&*group.arn)
                    .set_attributes(Some(attributes.iter().map(attribute).collect()));
                send!(ModifyTargetGroupAttributes, request.clone())
            }
            NetworkChange::AddTags(arn, tags) => {
                send!(AddTags, sdk.add_tags().resource_arns(&**arn).set_tags(convert::sdk_tags(tags)))
            }
            NetworkChange::Delete => unless_done_already(
                send!(DeleteLoadBalancer, sdk.delete_load_balancer().load_balancer_arn(&*network.arn)),
                &["LoadBalancerNotFound"],
            ),
        }
    }
}
