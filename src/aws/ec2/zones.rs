//! The IDs of the region's zones, for instances whose description has only the name.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Ec2, convert};
use crate::{
    aws::{Token, lookup_queue::LookupQueue},
    model::{action::Action, aws_error::ErrorKind, ids::NodeName, lookup::ZoneIds},
    runtime::inbox::Subscribers,
};

/// The IDs of a site's Availability Zones, which are asked for when a Node first needs one.
pub struct Zones {
    /// The queue for the one question, which needs no key.
    pub lookups: LookupQueue<(), (), ZoneIds>,
    denied_ttl: Duration,
}

impl Zones {
    pub fn new(denied_ttl: Duration, answered: Arc<Subscribers<NodeName>>) -> Self {
        Self { lookups: LookupQueue::new(answered), denied_ttl }
    }

    pub async fn run(&self, ec2: &Ec2) {
        self.lookups.serve(&ec2.caller, Action::DescribeAvailabilityZones, 1, |token| self.list(ec2, token)).await;
    }

    async fn list(&self, ec2: &Ec2, token: Token) {
        let question = self.lookups.take(1);
        let at = Instant::now();
        let request = ec2.sdk.describe_availability_zones().all_availability_zones(true);
        match ec2.caller.read_once(token, request.send()).await {
            Ok(reply) => {
                let ids = reply.availability_zones().iter().filter_map(convert::zone_id).collect();
                self.lookups.answer(&(), at, |(), _| Arc::new(ids));
            }
            Err(error) => {
                if error.kind() == ErrorKind::Unauthorized {
                    self.lookups.pause_until(Instant::now() + self.denied_ttl);
                }
                self.lookups.fail(&question, at, &error);
            }
        }
    }
}
