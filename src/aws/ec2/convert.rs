//! From the SDK's types, in which everything is optional, to ours.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr},
};

use aws_sdk_ec2::types as sdk;
use aws_smithy_types::DateTime;
use jiff::Timestamp;

use crate::{
    model::{
        capacity::{CapacityType, Purchase},
        ids::{BlockId, ClusterId, CommonText, InstanceId, SecurityGroupId, Zone},
        instance::{Instance, Interface},
        route::{Route, RouteTable},
        tag_labels::TagLabelKeys,
        topology::Topology,
    },
    text::printable,
};

pub fn text(value: Option<&str>) -> Option<String> {
    value.filter(|value| !value.is_empty()).map(str::to_owned)
}

fn common_text(value: Option<&str>) -> Option<CommonText> {
    value.filter(|value| !value.is_empty()).map(Into::into)
}

pub fn time(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_second(time?.secs()).ok()
}

/// Free text from EC2, made fit for a condition or an event.
pub fn prose(text: &str) -> String {
    printable(&format!("{text:.200}"))
}

/// Reads a Capacity Block's ID. AWS's guide shows the word `null` in place of an absent one.
pub fn block_id(id: Option<&str>) -> Option<BlockId> {
    id.filter(|id| !matches!(*id, "" | "null")).map(Into::into)
}

/// Converts an instance. Of the interfaces and the tags it sees only what `aws::trimming` has kept.
pub fn instance(instance: &sdk::Instance, tag_labels: &TagLabelKeys) -> Option<Instance> {
    let placement = instance.placement();
    let state = instance.state().and_then(|state| state.name()?.as_str().parse().ok());
    Some(Instance {
        id: instance.instance_id()?.into(),
        instance_type: instance.instance_type().map_or("", |instance_type| instance_type.as_str()).into(),
        state: state.unwrap_or_default(),
        state_reason: instance.state_reason().and_then(state_reason),
        launched: time(instance.launch_time()),
        zone: placement.and_then(|placement| placement.availability_zone()).unwrap_or_default().into(),
        zone_id: common_text(placement.and_then(|placement| placement.availability_zone_id())),
        vpc: instance.vpc_id().map(Into::into),
        subnet: instance.subnet_id().map(Into::into),
        security_groups: security_groups(instance).into(),
        placement_group: common_text(placement.and_then(|placement| placement.group_name())),
        partition: placement.and_then(|placement| placement.partition_number()).filter(|&number| number > 0),
        purchase: purchase(instance),
        private_dns: common_text(instance.private_dns_name()),
        public_dns: common_text(instance.public_dns_name()),
        public_ip: instance.public_ip_address().and_then(|ip| ip.parse().ok()),
        interfaces: interfaces(instance.network_interfaces()),
        has_primary_ipv6: instance.network_interfaces().iter().any(is_primary_with_primary_ipv6),
        checks_source_dest: instance.source_dest_check().unwrap_or(true),
        clusters: clusters(instance.tags()).into(),
        has_legacy_cluster_tag: instance.tags().iter().any(|tag| tag.key() == Some(ClusterId::LEGACY_TAG)),
        tag_labels: tag_labels.select(instance.tags().iter().filter_map(tag)),
    })
}

fn tag(tag: &sdk::Tag) -> Option<(&str, &str)> {
    Some((tag.key()?, tag.value().unwrap_or_default()))
}

fn is_primary_with_primary_ipv6(eni: &sdk::InstanceNetworkInterface) -> bool {
    let is_primary =
        eni.attachment().is_some_and(|at| at.device_index() == Some(0) && at.network_card_index() <= Some(0));
    is_primary && eni.ipv6_addresses().iter().any(|ip| ip.is_primary_ipv6() == Some(true))
}

fn purchase(instance: &sdk::Instance) -> Purchase {
    let reservation = text(instance.capacity_reservation_id()).as_deref().map(Into::into);
    let block = block_id(instance.capacity_block_id());
    let capacity_type = match instance.instance_lifecycle() {
        Some(sdk::InstanceLifecycleType::Spot) => CapacityType::Spot,
        Some(sdk::InstanceLifecycleType::CapacityBlock) => CapacityType::CapacityBlock,
        Some(sdk::InstanceLifecycleType::InterruptibleCapacityReservation) => CapacityType::Interruptible,
        _ if block.is_some() => CapacityType::CapacityBlock,
        _ if reservation.is_some() => CapacityType::Reserved,
        _ => CapacityType::OnDemand,
    };
    Purchase { capacity_type, reservation, block }
}

/// Why the instance was stopped or terminated: the code and the message, which usually starts with the code.
fn state_reason(reason: &sdk::StateReason) -> Option<Box<str>> {
    let words = match (text(reason.code()), text(reason.message())) {
        (Some(code), Some(message)) if !message.contains(&code) => format!("{code}: {message}"),
        (code, message) => message.or(code)?,
    };
    Some(prose(&words).into())
}

fn security_groups(instance: &sdk::Instance) -> Vec<SecurityGroupId> {
    let mut ids: Vec<SecurityGroupId> =
        instance.security_groups().iter().filter_map(|group| Some(group.group_id()?.into())).collect();
    ids.sort();
    ids
}

pub fn tags(tags: &[sdk::Tag]) -> BTreeMap<String, String> {
    tags.iter().filter_map(tag).map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn clusters(tags: &[sdk::Tag]) -> Vec<ClusterId> {
    let mut ids: Vec<_> =
        tags.iter().filter_map(|tag| ClusterId::from_tag(tag.key()?, tag.value().unwrap_or_default())).collect();
    ids.sort();
    ids.dedup();
    ids
}

/// Converts the interfaces in use, and sorts them. EC2 lists interfaces and addresses in any order, and a Node's
/// addresses must not follow it.
fn interfaces(all: &[sdk::InstanceNetworkInterface]) -> Vec<Interface> {
    let mut in_use: Vec<_> =
        all.iter().filter(|eni| eni.status() == Some(&sdk::NetworkInterfaceStatus::InUse)).collect();
    in_use.sort_by_key(|eni| {
        let slot =
            eni.attachment().map(|at| (at.network_card_index().unwrap_or(0), at.device_index().unwrap_or(i32::MAX)));
        (slot.is_none(), slot, eni.network_interface_id())
    });
    in_use.into_iter().map(interface).collect()
}

fn interface(eni: &sdk::InstanceNetworkInterface) -> Interface {
    let mut ipv4: Vec<(bool, Ipv4Addr)> = (eni.private_ip_addresses().iter())
        .filter_map(|ip| Some((ip.primary() == Some(true), ip.private_ip_address()?.parse().ok()?)))
        .collect();
    ipv4.sort_by_key(|&(is_primary, ip)| (!is_primary, ip));
    let mut ipv6: Vec<(bool, Ipv6Addr)> = (eni.ipv6_addresses().iter())
        .filter_map(|ip| Some((ip.is_primary_ipv6() == Some(true), ip.ipv6_address()?.parse().ok()?)))
        .collect();
    ipv6.sort_by_key(|&(is_primary, _)| !is_primary);
    Interface {
        id: eni.network_interface_id().unwrap_or_default().into(),
        ipv4: ipv4.iter().map(|&(_, ip)| ip).collect(),
        ipv6: ipv6.iter().map(|&(_, ip)| ip).collect(),
    }
}

/// Converts an instance's topology. An entry without layers says no more than a missing entry, and is left out.
pub fn topology(entry: &sdk::InstanceTopology) -> Option<(InstanceId, Topology)> {
    if entry.network_nodes().is_empty() {
        return None;
    }
    let topology = Topology {
        layers: entry.network_nodes().iter().map(|layer| layer.as_str().into()).collect(),
        zone_id: common_text(entry.zone_id()),
        capacity_block: block_id(entry.capacity_block_id()),
        placement_group: common_text(entry.group_name()),
    };
    Some((entry.instance_id()?.into(), topology))
}

pub fn route_table(table: &sdk::RouteTable) -> Option<RouteTable> {
    let route = |route: &sdk::Route| {
        let cidr = route.destination_cidr_block().or(route.destination_ipv6_cidr_block())?.parse().ok()?;
        let route = Route {
            instance: route.instance_id().map(Into::into),
            interface: route.network_interface_id().map(Into::into),
            blackhole: route.state() == Some(&sdk::RouteState::Blackhole),
            is_static: route.origin() == Some(&sdk::RouteOrigin::CreateRoute),
        };
        Some((cidr, route))
    };
    // A static route overrides a propagated one to the same destination, so it goes into the map last.
    let mut routes: Vec<_> = table.routes().iter().filter_map(route).collect();
    routes.sort_by_key(|(_, route)| route.is_static);
    Some(RouteTable { id: table.route_table_id()?.into(), routes: routes.into_iter().collect() })
}

pub fn zone_id(zone: &sdk::AvailabilityZone) -> Option<(Zone, String)> {
    Some((zone.zone_name()?.into(), zone.zone_id()?.to_owned()))
}
