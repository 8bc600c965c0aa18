//! CreateTags and DeleteTags, in batches that one bad ID cannot spoil.

use std::{sync::Arc, time::Instant};

use aws_sdk_ec2::types::Tag;
use tokio::sync::RwLock;

use super::{
    client::{Ec2, Token},
    ledger::Ledger,
};
use crate::{
    config::flags::TaggingFlags,
    inbox::Signal,
    metrics::{METRICS, request_label},
    model::{ec2_error::Action, ids::InstanceId, lookup::Tagging},
    plan::tagging::Tags,
};

/// EC2 takes 1,000, and advises fewer.
const IDS_PER_CALL: usize = 100;

pub struct Tagger {
    pub ledger: Ledger<InstanceId, (), Tagging>,
    pub tags: Tags,
    pub batch: usize,
    /// Keeps the untagging of a deleted Node from overtaking the tagging of one that registered in its place.
    order: RwLock<()>,
}

impl Tagger {
    pub(super) fn new(tags: Tags, flags: &TaggingFlags, answered: Arc<Signal>) -> Self {
        let batch = if flags.tagging_controller_enable_batching { IDS_PER_CALL } else { 1 };
        Self { ledger: Ledger::new(answered), tags, batch, order: RwLock::default() }
    }

    fn sdk_tags(&self) -> Option<Vec<Tag>> {
        Some(self.tags.pairs().iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
    }

    pub(super) async fn run(&self, ec2: &Ec2) {
        self.ledger.serve(ec2, Action::CreateTags, self.batch, |token| self.tag(ec2, token)).await;
    }

    async fn tag(&self, ec2: &Ec2, token: Token) {
        let (ids, at) = (self.ledger.take(self.batch), Instant::now());
        let _order = self.order.read().await;
        let call = async |token, ids: &[InstanceId]| {
            METRICS.batch_size.get_or_create(&request_label(Action::CreateTags)).observe(ids.len() as f64);
            let names: Vec<_> = ids.iter().map(ToString::to_string).collect();
            let change = format!("tag {}", names.join(", "));
            ec2.mutate(
                token,
                change,
                ec2.sdk.create_tags().set_resources(Some(names)).set_tags(self.sdk_tags()).send(),
            )
            .await?;
            for id in ids {
                self.ledger.answer(id, at, |(), _| Tagging::Done);
            }
            Ok(())
        };
        for (ids, error) in ec2.isolating(token, ids, call).await {
            count_errors(&ids);
            if !error.is_about_an_id() {
                self.ledger.fail(&ids, at, error);
                continue;
            }
            let error = Arc::new(error);
            for id in &ids {
                self.ledger.answer(id, at, |(), _| Tagging::Rejected(error.clone()));
            }
        }
    }

    /// Untags those of `ids` that are `unused` at the moment of the call, and returns the ones to try again.
    /// An instance that EC2 does not know needs no untagging.
    pub async fn untag(
        &self,
        ec2: &Ec2,
        mut ids: Vec<InstanceId>,
        unused: impl Fn(&InstanceId) -> bool,
    ) -> Vec<InstanceId> {
        let token = ec2.token(Action::DeleteTags).await;
        let _order = self.order.write().await;
        ids.retain(unused);
        let call = async |token, ids: &[InstanceId]| {
            let names: Vec<_> = ids.iter().map(ToString::to_string).collect();
            let change = format!("untag {}", names.join(", "));
            ec2.mutate(token, change, ec2.sdk.delete_tags().set_resources(Some(names)).set_tags(self.sdk_tags()).send())
                .await
        };
        let failed = ec2.isolating(token, ids, call).await.into_iter().filter(|(_, error)| !error.is_about_an_id());
        failed.inspect(|(ids, _)| count_errors(ids)).flat_map(|(ids, _)| ids).collect()
    }
}

fn count_errors(ids: &[InstanceId]) {
    METRICS.tagging_errors.get_or_create(&[("error_type", "total_errors")]).inc_by(ids.len() as u64);
}
