//! The keys of `[Global]` that only load balancers use.

use super::{
    gcfg::LineError,
    go_values as go,
    keys::{Keys, resource_id},
};
use crate::load_balancer::spec::{
    Refusal,
    policy::{BalancerPolicy, SharedProbe},
};

pub(super) fn policy(keys: &Keys<'_>) -> Result<BalancerPolicy, LineError> {
    let manages_nlb_groups = mode(keys, "NLBSecurityGroupMode", |mode| match mode {
        "Managed" => Ok(true),
        _ => Err("use Managed, or remove the key"),
    });
    let is_shared = mode(keys, "ClusterServiceLoadBalancerHealthProbeMode", |mode| match mode {
        "Shared" => Ok(true),
        "ServiceNodePort" => Ok(false),
        _ => Err("use Shared or ServiceNodePort"),
    });
    let port = keys.get("ClusterServiceSharedLoadBalancerHealthProbePort", go::natural::<u16>)?;
    let path = keys.get("ClusterServiceSharedLoadBalancerHealthProbePath", str::parse::<String>)?;
    let probe = SharedProbe {
        port: port.map(|port| port.value.into()).filter(|&port| port != 0).unwrap_or(10256),
        path: path.map_or("/healthz".into(), |path| path.value),
    };
    Ok(BalancerPolicy {
        shared_group: keys.get("ElbSecurityGroup", resource_id)?.map(|group| group.value),
        edits_node_groups: !keys.is_on("DisableSecurityGroupIngress")?,
        manages_nlb_groups,
        shared_probe: is_shared.map(|is_shared| is_shared.then_some(probe)),
        fallback_subnet: keys.get("SubnetID", resource_id)?.map(|subnet| subnet.value),
        ..BalancerPolicy::default()
    })
}

/// Reads a mode. As in the Go CCM, a bad one does not keep the process from starting.
fn mode(keys: &Keys<'_>, key: &str, parse: fn(&str) -> Result<bool, &'static str>) -> Result<bool, Refusal> {
    let found = keys.get(key, parse).map_err(|error| Refusal(format!("The cloud config, {error}.")))?;
    Ok(found.is_some_and(|found| found.value))
}
