//! Converting between the types of ELB's second API and ours.

use aws_sdk_elasticloadbalancingv2::types as sdk;

use crate::load_balancer::model::{
    Balancer, Pairs, Protocol,
    nlb::{HealthCheck, Nlb, NlbListener, SubnetMapping, TargetGroup},
};

pub fn nlb(found: &sdk::LoadBalancer) -> Option<Nlb> {
    let zones = found.availability_zones();
    let addresses = zones.iter().flat_map(|zone| zone.load_balancer_addresses());
    let failed = found.state().filter(|state| state.code() == Some(&sdk::LoadBalancerStateEnum::Failed));
    Some(Nlb {
        balancer: Balancer {
            name: found.load_balancer_name()?.into(),
            dns_name: found.dns_name()?.into(),
            is_internal: found.scheme() == Some(&sdk::LoadBalancerSchemeEnum::Internal),
            subnets: zones.iter().filter_map(|zone| Some(zone.subnet_id()?.into())).collect(),
            groups: found.security_groups().iter().map(|id| id.as_str().into()).collect(),
        },
        arn: found.load_balancer_arn()?.into(),
        is_dual_stack: found.ip_address_type() == Some(&sdk::IpAddressType::Dualstack),
        failure: failed.map(|state| state.reason().unwrap_or("no reason given").into()),
        addresses: addresses
            .flat_map(|address| [address.allocation_id(), address.private_ipv4_address()])
            .flatten()
            .map(String::from)
            .collect(),
    })
}

pub fn listener(listener: &sdk::Listener) -> Option<NlbListener> {
    Some(NlbListener {
        arn: listener.listener_arn()?.into(),
        port: listener.port()?,
        protocol: protocol(listener.protocol()),
        certificate: listener.certificates().iter().find_map(|certificate| Some(certificate.certificate_arn()?.into())),
        tls_policy: listener.ssl_policy().map(String::from),
        target_group: listener
            .default_actions()
            .iter()
            .find_map(|action| action.target_group_arn())
            .unwrap_or_default()
            .into(),
    })
}

pub fn target_group(group: &sdk::TargetGroup) -> Option<TargetGroup> {
    let check_protocol = protocol(group.health_check_protocol());
    Some(TargetGroup {
        arn: group.target_group_arn()?.into(),
        name: group.target_group_name()?.into(),
        vpc: group.vpc_id()?.into(),
        port: group.port()?,
        protocol: protocol(group.protocol()),
        family: group.ip_address_type().and_then(|family| family.as_str().parse().ok()).unwrap_or_default(),
        holds_instances: group.target_type() == Some(&sdk::TargetTypeEnum::Instance),
        health_check: HealthCheck {
            protocol: check_protocol,
            port: group.health_check_port().and_then(|port| port.parse().ok()),
            path: group.health_check_path().filter(|_| check_protocol.is_http()).map(String::from),
            interval: group.health_check_interval_seconds().unwrap_or_default(),
            healthy_threshold: group.healthy_threshold_count().unwrap_or_default(),
            unhealthy_threshold: group.unhealthy_threshold_count().unwrap_or_default(),
        },
        check_timeout: group.health_check_timeout_seconds(),
        // A load balancer's ARN ends in `loadbalancer/net/NAME/ID`.
        balancer: group.load_balancer_arns().first().map(|arn| arn.rsplit('/').nth(1).unwrap_or(arn).into()),
    })
}

fn protocol(protocol: Option<&sdk::ProtocolEnum>) -> Protocol {
    protocol.and_then(|protocol| protocol.as_str().parse().ok()).unwrap_or_default()
}

pub fn pair(key: Option<&str>, value: Option<&str>) -> Option<(String, String)> {
    Some((key?.into(), value.unwrap_or_default().into()))
}

pub fn sdk_protocol(protocol: Protocol) -> sdk::ProtocolEnum {
    protocol.to_string().as_str().into()
}

pub fn sdk_certificates(listener: &NlbListener) -> Option<Vec<sdk::Certificate>> {
    Some(vec![sdk::Certificate::builder().certificate_arn(listener.certificate.as_ref()?).build()])
}

pub fn sdk_forward(listener: &NlbListener) -> sdk::Action {
    sdk::Action::builder().r#type(sdk::ActionTypeEnum::Forward).target_group_arn(&*listener.target_group).build()
}

pub fn sdk_mapping(mapping: &SubnetMapping) -> sdk::SubnetMapping {
    sdk::SubnetMapping::builder()
        .subnet_id(&*mapping.subnet)
        .set_allocation_id(mapping.allocation.clone())
        .set_private_ipv4_address(mapping.private_address.clone())
        .build()
}

pub fn sdk_tags(tags: &Pairs) -> Option<Vec<sdk::Tag>> {
    Some(tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()).collect())
}
