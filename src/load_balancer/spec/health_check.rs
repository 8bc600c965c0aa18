//! The health check of a load balancer: a default for the Service's traffic policy, in which annotations replace
//! single fields.

use super::{
    Refusal,
    annotations::{Annotations, Key},
    policy::{BalancerPolicy, SharedProbe},
};
use crate::load_balancer::model::{Port, Protocol, clb::ClbHealthCheck, nlb::HealthCheck, service::ServiceRequest};

/// Where kube-proxy says whether a Node has pods of a Service.
const LOCAL_PATH: &str = "/healthz";

/// What is asked of a Node.
struct Probe {
    protocol: Protocol,
    /// The port to probe. `None` stands for the port that the traffic goes to.
    port: Option<Port>,
    path: String,
}

impl Probe {
    fn http(port: Port, path: &str) -> Self {
        Self { protocol: Protocol::Http, port: Some(port), path: path.into() }
    }

    fn on_traffic_port(protocol: Protocol) -> Self {
        Self { protocol, port: None, path: "/".into() }
    }

    fn annotated(self, annotations: Annotations<'_>, protocols: &[Protocol]) -> Result<Self, Refusal> {
        let protocol = match annotations.text(Key::HealthcheckProtocol) {
            Some(_) => annotations
                .parse(Key::HealthcheckProtocol, |text| text.parse().ok().filter(|found| protocols.contains(found)))?,
            None => None,
        };
        let port = match annotations.text(Key::HealthcheckPort) {
            Some(HealthCheck::TRAFFIC_PORT) => None,
            Some(_) => annotations
                .parse(Key::HealthcheckPort, |text| text.parse().ok().filter(|port| (1..=65535).contains(port)))?,
            None => self.port,
        };
        let path = annotations.text(Key::HealthcheckPath).map_or(self.path, String::from);
        Ok(Self { protocol: protocol.unwrap_or(self.protocol), port, path })
    }

    fn path(&self) -> Option<String> {
        self.protocol.is_http().then(|| self.path.clone())
    }
}

/// Reads a number and checks its lower limit. The upper limit is AWS's to raise.
fn number(annotations: Annotations<'_>, key: Key, least: i32, default: i32) -> Result<i32, Refusal> {
    Ok(annotations.parse(key, |text| text.parse().ok().filter(|&number| number >= least))?.unwrap_or(default))
}

pub fn of_clb(
    request: &ServiceRequest,
    first_node_port: Port,
    policy: &BalancerPolicy,
) -> Result<ClbHealthCheck, Refusal> {
    let annotations = Annotations(&request.annotations);
    let backend = annotations.raw(Key::BackendProtocol).and_then(|text| text.parse().ok());
    let (default, traffic_port) = match (request.health_check_node_port, &policy.shared_probe, backend) {
        (Some(port), _, _) => (Probe::http(port, LOCAL_PATH), first_node_port),
        (None, Ok(Some(SharedProbe { port, path })), _) => (Probe::http(*port, path), *port),
        (None, _, Some(Protocol::Https | Protocol::Ssl)) => (Probe::on_traffic_port(Protocol::Ssl), first_node_port),
        (None, _, _) => (Probe::on_traffic_port(Protocol::Tcp), first_node_port),
    };
    let probe = default.annotated(annotations, &[Protocol::Tcp, Protocol::Ssl, Protocol::Http, Protocol::Https])?;
    Ok(ClbHealthCheck {
        target: format!(
            "{}:{}{}",
            probe.protocol,
            probe.port.unwrap_or(traffic_port),
            probe.path().unwrap_or_default()
        ),
        interval: number(annotations, Key::HealthcheckInterval, 5, 10)?,
        timeout: number(annotations, Key::HealthcheckTimeout, 2, 5)?,
        healthy_threshold: number(annotations, Key::HealthcheckHealthyThreshold, 2, 2)?,
        unhealthy_threshold: number(annotations, Key::HealthcheckUnhealthyThreshold, 2, 6)?,
    })
}

pub fn of_nlb(request: &ServiceRequest, policy: &BalancerPolicy) -> Result<HealthCheck, Refusal> {
    const PROTOCOLS: [Protocol; 3] = [Protocol::Tcp, Protocol::Http, Protocol::Https];
    let annotations = Annotations(&request.annotations);
    let probe = match (request.health_check_node_port, policy.shared_probe.clone()?) {
        (Some(port), _) => Probe::http(port, LOCAL_PATH).annotated(annotations, &PROTOCOLS)?,
        (None, Some(SharedProbe { port, path })) => Probe::http(port, &path),
        (None, None) => Probe::on_traffic_port(Protocol::Tcp).annotated(annotations, &PROTOCOLS)?,
    };
    let (interval, threshold) = if request.health_check_node_port.is_some() { (10, 2) } else { (30, 3) };
    Ok(HealthCheck {
        protocol: probe.protocol,
        port: probe.port,
        path: probe.path(),
        interval: number(annotations, Key::HealthcheckInterval, 5, interval)?,
        healthy_threshold: number(annotations, Key::HealthcheckHealthyThreshold, 2, threshold)?,
        unhealthy_threshold: number(annotations, Key::HealthcheckUnhealthyThreshold, 2, threshold)?,
    })
}

/// The timeout to send with an NLB's check, if the one that it would have does not fit the interval. That is the
/// group's `current` one, or else AWS's default. Otherwise none is sent, as by the Go CCM: manifests carry values of
/// the `annotated` timeout that AWS would refuse.
pub fn timeout_to_send(check: &HealthCheck, current: Option<i32>, annotated: Option<i32>) -> Option<i32> {
    const LEAST: i32 = 2;
    const LONGEST_DEFAULT: i32 = 10;
    let fits = current.unwrap_or(LONGEST_DEFAULT) <= check.interval;
    (!fits).then(|| annotated.unwrap_or(LONGEST_DEFAULT).min(check.interval - 1).max(LEAST))
}
