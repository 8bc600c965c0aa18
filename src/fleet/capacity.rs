//! What was bought for the cluster, and how much of it is at work. These types are also the shape of `-o json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::model::{
    capacity::{CapacityType, Purchase, Reservation, termination_start},
    ids::{BlockId, ClusterId, InstanceId, InstanceType, ReservationId, SiteName, Zone},
    instance::{Instance, State},
    node::Node,
};

/// What Kubernetes and EC2 have said.
pub struct Inventory<'a> {
    pub site: &'a SiteName,
    pub nodes: &'a [Node],
    /// Those of the Nodes, those with the cluster's tag, and all others in their reservations.
    pub instances: &'a [Arc<Instance>],
    pub reservations: &'a BTreeMap<ReservationId, Reservation>,
    pub ultraservers: &'a BTreeMap<BlockId, bool>,
    /// The IDs of the instances and the Capacity Blocks that fail a check.
    pub impaired: &'a BTreeSet<String>,
    pub cluster: Option<&'a ClusterId>,
}

/// One reservation, or all instances of one type and zone that have none.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub site: SiteName,
    pub reservation_id: Option<ReservationId>,
    pub capacity_block_id: Option<BlockId>,
    pub capacity_type: CapacityType,
    pub instance_type: InstanceType,
    pub zone: Zone,
    /// `None` without a reservation, or if EC2 does not list it.
    pub bought: Option<usize>,
    pub launched: usize,
    pub joined: usize,
    pub ready: usize,
    pub impaired: usize,
    /// The launched instances that are tagged for another cluster.
    pub in_other_clusters: usize,
    pub end: Option<Timestamp>,
    /// When a block's instances begin to be terminated.
    pub available_until: Option<Timestamp>,
    /// The instances that are running, and so billed, and are no Node.
    pub not_joined: Vec<Stray>,
}

/// A running instance that is no Node.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    pub instance_id: InstanceId,
    pub launched: Option<Timestamp>,
}

/// The reservations first, by their end.
pub fn holdings(inventory: &Inventory<'_>) -> Vec<Holding> {
    let nodes: BTreeMap<&InstanceId, &Node> =
        inventory.nodes.iter().filter_map(|node| Some((node.instance_id()?, node))).collect();
    let mut groups: BTreeMap<_, BTreeMap<&InstanceId, &Instance>> = BTreeMap::new();
    for instance in
        inventory.instances.iter().filter(|instance| matches!(instance.state, State::Pending | State::Running))
    {
        let Purchase { capacity_type, reservation, .. } = &instance.purchase;
        let key = (reservation, <&str>::from(capacity_type), &instance.instance_type, &instance.zone);
        groups.entry(key).or_default().insert(&instance.id, instance);
    }

    let mut holdings = Vec::new();
    for instances in groups.values() {
        let Some(first) = instances.values().next() else { continue };
        let mut holding = Holding::like(first, inventory);
        for instance in instances.values() {
            holding.count(instance, nodes.get(&instance.id).copied(), inventory);
        }
        holdings.push(holding);
    }
    holdings.sort_by_key(|holding| (holding.reservation_id.is_none(), holding.end.is_none(), holding.end));
    holdings
}

impl Holding {
    /// With nothing counted yet.
    fn like(instance: &Instance, inventory: &Inventory<'_>) -> Self {
        let purchase = &instance.purchase;
        let reservation = purchase.reservation.as_ref().and_then(|id| inventory.reservations.get(id));
        let end = reservation.and_then(|reservation| reservation.end);
        let block = purchase.block.clone().or_else(|| reservation?.block.clone());
        let is_ultraserver = block.as_ref().is_some_and(|block| inventory.ultraservers.get(block) != Some(&false));
        Self {
            site: inventory.site.clone(),
            reservation_id: purchase.reservation.clone(),
            capacity_block_id: block,
            capacity_type: purchase.capacity_type,
            instance_type: instance.instance_type.clone(),
            zone: instance.zone.clone(),
            bought: reservation.map(|reservation| reservation.size),
            launched: 0,
            joined: 0,
            ready: 0,
            impaired: 0,
            in_other_clusters: 0,
            end,
            available_until: end.filter(|_| purchase.is_in_block()).map(|end| termination_start(end, is_ultraserver)),
            not_joined: Vec::new(),
        }
    }

    fn count(&mut self, instance: &Instance, node: Option<&Node>, inventory: &Inventory<'_>) {
        self.launched += 1;
        let is_impaired = inventory.impaired.contains(&*instance.id)
            || instance.purchase.block.as_deref().is_some_and(|block| inventory.impaired.contains(block))
            || node.is_some_and(|node| node.faults().next().is_some());
        self.impaired += usize::from(is_impaired);

        let is_anothers =
            !instance.clusters.is_empty() && inventory.cluster.is_none_or(|ours| !instance.clusters.contains(ours));
        match node {
            Some(node) => {
                self.joined += 1;
                self.ready += usize::from(node.ready);
            }
            None if is_anothers => self.in_other_clusters += 1,
            None if instance.is_running() => {
                self.not_joined.push(Stray { instance_id: instance.id.clone(), launched: instance.launched })
            }
            None => {}
        }
    }
}
