//! Which Nodes are targets. Being NotReady, cordoned or tainted makes no difference: the health check decides.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    model::{Pairs, service::Service},
    spec::annotations::{Annotations, Key},
};
use crate::{
    model::{
        family::Family,
        ids::{ClusterId, InstanceId, SecurityGroupId, VpcId, Zone},
        instance::Instance,
        lookup::{Ask, Finding, Lookup, Urgency},
        node::Node,
        problem::Event,
        scope::Ignored,
        time::Now,
    },
    plan::Plan,
    text, timing,
};

const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// The security groups of one instance.
pub type GroupSet = Vec<SecurityGroupId>;

/// A Node that can be a target. Not knowing about its instance never takes it out of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// The Node's labels. They are `None` until some Service selects by label.
    pub labels: Option<Arc<Pairs>>,
    pub zone: Zone,
    /// Whether the instance is running. No other can be registered.
    pub is_running: bool,
    /// Whether the instance has a primary IPv6 address. No other can be registered with an IPv6 target group.
    pub has_primary_ipv6: bool,
    /// The security groups of the Node's instance. They are `None` while the instance is not known.
    pub groups: Option<GroupSet>,
    /// True while the Node's instance may be at work without our knowing it: EC2 has not answered, or has missed the
    /// instance without proof that the credentials lead to the right account.
    pub is_pending: bool,
}

/// All hosts at one time.
#[derive(Default)]
pub struct Hosts {
    pub all: BTreeMap<InstanceId, Arc<Host>>,
    /// The security groups of all hosts.
    pub groups: BTreeSet<SecurityGroupId>,
    /// The targets for each set of labels. Most Services select by the same labels, or by none.
    selections: Mutex<BTreeMap<Pairs, Arc<Targets>>>,
}

/// The hosts that one Service selects.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Targets {
    pub hosts: BTreeMap<InstanceId, Arc<Host>>,
    /// The different sets of security groups that the hosts have.
    pub group_sets: BTreeSet<GroupSet>,
}

/// Why a Node is no host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Exclusion {
    #[strum(to_string = "labelled node.kubernetes.io/exclude-from-external-load-balancers")]
    Labelled,
    #[strum(to_string = "about to be deleted")]
    Leaving,
    #[strum(to_string = "no EC2 instance of the home site")]
    Elsewhere,
    #[strum(to_string = "without the providerID of an instance")]
    NoProviderId,
}

/// What the Node itself says against being a host.
pub fn exclusion(node: &Node) -> Option<Exclusion> {
    if node.is_excluded_from_balancers {
        Some(Exclusion::Labelled)
    } else if node.deleting || node.has_taint(AUTOSCALER_TAINT) {
        Some(Exclusion::Leaving)
    } else if node.ignored.as_ref().is_some_and(|why| *why != Ignored::NotSelected) {
        Some(Exclusion::Elsewhere)
    } else {
        node.instance_id().is_none().then_some(Exclusion::NoProviderId)
    }
}

/// What the instance says against its Node being a host, with the remedy.
pub fn objection(instance: &Instance, cluster: &ClusterId, vpc: Option<&VpcId>) -> Option<String> {
    let Instance { id, .. } = instance;
    match (vpc, &instance.vpc) {
        _ if !instance.clusters.contains(cluster) => Some(format!("Tag its instance {id} with {}.", cluster.tag())),
        (Some(ours), Some(its)) if ours != its => {
            Some(format!("Its instance {id} is in {its}, and a load balancer reaches only those in {ours}."))
        }
        _ => None,
    }
}

/// The Node as load balancers look it up. `--node-selector` does not limit them.
pub fn regardless_of_selector(node: &Node) -> Cow<'_, Node> {
    match node.ignored {
        Some(Ignored::NotSelected) => Cow::Owned(Node { ignored: None, ..node.clone() }),
        _ => Cow::Borrowed(node),
    }
}

/// The labels that a Service's targets must have. An empty value matches any.
pub fn required_labels(service: &Service) -> Pairs {
    Annotations(&service.request.annotations).map(Key::TargetNodeLabels)
}

pub fn has_labels(labels: &Pairs, required: &Pairs) -> bool {
    required.iter().all(|(key, wanted)| labels.get(key).is_some_and(|value| wanted.is_empty() || value == wanted))
}

impl Host {
    pub fn new(node: &Node, lookup: &Lookup<Finding>) -> Self {
        let instance = lookup.found();
        let is_pending = match lookup.answer.as_ref().map(|answer| &answer.value) {
            Some(Finding::Missing(absence)) => !absence.witnessed && !absence.follows_termination,
            finding => finding.is_none(),
        };
        Self {
            labels: node.all_labels.clone(),
            zone: instance.map(|instance| instance.zone.clone()).unwrap_or_default(),
            is_running: instance.is_some_and(|instance| instance.is_running()),
            has_primary_ipv6: instance.is_some_and(|instance| instance.has_primary_ipv6),
            groups: instance.map(|instance| instance.security_groups.to_vec()),
            is_pending,
        }
    }

    /// Whether AWS takes the instance into a pool of this family.
    pub fn can_join(&self, family: Family) -> bool {
        self.is_running && (family == Family::Ipv4 || self.has_primary_ipv6)
    }
}

impl Targets {
    /// Names the running targets that IPv6 traffic cannot reach, if there are any, with the remedy.
    pub fn lack_of_ipv6(&self) -> Option<String> {
        let mut lacking = self.hosts.iter().filter(|(_, host)| host.is_running && !host.has_primary_ipv6);
        let (example, _) = lacking.next()?;
        Some(format!(
            "The Service's primary family is IPv6, but {}, such as {example}, cannot be reached over IPv6. \
             Give the primary interface of each a primary IPv6 address.",
            text::count(lacking.count() + 1, "instance")
        ))
    }
}

impl Hosts {
    pub fn new(all: BTreeMap<InstanceId, Arc<Host>>) -> Self {
        let groups = all.values().filter_map(|host| host.groups.as_ref()).flatten().cloned().collect();
        Self { all, groups, selections: Mutex::default() }
    }

    pub fn targets_of(&self, service: &Service) -> Arc<Targets> {
        let select = |required: &Pairs| {
            let is_selected = |host: &Host| host.labels.as_ref().is_none_or(|labels| has_labels(labels, required));
            let selected = self.all.iter().filter(|(_, host)| is_selected(host));
            Arc::new(selected.map(|(id, host)| (id.clone(), host.clone())).collect())
        };
        self.selections.lock().entry(required_labels(service)).or_insert_with_key(select).clone()
    }
}

impl FromIterator<(InstanceId, Arc<Host>)> for Targets {
    fn from_iter<I: IntoIterator<Item = (InstanceId, Arc<Host>)>>(hosts: I) -> Self {
        let hosts = BTreeMap::from_iter(hosts);
        let group_sets: BTreeSet<_> = hosts.values().filter_map(|host| host.groups.as_ref()).collect();
        Self { group_sets: group_sets.into_iter().cloned().collect(), hosts }
    }
}

/// Keeps the description of a Node's instance fresh, and tells the Node if something that can be mended leaves it out.
pub fn plan(node: &Node, lookup: &Lookup<Finding>, cluster: &ClusterId, vpc: Option<&VpcId>, now: Now) -> Plan {
    let mut plan = Plan::default();
    let remedy = match exclusion(node) {
        Some(Exclusion::NoProviderId) if !node.is_uninitialized() => {
            Some("Give it the providerID of its instance.".into())
        }
        Some(_) => None,
        None => {
            let is_running = lookup.found().is_some_and(|instance| instance.is_running());
            let age = if is_running { timing::RUNNING_INSTANCE_AGE } else { timing::IDLE_INSTANCE_AGE };
            let slot = plan.every(age, now);
            // A Node that has just turned Ready may have been started again.
            let fresh = if is_running { slot } else { slot.max(node.timeline.readiness_changed) };
            if let Some(query) = node.query().filter(|_| lookup.since(fresh).is_none()) {
                let urgency = if is_running { Urgency::Routine } else { Urgency::Lacking };
                plan.asks.push(Ask::Instance { query, urgency, fresh });
            }
            lookup.found().and_then(|instance| objection(instance, cluster, vpc))
        }
    };
    let message = remedy.map(|remedy| format!("The Node is no target of any load balancer. {remedy}"));
    plan.events.extend(message.map(|message| Event::warning("NotALoadBalancerTarget", message)));
    plan
}
