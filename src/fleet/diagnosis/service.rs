//! What state the load balancer of one Service is in, and why, as far as the cluster shows that.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{Evidence, RecordedEvent};
use crate::{
    load_balancer::{
        families::Families,
        hosts,
        model::service::{NextAction, Service},
        spec::{self, SourceRanges, Spec, names::ClusterTag, policy::BalancerPolicy},
    },
    model::{controller::Controller, ids::BalancerName},
};

/// One entry of `services` in `explain -o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDiagnosis {
    pub namespace: String,
    pub name: String,
    pub phase: ServicePhase,
    pub load_balancer_name: BalancerName,
    pub hostname: Option<String>,
    /// The load balancer that the Service asks for. It is `None` unless we serve the Service, and that parses.
    pub asks_for: Option<RequestedBalancer>,
    /// How many Nodes are targets, unless their instances lack the cluster's tag or are in another VPC.
    pub targets: usize,
    /// How many Nodes are no targets, by the reason.
    pub left_out: BTreeMap<String, usize>,
    /// What stands in the way or is ignored, each with its remedy.
    pub causes: Vec<String>,
    /// Our events about the Service, the newest first.
    pub events: Vec<RecordedEvent>,
}

/// What a Service asks for, in words.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestedBalancer {
    pub kind: String,
    pub internal: bool,
    pub dual_stack: bool,
    pub ports: Vec<String>,
    /// The ranges that may connect. The list is empty if anybody may.
    pub source_ranges: Vec<String>,
}

/// How far a Service has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
pub enum ServicePhase {
    #[strum(to_string = "waiting for its load balancer")]
    Pending,
    #[strum(to_string = "served")]
    Served,
    #[strum(to_string = "its latest sync has failed")]
    Failing,
    #[strum(to_string = "its load balancer is being deleted")]
    Deleting,
    #[strum(to_string = "left to another controller")]
    HandedOver,
    #[strum(to_string = "it asks for no load balancer")]
    Unwanted,
}

impl ServiceDiagnosis {
    pub fn of(service: &Service, mut events: Vec<RecordedEvent>, evidence: &Evidence<'_>) -> Self {
        // A failure in the same second as a success counts as the newer, since it would have been retried later.
        let is_failure = |event: &RecordedEvent| event.reason.ends_with("Failed");
        events.sort_by_key(|event| (Reverse(event.time), !is_failure(event)));
        let unresolved = events.iter().take_while(|event| event.reason != "EnsuredLoadBalancer");
        let mut causes: Vec<_> =
            unresolved.filter(|event| is_failure(event)).map(|event| event.message.clone()).collect();
        causes.truncate(1);
        let phase = match service.next_action() {
            NextAction::Serve if service.hostname().is_none() => ServicePhase::Pending,
            NextAction::Serve if causes.is_empty() => ServicePhase::Served,
            NextAction::Serve => ServicePhase::Failing,
            NextAction::CleanUp => ServicePhase::Deleting,
            _ if service.request.is_load_balancer && service.is_handed_over() => ServicePhase::HandedOver,
            _ => ServicePhase::Unwanted,
        };
        let mut diagnosis = Self {
            namespace: service.namespace.to_string(),
            name: service.name.to_string(),
            phase,
            load_balancer_name: service.balancer_name.clone(),
            hostname: service.hostname().map(String::from),
            asks_for: None,
            targets: 0,
            left_out: BTreeMap::new(),
            causes,
            events,
        };
        if service.next_action() == NextAction::Serve {
            diagnosis.add_request(service);
            diagnosis.count_targets(service, evidence);
        }
        if matches!(service.next_action(), NextAction::Serve | NextAction::CleanUp) {
            diagnosis.causes.extend(lack_of_a_controller(service, evidence));
        }
        diagnosis
    }

    /// Adds what the Service asks for. No check of that depends on the cluster's ID, and a bad cloud config shows in
    /// the events.
    fn add_request(&mut self, service: &Service) {
        let cluster = ClusterTag { id: "".into(), is_legacy: false };
        match Spec::parse(service, &cluster, &BalancerPolicy::default(), Families::of_new_balancer(service)) {
            Ok(Spec { is_internal, families, source_ranges, warnings, .. }) => {
                let ports = service.request.ports.iter().map(|port| {
                    format!(
                        "{}/{} to {}",
                        port.port,
                        port.protocol.as_deref().unwrap_or("TCP"),
                        port.node_port.unwrap_or(0)
                    )
                });
                let limits = source_ranges.0.iter().filter(|_| source_ranges != SourceRanges::anywhere());
                self.asks_for = Some(RequestedBalancer {
                    kind: spec::kind_of(service).to_string(),
                    internal: is_internal,
                    dual_stack: families.is_dual_stack,
                    ports: ports.collect(),
                    source_ranges: limits.map(ToString::to_string).collect(),
                });
                self.causes.extend(warnings);
            }
            Err(refusal) => self.causes = vec![refusal.0],
        }
    }

    fn count_targets(&mut self, service: &Service, evidence: &Evidence<'_>) {
        let required = hosts::required_labels(service);
        for node in evidence.nodes.all {
            let is_selected = node.all_labels.as_ref().is_none_or(|labels| hosts::has_labels(labels, &required));
            match hosts::exclusion(node).map(|why| why.to_string()) {
                None if is_selected => self.targets += 1,
                why => *self.left_out.entry(why.unwrap_or("without the target-node-labels".into())).or_default() += 1,
            }
        }
    }
}

fn lack_of_a_controller(service: &Service, evidence: &Evidence<'_>) -> Option<String> {
    let leaders: Vec<_> = evidence.leases?.iter().filter_map(|lease| lease.live_leader(evidence.now)).collect();
    if leaders.iter().any(|leader| leader.runs(Controller::LoadBalancer)) {
        let cause = "The leader has not taken the Service up. Run aws-ccm doctor, to check its rights to Services.";
        return (!service.has_finalizer).then(|| cause.into());
    }
    Some(if leaders.is_empty() {
        "No aws-ccm holds a Lease. Unless another CCM serves the Service, look at the controller's pods.".into()
    } else {
        "The leader does not run service-lb-controller. Unless another CCM serves the Service, add it to --controllers."
            .into()
    })
}
