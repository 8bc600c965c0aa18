//! The checks and events of single instances, asked for by ID when a listing no longer shows what their Node says.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Ec2, health, texts};
use crate::{
    aws::{Token, lookup_queue::LookupQueue, paging::Page},
    model::{
        action::Action::DescribeInstanceStatus,
        health::InstanceStatus,
        ids::{InstanceId, NodeName},
    },
    plan::lookup::bisection::FailedBatch,
    runtime::inbox::Subscribers,
};

/// The most IDs that EC2 takes in one call.
const IDS_PER_CALL: usize = 100;

/// What EC2 has said about the status of single instances.
pub struct Statuses {
    /// The answer is `None` for an instance that EC2 has no status for.
    pub lookups: LookupQueue<InstanceId, (), Option<InstanceStatus>>,
    denied_ttl: Duration,
}

impl Statuses {
    pub fn new(denied_ttl: Duration, answered: Arc<Subscribers<NodeName>>) -> Self {
        Self { lookups: LookupQueue::new(answered), denied_ttl }
    }

    pub async fn run(&self, ec2: &Ec2) {
        self.lookups.serve(&ec2.caller, DescribeInstanceStatus, IDS_PER_CALL, |token| self.ask(ec2, token)).await;
    }

    async fn ask(&self, ec2: &Ec2, token: Token) {
        let started = Instant::now();
        let call = async |token, ids: &[InstanceId]| {
            let at = Instant::now();
            let request =
                ec2.sdk.describe_instance_status().set_instance_ids(Some(texts(ids))).include_all_instances(true);
            let page = async |token, cursor| {
                let reply = ec2.caller.read_once(token, request.clone().set_next_token(cursor).send()).await?;
                Ok(Page::new(reply.instance_statuses().iter().filter_map(health::instance_status), reply.next_token()))
            };
            let mut found: BTreeMap<_, _> = ec2.caller.pages(token, page).await?.into_iter().collect();
            for id in ids {
                self.lookups.answer(id, at, |(), _| found.remove(id));
            }
            Ok(())
        };
        let ids = self.lookups.take(IDS_PER_CALL);
        for FailedBatch { ids, error } in ec2.caller.bisect_on_bad_id(token, ids, call).await {
            if error.is_about_an_id() {
                for id in &ids {
                    self.lookups.reject(id, started, |()| None);
                }
                continue;
            }
            if error.is_ruled_out() {
                self.lookups.pause_until(Instant::now() + self.denied_ttl);
            }
            self.lookups.fail(&ids, started, &error);
        }
    }
}
