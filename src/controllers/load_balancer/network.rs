//! Making a Network Load Balancer what its Service asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::try_join_all;

use super::{failure::Failure, job::Job};
use crate::{
    model::{
        aws_error::AwsError,
        balancer::{
            Balancer, Pool, Port, includes,
            network::{Network, NetworkChange, NetworkListener, TargetGroup},
            subnet::Subnet,
        },
        ids::{Arn, SecurityGroupId},
        problem::Event,
    },
    plan::load_balancer::{
        network as plan,
        network::{NetworkPort, NetworkSpec},
        node_groups::Access,
        own_groups,
        own_groups::OwnGroups,
        spec::Spec,
        subnets,
    },
};

/// A Network Load Balancer as it was at the start of a sync.
pub struct NetworkState {
    pub network: Network,
    pub listeners: Vec<NetworkListener>,
    /// Those of the whole account.
    pub groups: Arc<Vec<TargetGroup>>,
}

impl NetworkState {
    pub fn groups_in_use(&self) -> impl Iterator<Item = &TargetGroup> {
        self.listeners.iter().filter_map(|listener| plan::group_of(listener, &self.groups))
    }
}

impl Job<'_> {
    pub async fn observe_network(&mut self, network: &Network) -> Result<NetworkState, Failure> {
        let elb = self.shared.elb;
        let (listeners, groups) =
            tokio::join!(elb.listeners(&network.arn), self.shared.inventory.target_groups(self.since));
        let state = NetworkState { network: network.clone(), listeners: listeners?, groups: groups? };
        if state.groups_in_use().count()
            < state.listeners.iter().filter(|listener| !listener.target_group.is_empty()).count()
        {
            return Err(Failure::Waiting("AWS to list a listener's target group".into()));
        }
        let groups: Vec<_> = state.groups_in_use().filter(|group| group.holds_instances).collect();
        let members = try_join_all(groups.iter().map(|group| elb.targets(&group.arn))).await?;
        for (group, members) in groups.iter().zip(members) {
            self.record.observe_pool(group.pool(), members, self.since, self.shared.lag);
        }
        Ok(state)
    }

    pub async fn ensure_network(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        existing: Option<NetworkState>,
        own: &OwnGroups,
    ) -> Result<Balancer, Failure> {
        let all_subnets = self.shared.inventory.subnets(self.vpc()?, self.since).await?;
        let is_new = existing.is_none();
        let state = match existing {
            Some(state) => {
                self.review_network(spec, wanted, &state.network, own, &all_subnets).await;
                state
            }
            None => self.create_network(spec, wanted, own, &all_subnets).await?,
        };
        let network = &state.network;

        let ranges: Vec<_> = network.balancer.ranges(&all_subnets).collect();
        let access = Access::of_network(&self.name, wanted, &spec.source_ranges, &ranges);
        self.shared.claims.edit(&self.service.uid, |claim| claim.switch_to(access));
        let is_open = self.open_node_groups().await;

        let outcome = self.set_network_attributes(wanted, network, is_new).await;
        self.attempt(outcome);
        let mut forwarding: BTreeMap<Port, Arn> =
            state.listeners.iter().map(|listener| (listener.port, listener.target_group.clone())).collect();
        for port in &wanted.ports {
            // A port that works is not moved to where the Nodes do not let it in.
            if is_open || !forwarding.contains_key(&port.port) {
                let outcome = self.ensure_port(spec, wanted, port, &state).await;
                if let Some(group) = self.attempt(outcome) {
                    forwarding.insert(port.port, group);
                }
            }
        }
        for listener in
            state.listeners.iter().filter(|listener| wanted.ports.iter().all(|port| port.port != listener.port))
        {
            let outcome = self.delete_listener(listener, &state).await;
            if self.attempt(outcome).is_some() {
                forwarding.remove(&listener.port);
            }
        }
        self.record.pools.retain(
            |pool, _| matches!(pool, Pool::TargetGroup { arn, .. } if forwarding.values().any(|used| used == arn)),
        );
        self.update_targets(is_open).await;
        let outcome = self.tag_network(spec, &state, &forwarding).await;
        self.attempt(outcome);
        Ok(state.network.balancer)
    }

    async fn create_network(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        own: &OwnGroups,
        all_subnets: &[Subnet],
    ) -> Result<NetworkState, Failure> {
        let (subnets, groups) =
            tokio::join!(self.choose_subnets(spec, None, all_subnets), self.shared.inventory.target_groups(self.since));
        let mappings = wanted.mappings(&subnets?)?;
        let groups = groups?;
        let mut attached = BTreeSet::new();
        if wanted.has_managed_group {
            attached.insert(self.ensure_managed_group(spec, own).await?);
        }
        let new = self.new_balancer(spec, attached);
        let outcome = self.shared.elb.create_network(new, &mappings).await;
        Ok(NetworkState { network: self.note_creation(spec, outcome)?, listeners: Vec::new(), groups })
    }

    /// Warns of what cannot change any more, and keeps the managed group current.
    async fn review_network(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        network: &Network,
        own: &OwnGroups,
        all_subnets: &[Subnet],
    ) {
        if let Some(reason) = &network.failure {
            let message = format!(
                "AWS could not set the load balancer up: {reason}. Delete it in AWS, and then edit the Service."
            );
            self.warn(&Event::warning("UnAvailableLoadBalancer", message));
        }
        let annotated = match subnets::annotated(&spec.subnets, all_subnets) {
            Ok(found) => found.iter().map(|subnet| subnet.id.clone()).collect(),
            Err(_) => spec.subnets.iter().map(|name| name.as_str().into()).collect(),
        };
        if let Some(warning) = wanted.placement_warning(network, &annotated) {
            self.warn(&warning);
        }
        if wanted.has_managed_group && own.managed.iter().any(|group| network.balancer.groups.contains(&group.id)) {
            let outcome = self.ensure_managed_group(spec, own).await;
            self.attempt(outcome);
        }
    }

    async fn ensure_managed_group(&mut self, spec: &Spec, own: &OwnGroups) -> Result<SecurityGroupId, Failure> {
        let new = own_groups::new_managed_group(&self.service, &self.shared.policy.cluster_name);
        self.ensure_own_group(spec, own.managed.first(), new).await
    }

    async fn set_network_attributes(
        &self,
        wanted: &NetworkSpec,
        network: &Network,
        is_new: bool,
    ) -> Result<(), AwsError> {
        let elb = self.shared.elb;
        let current =
            if is_new { plan::attributes_of_a_new_balancer() } else { elb.network_attributes(&network.arn).await? };
        if includes(&current, &wanted.attributes) {
            return Ok(());
        }
        elb.change_network(network, &NetworkChange::SetAttributes(wanted.attributes.clone())).await
    }

    /// Returns the target group that the port forwards to afterwards.
    async fn ensure_port(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        port: &NetworkPort,
        state: &NetworkState,
    ) -> Result<Arn, Failure> {
        let elb = self.shared.elb;
        let group = self.ensure_target_group(spec, wanted, port, state).await?;
        let listener = port.listener(&group);
        let Some(current) = state.listeners.iter().find(|listener| listener.port == port.port) else {
            self.register(&group.pool()).await;
            elb.create_listener(&state.network, &listener, &self.tags(spec)).await?;
            return Ok(group.arn);
        };
        if current.target_group != group.arn {
            self.register_before_switching(&group.pool()).await?;
            self.note_target_group_of(current, state).await?;
        }
        if plan::listener_differs(current, &listener) {
            let change = NetworkChange::ModifyListener(NetworkListener { arn: current.arn.clone(), ..listener });
            elb.change_network(&state.network, &change).await?;
        }
        Ok(group.arn)
    }

    async fn delete_listener(&mut self, listener: &NetworkListener, state: &NetworkState) -> Result<(), Failure> {
        self.note_target_group_of(listener, state).await?;
        Ok(self.shared.elb.change_network(&state.network, &NetworkChange::DeleteListener(listener.clone())).await?)
    }

    async fn note_target_group_of(&mut self, listener: &NetworkListener, state: &NetworkState) -> Result<(), Failure> {
        self.note_leftovers(plan::group_of(listener, &state.groups).map(|group| group.name.to_string())).await
    }

    /// Whatever this sync has created has the tags already.
    async fn tag_network(
        &mut self,
        spec: &Spec,
        state: &NetworkState,
        forwarding: &BTreeMap<Port, Arn>,
    ) -> Result<(), AwsError> {
        let elb = self.shared.elb;
        let listeners = state.listeners.iter().filter(|listener| forwarding.contains_key(&listener.port));
        let groups = state.groups.iter().filter(|group| forwarding.values().any(|used| *used == group.arn));
        let resources = [&state.network.arn]
            .into_iter()
            .chain(listeners.map(|listener| &listener.arn))
            .chain(groups.map(|group| &group.arn));
        for arn in resources {
            if self.lacks_tags(spec, elb.network_tags(arn)).await? {
                elb.change_network(&state.network, &NetworkChange::AddTags(arn.clone(), spec.extra_tags.clone()))
                    .await?;
            }
        }
        self.record.tagged = Some(spec.extra_tags.clone());
        Ok(())
    }
}
