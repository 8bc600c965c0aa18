//! The slim Service: only what its load balancer depends on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use k8s_openapi::api::core::v1 as wire;
use serde_json::{Value, json};

use super::Port;
use crate::model::{
    change::{Change, Verb},
    family::Family,
    ids::{BalancerName, Uid},
    object::{Kind, ObjectRef},
};

/// The Go CCM's finalizer, so that either can clean up after the other.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// One version of a Service. Anybody who may edit it can write anything here but the UID.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Uid,
    /// The name of the Service's load balancer of either kind, which is made of the UID.
    pub balancer_name: BalancerName,
    pub version: u64,
    pub is_terminating: bool,
    /// True if the Service was deleted before its cleanup, and this is the last copy.
    pub is_gone: bool,
    pub has_finalizer: bool,
    /// True if the Service may have a load balancer although it has no finalizer, as after `kubectl replace`.
    pub has_lost_finalizer: bool,
    pub request: ServiceRequest,
    pub ingress: Vec<wire::LoadBalancerIngress>,
}

/// What the Service's owner has asked for. Any change of it starts a sync.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceRequest {
    pub is_load_balancer: bool,
    pub has_class: bool,
    pub annotations: BTreeMap<String, String>,
    pub ports: Vec<wire::ServicePort>,
    pub source_ranges: Vec<String>,
    pub has_session_affinity: bool,
    pub has_load_balancer_ip: bool,
    /// The families on which the Service's nodePorts answer, the primary one first.
    pub families: Vec<Family>,
    pub requires_dual_stack: bool,
    /// The port on which kube-proxy says whether a Node has pods of the Service. There is one only with
    /// `externalTrafficPolicy: Local`.
    pub health_check_node_port: Option<Port>,
}

/// What we owe a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextAction {
    Serve,
    /// Another controller makes the load balancer. The Service gets only the finalizer.
    HandOver,
    CleanUp,
    Nothing,
}

impl Service {
    pub fn next_action(&self) -> NextAction {
        let is_ending = self.is_terminating || self.is_gone || !self.request.is_load_balancer;
        if is_ending && self.may_have_balancer() {
            NextAction::CleanUp
        } else if is_ending || self.request.has_class {
            NextAction::Nothing
        } else if self.is_handed_over() {
            NextAction::HandOver
        } else {
            NextAction::Serve
        }
    }

    pub fn may_have_balancer(&self) -> bool {
        self.has_finalizer || self.has_lost_finalizer
    }

    pub fn is_handed_over(&self) -> bool {
        let kind = self.request.annotations.get(&format!("{ANNOTATION_PREFIX}type"));
        self.request.has_class || kind.is_some_and(|kind| kind == "external" || kind == "nlb-ip")
    }

    /// Whether this version needs a sync although `previous` has had one. Our own writes are no reason for that.
    pub fn needs_sync_after(&self, previous: &Self) -> bool {
        let lost_finalizer = previous.has_finalizer && !self.has_finalizer;
        self.request != previous.request || self.next_action() != previous.next_action() || lost_finalizer
    }

    pub fn hostname(&self) -> Option<&str> {
        self.ingress.first()?.hostname.as_deref()
    }

    /// Whether the Service's status is what we would write.
    pub fn has_only_hostname(&self, hostname: &str) -> bool {
        self.ingress == [wire::LoadBalancerIngress { hostname: Some(hostname.into()), ..Default::default() }]
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef {
            kind: Kind::Service,
            namespace: Some(self.namespace.clone()),
            name: self.name.clone(),
            uid: self.uid.clone(),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl From<wire::Service> for Service {
    fn from(wire::Service { metadata, spec, status }: wire::Service) -> Self {
        let spec = spec.unwrap_or_default();
        let uid = metadata.uid.unwrap_or_default();
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        Self {
            namespace: metadata.namespace.unwrap_or_default().into(),
            name: metadata.name.unwrap_or_default().into(),
            balancer_name: format!("a{:.31}", uid.replace('-', "")).as_str().into(),
            uid: uid.as_str().into(),
            version: metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(1),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_gone: false,
            has_finalizer: metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER),
            has_lost_finalizer: false,
            request: ServiceRequest {
                is_load_balancer: spec.type_.as_deref() == Some("LoadBalancer"),
                has_class: spec.load_balancer_class.is_some(),
                annotations: metadata.annotations.unwrap_or_default(),
                ports: spec.ports.unwrap_or_default(),
                source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
                has_session_affinity: spec.session_affinity.is_some_and(|affinity| affinity != "None"),
                has_load_balancer_ip: spec.load_balancer_ip.is_some_and(|ip| !ip.is_empty()),
                families: spec.ip_families.iter().flatten().filter_map(|family| family.parse().ok()).collect(),
                requires_dual_stack: spec.ip_family_policy.as_deref() == Some("RequireDualStack"),
                health_check_node_port: spec.health_check_node_port.filter(|&port| is_local && port != 0),
            },
            ingress: status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default(),
        }
    }
}

/// One change to a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceWrite {
    AddFinalizer,
    SetHostname(String),
    /// Removes the finalizer and the status.
    Release,
}

impl ServiceWrite {
    /// A strategic merge patch for `services/status`, which is all that the Go CCM's roles may write. It takes changes
    /// of the metadata too. The UID keeps it from a later Service of the same name.
    pub fn patch(&self, service: &Service) -> Value {
        let mut patch = json!({ "metadata": { "uid": service.uid } });
        match self {
            Self::AddFinalizer => patch["metadata"]["finalizers"] = json!([FINALIZER]),
            Self::SetHostname(hostname) => {
                patch["status"]["loadBalancer"]["ingress"] = json!([{ "hostname": hostname }])
            }
            Self::Release => {
                patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = json!([FINALIZER]);
                patch["status"]["loadBalancer"]["ingress"] = Value::Null;
            }
        }
        patch
    }

    pub fn describe(&self, service: &Service) -> Change {
        let change = |verb, noun| Change::new(verb, noun, service.reference().subject());
        match self {
            Self::AddFinalizer => change(Verb::Add, "finalizer"),
            Self::SetHostname(new) => {
                change(Verb::Set, "hostname").old(service.hostname().unwrap_or_default()).value(new)
            }
            Self::Release => change(Verb::Remove, "finalizer"),
        }
    }
}
