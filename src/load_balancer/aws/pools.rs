//! Registering instances with either kind of load balancer, in batches that one bad instance cannot spoil.

use std::{collections::BTreeSet, error::Error};

use aws_sdk_elasticloadbalancing::types::Instance as ClassicInstance;
use aws_sdk_elasticloadbalancingv2::types::{TargetDescription, TargetHealthDescription, TargetHealthStateEnum};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::{BalancerClient, change};
use crate::{
    aws::SdkError,
    load_balancer::{
        members::{Direction, PoolChange},
        model::{Pool, Port},
    },
    model::{
        action::{Action, ElbAction::*},
        aws_error::AwsError,
        change::Verb,
        ids::{Arn, InstanceId},
    },
    plan::lookup::bisection::FailedBatch,
    text,
};

impl BalancerClient {
    /// The members of a target group. An instance that is draining counts as gone.
    pub async fn members(&self, group: &Arn) -> Result<BTreeSet<InstanceId>, AwsError> {
        let send = || self.nlb.describe_target_health().target_group_arn(&**group).send();
        let reply = self.caller.read(Action::Nlb(DescribeTargetHealth), send).await?;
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

    /// Registers or deregisters instances, and returns those that did not get through. An instance that AWS does not
    /// know counts as deregistered.
    pub async fn change_pool(&self, change: &PoolChange) -> Vec<FailedBatch> {
        let mut failures = match (&change.pool, change.direction) {
            (Pool::Clb(name), Direction::Register) => {
                let request = self.clb.register_instances_with_load_balancer().load_balancer_name(&**name);
                let send = |ids: &[InstanceId]| request.clone().set_instances(instances(ids)).send();
                self.send_batch(Action::Clb(RegisterInstancesWithLoadBalancer), change, send).await
            }
            (Pool::Clb(name), Direction::Deregister) => {
                let request = self.clb.deregister_instances_from_load_balancer().load_balancer_name(&**name);
                let send = |ids: &[InstanceId]| request.clone().set_instances(instances(ids)).send();
                self.send_batch(Action::Clb(DeregisterInstancesFromLoadBalancer), change, send).await
            }
            (Pool::TargetGroup { arn, port, .. }, Direction::Register) => {
                let request = self.nlb.register_targets().target_group_arn(&**arn);
                let send = |ids: &[InstanceId]| request.clone().set_targets(targets(ids, *port)).send();
                self.send_batch(Action::Nlb(RegisterTargets), change, send).await
            }
            (Pool::TargetGroup { arn, port, .. }, Direction::Deregister) => {
                let request = self.nlb.deregister_targets().target_group_arn(&**arn);
                let send = |ids: &[InstanceId]| request.clone().set_targets(targets(ids, *port)).send();
                self.send_batch(Action::Nlb(DeregisterTargets), change, send).await
            }
        };
        failures.retain(|batch| change.direction == Direction::Register || !batch.error.is_about_an_id());
        failures
    }

    async fn send_batch<T, E, F>(
        &self,
        action: Action,
        PoolChange { direction, pool, ids }: &PoolChange,
        send: impl Fn(&[InstanceId]) -> F,
    ) -> Vec<FailedBatch>
    where
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let describe = |ids: &[InstanceId]| match direction {
            Direction::Register => change(Verb::Add, "targets", pool).value(text::list(ids)),
            Direction::Deregister => change(Verb::Remove, "targets", pool).old(text::list(ids)).disruptive(true),
        };
        let call = async |token, ids: &[InstanceId]| {
            self.caller.write_with(token, describe(ids), || send(ids)).await.map(drop)
        };
        self.caller.bisect_on_bad_id(self.caller.token_for_change(action).await, ids.clone(), call).await
    }
}

fn instances(ids: &[InstanceId]) -> Option<Vec<ClassicInstance>> {
    Some(ids.iter().map(|id| ClassicInstance::builder().instance_id(&**id).build()).collect())
}

fn targets(ids: &[InstanceId], port: Port) -> Option<Vec<TargetDescription>> {
    Some(ids.iter().map(|id| TargetDescription::builder().id(&**id).port(port).build()).collect())
}
