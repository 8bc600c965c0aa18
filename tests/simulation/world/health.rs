//! Machines that fall sick and recover, and dates that are set and called off.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{World, machines::MachineId};
use crate::sandbox::ec2::health::{Bought, CHECKS, Failing, from_now};

pub const IMPAIRED: &str = "aws-ccm.k8s.aws/impaired";
pub const MAINTENANCE: &str = "aws-ccm.k8s.aws/maintenance";
pub const AVAILABLE_UNTIL: &str = "aws-ccm.k8s.aws/available-until";
pub const MAINTENANCE_PLANNED: &str = "MaintenancePlanned";
/// The condition for each of [`CHECKS`].
pub const FAULT_CONDITIONS: [&str; 4] =
    ["EC2SystemImpaired", "EC2InstanceImpaired", "EC2StorageImpaired", "EC2AcceleratorImpaired"];

/// A machine's health now, and what is known of its past.
#[derive(Default)]
pub struct HealthRecord {
    /// The position in [`CHECKS`] of the check that fails. It goes on failing through a stop and a start.
    pub failing_check: Option<usize>,
    /// When a check last stopped failing.
    pub recovered: Option<Instant>,
    /// When an event was last called off.
    pub event_cancelled: Option<Instant>,
}

impl World {
    pub fn impair(&mut self, id: MachineId, check: usize) {
        self.machines[id].health.failing_check = Some(check);
        let failing = Failing { status: "impaired", since: from_now(Duration::ZERO) };
        self.change_instance(id, &format!("fails its {}", CHECKS[check]), |instance| {
            instance.checks.insert(CHECKS[check].into(), failing);
        });
    }

    pub fn recover(&mut self, id: MachineId) {
        let health = &mut self.machines[id].health;
        if health.failing_check.take().is_some() {
            health.recovered = Some(Instant::now());
            self.change_instance(id, "recovers", |instance| instance.checks.clear());
        }
    }

    /// After a start, a check that was failing has no result for some minutes, and then fails again.
    pub(super) fn initialize_checks(&mut self, id: MachineId) {
        let set_status = move |world: &mut Self, status: &'static str| {
            world.change_instance(id, &format!("has its checks {status}"), |instance| {
                instance.checks.values_mut().for_each(|check| check.status = status);
            });
        };
        if self.machines[id].health.failing_check.is_some() {
            set_status(self, "initializing");
            self.later(60..240, move |world| set_status(world, "impaired"));
        }
    }

    pub fn schedule_event(&mut self, id: MachineId, ahead: Duration) {
        self.trace.step(format_args!("{} is to be retired in {ahead:?}", self.machines[id].name()));
        self.sites.ec2(self.machines[id].site).schedule(&self.instance(id), "instance-retirement", ahead);
    }

    pub fn cancel_events(&mut self, id: MachineId) {
        self.machines[id].health.event_cancelled = Some(Instant::now());
        self.change_instance(id, "has its events called off", |instance| instance.events.clear());
    }

    /// Puts the machine in a Capacity Block of its own, which ends after this long.
    pub fn buy_block(&mut self, id: MachineId, bought: Bought, length: Duration) {
        self.sites.ec2(self.machines[id].site).reserve(&[self.instance(id)], bought, from_now(length));
    }

    pub fn extend_block(&mut self, id: MachineId, extension: Duration) {
        let Some(reservation) = self.instance(id).reservation else { return };
        self.trace.step(format_args!("the block of {} is extended", self.machines[id].name()));
        self.sites.ec2(self.machines[id].site).cloud().reservations.get_mut(&reservation).unwrap().end += extension;
    }

    /// When EC2 may take the machine away.
    pub fn available_until(&self, id: MachineId) -> Option<Timestamp> {
        let instance = self.instance(id);
        let cloud = self.sites.ec2(self.machines[id].site).cloud();
        let block = instance.reservation.map(|id| &cloud.reservations[&id]).filter(|bought| bought.block.is_some());
        let termination =
            block.map(|block| block.end - Duration::from_mins(if block.interconnect.is_some() { 60 } else { 30 }));
        instance.events.iter().map(|event| event.start).chain(termination).min()
    }
}
