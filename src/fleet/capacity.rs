//! What was bought for the cluster, and how much of it is at work. These types are also the shape of `-o json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::availability::{Availability, Obstacle};
use crate::model::{
    capacity::{CapacityType, Purchase, Reservation, Stage, termination_start},
    ids::{BlockId, ClusterId, InstanceId, InstanceType, ReservationId, SiteName, Zone},
    instance::{Instance, State},
    label::Label,
    lookup::Query,
    node::Node,
    search::host,
};

/// What Kubernetes and EC2 have said.
pub struct Inventory<'a> {
    pub site: &'a SiteName,
    pub nodes: &'a [&'a Node],
    /// The Nodes' instances, those with the cluster's tag, and all in their reservations or in a Capacity Block.
    pub instances: &'a [Arc<Instance>],
    pub reservations: &'a BTreeMap<ReservationId, Reservation>,
    pub ultraservers: &'a BTreeMap<BlockId, bool>,
    /// The IDs of the instances and the Capacity Blocks that fail a check.
    pub impaired: &'a BTreeSet<String>,
    pub cluster: Option<&'a ClusterId>,
    pub availability: &'a Availability<'a>,
}

/// One reservation, or all instances of one type and zone that have none.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub site: SiteName,
    pub reservation_id: Option<ReservationId>,
    pub capacity_block_id: Option<BlockId>,
    pub capacity_type: CapacityType,
    pub instance_type: InstanceType,
    pub zone: Zone,
    /// How many instances were bought. It is `None` without a reservation, or if EC2 does not list that.
    pub bought: Option<usize>,
    pub launched: usize,
    pub joined: usize,
    pub ready: usize,
    /// The Nodes on which a job could start if they were empty, and how many others there are for each reason.
    pub available: usize,
    pub unavailable: BTreeMap<String, usize>,
    pub impaired: usize,
    /// The launched instances that are tagged for another cluster.
    pub in_other_clusters: usize,
    pub start: Option<Timestamp>,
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

/// What holds an instance of the cluster, and the Capacity Blocks that hold none at all. The reservations come first,
/// by their end.
pub fn holdings(inventory: &Inventory<'_>) -> Vec<Holding> {
    let nodes = NodeIndex::new(inventory.nodes);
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
        let mut holding = Holding::empty(&first.purchase, &first.instance_type, &first.zone, inventory);
        for instance in instances.values() {
            holding.count(instance, nodes.node_of(instance, inventory), inventory);
        }
        if holding.joined > 0 || instances.values().any(|instance| inventory.has_our_tag(instance)) {
            holdings.push(holding);
        }
    }
    let in_use: BTreeSet<&ReservationId> = groups.keys().filter_map(|(reservation, ..)| reservation.as_ref()).collect();
    for (id, block) in live_blocks(inventory.reservations).filter(|(id, _)| !in_use.contains(id)) {
        let purchase =
            Purchase { capacity_type: CapacityType::CapacityBlock, reservation: Some(id.clone()), block: None };
        holdings.push(Holding::empty(&purchase, &block.instance_type, &block.zone, inventory));
    }
    holdings.sort_by_key(|holding| (holding.reservation_id.is_none(), holding.end.is_none(), holding.end));
    holdings
}

/// The reservations of the Capacity Blocks that are running, or are yet to start.
pub fn live_blocks(all: &BTreeMap<ReservationId, Reservation>) -> impl Iterator<Item = (&ReservationId, &Reservation)> {
    all.iter().filter(|(_, reservation)| reservation.is_block && reservation.stage != Stage::Over)
}

/// Takes out the reservations that have as many Nodes as they were bought for, since nobody needs to ask EC2 for their
/// instances.
pub fn drop_fully_joined(reservations: &mut BTreeMap<ReservationId, Reservation>, nodes: &[&Node]) {
    let mut joined: BTreeMap<&str, usize> = BTreeMap::new();
    for reservation in nodes.iter().filter_map(|node| node.label(Label::Reservation)) {
        *joined.entry(reservation).or_default() += 1;
    }
    reservations.retain(|id, reservation| joined.get(&**id).is_none_or(|&joined| joined < reservation.size));
}

impl Inventory<'_> {
    fn has_our_tag(&self, instance: &Instance) -> bool {
        self.cluster.is_some_and(|ours| instance.clusters.contains(ours))
    }

    fn is_of_another_cluster(&self, instance: &Instance) -> bool {
        !instance.clusters.is_empty() && !self.has_our_tag(instance)
    }
}

/// Finds an instance's Node. One that has no providerID yet is found by its name or its node IP.
#[derive(Default)]
struct NodeIndex<'a> {
    by_instance: BTreeMap<InstanceId, &'a Node>,
    by_name: BTreeMap<&'a str, &'a Node>,
    by_ip: BTreeMap<IpAddr, &'a Node>,
}

impl<'a> NodeIndex<'a> {
    fn new(nodes: &[&'a Node]) -> Self {
        let mut index = Self::default();
        for &node in nodes {
            match (node.instance_id().cloned(), node.query()) {
                (Some(id), _) | (None, Some(Query::Id(id, _))) => _ = index.by_instance.insert(id, node),
                (None, Some(Query::Search(search))) => {
                    index.by_name.insert(&node.name, node);
                    index.by_ip.extend(search.ip.map(|ip| (ip, node)));
                }
                (None, None) => {}
            }
        }
        index
    }

    /// The instance's Node. Private names and addresses repeat from cluster to cluster, so they count for no instance
    /// of another.
    fn node_of(&self, instance: &Instance, inventory: &Inventory<'_>) -> Option<&'a Node> {
        let dns = instance.private_dns.as_deref().unwrap_or_default();
        let by_name = || [dns, host(dns)].into_iter().find_map(|name| self.by_name.get(name));
        let by_ip = || instance.private_ips().find_map(|ip| self.by_ip.get(&ip));
        let by_search = || by_name().or_else(by_ip).filter(|_| !inventory.is_of_another_cluster(instance));
        self.by_instance.get(&instance.id).or_else(by_search).copied()
    }
}

impl Holding {
    /// How many of the instances that a block was bought for are neither Nodes nor another cluster's. It is `None` once
    /// EC2 has begun to terminate them.
    pub fn unjoined(&self, now: Timestamp) -> Option<usize> {
        let bought = self.bought.filter(|_| self.available_until.is_some_and(|end| now < end))?;
        Some(bought.saturating_sub(self.joined + self.in_other_clusters))
    }

    /// A holding with nothing counted yet.
    fn empty(purchase: &Purchase, instance_type: &InstanceType, zone: &Zone, inventory: &Inventory<'_>) -> Self {
        let reservation = purchase.reservation.as_ref().and_then(|id| inventory.reservations.get(id));
        let end = reservation.and_then(|reservation| reservation.end);
        let block = purchase.block.clone().or_else(|| reservation?.block.clone());
        let is_ultraserver = block.as_ref().is_some_and(|block| inventory.ultraservers.get(block) != Some(&false));
        Self {
            site: inventory.site.clone(),
            reservation_id: purchase.reservation.clone(),
            capacity_block_id: block,
            capacity_type: purchase.capacity_type,
            instance_type: instance_type.clone(),
            zone: zone.clone(),
            bought: reservation.map(|reservation| reservation.size),
            start: reservation.and_then(|reservation| reservation.start),
            end,
            available_until: end.filter(|_| purchase.is_in_block()).map(|end| termination_start(end, is_ultraserver)),
            ..Self::default()
        }
    }

    fn count(&mut self, instance: &Instance, node: Option<&Node>, inventory: &Inventory<'_>) {
        self.launched += 1;
        let obstacles = node.map(|node| inventory.availability.obstacles(node)).unwrap_or_default();
        let is_impaired = inventory.impaired.contains(&*instance.id)
            || instance.purchase.block.as_deref().is_some_and(|block| inventory.impaired.contains(block))
            || obstacles.contains(&Obstacle::Impaired);
        self.impaired += usize::from(is_impaired);

        match node {
            Some(node) => {
                self.joined += 1;
                self.ready += usize::from(node.ready);
                // EC2's listing can show a fault that has not reached the Node, as when health is off.
                match obstacles.into_iter().chain(is_impaired.then_some(Obstacle::Impaired)).min() {
                    Some(obstacle) => *self.unavailable.entry(obstacle.to_string()).or_default() += 1,
                    None => self.available += 1,
                }
            }
            None if inventory.is_of_another_cluster(instance) => self.in_other_clusters += 1,
            None if instance.is_running() => {
                self.not_joined.push(Stray { instance_id: instance.id.clone(), launched: instance.launched })
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::{model::node::NODE_IP_ANNOTATION, testing};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn block(stage: Stage, minutes_left: u64) -> Reservation {
        let end = Some(NOW + Duration::from_mins(minutes_left));
        Reservation { size: 5, stage, end, is_block: true, ..Reservation::default() }
    }

    fn instance(number: usize, reservation: &str, cluster: Option<&str>) -> Arc<Instance> {
        let purchase =
            Purchase { capacity_type: CapacityType::CapacityBlock, reservation: Some(reservation.into()), block: None };
        Arc::new(Instance {
            purchase,
            clusters: Vec::from_iter(cluster.map(Into::into)).into(),
            ..testing::instance(number)
        })
    }

    /// Gives each holding's reservation, how many instances have joined, and how many have not.
    fn summary(reservations: &[(&str, Reservation)], instances: &[Arc<Instance>], nodes: &[Node]) -> Vec<String> {
        let holdings = holdings(&Inventory {
            site: &"home".into(),
            nodes: &Vec::from_iter(nodes),
            instances,
            reservations: &reservations.iter().map(|(id, reservation)| ((*id).into(), reservation.clone())).collect(),
            ultraservers: &BTreeMap::new(),
            impaired: &BTreeSet::new(),
            cluster: Some(&"ours".into()),
            availability: &Availability::new(nodes, &Default::default(), &Default::default()),
        });
        let line = |holding: &Holding| {
            format!("{} {} {:?}", holding.reservation_id.as_ref().unwrap(), holding.joined, holding.unjoined(NOW))
        };
        holdings.iter().map(line).collect()
    }

    #[test]
    fn a_block_is_shown_unless_it_is_over_or_only_others_use_it() {
        let reservations = [
            ("empty", block(Stage::Active, 100)),
            ("ending", block(Stage::Active, 20)),
            ("expired", block(Stage::Over, 0)),
            ("ordinary", Reservation { is_block: false, ..block(Stage::Active, 100) }),
            ("shared", block(Stage::Active, 200)),
            ("theirs", block(Stage::Active, 100)),
            ("upcoming", block(Stage::Upcoming, 300)),
        ];
        let instances = [
            instance(1, "shared", Some("ours")),
            instance(2, "shared", Some("other")),
            instance(3, "theirs", Some("other")),
            instance(4, "theirs", None),
        ];
        let expected = ["ending 0 None", "empty 0 Some(5)", "shared 0 Some(4)", "upcoming 0 Some(5)"];
        assert_eq!(summary(&reservations, &instances, &[]), expected);
    }

    #[test]
    fn a_node_without_a_provider_id_has_joined_but_not_with_another_clusters_instance() {
        let named = |name: &str| testing::node(&json!({ "metadata": { "name": name } }));
        let by_ip = json!({ "metadata": { "name": "custom", "annotations": { NODE_IP_ANNOTATION: "10.0.0.4" } } });
        let nodes = [
            named("ip-10-0-0-1.ec2.internal"),
            named("ip-10-0-0-2"),
            named(&testing::instance(3).id),
            testing::node(&by_ip),
            named("ip-10-0-0-5"),
        ];
        let instances =
            [1, 2, 3, 4, 5].map(|number| instance(number, "cr", Some(if number < 5 { "ours" } else { "other" })));
        assert_eq!(summary(&[("cr", block(Stage::Active, 100))], &instances, &nodes), ["cr 4 Some(0)"]);
    }
}
