//! VPC route tables, and the changes that we make for pod traffic.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{
    action::Action,
    change::{Change, Subject, Verb},
    family::Family,
    ids::{InstanceId, InterfaceId, RouteTableId},
    instance::Instance,
};

/// A VPC route table, with its routes by their destinations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteTable {
    pub id: RouteTableId,
    pub routes: BTreeMap<IpNet, Route>,
}

/// Where a route leads. With neither instance nor interface, it leads to a gateway or the like, or to something that is
/// gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub instance: Option<InstanceId>,
    pub interface: Option<InterfaceId>,
    pub blackhole: bool,
    /// Whether CreateRoute has made the route, and not the table's creation or propagation.
    pub is_static: bool,
}

impl Route {
    /// Whether the route leads to the instance's primary interface.
    pub fn leads_to(&self, instance: &Instance) -> bool {
        let Some(primary) = instance.interfaces.first() else { return false };
        match &self.interface {
            Some(interface) => *interface == primary.id,
            None => self.instance.as_ref() == Some(&instance.id),
        }
    }
}

/// Where a pod CIDR's traffic should go: an instance's primary interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub instance: InstanceId,
    pub interface: InterfaceId,
}

impl Target {
    pub fn of(instance: &Instance) -> Option<Self> {
        Some(Self { instance: instance.id.clone(), interface: instance.interfaces.first()?.id.clone() })
    }
}

/// One call that changes where pod traffic can go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RouteChange {
    Delete {
        table: RouteTableId,
        cidr: IpNet,
    },
    /// Turns the source/destination check off. EC2 takes the instance's ID for that only if it has one interface.
    DisableSourceDestCheck {
        target: Target,
        only_interface: bool,
    },
    Create {
        table: RouteTableId,
        cidr: IpNet,
        target: Target,
    },
}

impl RouteChange {
    /// The action that makes the change.
    pub fn action(&self) -> Action {
        match self {
            Self::Delete { .. } => Action::DeleteRoute,
            Self::DisableSourceDestCheck { only_interface: true, .. } => Action::ModifyInstanceAttribute,
            Self::DisableSourceDestCheck { only_interface: false, .. } => Action::ModifyNetworkInterfaceAttribute,
            Self::Create { .. } => Action::CreateRoute,
        }
    }

    /// The table and the family in which the change needs room, if it adds a route.
    pub fn needs_room_in(&self) -> Option<(RouteTableId, Family)> {
        let Self::Create { table, cidr, .. } = self else { return None };
        Some((table.clone(), Family::of(cidr.addr())))
    }

    /// Whether the change takes something away, and so may cut traffic.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Delete { .. })
    }

    /// Whether the two changes are to the same route. Their replies could come in the wrong order.
    pub fn collides_with(&self, other: &Self) -> bool {
        let route = |change: &Self| match change {
            Self::Create { table, cidr, .. } | Self::Delete { table, cidr } => Some((table.clone(), *cidr)),
            Self::DisableSourceDestCheck { .. } => None,
        };
        self == other || route(self).is_some_and(|own| route(other) == Some(own))
    }

    /// The change that lets the instance forward its pods' traffic, if it needs one.
    pub fn disable_source_dest_check(instance: &Instance) -> Option<Self> {
        if !instance.checks_source_dest {
            return None;
        }
        Some(Self::DisableSourceDestCheck {
            target: Target::of(instance)?,
            only_interface: instance.interfaces.len() == 1,
        })
    }

    pub fn describe(&self) -> Change {
        match self {
            Self::Delete { table, cidr } => {
                Change::new(Verb::Delete, "route", Subject::Resource(table.to_string())).old(cidr)
            }
            Self::DisableSourceDestCheck { target, .. } => {
                Change::new(Verb::Disable, "source/destination check", Subject::Resource(target.instance.to_string()))
            }
            Self::Create { table, cidr, target } => {
                Change::new(Verb::Create, "route", Subject::Resource(table.to_string()))
                    .value(format!("{cidr} to {}", target.instance))
            }
        }
    }

    /// The instance that this change is made for.
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Delete { .. } => None,
            Self::DisableSourceDestCheck { target, .. } | Self::Create { target, .. } => Some(&target.instance),
        }
    }

    /// Makes `table` look as it does once this change has succeeded.
    pub fn apply_to(&self, table: &mut RouteTable) {
        match self {
            Self::Delete { table: id, cidr } if *id == table.id => drop(table.routes.remove(cidr)),
            Self::Create { table: id, cidr, target } if *id == table.id => {
                let Target { instance, interface } = target.clone();
                let route =
                    Route { instance: Some(instance), interface: Some(interface), blackhole: false, is_static: true };
                table.routes.insert(*cidr, route);
            }
            _ => {}
        }
    }
}
