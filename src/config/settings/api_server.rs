//! How we reach the API server, and which Lease we take there.

use std::collections::BTreeSet;

use anyhow::ensure;

use crate::{
    config::flags::{ElectionFlags, KubeFlags, given},
    model::{controller::Controller, quota::Quota},
    plan::lease::{self, Election},
};

/// How to reach the API server, and as whom.
#[derive(Clone, Debug)]
pub struct ApiServerSettings {
    pub kubeconfig: Option<String>,
    /// The server's address, in place of the kubeconfig's.
    pub master: Option<String>,
    /// The rate limit that each controller has for itself, if there is one.
    pub quota: Option<Quota>,
    /// Whether each controller writes as a ServiceAccount of its own.
    pub uses_service_accounts: bool,
}

impl ApiServerSettings {
    pub(super) fn new(flags: &KubeFlags) -> Self {
        let per_second = flags.kube_api_qps.filter(|&rate| rate > 0.0);
        Self {
            kubeconfig: given(&flags.kubeconfig).map(String::from),
            master: given(&flags.master).map(String::from),
            quota: per_second.map(|per_second| Quota { per_second, burst: flags.kube_api_burst }),
            uses_service_accounts: flags.use_service_account_credentials,
        }
    }
}

pub(super) fn election(flags: &ElectionFlags, controllers: &BTreeSet<Controller>) -> anyhow::Result<Election> {
    ensure!(flags.leader_elect_resource_lock == "leases", "--leader-elect-resource-lock: only leases is supported");
    // With only these controllers we sit beside another CCM, and must not compete for that one's Lease.
    let default_name = match Vec::from_iter(controllers.iter().filter(|&&other| other != Controller::PodInfo))[..] {
        [Controller::Topology] | [Controller::Topology, Controller::Health] => lease::TOPOLOGY,
        [Controller::Health] => lease::HEALTH,
        [] if controllers.contains(&Controller::PodInfo) => lease::POD_INFO,
        _ => lease::MAIN,
    };
    let election = Election {
        namespace: flags.leader_elect_resource_namespace.clone(),
        name: given(&flags.leader_elect_resource_name).unwrap_or(default_name).into(),
        lease_duration: flags.leader_elect_lease_duration,
        renew_deadline: flags.leader_elect_renew_deadline,
        retry_period: flags.leader_elect_retry_period,
    };
    for (flag, name) in [("name", &election.name), ("namespace", &election.namespace)] {
        ensure!(is_object_name(name), "--leader-elect-resource-{flag}: use lower-case letters, digits, - and .");
    }
    ensure!(
        election.lease_duration > election.renew_deadline,
        "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
    );
    ensure!(
        election.renew_deadline > election.retry_period.mul_f64(1.2) && !election.retry_period.is_zero(),
        "--leader-elect-retry-period must be more than 0, and --leader-elect-renew-deadline more than 1.2 times that"
    );
    Ok(election)
}

fn is_object_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
