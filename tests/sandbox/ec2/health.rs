//! Status checks, scheduled events and reservations.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Cloud, Ec2, Instance, UnknownId,
    actions::{Answer, matches, max_results},
    wire::{Query, refuse},
};

pub const STATUS: &str = "DescribeInstanceStatus";
pub const RESERVATIONS: &str = "DescribeCapacityReservations";
pub const BLOCKS: &str = "DescribeCapacityBlocks";
pub const BLOCK_STATUS: &str = "DescribeCapacityBlockStatus";
/// The checks, as the filters name them.
pub const CHECKS: [&str; 4] = ["system-status", "instance-status", "attached-ebs-status", "performance-status"];

/// A check that does not pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Failing {
    pub status: &'static str,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScheduledEvent {
    pub code: String,
    pub description: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Reservation {
    pub instance_type: String,
    pub zone: String,
    pub size: usize,
    pub start: Timestamp,
    pub end: Timestamp,
    pub block: Option<String>,
    /// The status of its interconnect. Only an UltraServer has one.
    pub interconnect: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bought {
    Reserved,
    Block,
    UltraServer,
}

/// A whole second, that far ahead.
pub fn from_now(duration: Duration) -> Timestamp {
    Timestamp::from_second(aws_ccm::clock::wall().as_second()).unwrap() + duration
}

impl Ec2 {
    /// The check has been failing for ten minutes.
    pub fn impair(&self, instance: &Instance, check: &str) {
        let failing = Failing { status: "impaired", since: from_now(Duration::ZERO) - Duration::from_mins(10) };
        self.edit(instance, |instance| {
            instance.checks.insert(check.into(), failing);
        });
    }

    /// Returns when it starts.
    pub fn schedule(&self, instance: &Instance, code: &str, ahead: Duration) -> Timestamp {
        let start = from_now(ahead);
        let event = ScheduledEvent {
            code: code.into(),
            description: "The host needs work".into(),
            start,
            end: Some(start + Duration::from_hours(2)),
        };
        self.edit(instance, |instance| instance.events.push(event));
        start
    }

    /// Puts the instances in a new reservation of their size, and returns its ID.
    pub fn reserve(&self, instances: &[Instance], bought: Bought, end: Timestamp) -> String {
        let number = self.cloud().reservations.len() + 1;
        let id = format!("cr-{number:017x}");
        let block = (bought != Bought::Reserved).then(|| format!("cb-{number:017x}"));
        for instance in instances {
            self.edit(instance, |instance| {
                instance.reservation = Some(id.clone());
                instance.capacity_block = block.clone();
            });
        }
        let interconnect = (bought == Bought::UltraServer).then_some("ok");
        let reservation = Reservation {
            instance_type: instances[0].kind.clone(),
            zone: instances[0].zone.clone(),
            size: instances.len(),
            start: from_now(Duration::ZERO),
            end,
            block,
            interconnect,
        };
        self.cloud().reservations.insert(id.clone(), reservation);
        id
    }
}

impl Cloud {
    pub(super) fn lifecycle(&self, instance: &Instance) -> Option<&'static str> {
        if instance.interruptible {
            Some("interruptible-capacity-reservation")
        } else if instance.spot {
            Some("spot")
        } else if instance.capacity_block.is_some() {
            Some("capacity-block")
        } else {
            self.quirks.names_on_demand.then_some("on-demand")
        }
    }

    /// An instance's topology names its block only if that is an UltraServer.
    pub(super) fn ultraserver<'a>(&self, instance: &'a Instance) -> Option<&'a str> {
        let reservation = instance.reservation.as_ref().and_then(|id| self.reservations.get(id));
        instance
            .capacity_block
            .as_deref()
            .filter(|_| reservation.is_none_or(|reservation| reservation.interconnect.is_some()))
    }

    pub(super) fn describe_status(&self, query: &Query) -> Answer {
        let ids = query.list("InstanceId", "");
        if ids.len() > 100 || (!ids.is_empty() && max_results(query).is_some()) {
            return refuse("InvalidParameterCombination", "at most 100 IDs, and no MaxResults with them");
        }
        self.check_ids(&ids, UnknownId::FailsAndIsNamed)?;
        let shows_managed = self.shows_managed(query)? || !ids.is_empty();
        let shows_all = query.get("IncludeAllInstances") == Some("true");
        let mut found: Vec<_> = self
            .instances
            .values()
            .filter(|instance| {
                instance.visible && (shows_managed || !instance.managed) && (shows_all || instance.state == "running")
            })
            .filter(|instance| ids.is_empty() || ids.contains(&instance.id))
            .collect();
        for (name, patterns) in query.filters() {
            match name.strip_suffix(".status") {
                Some("performance-status") if self.quirks.rejects_performance_filter => {
                    return refuse("InvalidParameterValue", name);
                }
                Some(check) if CHECKS.contains(&check) => {
                    found.retain(|instance| matches(vec![status_of(instance, check)], &patterns))
                }
                None if name == "event.code" => found
                    .retain(|instance| matches(instance.events.iter().map(|event| &*event.code).collect(), &patterns)),
                _ => return refuse("InvalidParameterValue", name),
            }
        }
        let (page, token) = self.page(found, query, max_results(query).unwrap_or(1000).min(self.quirks.instance_page));
        self.check_weight(&page)?;
        Ok(json!({ "instanceStatusSet": page.into_iter().map(status).collect::<Value>(), "nextToken": token }))
    }

    pub(super) fn describe_reservations(&self) -> Value {
        let describe = |(id, reservation): (&String, &Reservation)| {
            let now = aws_ccm::clock::wall();
            let state = if now < reservation.start {
                "scheduled"
            } else if now < reservation.end {
                "active"
            } else {
                "expired"
            };
            json!({
            "capacityReservationId": id, "capacityBlockId": reservation.block, "state": state,
            "instanceType": reservation.instance_type, "availabilityZone": reservation.zone,
            "startDate": reservation.start,
            "reservationType": if reservation.block.is_some() { "capacity-block" } else { "default" },
            "totalInstanceCount": reservation.size, "endDate": reservation.end, "endDateType": "limited",
            })
        };
        json!({ "capacityReservationSet": self.reservations.iter().map(describe).collect::<Value>() })
    }

    pub(super) fn describe_blocks(&self) -> Value {
        let blocks = self.reservations.values().filter(|reservation| reservation.block.is_some());
        let describe = |block: &Reservation| {
            let ultraserver_type = block.interconnect.map(|_| "u-p6e-gb200x72");
            json!({ "capacityBlockId": block.block, "ultraserverType": ultraserver_type })
        };
        json!({ "capacityBlockSet": blocks.map(describe).collect::<Value>() })
    }

    pub(super) fn describe_block_status(&self, query: &Query) -> Answer {
        let mut blocks: Vec<_> =
            self.reservations.values().filter(|reservation| reservation.interconnect.is_some()).collect();
        for (name, patterns) in query.filters() {
            if name != "interconnect-status" {
                return refuse("InvalidParameterValue", name);
            }
            blocks.retain(|block| matches(Vec::from_iter(block.interconnect), &patterns));
        }
        let describe =
            |block: &Reservation| json!({ "capacityBlockId": block.block, "interconnectStatus": block.interconnect });
        Ok(json!({ "capacityBlockStatusSet": blocks.into_iter().map(describe).collect::<Value>() }))
    }
}

fn status_of(instance: &Instance, check: &str) -> &'static str {
    if instance.state != "running" {
        return "not-applicable";
    }
    instance.checks.get(check).map_or("ok", |failing| failing.status)
}

fn status(instance: &Instance) -> Value {
    let since = |check: &str| instance.checks.get(check).map(|failing| failing.since);
    let summary = |check: &str| {
        let details = json!([{ "name": "reachability", "impairedSince": since(check) }]);
        json!({ "status": status_of(instance, check), "details": details })
    };
    let performance = since(CHECKS[3]).map(
        |since| json!({ "status": status_of(instance, CHECKS[3]), "impairedSince": since, "remediation": "reboot" }),
    );
    let event = |event: &ScheduledEvent| {
        json!({
            "instanceEventId": format!("instance-event-{}", &instance.id[2..]), "code": event.code,
            "description": event.description, "notBefore": event.start, "notAfter": event.end,
        })
    };
    json!({
        "instanceId": instance.id, "systemStatus": summary(CHECKS[0]), "instanceStatus": summary(CHECKS[1]),
        "attachedEbsStatus": summary(CHECKS[2]), "performanceStatus": performance,
        "eventsSet": instance.events.iter().map(event).collect::<Value>(),
    })
}
