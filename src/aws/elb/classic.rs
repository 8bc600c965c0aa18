//! The calls for Classic Load Balancers.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancing::{
    operation::describe_load_balancers::DescribeLoadBalancersOutput, types::PolicyAttribute,
};

use super::{Elb, NewBalancer, PAGE_SIZE, classic_convert as convert, texts};
use crate::{
    aws::{paging::Page, retrying::unless_done_already},
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        balancer::{
            BalancerKind, Tags,
            classic::{Classic, ClassicAttributes, ClassicChange, ClassicListener, ClassicPolicy},
        },
        ids::{BalancerName, SubnetId},
    },
};

impl Elb {
    /// All of the account and region: the API has no filter.
    pub async fn classic_balancers(&self) -> Result<Vec<Classic>, AwsError> {
        let send = |cursor, size| self.classic.describe_load_balancers().set_marker(cursor).page_size(size).send();
        let page = |reply: &DescribeLoadBalancersOutput| {
            Page::new(reply.load_balancer_descriptions().iter().filter_map(convert::classic), reply.next_marker())
        };
        self.caller.read_all(Action::Classic(DescribeLoadBalancers), PAGE_SIZE, send, page).await
    }

    pub async fn classic_attributes(&self, name: &BalancerName) -> Result<ClassicAttributes, AwsError> {
        let send = || self.classic.describe_load_balancer_attributes().load_balancer_name(&**name).send();
        let reply = self.caller.read(Action::Classic(DescribeLoadBalancerAttributes), send).await?;
        Ok(reply.load_balancer_attributes().map(convert::attributes).unwrap_or_default())
    }

    pub async fn classic_tags(&self, name: &BalancerName) -> Result<Tags, AwsError> {
        let send = || self.classic.describe_tags().load_balancer_names(&**name).send();
        let reply = self.caller.read(Action::Classic(DescribeTags), send).await?;
        let tags = reply.tag_descriptions().iter().flat_map(|description| description.tags());
        Ok(tags.map(|tag| (tag.key().into(), tag.value().unwrap_or_default().into())).collect())
    }

    pub async fn create_classic(
        &self,
        new: NewBalancer,
        subnets: BTreeSet<SubnetId>,
        listeners: &[ClassicListener],
    ) -> Result<Classic, AwsError> {
        let request = self
            .classic
            .create_load_balancer()
            .load_balancer_name(&*new.name)
            .set_scheme(new.is_internal.then(|| "internal".into()))
            .set_subnets(texts(&subnets))
            .set_security_groups(texts(&new.groups))
            .set_listeners(listeners.iter().map(convert::sdk_listener).collect())
            .set_tags(convert::sdk_tags(&new.tags));
        let change = new.describe(BalancerKind::Classic, &subnets);
        let reply = self.caller.write(Action::Classic(CreateLoadBalancer), change, || request.clone().send()).await?;
        Ok(Classic {
            balancer: new.created(reply.and_then(|reply| reply.dns_name), subnets),
            listeners: listeners.iter().map(|listener| (listener.port, listener.clone())).collect(),
            ..Classic::default()
        })
    }

    pub async fn change_classic(&self, name: &BalancerName, change: &ClassicChange) -> Result<(), AwsError> {
        macro_rules! send {
            ($action:ident, $request:expr) => {{
                let send = || $request.load_balancer_name(&**name).send();
                self.caller.write(Action::Classic($action), change.describe(name), send).await.map(drop)
            }};
        }
        let sdk = &self.classic;
        match change {
            ClassicChange::AddListener(listener) => {
                let request = sdk
                    .create_load_balancer_listeners()
                    .set_listeners(convert::sdk_listener(listener).map(|listener| vec![listener]));
                send!(CreateLoadBalancerListeners, request.clone())
            }
            ClassicChange::RemoveListener(listener) => send!(
                DeleteLoadBalancerListeners,
                sdk.delete_load_balancer_listeners().load_balancer_ports(listener.port)
            ),
            ClassicChange::SetCertificate(listener) => {
                let request = sdk
                    .set_load_balancer_listener_ssl_certificate()
                    .load_balancer_port(listener.port)
                    .set_ssl_certificate_id(listener.certificate.clone());
                send!(SetListenerCertificate, request.clone())
            }
            ClassicChange::SetHealthCheck(check) => send!(
                ConfigureHealthCheck,
                sdk.configure_health_check().set_health_check(convert::sdk_health_check(check))
            ),
            ClassicChange::SetAttributes(attributes) => {
                let request =
                    sdk.modify_load_balancer_attributes().load_balancer_attributes(convert::sdk_attributes(attributes));
                send!(ModifyLoadBalancerAttributes, request.clone())
            }
            ClassicChange::AttachSubnet(id) => {
                send!(AttachLoadBalancerToSubnets, sdk.attach_load_balancer_to_subnets().subnets(&**id))
            }
            ClassicChange::DetachSubnet(id) => {
                send!(DetachLoadBalancerFromSubnets, sdk.detach_load_balancer_from_subnets().subnets(&**id))
            }
            ClassicChange::SetGroups(groups) => send!(
                ApplySecurityGroupsToLoadBalancer,
                sdk.apply_security_groups_to_load_balancer().set_security_groups(texts(groups))
            ),
            ClassicChange::CreatePolicy(policy) => {
                let (kind, key, value) = match policy {
                    ClassicPolicy::ProxyProtocol => ("ProxyProtocolPolicyType", "ProxyProtocol", "true"),
                    ClassicPolicy::Tls(reference) => {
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
            ClassicChange::SetListenerPolicies(port, names) => {
                let request = sdk
                    .set_load_balancer_policies_of_listener()
                    .load_balancer_port(*port)
                    .set_policy_names(Some(names.clone()));
                send!(SetLoadBalancerPoliciesOfListener, request.clone())
            }
            ClassicChange::SetBackendPolicies(port, names) => {
                let request = sdk
                    .set_load_balancer_policies_for_backend_server()
                    .instance_port(*port)
                    .set_policy_names(Some(names.clone()));
                send!(SetLoadBalancerPoliciesForBackendServer, request.clone())
            }
            ClassicChange::AddTags(tags) => {
                let send = || sdk.add_tags().load_balancer_names(&**name).set_tags(convert::sdk_tags(tags)).send();
                self.caller.write(Action::Classic(AddTags), change.describe(name), send).await.map(drop)
            }
            ClassicChange::Delete => {
                unless_done_already(send!(DeleteLoadBalancer, sdk.delete_load_balancer()), &["LoadBalancerNotFound"])
            }
        }
    }
}
