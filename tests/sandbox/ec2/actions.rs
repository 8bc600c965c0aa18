//! What each action does, with EC2's limits and errors.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Cloud, Instance, RouteTable, Tags, UnknownId,
    wire::{Query, RAW, Refusal, glob, named, refuse, xml},
};

pub type Answer = Result<Value, Refusal>;

/// The other fields that EC2 sends. They make up most of a large instance's description.
const REST_OF_ATTACHMENT: &str = "<attachmentId>eni-attach-0123456789abcdef0</attachmentId><status>attached</status>\
    <attachTime>2026-01-01T00:00:00.000Z</attachTime><deleteOnTermination>true</deleteOnTermination>\
    <enaSrdSpecification><enaSrdEnabled>false</enaSrdEnabled><enaSrdUdpSpecification>\
    <enaSrdUdpEnabled>false</enaSrdUdpEnabled></enaSrdUdpSpecification></enaSrdSpecification>";
const REST_OF_INTERFACE: &str = "<subnetId>subnet-0123456789abcdef0</subnetId><vpcId>vpc-0123456789abcdef0</vpcId>\
    <description/><ownerId>111122223333</ownerId><macAddress>02:00:00:00:00:01</macAddress>\
    <sourceDestCheck>true</sourceDestCheck><interfaceType>efa</interfaceType>\
    <operator><managed>false</managed></operator>\
    <groupSet><item><groupId>sg-0123456789abcdef0</groupId><groupName>demo-cluster-nodes</groupName></item>\
    <item><groupId>sg-0123456789abcdef1</groupId><groupName>demo-cluster-efa</groupName></item></groupSet>\
    <connectionTrackingConfiguration><tcpEstablishedTimeout>432000</tcpEstablishedTimeout>\
    </connectionTrackingConfiguration>";

impl Cloud {
    pub(super) fn answer(&mut self, action: &str, query: &Query) -> Answer {
        if query.is_for_elb() {
            return self.answer_elb(action, query);
        }
        if query.filters().iter().map(|(_, values)| values.len()).sum::<usize>() > 200 {
            return refuse("FilterLimitExceeded", "at most 200 filter values");
        }
        if query.get("InstanceId.1").is_some() && query.get("MaxResults").is_some() {
            return refuse("InvalidParameterCombination", "MaxResults cannot be used with instance IDs");
        }
        match action {
            "DescribeInstances" => self.describe_instances(query),
            "DescribeInstanceTopology" => self.describe_topology(query),
            "DescribeAvailabilityZones" => {
                let zones = named(&self.zones, &query.list("ZoneName", ""), "InvalidParameterValue")?;
                let describe = |(name, id)| json!({ "zoneName": name, "zoneId": id, "zoneType": "availability-zone" });
                Ok(json!({ "availabilityZoneInfo": zones.into_iter().map(describe).collect::<Value>() }))
            }
            "DescribeInstanceStatus" => self.describe_status(query),
            "DescribeCapacityReservations" => Ok(self.describe_reservations()),
            "DescribeCapacityBlocks" => Ok(self.describe_blocks()),
            "DescribeCapacityBlockStatus" => self.describe_block_status(query),
            "DescribeRouteTables" => self.describe_tables(query),
            "DescribeSubnets" => self.describe_subnets(query),
            "DescribeSecurityGroups" => self.describe_groups(query),
            "CreateSecurityGroup" => self.create_group(query),
            "DeleteSecurityGroup" => self.delete_group(query),
            "AuthorizeSecurityGroupIngress" => self.authorize(query),
            "RevokeSecurityGroupIngress" => self.revoke(query),
            "CreateTags" if query.require("ResourceId.1")?.starts_with("sg-") => self.tag_group(query),
            "CreateRoute" => self.create_route(query),
            "DeleteRoute" => self.delete_route(query),
            "ModifyInstanceAttribute" | "ModifyNetworkInterfaceAttribute" => self.set_source_dest_check(query),
            "CreateTags" | "DeleteTags" => self.change_tags(query, action == "CreateTags"),
            "GetCallerIdentity" => {
                Ok(json!({ "GetCallerIdentityResult": { "Arn": "arn:aws:iam::111122223333:user/dummy" } }))
            }
            "AssumeRole" => {
                let expiry = format!("{:.0}", aws_ccm::clock::wall() + self.role_lifetime);
                let key = format!(
                    "role-{}-{}",
                    query.require("RoleArn")?.split(':').nth(4).unwrap_or_default(),
                    self.calls.len()
                );
                let credentials =
                    json!({ "AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": expiry });
                Ok(json!({ "AssumeRoleResult": { "Credentials": credentials } }))
            }
            _ => refuse("InvalidAction", action),
        }
    }

    fn visible(&self, id: &str) -> Option<&Instance> {
        self.instances.get(id).filter(|instance| instance.visible)
    }

    pub(super) fn check_ids(&self, ids: &[String], unknown: UnknownId) -> Result<(), Refusal> {
        if let Some(id) = ids.iter().find(|id| !id.bytes().skip(2).all(|byte| byte.is_ascii_hexdigit())) {
            return refuse("InvalidInstanceID.Malformed", format!("Invalid id: \"{id}\""));
        }
        match (ids.iter().find(|id| self.visible(id).is_none()), unknown) {
            (None, _) | (_, UnknownId::Skipped) => Ok(()),
            (Some(id), UnknownId::FailsAndIsNamed) => {
                refuse("InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"))
            }
            (Some(_), UnknownId::FailsUnnamed) => refuse("InvalidInstanceID.NotFound", "an instance does not exist"),
        }
    }

    /// The visible instances that the call's IDs and filters select.
    fn select(&self, query: &Query) -> Result<Vec<&Instance>, Refusal> {
        let mut found: Vec<_> = match query.ids() {
            ids if ids.is_empty() => self.instances.values().filter(|instance| instance.visible).collect(),
            ids => ids.iter().filter_map(|id| self.visible(id)).collect(),
        };
        found.sort_by_key(|instance| &instance.id);
        found.dedup_by_key(|instance| &instance.id);
        for (name, patterns) in query.filters().iter().filter(|(name, _)| name != "instance-id") {
            if name.starts_with("tag:") {
                found.retain(|instance| tag_values(&instance.tags, name).is_some_and(|value| matches(value, patterns)));
                continue;
            }
            let values: fn(&Instance) -> Vec<&str> = match name.as_str() {
                "instance-type" => |instance| vec![&instance.kind],
                "availability-zone" => |instance| vec![&instance.zone],
                _ if query.get("Action") == Some(super::TOPOLOGY) => return refuse("InvalidParameterValue", name),
                "vpc-id" => |instance| vec![&instance.vpc],
                "instance-state-name" => |instance| vec![instance.state],
                "capacity-reservation-id" => |instance| Vec::from_iter(instance.reservation.as_deref()),
                "tag-key" => |instance| instance.tags.keys().map(|key| &**key).collect(),
                "private-dns-name" => |instance| vec![&instance.dns],
                "network-interface.addresses.private-ip-address" => {
                    |i| i.interfaces.iter().flat_map(|eni| &eni.ipv4).map(|ip| &**ip).collect()
                }
                "network-interface.ipv6-addresses.ipv6-address" => {
                    |i| i.interfaces.iter().flat_map(|eni| &eni.ipv6).map(|ip| &**ip).collect()
                }
                _ => return refuse("InvalidParameterValue", name),
            };
            found.retain(|instance| matches(values(instance), patterns));
        }
        Ok(found)
    }

    /// A token is the ID of the next instance. With a `+` before it, an empty page is due first.
    pub(super) fn page<'a>(
        &self,
        mut found: Vec<&'a Instance>,
        query: &Query,
        size: usize,
    ) -> (Vec<&'a Instance>, Option<String>) {
        let token = query.get("NextToken").unwrap_or_default();
        if let Some(token) = token.strip_prefix('+') {
            return (Vec::new(), Some(token.into()));
        }
        found.retain(|instance| *instance.id >= *token);
        let next = found.get(size).map(|next| format!("{}{}", if self.quirks.empty_pages { "+" } else { "" }, next.id));
        found.truncate(size);
        (found, next)
    }

    pub(super) fn check_weight(&self, page: &[&Instance]) -> Result<(), Refusal> {
        match self.heaviest_page {
            Some((most, fault)) if page.len() > most => refuse(fault, "the page is too heavy"),
            _ => Ok(()),
        }
    }

    pub(super) fn shows_managed(&self, query: &Query) -> Result<bool, Refusal> {
        let is_asked_for = query.get("IncludeManagedResources") == Some("true");
        if is_asked_for && self.quirks.rejects_managed_parameter {
            return refuse("UnknownParameter", "The parameter IncludeManagedResources is not recognized");
        }
        Ok(is_asked_for || self.quirks.rejects_managed_parameter)
    }

    fn describe_instances(&mut self, query: &Query) -> Answer {
        let named = query.list("InstanceId", "");
        if let Some(down) = &self.outage
            && (named.is_empty() || named.iter().filter_map(|id| self.visible(id)).any(|named| named.zone == *down))
        {
            return refuse("Unavailable", "a zone is impaired");
        }
        self.check_ids(&named, UnknownId::FailsAndIsNamed)?;
        let shows_managed = self.shows_managed(query)?;
        let mut rng = self.rng.fork();
        let mut found = self.select(query)?;
        if named.is_empty() && !shows_managed {
            found.retain(|instance| !instance.managed);
        }
        let (page, token) = self.page(found, query, max_results(query).unwrap_or(1000).min(self.quirks.instance_page));
        self.check_weight(&page)?;
        // Each becomes text at once, because `json!` copies a whole tree at every level.
        let reservations = page.iter().map(|instance| {
            let description = xml(&self.describe(instance, &mut rng), "item");
            format!("<item><instancesSet><item>{description}</item></instancesSet></item>")
        });
        Ok(json!({ "reservationSet": { RAW: reservations.collect::<String>() }, "nextToken": token }))
    }

    fn describe(&self, instance: &Instance, rng: &mut fastrand::Rng) -> Value {
        let mut in_any_order = |mut items: Vec<Value>| {
            if self.quirks.shuffle {
                rng.shuffle(&mut items);
            }
            items
        };
        let live = instance.state != "terminated";
        let mut interfaces = Vec::new();
        for (index, eni) in instance.interfaces.iter().enumerate().filter(|_| live) {
            let ipv4 = eni.ipv4.iter().map(|ip| json!({ "privateIpAddress": ip, "primary": *ip == eni.ipv4[0] }));
            let ipv6 = eni.ipv6.iter().map(|ip| json!({ "ipv6Address": ip, "isPrimaryIpv6": *ip == eni.ipv6[0] }));
            interfaces.push(json!({
                "networkInterfaceId": instance.interface_id(index), "status": "in-use",
                "attachment": { "networkCardIndex": eni.card, "deviceIndex": eni.device, RAW: REST_OF_ATTACHMENT },
                RAW: REST_OF_INTERFACE,
                "privateIpAddressesSet": in_any_order(ipv4.collect()), "ipv6AddressesSet": in_any_order(ipv6.collect()),
            }));
        }
        let zone_id = self.zones.get(&instance.zone).filter(|_| self.quirks.zone_id_in_placement);
        json!({
            "instanceId": instance.id, "instanceType": instance.kind, "instanceState": { "name": instance.state },
            "launchTime": Timestamp::from_second(1_767_225_600 + instance.launches).unwrap(),
            "placement": { "availabilityZone": instance.zone, "availabilityZoneId": zone_id,
                "groupName": instance.placement_group, "partitionNumber": instance.partition },
            "privateDnsName": if live { &instance.dns } else { "" }, "ipAddress": instance.public_ip,
            "vpcId": instance.vpc,
            "groupSet": instance.groups.iter().map(|id| json!({ "groupId": id })).collect::<Value>(),
            "stateReason": instance.state_reason.map(|code| json!({ "code": code, "message": format!("{code}: why") })),
            "capacityBlockId": instance.capacity_block,
            "capacityReservationId": instance.reservation,
            "instanceLifecycle": self.lifecycle(instance), "sourceDestCheck": instance.checks_source_dest,
            "tagSet": tag_set(&instance.tags), "networkInterfaceSet": in_any_order(interfaces),
        })
    }

    fn describe_topology(&mut self, query: &Query) -> Answer {
        let ids = query.list("InstanceId", "");
        if ids.len() > 100 || max_results(query).is_some_and(|most| !(1..=100).contains(&most)) {
            return refuse("InvalidParameterValue", "at most 100 instance IDs or results");
        }
        self.check_ids(&ids, self.quirks.unknown_id)?;
        let lagging = ids
            .iter()
            .filter_map(|id| self.instances.get(id))
            .filter(|instance| !instance.visible && instance.state == "running");
        self.left_out.extend(lagging.map(|instance| instance.dns.clone()));
        let layers =
            |instance: &Instance| if instance.state == "running" { instance.layers.clone() } else { Vec::new() };
        let mut found = self.select(query)?;
        found.retain(|instance| self.quirks.empty_entries || !layers(instance).is_empty());
        let (page, token) = self.page(
            found,
            query,
            max_results(query).unwrap_or(if ids.is_empty() { 20 } else { self.quirks.topology_page }),
        );
        let no_block = self.quirks.null_capacity_block.then_some("null");
        let entry = |instance: &&Instance| {
            json!({
                "instanceId": instance.id, "instanceType": instance.kind, "networkNodeSet": layers(instance),
                "availabilityZone": instance.zone, "zoneId": self.zones.get(&instance.zone),
                "groupName": instance.placement_group,
                "capacityBlockId": self.ultraserver(instance).or(no_block),
            })
        };
        Ok(json!({ "instanceSet": page.iter().map(entry).collect::<Value>(), "nextToken": token }))
    }

    /// The instance that an interface is attached to, and the interface's index.
    pub(super) fn attachment(&self, interface: &str) -> Option<(&Instance, usize)> {
        let digits = interface.strip_prefix("eni-")?;
        let (id, index) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        Some((
            self.instances.get(&format!("i-{id}")).filter(|instance| instance.state != "terminated")?,
            index.parse().ok()?,
        ))
    }

    fn describe_tables(&self, query: &Query) -> Answer {
        let route = |(cidr, target): (&String, &String)| {
            let key = if cidr.contains(':') { "destinationIpv6CidrBlock" } else { "destinationCidrBlock" };
            if !target.starts_with("eni-") {
                return json!({ key: cidr, "gatewayId": target, "state": "active", "origin": "CreateRoute" });
            }
            let instance = self.attachment(target).map(|(instance, _)| instance);
            let state =
                if instance.is_some_and(|instance| instance.state == "running") { "active" } else { "blackhole" };
            json!({
                key: cidr, "networkInterfaceId": target, "origin": "CreateRoute",
                "instanceId": instance.map(|instance| &instance.id), "state": state,
            })
        };
        let mut tables: Vec<_> = self.tables.iter().collect();
        for (name, patterns) in query.filters() {
            match name.as_str() {
                "route-table-id" => tables.retain(|(id, _)| matches(vec![id], &patterns)),
                "tag-key" => {
                    tables.retain(|(_, table)| matches(table.tags.keys().map(|key| &**key).collect(), &patterns))
                }
                "vpc-id" => tables.retain(|_| matches(vec!["vpc-1"], &patterns)),
                _ => return refuse("InvalidParameterValue", name),
            }
        }
        let table = |(id, table): (&String, &RouteTable)| {
            json!({
                "routeTableId": id, "tagSet": tag_set(&table.tags),
                "routeSet": table.routes.iter().map(route).collect::<Value>(),
                "associationSet": table.subnets.iter().map(|id| json!({ "subnetId": id })).collect::<Value>(),
            })
        };
        Ok(json!({ "routeTableSet": tables.into_iter().map(table).collect::<Value>() }))
    }

    fn table(&mut self, query: &Query) -> Result<&mut RouteTable, Refusal> {
        self.tables
            .get_mut(query.require("RouteTableId")?)
            .map_or_else(|| refuse("InvalidRouteTableID.NotFound", "no such table"), Ok)
    }

    /// The interface that a call is aimed at. An instance's ID will do only if it has just one.
    fn interface(&self, query: &Query) -> Result<String, Refusal> {
        match (query.get("NetworkInterfaceId"), query.get("InstanceId").and_then(|id| self.visible(id))) {
            (Some(interface), _) if self.attachment(interface).is_some() => Ok(interface.into()),
            (Some(interface), _) => refuse("InvalidNetworkInterfaceID.NotFound", interface),
            (None, Some(instance)) if instance.interfaces.len() == 1 => Ok(instance.interface_id(0)),
            (None, Some(_)) => refuse("InvalidInstanceID", "the instance has several interfaces"),
            (None, None) => refuse("InvalidInstanceID.NotFound", "no such instance"),
        }
    }

    fn create_route(&mut self, query: &Query) -> Answer {
        let cidr = destination(query)?;
        let target = self.interface(query)?;
        let limit = self.routes_per_table;
        let lenient = self.quirks.identical_route_succeeds;
        let routes = &mut self.table(query)?.routes;
        let of_family = routes.keys().filter(|other| other.contains(':') == cidr.contains(':')).count();
        match routes.get(cidr) {
            Some(existing) if lenient && *existing == target => {}
            Some(_) => return refuse("RouteAlreadyExists", cidr),
            None if of_family >= limit => return refuse("RouteLimitExceeded", "the table is full"),
            None => drop(routes.insert(cidr.into(), target)),
        }
        Ok(json!({ "return": true }))
    }

    fn delete_route(&mut self, query: &Query) -> Answer {
        let cidr = destination(query)?;
        let Some(target) = self.table(query)?.routes.remove(cidr) else {
            return refuse("InvalidRoute.NotFound", "no such route");
        };
        if let Some((instance, _)) = self.attachment(&target) {
            self.cut_routes.push((cidr.into(), instance.id.clone()));
        }
        Ok(json!({ "return": true }))
    }

    fn set_source_dest_check(&mut self, query: &Query) -> Answer {
        let value = query.require("SourceDestCheck.Value")? == "true";
        if let Some((id, 0)) =
            self.attachment(&self.interface(query)?).map(|(instance, index)| (instance.id.clone(), index))
        {
            self.instances.get_mut(&id).unwrap().checks_source_dest = value;
        }
        Ok(json!({ "return": true }))
    }

    fn change_tags(&mut self, query: &Query, create: bool) -> Answer {
        let ids = query.list("ResourceId", "");
        let unnamed = self.quirks.unknown_id == UnknownId::FailsUnnamed;
        self.check_ids(&ids, if unnamed { UnknownId::FailsUnnamed } else { UnknownId::FailsAndIsNamed })?;
        let given = query.pairs("Tag");
        for id in &ids {
            let tags = &mut self.instances.get_mut(id).unwrap().tags;
            if create {
                tags.extend(given.clone());
            } else {
                tags.retain(|key, value| !given.is_empty() && given.get(key) != Some(value));
            }
        }
        Ok(json!({ "return": true }))
    }
}

pub fn matches(values: Vec<&str>, patterns: &[String]) -> bool {
    values.iter().any(|value| patterns.iter().any(|pattern| glob(pattern.as_bytes(), value.as_bytes())))
}

/// What the filter `tag-key` or `tag:KEY` compares with. It is `None` for a filter of another kind.
pub fn tag_values<'a>(tags: &'a Tags, filter: &str) -> Option<Vec<&'a str>> {
    if filter == "tag-key" {
        return Some(tags.keys().map(String::as_str).collect());
    }
    Some(Vec::from_iter(tags.get(filter.strip_prefix("tag:")?).map(String::as_str)))
}

pub fn max_results(query: &Query) -> Option<usize> {
    query.get("MaxResults")?.parse().ok()
}

pub fn tag_set(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect()
}

/// Each family has a field of its own.
fn destination(query: &Query) -> Result<&str, Refusal> {
    let ipv4 = query.get("DestinationCidrBlock").filter(|cidr| !cidr.contains(':'));
    let ipv6 = query.get("DestinationIpv6CidrBlock").filter(|cidr| cidr.contains(':'));
    ipv4.or(ipv6).map_or_else(|| refuse("InvalidParameterValue", "no valid destination"), Ok)
}
