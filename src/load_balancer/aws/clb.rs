//! The calls for Classic Load Balancers.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancing::{
    operation::describe_load_balancers::DescribeLoadBalancersOutput, types::PolicyAttribute,
};

use super::{BalancerClient, NewBalancer, PAGE_SIZE, change, clb_convert as convert, texts};
use crate::{
    aws::{Page, Token, unless_done_already},
    load_balancer::model::{
        BalancerKind, Pairs,
        clb::{Clb, ClbChange, ClbListener, ClbPolicy},
    },
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        change::{Change, Verb},
        ids::{BalancerName, InstanceId},
    },
};

impl BalancerClient {
    /// Every CLB of the account and region, with its members. The API has no filter.
    pub async fn clbs(&self) -> Result<Vec<(Clb, BTreeSet<InstanceId>)>, AwsError> {
        let send = |cursor, size| self.clb.describe_load_balancers().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeLoadBalancersOutput| {
            Page::new(reply.load_balancer_descriptions().iter().filter_map(convert::clb), reply.next_marker())
        };
        self.caller.read_all(Action::Clb(DescribeLoadBalancers), PAGE_SIZE, send, page).await
    }

    pub(super) async fn clb_attributes(&self, name: &BalancerName) -> Result<Pairs, AwsError> {
        let send = || self.clb.describe_load_balancer_attributes().load_balancer_name(&**name).send();
        let reply = self.caller.read(Action::Clb(DescribeLoadBalancerAttributes), send).await?;
        Ok(reply.load_balancer_attributes().map(convert::attributes).unwrap_or_default())
    }

    pub(super) async fn set_clb_attributes(
        &self,
        name: &BalancerName,
        all: &Pairs,
        change: Change,
    ) -> Result<(), AwsError> {
        let request = self.clb.modify_load_balancer_attributes().load_balancer_name(&**name);
        let send = || request.clone().load_balancer_attributes(convert::sdk_attributes(all)).send();
        self.caller.write(Action::Clb(ModifyLoadBalancerAttributes), change, send).await.map(drop)
    }

    pub(super) async fn clb_tags(&self, name: &BalancerName) -> Result<Pairs, AwsError> {
        let send = || self.clb.describe_tags().load_balancer_names(&**name).send();
        let reply = self.caller.read(Action::Clb(DescribeTags), send).await?;
        let tags = reply.tag_descriptions().iter().flat_map(|description| description.tags());
        Ok(tags.map(|tag| (tag.key().into(), tag.value().unwrap_or_default().into())).collect())
    }

    pub(super) async fn add_clb_tags(&self, name: &BalancerName, tags: &Pairs, change: Change) -> Result<(), AwsError> {
        let send = || self.clb.add_tags().load_balancer_names(&**name).set_tags(convert::sdk_tags(tags)).send();
        self.caller.write(Action::Clb(AddTags), change, send).await.map(drop)
    }

    pub async fn create_clb(&self, token: Token, new: NewBalancer, listeners: &[ClbListener]) -> Result<Clb, AwsError> {
        let request = self
            .clb
            .create_load_balancer()
            .load_balancer_name(&*new.name)
            .set_scheme(new.is_internal.then(|| "internal".into()))
            .set_subnets(texts(&new.subnets))
            .set_security_groups(texts(&new.groups))
            .set_listeners(listeners.iter().map(convert::sdk_listener).collect())
            .set_tags(convert::sdk_tags(&new.tags));
        let reply = self.caller.write_with(token, new.describe(BalancerKind::Clb), || request.clone().send()).await?;
        Ok(Clb {
            balancer: new.created(reply.and_then(|reply| reply.dns_name)),
            listeners: listeners.iter().map(|listener| (listener.port, listener.clone())).collect(),
            ..Clb::default()
        })
    }

    pub async fn delete_clb(&self, name: &BalancerName) -> Result<(), AwsError> {
        let send = || self.clb.delete_load_balancer().load_balancer_name(&**name).send();
        let outcome =
            self.caller.write(Action::Clb(DeleteLoadBalancer), change(Verb::Delete, "load balancer", name), send);
        unless_done_already(outcome.await.map(drop), &["LoadBalancerNotFound"])
    }

    pub async fn change_clb(&self, clb: &Clb, change: &ClbChange) -> Result<(), AwsError> {
        macro_rules! send {
            ($action:ident, $request:expr) => {{
                let send = || $request.load_balancer_name(&*clb.balancer.name).send();
                self.caller.write(Action::Clb($action), change.describe(clb), send).await.map(drop)
            }};
        }
        let sdk = &self.clb;
        match change {
            ClbChange::AddListener(listener) => {
                let request = sdk
                    .create_load_balancer_listeners()
                    .set_listeners(convert::sdk_listener(listener).map(|listener| vec![listener]));
                send!(CreateLoadBalancerListeners, request.clone())
            }
            ClbChange::RemoveListener(listener) => send!(
                DeleteLoadBalancerListeners,
                sdk.delete_load_balancer_listeners().load_balancer_ports(listener.port)
            ),
            ClbChange::SetCertificate(listener) => {
                let request = sdk
                    .set_load_balancer_listener_ssl_certificate()
                    .load_balancer_port(listener.port)
                    .set_ssl_certificate_id(listener.certificate.clone());
                send!(SetListenerCertificate, request.clone())
            }
            ClbChange::SetHealthCheck(check) => send!(
                ConfigureHealthCheck,
                sdk.configure_health_check().set_health_check(convert::sdk_health_check(check))
            ),
            ClbChange::AttachSubnet(id) => {
                send!(AttachLoadBalancerToSubnets, sdk.attach_load_balancer_to_subnets().subnets(&**id))
            }
            ClbChange::DetachSubnet(id) => {
                send!(DetachLoadBalancerFromSubnets, sdk.detach_load_balancer_from_subnets().subnets(&**id))
            }
            ClbChange::SetGroups(groups) => send!(
                ApplySecurityGroupsToLoadBalancer,
                sdk.apply_security_groups_to_load_balancer().set_security_groups(texts(groups))
            ),
            ClbChange::CreatePolicy(policy) => {
                let (kind, key, value) = match policy {
                    ClbPolicy::ProxyProtocol => ("ProxyProtocolPolicyType", "ProxyProtocol", "true"),
                    ClbPolicy::Tls(reference) => {
                        ("SSLNegotiationPolicyType", "Reference-Security-Policy", &**reference)
                    }
                };
                let attribute = PolicyAttribute::builder().attribute_name(key).attribute_value(value).build();
                let request = sdk
                    .create_load_balancer_policy()
                    .policy_name(policy.name())
                    .policy_type_name(kind)
                    .policy_attributes(attribute);
                unless_done_already(send!(CreateLoadBalancerPolicy, request.clone()), &["DuplicatePolicyName"])
            }
            ClbChange::SetListenerPolicies(port, names) => {
                let request = sdk
                    .set_load_balancer_policies_of_listener()
                    .load_balancer_port(*port)
                    .set_policy_names(Some(names.clone()));
                send!(SetLoadBalancerPoliciesOfListener, request.clone())
            }
            ClbChange::SetBackendPolicies(port, names) => {
                let request = sdk
                    .set_load_balancer_policies_for_backend_server()
                    .instance_port(*port)
                    .set_policy_names(Some(names.clone()));
                send!(SetLoadBalancerPoliciesForBackendServer, request.clone())
            }
        }
    }
}
