//! Which Nodes are targets. Being NotReady, cordoned or tainted makes no difference: the health check decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::annotations::{Annotations, Key};
use crate::{
    model::{
        ids::{ClusterId, InstanceId, SecurityGroupId, VpcId},
        instance::Instance,
        lookup::{Ask, Finding, Lookup, Urgency},
        node::Node,
        problem::Event,
        scope::Ignored,
        service::Service,
        time::Now,
    },
    plan::Plan,
    text, timing,
};

const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// A Node that may be a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetHost {
    pub labels: Arc<BTreeMap<String, String>>,
    /// Otherwise it is not registered, but stays if it is. Not knowing about an instance never takes it out.
    pub can_be_registered: bool,
    /// `None` while its instance is not known.
    pub groups: Option<Vec<SecurityGroupId>>,
}

/// What load balancers need to know of all Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    hosts: BTreeMap<InstanceId, TargetHost>,
    /// The security groups of all Nodes, targets or not.
    pub groups: BTreeSet<SecurityGroupId>,
    pub vpcs: BTreeSet<VpcId>,
    /// Whether EC2 has yet to answer about some Node.
    pub is_pending: bool,
}

/// The hosts of one Service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Targets {
    /// Those that are to be registered.
    pub wanted: BTreeSet<InstanceId>,
    /// Those that may stay, which includes the wanted ones.
    pub allowed: BTreeSet<InstanceId>,
    /// The different sets of security groups that they have.
    pub group_sets: BTreeSet<Vec<SecurityGroupId>>,
    /// Whether the groups of every one are known.
    pub is_complete: bool,
}

fn is_excluded(node: &Node) -> bool {
    let label = node.all_labels.as_ref().and_then(|labels| labels.get(EXCLUSION_LABEL));
    let is_elsewhere = node.ignored.as_ref().is_some_and(|why| *why != Ignored::NotSelected);
    label.is_some_and(|value| text::boolean(value) != Some(false))
        || node.has_taint(AUTOSCALER_TAINT)
        || node.deleting
        || is_elsewhere
}

impl Hosts {
    /// Takes in a Node of the home site, or one whose site is not known yet.
    pub fn add(&mut self, node: &Node, instance: Option<&Instance>, cluster: &ClusterId) {
        let Some(id) = node.instance_id() else { return };
        if let Some(instance) = instance {
            self.groups.extend(instance.security_groups.iter().cloned());
            if !instance.clusters.contains(cluster) {
                return;
            }
            self.vpcs.extend(instance.vpc.clone());
        }
        if is_excluded(node) {
            return;
        }
        let host = TargetHost {
            labels: node.all_labels.clone().unwrap_or_default(),
            can_be_registered: instance.is_some_and(Instance::is_running),
            groups: instance.map(|instance| instance.security_groups.clone()),
        };
        self.hosts.insert(id.clone(), host);
    }

    pub fn targets_of(&self, service: &Service) -> Targets {
        let required = Annotations(&service.request.annotations).map(Key::TargetNodeLabels);
        let is_selected = |host: &TargetHost| {
            required
                .iter()
                .all(|(key, wanted)| host.labels.get(key).is_some_and(|value| wanted.is_empty() || value == wanted))
        };
        let mut targets = Targets { is_complete: true, ..Targets::default() };
        for (id, host) in self.hosts.iter().filter(|(_, host)| is_selected(host)) {
            targets.allowed.insert(id.clone());
            if host.can_be_registered {
                targets.wanted.insert(id.clone());
            }
            match &host.groups {
                Some(groups) => {
                    targets.group_sets.insert(groups.clone());
                }
                None => targets.is_complete = false,
            }
        }
        targets
    }
}

/// Keeps the description of a Node's instance fresh, and says if its tags leave it out.
pub fn plan(node: &Node, lookup: &Lookup<Finding>, cluster: &ClusterId, now: Now) -> Plan {
    let mut plan = Plan::default();
    if node.instance_id().is_none() || !node.is_ours() {
        return plan;
    }
    let is_running = lookup.found().is_some_and(|instance| instance.is_running());
    let slot = plan.every(if is_running { timing::RUNNING_INSTANCE_AGE } else { timing::IDLE_INSTANCE_AGE }, now);
    // A Node that has just turned Ready may have been started again.
    let fresh = if is_running { slot } else { slot.max(node.history.readiness_changed) };
    if let Some(query) = node.query().filter(|_| lookup.since(fresh).is_none()) {
        let urgency = if is_running { Urgency::Routine } else { Urgency::Lacking };
        plan.asks.push(Ask::Instance { query, urgency, fresh });
    }
    if let Some(instance) = lookup.found().filter(|instance| !instance.clusters.contains(cluster))
        && !is_excluded(node)
    {
        let message = format!(
            "The Node is no target of any load balancer. Tag its instance {} with {}.",
            instance.id,
            cluster.tag()
        );
        plan.events.push(Event::warning("NotALoadBalancerTarget", message));
    }
    plan
}
