//! Making a Classic Load Balancer what its Service asks for.

use std::collections::BTreeSet;

use super::{failure::Failure, job::Job};
use crate::{
    model::{
        aws_error::{AwsError, ErrorKind},
        balancer::{
            Balancer, Pool,
            classic::{Classic, ClassicAttributes, ClassicChange, ClassicListener},
            subnet::Subnet,
        },
        ids::SecurityGroupId,
    },
    plan::load_balancer::{
        Refusal, classic as plan,
        classic::{ClassicSpec, ListenerStep},
        node_groups::Access,
        not_applied, own_groups,
        own_groups::OwnGroups,
        spec::Spec,
        subnets,
    },
};

impl Job<'_> {
    pub async fn ensure_classic(
        &mut self,
        spec: &Spec,
        wanted: &ClassicSpec,
        existing: Option<Classic>,
        own: &OwnGroups,
    ) -> Result<Balancer, Failure> {
        let all_subnets = self.shared.inventory.subnets(self.vpc()?, self.since).await?;
        let is_new = existing.is_none();
        let (mut classic, is_open) = match existing {
            Some(mut classic) => {
                let outcome = self.switch_groups(spec, wanted, &mut classic, own).await;
                let is_open = self.attempt(outcome) == Some(true);
                let outcome = self.move_to_subnets(spec, &mut classic, &all_subnets).await;
                self.attempt(outcome);
                (classic, is_open)
            }
            None => self.create_classic(spec, wanted, own, &all_subnets).await?,
        };

        let outcome = self.set_classic_attributes(wanted, &mut classic, is_new).await;
        self.attempt(outcome);
        if classic.health_check != wanted.health_check {
            let outcome =
                self.change_classic(&mut classic, ClassicChange::SetHealthCheck(wanted.health_check.clone())).await;
            self.attempt(outcome);
        }
        self.update_targets(is_open).await;
        for step in plan::listener_steps(&classic, &wanted.listeners) {
            let outcome = self.take_listener_step(&mut classic, step).await;
            self.attempt(outcome);
        }
        let changes = plan::policy_changes(&classic, wanted);
        let outcome = self.change_classic_in_order(&mut classic, changes).await;
        self.attempt(outcome);
        let outcome = self.tag_classic(spec, &mut classic).await;
        self.attempt(outcome);
        Ok(classic.balancer)
    }

    /// Also returns whether the Nodes let it in.
    async fn create_classic(
        &mut self,
        spec: &Spec,
        wanted: &ClassicSpec,
        own: &OwnGroups,
        all_subnets: &[Subnet],
    ) -> Result<(Classic, bool), Failure> {
        let subnets =
            self.choose_subnets(spec, None, all_subnets).await?.iter().map(|subnet| subnet.id.clone()).collect();
        let groups = self.prepare_groups(spec, wanted, &BTreeSet::new(), own).await?;
        let is_open = self.open_node_groups().await;
        let new = self.new_balancer(spec, groups);
        let outcome = self.shared.elb.create_classic(new, subnets, &wanted.listeners).await;
        let classic = self.note_creation(spec, outcome)?;
        self.record.pools.entry(Pool::Classic(self.name.clone())).or_default();
        Ok((classic, is_open))
    }

    /// Returns the groups to attach, and claims the Nodes' rule for the first of them.
    async fn prepare_groups(
        &mut self,
        spec: &Spec,
        wanted: &ClassicSpec,
        current: &BTreeSet<SecurityGroupId>,
        own: &OwnGroups,
    ) -> Result<BTreeSet<SecurityGroupId>, Failure> {
        let primary = match wanted.given_groups.first() {
            Some(given) => given.clone(),
            None => {
                self.ensure_own_group(spec, own.classic.as_ref(), own_groups::new_classic_group(&self.service)).await?
            }
        };
        let attached: BTreeSet<_> =
            wanted.given_groups.iter().chain(&wanted.extra_groups).chain([&primary]).cloned().collect();
        let is_own = wanted.given_groups.is_empty() || own.ids().contains(&primary);
        let given = self.shared.claims.edit(&self.service.uid, |claim| {
            let kind = if is_own { &mut claim.own_groups } else { &mut claim.given_groups };
            kind.insert(primary.clone());
            claim.given_groups.clone()
        });
        if attached != *current {
            self.note_leftovers(given.iter().map(ToString::to_string)).await?;
        }
        let access = Access::FromGroup { primary, attached: attached.clone() };
        self.shared.claims.edit(&self.service.uid, |claim| claim.switch_to(access));
        Ok(attached)
    }

    /// Returns whether the Nodes let the wanted groups in. The old ones stay until they do.
    async fn switch_groups(
        &mut self,
        spec: &Spec,
        wanted: &ClassicSpec,
        classic: &mut Classic,
        own: &OwnGroups,
    ) -> Result<bool, Failure> {
        let groups = self.prepare_groups(spec, wanted, &classic.balancer.groups, own).await?;
        let is_open = self.open_node_groups().await;
        if is_open && groups != classic.balancer.groups {
            self.register_before_switching(&Pool::Classic(self.name.clone())).await?;
            self.change_classic(classic, ClassicChange::SetGroups(groups)).await?;
        }
        Ok(is_open)
    }

    async fn move_to_subnets(&self, spec: &Spec, classic: &mut Classic, all: &[Subnet]) -> Result<(), Failure> {
        let wanted = match self.choose_subnets(spec, Some(&classic.balancer), all).await {
            Err(Failure::Refused(refusal)) if spec.subnets.is_empty() => {
                self.warn(&not_applied(format!("The load balancer keeps its subnets. {refusal}")));
                return Ok(());
            }
            outcome => outcome?,
        };
        let moves = subnets::moves(&classic.balancer.subnets, &wanted, all)?;
        Ok(self.change_classic_in_order(classic, moves).await?)
    }

    async fn set_classic_attributes(
        &self,
        wanted: &ClassicSpec,
        classic: &mut Classic,
        is_new: bool,
    ) -> Result<(), AwsError> {
        let current =
            if is_new { ClassicAttributes::default() } else { self.shared.elb.classic_attributes(&self.name).await? };
        match plan::attributes_change(&current, &wanted.attributes) {
            Some(change) => self.change_classic(classic, change).await,
            None => Ok(()),
        }
    }

    async fn take_listener_step(&mut self, classic: &mut Classic, step: ListenerStep) -> Result<(), Failure> {
        match step {
            ListenerStep::Add(new) => Ok(self.change_classic(classic, ClassicChange::AddListener(new)).await?),
            ListenerStep::Remove(old) => Ok(self.change_classic(classic, ClassicChange::RemoveListener(old)).await?),
            ListenerStep::Replace { old, new } => self.replace_listener(classic, old, new).await,
            ListenerStep::SwapCertificate { old, new } => {
                match self.change_classic(classic, ClassicChange::SetCertificate(new.clone())).await {
                    Err(error) if error.kind() == ErrorKind::Unauthorized => {
                        self.replace_listener(classic, old, new).await
                    }
                    outcome => Ok(outcome?),
                }
            }
        }
    }

    /// Puts the old listener back if AWS does not take the new one.
    async fn replace_listener(
        &mut self,
        classic: &mut Classic,
        old: ClassicListener,
        new: ClassicListener,
    ) -> Result<(), Failure> {
        let keeps_the_old = |error: &AwsError| {
            Refusal(format!(
                "{}. Port {} keeps its listener until the Service is edited again.",
                error.to_string().trim_end_matches('.'),
                new.port
            ))
        };
        if let Some(error) = self.record.refused_listeners.get(&new) {
            return Err(keeps_the_old(error).into());
        }
        let policies = classic.listener_policies.get(&old.port).cloned().unwrap_or_default();
        self.change_classic(classic, ClassicChange::RemoveListener(old.clone())).await?;
        let outcome = self.change_classic(classic, ClassicChange::AddListener(new.clone())).await;
        if outcome.is_err() {
            self.change_classic(classic, ClassicChange::AddListener(old.clone())).await?;
        }
        let has_the_same_protocol = outcome.is_err() || old.protocol == new.protocol;
        if has_the_same_protocol && !policies.is_empty() {
            let restored = self.change_classic(classic, ClassicChange::SetListenerPolicies(old.port, policies)).await;
            self.attempt(restored);
        }
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Unauthorized) => {
                let refusal = keeps_the_old(&error);
                self.record.refused_listeners.insert(new, error);
                Err(refusal.into())
            }
            outcome => Ok(outcome?),
        }
    }

    async fn tag_classic(&mut self, spec: &Spec, classic: &mut Classic) -> Result<(), AwsError> {
        if self.lacks_tags(spec, self.shared.elb.classic_tags(&self.name)).await? {
            self.change_classic(classic, ClassicChange::AddTags(spec.extra_tags.clone())).await?;
        }
        self.record.tagged = Some(spec.extra_tags.clone());
        Ok(())
    }

    async fn change_classic_in_order(
        &self,
        classic: &mut Classic,
        changes: Vec<ClassicChange>,
    ) -> Result<(), AwsError> {
        for change in changes {
            self.change_classic(classic, change).await?;
        }
        Ok(())
    }

    async fn change_classic(&self, classic: &mut Classic, change: ClassicChange) -> Result<(), AwsError> {
        self.shared.elb.change_classic(&self.name, &change).await?;
        change.apply_to(classic);
        Ok(())
    }
}
