//! Converting between the Classic API's types and ours. The SDK's builders fail only for a missing field, and we give
//! every field.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancing::types as sdk;

use crate::{
    load_balancer::model::{
        Balancer, Pairs,
        clb::{Clb, ClbHealthCheck, ClbListener, attribute},
    },
    model::ids::InstanceId,
};

pub fn clb(description: &sdk::LoadBalancerDescription) -> Option<(Clb, BTreeSet<InstanceId>)> {
    let listeners = || {
        description.listener_descriptions().iter().filter_map(|entry| Some((entry.listener()?, entry.policy_names())))
    };
    let backends = description.backend_server_descriptions().iter();
    let clb = Clb {
        balancer: Balancer {
            name: description.load_balancer_name()?.into(),
            dns_name: description.dns_name()?.into(),
            is_internal: description.scheme() == Some("internal"),
            subnets: description.subnets().iter().map(|id| id.as_str().into()).collect(),
            groups: description.security_groups().iter().map(|id| id.as_str().into()).collect(),
        },
        listeners: listeners().map(|(found, _)| (found.load_balancer_port(), listener(found))).collect(),
        health_check: description.health_check().map(health_check).unwrap_or_default(),
        policies: description.policies().iter().flat_map(|policies| policies.other_policies()).cloned().collect(),
        listener_policies: listeners().map(|(found, names)| (found.load_balancer_port(), names.to_vec())).collect(),
        backend_policies: backends
            .filter_map(|backend| Some((backend.instance_port()?, backend.policy_names().to_vec())))
            .collect(),
    };
    Some((clb, description.instances().iter().filter_map(|instance| Some(instance.instance_id()?.into())).collect()))
}

fn listener(listener: &sdk::Listener) -> ClbListener {
    ClbListener {
        port: listener.load_balancer_port(),
        protocol: listener.protocol().parse().unwrap_or_default(),
        node_port: listener.instance_port(),
        node_protocol: listener.instance_protocol().unwrap_or(listener.protocol()).parse().unwrap_or_default(),
        certificate: listener.ssl_certificate_id().filter(|arn| !arn.is_empty()).map(String::from),
    }
}

pub fn sdk_listener(listener: &ClbListener) -> Option<sdk::Listener> {
    sdk::Listener::builder()
        .load_balancer_port(listener.port)
        .protocol(listener.protocol.to_string())
        .instance_port(listener.node_port)
        .instance_protocol(listener.node_protocol.to_string())
        .set_ssl_certificate_id(listener.certificate.clone())
        .build()
        .ok()
}

fn health_check(check: &sdk::HealthCheck) -> ClbHealthCheck {
    // The Go CCM passes the protocol on in whatever case it was written.
    let (protocol, rest) = check.target().split_once(':').unwrap_or_default();
    ClbHealthCheck {
        target: format!("{}:{rest}", protocol.to_ascii_uppercase()),
        interval: check.interval(),
        timeout: check.timeout(),
        healthy_threshold: check.healthy_threshold(),
        unhealthy_threshold: check.unhealthy_threshold(),
    }
}

pub fn sdk_health_check(check: &ClbHealthCheck) -> Option<sdk::HealthCheck> {
    sdk::HealthCheck::builder()
        .target(&check.target)
        .interval(check.interval)
        .timeout(check.timeout)
        .healthy_threshold(check.healthy_threshold)
        .unhealthy_threshold(check.unhealthy_threshold)
        .build()
        .ok()
}

pub fn attributes(attributes: &sdk::LoadBalancerAttributes) -> Pairs {
    let (log, draining) = (attributes.access_log(), attributes.connection_draining());
    let switch = |is_on: Option<bool>| Some(is_on.unwrap_or_default().to_string());
    let number = |number: Option<i32>| number.map(|number| number.to_string());
    let text = |text: Option<&str>| Some(text.unwrap_or_default().to_owned());
    let all = [
        (attribute::CROSS_ZONE, switch(attributes.cross_zone_load_balancing().map(|cross_zone| cross_zone.enabled))),
        (attribute::ACCESS_LOG, switch(log.map(|log| log.enabled))),
        (attribute::ACCESS_LOG_BUCKET, text(log.and_then(|log| log.s3_bucket_name()))),
        (attribute::ACCESS_LOG_PREFIX, text(log.and_then(|log| log.s3_bucket_prefix()))),
        (attribute::ACCESS_LOG_INTERVAL, number(log.and_then(|log| log.emit_interval))),
        (attribute::DRAINING, switch(draining.map(|draining| draining.enabled))),
        (attribute::DRAINING_TIMEOUT, number(draining.and_then(|draining| draining.timeout))),
        (attribute::IDLE_TIMEOUT, number(attributes.connection_settings().map(|settings| settings.idle_timeout))),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

pub fn sdk_attributes(attributes: &Pairs) -> sdk::LoadBalancerAttributes {
    let text = |key: &str| attributes.get(key).cloned();
    let is_on = |key| text(key).is_some_and(|value| value == "true");
    let number = |key| text(key)?.parse().ok();
    let cross_zone = sdk::CrossZoneLoadBalancing::builder().enabled(is_on(attribute::CROSS_ZONE));
    let log = sdk::AccessLog::builder()
        .enabled(is_on(attribute::ACCESS_LOG))
        .set_s3_bucket_name(text(attribute::ACCESS_LOG_BUCKET))
        .set_s3_bucket_prefix(text(attribute::ACCESS_LOG_PREFIX))
        .set_emit_interval(number(attribute::ACCESS_LOG_INTERVAL));
    let draining = sdk::ConnectionDraining::builder()
        .enabled(is_on(attribute::DRAINING))
        .set_timeout(number(attribute::DRAINING_TIMEOUT));
    let settings = sdk::ConnectionSettings::builder().set_idle_timeout(number(attribute::IDLE_TIMEOUT));
    sdk::LoadBalancerAttributes::builder()
        .cross_zone_load_balancing(cross_zone.build())
        .access_log(log.build())
        .connection_draining(draining.build())
        .set_connection_settings(settings.build().ok())
        .build()
}

pub fn sdk_tags(tags: &Pairs) -> Option<Vec<sdk::Tag>> {
    tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build().ok()).collect()
}
