//! Between the Classic API's types and ours. Its builders fail only for a missing field, and we give all.

use aws_sdk_elasticloadbalancing::types as sdk;

use crate::model::balancer::{
    Balancer, Tags,
    classic::{AccessLog, Classic, ClassicAttributes, ClassicHealthCheck, ClassicListener},
};

pub fn classic(description: &sdk::LoadBalancerDescription) -> Option<Classic> {
    let listeners = || {
        description.listener_descriptions().iter().filter_map(|entry| Some((entry.listener()?, entry.policy_names())))
    };
    let backends = description.backend_server_descriptions().iter();
    Some(Classic {
        balancer: Balancer {
            name: description.load_balancer_name()?.into(),
            dns_name: description.dns_name()?.into(),
            is_internal: description.scheme() == Some("internal"),
            subnets: description.subnets().iter().map(|id| id.as_str().into()).collect(),
            groups: description.security_groups().iter().map(|id| id.as_str().into()).collect(),
        },
        listeners: listeners().map(|(found, _)| (found.load_balancer_port(), listener(found))).collect(),
        health_check: description.health_check().map(health_check).unwrap_or_default(),
        instances: description.instances().iter().filter_map(|instance| Some(instance.instance_id()?.into())).collect(),
        policies: description.policies().iter().flat_map(|policies| policies.other_policies()).cloned().collect(),
        listener_policies: listeners().map(|(found, names)| (found.load_balancer_port(), names.to_vec())).collect(),
        backend_policies: backends
            .filter_map(|backend| Some((backend.instance_port()?, backend.policy_names().to_vec())))
            .collect(),
    })
}

fn listener(listener: &sdk::Listener) -> ClassicListener {
    ClassicListener {
        port: listener.load_balancer_port(),
        protocol: listener.protocol().parse().unwrap_or_default(),
        node_port: listener.instance_port(),
        node_protocol: listener.instance_protocol().unwrap_or(listener.protocol()).parse().unwrap_or_default(),
        certificate: listener.ssl_certificate_id().filter(|arn| !arn.is_empty()).map(String::from),
    }
}

pub fn sdk_listener(listener: &ClassicListener) -> Option<sdk::Listener> {
    sdk::Listener::builder()
        .load_balancer_port(listener.port)
        .protocol(listener.protocol.to_string())
        .instance_port(listener.node_port)
        .instance_protocol(listener.node_protocol.to_string())
        .set_ssl_certificate_id(listener.certificate.clone())
        .build()
        .ok()
}

fn health_check(check: &sdk::HealthCheck) -> ClassicHealthCheck {
    // The Go CCM passes the protocol on in whatever case it was written.
    let (protocol, rest) = check.target().split_once(':').unwrap_or_default();
    ClassicHealthCheck {
        target: format!("{}:{rest}", protocol.to_ascii_uppercase()),
        interval: check.interval(),
        timeout: check.timeout(),
        healthy_threshold: check.healthy_threshold(),
        unhealthy_threshold: check.unhealthy_threshold(),
    }
}

pub fn sdk_health_check(check: &ClassicHealthCheck) -> Option<sdk::HealthCheck> {
    sdk::HealthCheck::builder()
        .target(&check.target)
        .interval(check.interval)
        .timeout(check.timeout)
        .healthy_threshold(check.healthy_threshold)
        .unhealthy_threshold(check.unhealthy_threshold)
        .build()
        .ok()
}

pub fn attributes(attributes: &sdk::LoadBalancerAttributes) -> ClassicAttributes {
    let access_log = |log: &sdk::AccessLog| AccessLog {
        bucket: log.s3_bucket_name().unwrap_or_default().into(),
        prefix: log.s3_bucket_prefix().unwrap_or_default().into(),
        interval: log.emit_interval(),
    };
    let draining = attributes.connection_draining();
    ClassicAttributes {
        is_cross_zone: attributes.cross_zone_load_balancing().is_some_and(|cross_zone| cross_zone.enabled()),
        access_log: attributes.access_log().filter(|log| log.enabled()).map(access_log),
        is_draining: draining.is_some_and(|draining| draining.enabled()),
        draining_timeout: draining.and_then(|draining| draining.timeout()),
        idle_timeout: attributes.connection_settings().map_or(0, |settings| settings.idle_timeout()),
    }
}

pub fn sdk_attributes(attributes: &ClassicAttributes) -> sdk::LoadBalancerAttributes {
    let access_log = match &attributes.access_log {
        Some(AccessLog { bucket, prefix, interval }) => sdk::AccessLog::builder()
            .enabled(true)
            .s3_bucket_name(bucket)
            .s3_bucket_prefix(prefix)
            .set_emit_interval(*interval),
        None => sdk::AccessLog::builder().enabled(false),
    };
    let draining =
        sdk::ConnectionDraining::builder().enabled(attributes.is_draining).set_timeout(attributes.draining_timeout);
    sdk::LoadBalancerAttributes::builder()
        .cross_zone_load_balancing(sdk::CrossZoneLoadBalancing::builder().enabled(attributes.is_cross_zone).build())
        .access_log(access_log.build())
        .connection_draining(draining.build())
        .set_connection_settings(sdk::ConnectionSettings::builder().idle_timeout(attributes.idle_timeout).build().ok())
        .build()
}

pub fn sdk_tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build().ok()).collect()
}
