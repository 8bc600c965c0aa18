//! Which subnets a load balancer is in.

use std::collections::BTreeSet;

use super::{Refusal, annotations::Key, names::ClusterTag, refuse};
use crate::{
    load_balancer::model::{
        clb::ClbChange,
        service::ANNOTATION_PREFIX,
        subnet::{Subnet, VpcLayout},
    },
    model::{
        family::Family,
        ids::{ClusterId, SubnetId},
    },
    text,
};

/// The subnets that the annotation names by ID or `Name` tag, in its order.
pub fn annotated<'a>(names: &[String], subnets: &'a [Subnet]) -> Result<Vec<&'a Subnet>, Refusal> {
    let find = |name: &String| {
        let matches = |subnet: &&Subnet| *subnet.id == **name || subnet.tags.get("Name") == Some(name);
        match subnets.iter().filter(matches).collect::<Vec<_>>()[..] {
            [subnet] => Ok(subnet),
            ref found => refuse(format!(
                "The annotation {ANNOTATION_PREFIX}{} has {:?}, which names {} of the cluster's VPC. \
                 Use the ID or the Name tag of one.",
                Key::Subnets,
                format!("{name:.100}"),
                text::count(found.len(), "subnet")
            )),
        }
    };
    names.iter().map(find).collect()
}

/// The facts that discovery goes by.
pub struct Discovery<'a> {
    pub layout: &'a VpcLayout,
    pub cluster: &'a ClusterTag,
    pub fallback: Option<&'a SubnetId>,
    pub prefers_ipv6: bool,
}

impl Discovery<'_> {
    /// Chooses one subnet for each zone, in the order of the zones' names. An `attached` subnet always stays.
    pub fn choose<'a>(
        &self,
        subnets: &'a [Subnet],
        is_internal: bool,
        attached: &BTreeSet<SubnetId>,
    ) -> Result<Vec<&'a Subnet>, Refusal> {
        let role = if is_internal { "kubernetes.io/role/internal-elb" } else { "kubernetes.io/role/elb" };
        let mut eligible = self.candidates(subnets);
        eligible.retain(|subnet| self.is_ordinary(subnet) && (is_internal || self.is_public(subnet)));
        eligible.extend(subnets.iter().filter(|subnet| attached.contains(&subnet.id)));
        eligible.sort_by_key(|&subnet| {
            (
                &subnet.zone,
                !attached.contains(&subnet.id),
                !subnet.tags.contains_key(role),
                self.prefers_ipv6 && !subnet.has(Family::Ipv6),
                !self.cluster.is_in(&subnet.tags),
                &subnet.id,
            )
        });
        eligible.dedup_by_key(|subnet| subnet.zone.clone());
        if eligible.is_empty() {
            let which = if is_internal { "subnet" } else { "subnet with a route to an internet gateway" };
            return refuse(format!(
                "The cluster has no {which}. Tag one with {}, or name one in {ANNOTATION_PREFIX}{}.",
                self.cluster.id.tag(),
                Key::Subnets
            ));
        }
        Ok(eligible)
    }

    /// The cluster's own subnets, and those of no cluster.
    fn candidates<'a>(&self, subnets: &'a [Subnet]) -> Vec<&'a Subnet> {
        let is_free = |subnet: &Subnet| subnet.tags.keys().all(|key| !key.starts_with(ClusterId::TAG_PREFIX));
        let found: Vec<_> =
            subnets.iter().filter(|subnet| self.cluster.is_in(&subnet.tags) || is_free(subnet)).collect();
        if !found.is_empty() {
            return found;
        }
        subnets.iter().filter(|subnet| Some(&subnet.id) == self.fallback).collect()
    }

    /// Whether the subnet has IPv4, and is in an Availability Zone itself.
    fn is_ordinary(&self, subnet: &Subnet) -> bool {
        subnet.has(Family::Ipv4) && !subnet.is_on_an_outpost && !self.layout.special_zones.contains(&subnet.zone)
    }

    fn is_public(&self, subnet: &Subnet) -> bool {
        self.layout.is_public.get(&subnet.id).copied().unwrap_or(self.layout.is_public_by_default)
    }
}

/// The calls that move a Classic Load Balancer to the `wanted` subnets. It can have only one subnet in a zone, and must
/// always have one. New zones come first, then one zone at a time is swapped, and old zones go last.
pub fn moves(attached: &BTreeSet<SubnetId>, wanted: &[Subnet], all: &[Subnet]) -> Result<Vec<ClbChange>, Refusal> {
    let mut leaving: BTreeSet<&SubnetId> =
        attached.iter().filter(|id| wanted.iter().all(|subnet| subnet.id != **id)).collect();
    let mut changes = Vec::new();
    let mut swaps = Vec::new();
    for new in wanted.iter().filter(|subnet| !attached.contains(&subnet.id)) {
        let attach = ClbChange::AttachSubnet(new.id.clone());
        match all.iter().find(|old| old.zone == new.zone && leaving.contains(&old.id)) {
            Some(old) => {
                leaving.remove(&old.id);
                swaps.extend([ClbChange::DetachSubnet(old.id.clone()), attach]);
            }
            None => changes.push(attach),
        }
    }
    if !swaps.is_empty() && attached.len() + changes.len() == 1 {
        return refuse(
            "A load balancer's only subnet cannot be swapped within its zone. \
             Add a subnet of another zone for a while.",
        );
    }
    changes.extend(swaps);
    changes.extend(leaving.into_iter().cloned().map(ClbChange::DetachSubnet));
    Ok(changes)
}
