//! CreateTags and DeleteTags, in batches that one bad instance cannot spoil.

use std::{collections::BTreeSet, sync::Arc};

use aws_sdk_ec2::types::Tag;
use tokio::time::Instant;
use tracing::warn;

use super::{Ec2, texts};
use crate::{
    aws::{Token, lookup_queue::LookupQueue},
    config::settings::TaggingSettings,
    metrics::METRICS,
    model::{
        action::Action,
        change::{Change, Subject, Verb},
        ids::{InstanceId, NodeName},
        lookup::{Tagging, Urgency},
        node::NodeRef,
    },
    plan::{lookup::bisection::FailedBatch, tagging::Tags},
    runtime::{inbox::Subscribers, observed::Observed},
    timing,
};

/// How many instances one call tags. EC2 takes 1,000, and advises fewer.
const IDS_PER_CALL: usize = 100;

/// Tags the instances of Nodes, and untags those of deleted ones.
pub struct Tagger {
    pub lookups: LookupQueue<InstanceId, (), Tagging>,
    tags: Tags,
    to_untag: LookupQueue<InstanceId, (), ()>,
    /// How many instances go in one call.
    batch: usize,
    /// The instances in a call. The untagging for a deleted Node must not overtake the tagging for its successor.
    busy: Observed<BTreeSet<InstanceId>>,
}

impl Tagger {
    pub fn new(settings: &TaggingSettings, answered: Arc<Subscribers<NodeName>>) -> Self {
        Self {
            lookups: LookupQueue::new(answered),
            tags: settings.tags.clone(),
            to_untag: LookupQueue::new(Arc::default()),
            batch: if settings.is_batched { IDS_PER_CALL } else { 1 },
            busy: Observed::default(),
        }
    }

    fn sdk_tags(&self) -> Option<Vec<Tag>> {
        Some(self.tags.pairs().iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
    }

    pub fn untag_later(&self, id: InstanceId, gone: NodeRef) {
        self.to_untag.ask(id, (), Urgency::Routine, gone);
    }

    pub fn sweep(&self, exists: &impl Fn(&NodeRef) -> bool) {
        self.lookups.sweep(exists);
        let instances = self.to_untag.expire(timing::UNTAG_LIMIT);
        if instances > 0 {
            warn!(instances, "gave up untagging the instances of deleted Nodes");
        }
    }

    /// Tags and untags for ever. `is_unused` is asked right before an instance is untagged.
    pub async fn run(&self, ec2: &Ec2, is_unused: impl AsyncFn(&InstanceId) -> bool) {
        tokio::join!(
            self.lookups.serve(&ec2.caller, Action::CreateTags, self.batch, |token| self.tag(ec2, token)),
            self.to_untag
                .serve(&ec2.caller, Action::DeleteTags, self.batch, |token| self.untag(ec2, token, &is_unused)),
        );
    }

    async fn tag(&self, ec2: &Ec2, token: Token) {
        let ids = self.lookups.take(self.batch);
        let at = Instant::now();
        let call = async |token, ids: &[InstanceId]| {
            ec2.caller.metrics.record_batch(Action::CreateTags, ids.len());
            let names = texts(ids);
            let change = Change::new(Verb::Add, "tags", Subject::Resource(names.join(", "))).value(&self.tags);
            let request = ec2.sdk.create_tags().set_resources(Some(names)).set_tags(self.sdk_tags());
            ec2.caller.write_once(token, &change, request.send()).await?;
            for id in ids {
                self.lookups.answer(id, at, |(), _| Tagging::Done);
            }
            Ok(())
        };
        for FailedBatch { ids, error } in
            self.exclusively(&ids, ec2.caller.bisect_on_bad_id(token, ids.clone(), call)).await
        {
            count_errors(&ids);
            if error.is_about_an_id() {
                let error = Arc::new(error);
                for id in &ids {
                    self.lookups.reject(id, at, |()| Tagging::Rejected(error.clone()));
                }
            } else {
                self.lookups.fail(&ids, at, &error);
            }
        }
    }

    async fn untag(&self, ec2: &Ec2, token: Token, is_unused: &impl AsyncFn(&InstanceId) -> bool) {
        let ids = self.to_untag.take(self.batch);
        let at = Instant::now();
        let call = async |token, ids: &[InstanceId]| {
            let mut names = Vec::new();
            for id in ids {
                if is_unused(id).await {
                    names.push(id.to_string());
                }
            }
            if names.is_empty() {
                return Ok(());
            }
            let change = Change::new(Verb::Remove, "tags", Subject::Resource(names.join(", "))).old(&self.tags);
            let request = ec2.sdk.delete_tags().set_resources(Some(names)).set_tags(self.sdk_tags());
            ec2.caller.write_once(token, &change, request.send()).await.map(drop)
        };
        let mut failures = self.exclusively(&ids, ec2.caller.bisect_on_bad_id(token, ids.clone(), call)).await;
        // An instance that EC2 does not know needs no untagging.
        failures.retain(|batch| !batch.error.is_about_an_id());
        for id in ids.iter().filter(|id| failures.iter().all(|batch| !batch.ids.contains(id))) {
            self.to_untag.answer(id, at, |(), _| ());
        }
        for FailedBatch { ids, error } in failures {
            count_errors(&ids);
            self.to_untag.fail(&ids, at, &error);
        }
    }

    /// Makes the `calls` once none of the instances is in another call.
    async fn exclusively<T>(&self, ids: &[InstanceId], calls: impl Future<Output = T>) -> T {
        self.busy.until(|busy| ids.iter().all(|id| !busy.contains(id))).await;
        self.busy.change(|busy| busy.extend(ids.iter().cloned()));
        let outcome = calls.await;
        self.busy.change(|busy| busy.retain(|id| !ids.contains(id)));
        outcome
    }
}

fn count_errors(ids: &[InstanceId]) {
    METRICS.tagging_errors.get_or_create(&[("error_type", "total_errors")]).inc_by(ids.len() as u64);
}
