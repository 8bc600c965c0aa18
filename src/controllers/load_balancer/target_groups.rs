//! Getting the target group for one port of a Network Load Balancer ready, before its listener is pointed at it.

use tokio::time::Instant;

use super::{failure::Failure, job::Job, network::NetworkState};
use crate::{
    aws::placeholder,
    model::{
        aws_error::{AwsError, ErrorKind},
        balancer::network::{Attributes, NetworkChange, TargetGroup},
    },
    plan::load_balancer::{
        network as plan,
        network::{NetworkPort, NetworkSpec},
        not_applied,
        spec::Spec,
    },
};

impl Job<'_> {
    /// Changes a group in place wherever AWS allows that, because a new one's targets take minutes to turn healthy.
    pub async fn ensure_target_group(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        port: &NetworkPort,
        state: &NetworkState,
    ) -> Result<TargetGroup, Failure> {
        if let Some(group) = port.fitting_group(&state.listeners, &state.groups) {
            if group.health_check.port != wanted.health_check.port {
                self.register_before_switching(&group.pool()).await?;
            }
            match self.set_health_check(group, wanted, state).await {
                Ok(()) => {
                    self.set_group_attributes(group, &wanted.target_group_attributes, state).await?;
                    return Ok(group.clone());
                }
                Err(error) if error.code == "InvalidConfigurationRequest" && group.name != port.group_name => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.note_leftovers([port.group_name.to_string()]).await?;
        let group = match state.groups.iter().find(|group| group.name == port.group_name) {
            Some(group) => self.take_over_target_group(group, wanted, state).await?,
            None => self.create_target_group(spec, wanted, port).await?,
        };
        let listener = state.listeners.iter().find(|listener| listener.port == port.port);
        if let Some(old) = listener.and_then(|listener| plan::group_of(listener, &state.groups)) {
            self.carry_attributes_over(old, &group, state).await?;
        }
        self.set_group_attributes(&group, &wanted.target_group_attributes, state).await?;
        Ok(group)
    }

    async fn create_target_group(
        &mut self,
        spec: &Spec,
        wanted: &NetworkSpec,
        port: &NetworkPort,
    ) -> Result<TargetGroup, Failure> {
        let mut group = port.new_group(self.vpc()?, &wanted.health_check);
        self.record.created = Some(Instant::now());
        match self.shared.elb.create_target_group(&group, &self.tags(spec)).await? {
            Some(arn) => {
                group.arn = arn;
                self.observe_targets(&group).await?;
            }
            None => {
                group.arn = placeholder(&group.name).as_str().into();
                self.record.pools.entry(group.pool()).or_default();
            }
        }
        Ok(group)
    }

    /// One that is left from an interrupted sync, or from an earlier Service of this name.
    async fn take_over_target_group(
        &mut self,
        group: &TargetGroup,
        wanted: &NetworkSpec,
        state: &NetworkState,
    ) -> Result<TargetGroup, Failure> {
        if let Some(other) = group.balancers.iter().find(|name| **name != self.name) {
            return Err(Failure::Waiting(format!(
                "the load balancer {other} to let go of the target group {}",
                group.name
            )));
        }
        self.set_health_check(group, wanted, state).await?;
        self.observe_targets(group).await?;
        Ok(group.clone())
    }

    async fn observe_targets(&mut self, group: &TargetGroup) -> Result<(), AwsError> {
        let members = self.shared.elb.targets(&group.arn).await?;
        self.record.observe_pool(group.pool(), members, self.since, self.shared.lag);
        Ok(())
    }

    async fn set_health_check(
        &self,
        group: &TargetGroup,
        wanted: &NetworkSpec,
        state: &NetworkState,
    ) -> Result<(), AwsError> {
        if group.health_check == wanted.health_check {
            return Ok(());
        }
        let change = NetworkChange::SetHealthCheck(group.clone(), wanted.health_check.clone());
        self.shared.elb.change_network(&state.network, &change).await
    }

    /// People set attributes by hand, and their pods may depend on those.
    async fn carry_attributes_over(
        &self,
        old: &TargetGroup,
        new: &TargetGroup,
        state: &NetworkState,
    ) -> Result<(), AwsError> {
        let carry = async {
            let attributes = self.shared.elb.target_group_attributes(&old.arn).await?;
            self.set_group_attributes(new, &attributes, state).await
        };
        match carry.await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Unauthorized | ErrorKind::Rejected)
                    && error.code != "TargetGroupNotFound" =>
            {
                let message = format!(
                    "The target group {} replaces {}, without any attributes that were set by hand: {}",
                    new.name,
                    old.name,
                    error.explanation()
                );
                self.warn(&not_applied(message));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Sends only those that differ.
    async fn set_group_attributes(
        &self,
        group: &TargetGroup,
        wanted: &Attributes,
        state: &NetworkState,
    ) -> Result<(), AwsError> {
        let elb = self.shared.elb;
        let mut different = wanted.clone();
        let exists = *group.arn != placeholder(&group.name);
        if exists && !different.is_empty() {
            let current = elb.target_group_attributes(&group.arn).await?;
            different.retain(|name, value| current.get(name) != Some(value));
        }
        if different.is_empty() {
            return Ok(());
        }
        elb.change_network(&state.network, &NetworkChange::SetTargetGroupAttributes(group.clone(), different)).await
    }
}
