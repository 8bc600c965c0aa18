//! Registering instances with either kind of load balancer, in batches that one bad instance cannot spoil.

use std::{collections::BTreeSet, error::Error};

use aws_sdk_elasticloadbalancing::types::Instance as ClassicInstance;
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealthDescription, TargetHealthStateEnum};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::Elb;
use crate::{
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        balancer::{Pool, Port},
        change::{Change, Subject, Verb},
        ids::{Arn, InstanceId},
    },
    plan::lookup::bisection::FailedBatch,
    text,
};

/// AWS publishes no limit, but larger calls have been seen to fail.
const IDS_PER_CALL: usize = 100;

impl Elb {
    /// Those that are draining count as gone.
    pub async fn targets(&self, group: &Arn) -> Result<BTreeSet<InstanceId>, AwsError> {
        let send = || self.network.describe_target_health().target_group_arn(&**group).send();
        let reply = self.caller.read(Action::Network(DescribeTargetHealth), send).await?;
        let stays = |target: &&TargetHealthDescription| {
            target.target_health().and_then(|health| health.state()) != Some(&TargetHealthStateEnum::Draining)
        };
        Ok(reply
            .target_health_descriptions()
            .iter()
            .filter(stays)
            .filter_map(|target| Some(target.target()?.id()?.into()))
            .collect())
    }

    /// Returns what did not get through.
    pub async fn register(&self, pool: &Pool, ids: &[InstanceId]) -> Vec<FailedBatch> {
        let change = |ids: &[InstanceId]| {
            Change::new(Verb::Add, "targets", Subject::Resource(pool.to_string())).value(text::list(ids))
        };
        match pool {
            Pool::Classic(name) => {
                let request = self.classic.register_instances_with_load_balancer().load_balancer_name(&**name);
                let send = |ids: &[InstanceId]| request.clone().set_instances(instances(ids)).send();
                self.in_batches(Action::Classic(RegisterInstancesWithLoadBalancer), ids, change, send).await
            }
            Pool::TargetGroup { arn, port, .. } => {
                let request = self.network.register_targets().target_group_arn(&**arn);
                let send = |ids: &[InstanceId]| request.clone().set_targets(targets(ids, *port)).send();
                self.in_batches(Action::Network(RegisterTargets), ids, change, send).await
            }
        }
    }

    /// Returns what did not get through. An instance that AWS does not know is not registered.
    pub async fn deregister(&self, pool: &Pool, ids: &[InstanceId]) -> Vec<FailedBatch> {
        let change = |ids: &[InstanceId]| {
            Change::new(Verb::Remove, "targets", Subject::Resource(pool.to_string()))
                .old(text::list(ids))
                .disruptive(true)
        };
        let mut failures = match pool {
            Pool::Classic(name) => {
                let request = self.classic.deregister_instances_from_load_balancer().load_balancer_name(&**name);
                let send = |ids: &[InstanceId]| request.clone().set_instances(instances(ids)).send();
                self.in_batches(Action::Classic(DeregisterInstancesFromLoadBalancer), ids, change, send).await
            }
            Pool::TargetGroup { arn, port, .. } => {
                let request = self.network.deregister_targets().target_group_arn(&**arn);
                let send = |ids: &[InstanceId]| request.clone().set_targets(targets(ids, *port)).send();
                self.in_batches(Action::Network(DeregisterTargets), ids, change, send).await
            }
        };
        failures.retain(|batch| !batch.error.is_about_an_id());
        failures
    }

    async fn in_batches<T, E, F>(
        &self,
        action: Action,
        ids: &[InstanceId],
        change: impl Fn(&[InstanceId]) -> Change,
        send: impl Fn(&[InstanceId]) -> F,
    ) -> Vec<FailedBatch>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, crate::aws::errors::SdkError<E>>>,
    {
        let call =
            async |token, ids: &[InstanceId]| self.caller.write_with(token, change(ids), || send(ids)).await.map(drop);
        let mut failures = Vec::new();
        for batch in ids.chunks(IDS_PER_CALL) {
            let token = self.caller.token_for_change(action).await;
            failures.extend(self.caller.bisect_on_bad_id(token, batch.to_vec(), &call).await);
        }
        failures
    }
}

fn instances(ids: &[InstanceId]) -> Option<Vec<ClassicInstance>> {
    Some(ids.iter().map(|id| ClassicInstance::builder().instance_id(&**id).build()).collect())
}

fn targets(ids: &[InstanceId], port: Port) -> Option<Vec<TargetDescription>> {
    Some(ids.iter().map(|id| TargetDescription::builder().id(&**id).port(port).build()).collect())
}
