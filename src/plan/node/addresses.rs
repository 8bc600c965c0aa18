//! A Node's `status.addresses`, from its instance and the kubelet's node IP.

use std::{collections::BTreeSet, net::IpAddr};

use crate::model::{
    family::Family,
    instance::{Instance, Interface},
    node::{Address, AddressType, NODE_IP_ANNOTATION, Node},
    problem::{Event, Problem, Reason},
};

/// Which addresses a Node gets.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The IP families, in the order in which their addresses are listed.
    pub families: Vec<Family>,
    pub extent: Extent,
}

/// Which of an instance's interfaces give addresses to its Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Extent {
    /// Every private address of every interface
    All,
    /// Only the primary address of the primary interface
    Primary,
}

fn address(kind: AddressType, text: impl ToString) -> Address {
    Address { kind, address: text.to_string().into() }
}

/// All addresses that the Node should have, in a stable order. The list is empty if EC2 lists no address.
pub fn desired(node: &Node, instance: &Instance, policy: &Policy) -> Result<Vec<Address>, Problem> {
    let pinned = node_ips(node)?.into_iter().map(|ip| pin(ip, instance, policy)).collect::<Result<Vec<_>, _>>()?;
    let mut listed = listed(node, instance, policy);
    // A node IP stands for all addresses of its type.
    listed.retain(|other| pinned.iter().all(|pinned| pinned.kind != other.kind));
    let mut addresses = [pinned, listed].concat();
    let lacks = |addresses: &[Address], kind| !addresses.is_empty() && addresses.iter().all(|other| other.kind != kind);
    let present = |kind| node.addresses.iter().filter(move |address| address.kind == kind).cloned();
    // Without an InternalIP the control plane cannot reach the kubelet, so the Node keeps those that it has.
    if lacks(&addresses, AddressType::InternalIP) {
        addresses.splice(0..0, present(AddressType::InternalIP));
    }
    if lacks(&addresses, AddressType::Hostname) {
        addresses.extend(present(AddressType::Hostname));
    }
    let mut seen = BTreeSet::new();
    addresses.retain(|address| seen.insert(address.clone()));
    Ok(addresses)
}

/// A warning, if all of the instance's private addresses are of a family that is not enabled.
pub fn missing_family(instance: &Instance, policy: &Policy) -> Option<Event> {
    let has = |family: &Family| {
        instance.interfaces.iter().any(|interface| match family {
            Family::Ipv4 => !interface.ipv4.is_empty(),
            Family::Ipv6 => !interface.ipv6.is_empty(),
        })
    };
    if policy.families.iter().any(has) {
        return None;
    }
    let family = [Family::Ipv4, Family::Ipv6].into_iter().find(has)?;
    let message = format!(
        "Instance {} has only {family} addresses, so EC2 gives the Node no InternalIP. \
         Add \"NodeIPFamilies = {family}\" to the cloud config.",
        instance.id
    );
    Some(Event::warning("NoInternalIP", message))
}

/// The addresses that EC2 lists for the instance, as far as the policy wants them.
fn listed(node: &Node, instance: &Instance, policy: &Policy) -> Vec<Address> {
    let most = if policy.extent == Extent::All { usize::MAX } else { 1 };
    let interfaces = || instance.interfaces.iter().take(most);
    let internal = |ip: IpAddr| address(AddressType::InternalIP, ip);
    let private_names = [AddressType::InternalDNS, AddressType::Hostname]
        .map(|kind| instance.private_dns.as_ref().map(|name| address(kind, name)));
    let mut list = Vec::new();
    for family in &policy.families {
        match family {
            Family::Ipv4 => {
                list.extend(interfaces().flat_map(|eni| eni.ipv4.iter().take(most)).map(|&ip| internal(ip.into())));
                if let Some(ip) = instance.public_ip {
                    list.push(address(AddressType::ExternalIP, ip));
                }
                list.extend(private_names.iter().flatten().cloned());
                if let Some(name) = &instance.public_dns {
                    list.push(address(AddressType::ExternalDNS, name));
                }
            }
            Family::Ipv6 => list.extend(interfaces().filter_map(|eni| one_ipv6(eni, node)).map(internal)),
        }
    }
    if !policy.families.contains(&Family::Ipv4) {
        list.extend(private_names.into_iter().flatten());
    }
    list
}

/// The one IPv6 address that the Node gets of an interface. EC2 promises no order, so an address that the Node already
/// has is kept in preference to the first one.
fn one_ipv6(interface: &Interface, node: &Node) -> Option<IpAddr> {
    let mut candidates = interface.ipv6.iter().map(|&ip| IpAddr::V6(ip));
    let current = candidates.clone().find(|&ip| node.addresses.contains(&address(AddressType::InternalIP, ip)));
    current.or_else(|| candidates.next())
}

fn node_ips(node: &Node) -> Result<Vec<IpAddr>, Problem> {
    let Some(text) = &node.node_ip else { return Ok(Vec::new()) };
    let ips: Option<Vec<IpAddr>> = text.split(',').map(|ip| ip.trim().parse().ok()).collect();
    match ips.as_deref() {
        Some([only]) if only.is_unspecified() => Ok(Vec::new()),
        Some(&[only]) => Ok(vec![only]),
        Some(&[a, b]) if Family::of(a) != Family::of(b) && !a.is_unspecified() && !b.is_unspecified() => Ok(vec![a, b]),
        _ => Err(Problem::new(
            Reason::InvalidNodeIp,
            format!(
                "The annotation {NODE_IP_ANNOTATION} is {:?}, not one IP or an IPv4 and IPv6 pair. \
                 Correct the kubelet's --node-ip.",
                text.chars().take(100).collect::<String>()
            ),
        )),
    }
}

/// The Node's address for one of the kubelet's node IPs. The error says why the instance cannot have that IP.
fn pin(ip: IpAddr, instance: &Instance, policy: &Policy) -> Result<Address, Problem> {
    let family = Family::of(ip);
    let message = if !policy.families.contains(&family) {
        format!(
            "The node IP {ip} is of a family that is not enabled. \
             Add \"NodeIPFamilies = {family}\" to the cloud config."
        )
    } else if instance.has_private_ip(ip) {
        return Ok(address(AddressType::InternalIP, ip));
    } else if instance.public_ip == Some(ip) {
        return Ok(address(AddressType::ExternalIP, ip));
    } else {
        format!("The node IP {ip} is no address of instance {}. Correct the kubelet's --node-ip.", instance.id)
    };
    Err(Problem::new(Reason::NodeIpMismatch, message))
}
