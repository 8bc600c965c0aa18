//! What EC2 has said about the routes, corrected by what we have changed since.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::routes::Membership;
use crate::{
    model::{
        ids::{ClusterId, InstanceId},
        instance::Instance,
        node::Node,
        route::{RouteChange, RouteTable},
    },
    timing,
};

/// The route tables as we believe them to be.
#[derive(Default)]
pub struct RouteView {
    pub tables: Vec<RouteTable>,
    /// When the listing of `tables` began.
    pub listed: Option<Instant>,
    /// Changes that succeeded, oldest first.
    recent: Vec<(Instant, RouteChange)>,
    /// When we turned off an instance's source/destination check. An entry lasts for as long as the instance has a
    /// Node, because while look-ups fail, a description from before the change stays in use.
    forwarding: BTreeMap<InstanceId, Instant>,
    /// Whether an instance had our cluster's tag, and when.
    membership: BTreeMap<InstanceId, (bool, Instant)>,
}

impl RouteView {
    pub fn set_tables(&mut self, tables: Vec<RouteTable>, began: Instant) {
        self.tables = tables;
        self.listed = Some(began);
        self.recent.retain(|&(at, _)| began < at + timing::ROUTE_LISTING_LAG);
        for (_, change) in &self.recent {
            for table in &mut self.tables {
                change.apply_to(table);
            }
        }
    }

    /// Forgets our changes to each instance that belongs to none of the `nodes`.
    pub fn forget_departed_instances(&mut self, nodes: &[Arc<Node>]) {
        let present: BTreeSet<&InstanceId> = nodes.iter().filter_map(|node| node.instance_id()).collect();
        self.forwarding.retain(|id, _| present.contains(id));
    }

    /// Whether the listing is recent enough to delete a route by.
    pub fn is_fresh(&self, now: Instant) -> bool {
        self.listed.is_some_and(|listed| now < listed + timing::MAX_ROUTE_LISTING_AGE)
    }

    pub fn note_change(&mut self, change: RouteChange, now: Instant) {
        if let RouteChange::DisableSourceDestCheck { target, .. } = &change {
            self.forwarding.insert(target.instance.clone(), now);
        }
        for table in &mut self.tables {
            change.apply_to(table);
        }
        self.recent.push((now, change));
    }

    /// The instance that EC2 described `at` that time, as it is now.
    pub fn corrected(&self, instance: &Arc<Instance>, at: Instant) -> Arc<Instance> {
        match self.forwarding.get(&instance.id) {
            Some(&changed) if at < changed + timing::ROUTE_LISTING_LAG => {
                Arc::new(Instance { checks_source_dest: false, ..Instance::clone(instance) })
            }
            _ => instance.clone(),
        }
    }

    pub fn membership(&self, now: Instant) -> Membership {
        let usable =
            self.membership.iter().filter(|&(_, &(is_ours, at))| !is_ours || now < at + timing::MEMBERSHIP_PERIOD);
        usable.map(|(id, &(is_ours, _))| (id.clone(), is_ours)).collect()
    }

    /// Forgets all instances but `relevant` ones, and returns those of them whose tags are due to be read.
    pub fn due_for_check(&mut self, relevant: &BTreeSet<InstanceId>, now: Instant) -> Vec<InstanceId> {
        self.membership.retain(|id, _| relevant.contains(id));
        let is_due =
            |id: &&InstanceId| self.membership.get(*id).is_none_or(|&(_, at)| now >= at + timing::MEMBERSHIP_PERIOD);
        relevant.iter().filter(is_due).cloned().collect()
    }

    /// Takes EC2's reply about the `asked` instances. One that it has not `found` is not the cluster's.
    pub fn note_membership(&mut self, asked: &[InstanceId], found: &[Arc<Instance>], cluster: &ClusterId, at: Instant) {
        let ours = found.iter().filter(|instance| instance.clusters.contains(cluster));
        let ours: BTreeSet<&InstanceId> = ours.map(|instance| &instance.id).collect();
        self.membership.extend(asked.iter().map(|id| (id.clone(), (ours.contains(id), at))));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_check_that_we_turned_off_is_off_until_a_newer_description_or_the_nodes_departure() {
        let instance = Arc::new(Instance { checks_source_dest: true, ..testing::instance(1) });
        let node = testing::node(&json!({ "spec": { "providerID": format!("aws:///us-west-2a/{}", instance.id) } }));
        let changed = Instant::now();
        let a_day_later = changed + Duration::from_hours(24);
        let mut view = RouteView::default();
        view.note_change(RouteChange::disable_source_dest_check(&instance).unwrap(), changed);

        view.set_tables(Vec::new(), a_day_later);
        view.forget_departed_instances(&[Arc::new(node)]);
        assert!(!view.corrected(&instance, changed).checks_source_dest);
        assert!(view.corrected(&instance, a_day_later).checks_source_dest);

        view.forget_departed_instances(&[]);
        assert!(view.corrected(&instance, changed).checks_source_dest);
    }
}
