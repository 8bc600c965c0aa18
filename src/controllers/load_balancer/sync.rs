//! A sync of one Service, whatever the kind of its load balancer: open, register and switch, and only then remove.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{
    Balancers,
    failure::Failure,
    job::{Found, Job},
    network::NetworkState,
};
use crate::{
    aws::NewBalancer,
    model::{
        aws_error::{AwsError, ErrorKind},
        balancer::{
            Balancer, BalancerKind, Pool, Tags,
            classic::Classic,
            includes,
            security_group::{GroupChange, SecurityGroup},
            subnet::Subnet,
        },
        ids::SecurityGroupId,
        service::ServiceWrite,
    },
    plan::load_balancer::{
        identity,
        node_groups::InUse,
        own_groups, spec,
        spec::{KindSpec, Spec},
        subnets,
        subnets::Discovery,
    },
};

/// The load balancer that is being served.
enum Existing {
    Classic(Classic),
    Network(NetworkState),
}

impl Existing {
    fn balancer(&self) -> &Balancer {
        match self {
            Self::Classic(classic) => &classic.balancer,
            Self::Network(state) => &state.network.balancer,
        }
    }
}

impl Job<'_> {
    /// Nothing is removed unless the sync `is_conclusive`.
    pub async fn sync(&mut self, is_conclusive: bool) -> Result<(), Failure> {
        self.add_finalizer().await?;
        self.announce("EnsuringLoadBalancer", "Ensuring load balancer");
        let found = self.find().await?;
        let classic = found.classic.as_ref().map(|classic| &classic.balancer);
        let kind = spec::served_kind(&self.service, classic, found.network.as_ref().map(|network| &network.balancer));
        let existing = self.observe(&found, kind).await?;

        let spec = spec::check_kind(&self.service, kind)
            .and_then(|()| Spec::parse(&self.service, &self.shared.cluster, &self.shared.policy));
        let spec = match spec {
            Ok(spec) => spec,
            Err(refusal) => {
                self.failures.push(refusal.into());
                if existing.is_some() {
                    let is_open = self.open_node_groups().await;
                    self.update_targets(is_open).await;
                }
                return Ok(());
            }
        };
        self.warn_of_spec(&spec, existing.as_ref().map(Existing::balancer));

        let balancer = match (&spec.kind, existing) {
            (KindSpec::Classic(wanted), Some(Existing::Classic(classic))) => {
                self.ensure_classic(&spec, wanted, Some(classic), &found.own_groups).await?
            }
            (KindSpec::Classic(wanted), _) => self.ensure_classic(&spec, wanted, None, &found.own_groups).await?,
            (KindSpec::Network(wanted), Some(Existing::Network(state))) => {
                self.ensure_network(&spec, wanted, Some(state), &found.own_groups).await?
            }
            (KindSpec::Network(wanted), _) => self.ensure_network(&spec, wanted, None, &found.own_groups).await?,
        };
        if !self.failures.iter().all(Failure::is_about_targets) {
            return Ok(());
        }
        self.publish(&balancer).await?;
        if is_conclusive {
            self.remove_what_is_left(&balancer).await?;
        }
        if self.failures.is_empty() && is_conclusive {
            self.record.is_announced = false;
            self.shared.writer.report(&self.service, "EnsuredLoadBalancer", "Ensured load balancer");
        }
        Ok(())
    }

    /// Reads the rest of the load balancer, and claims the rules that it goes by.
    async fn observe(&mut self, found: &Found, kind: Option<BalancerKind>) -> Result<Option<Existing>, Failure> {
        let mut in_use = InUse::default();
        let existing = match (kind, &found.classic, &found.network) {
            (Some(BalancerKind::Classic), Some(classic), _) => {
                self.record.observe_pool(
                    Pool::Classic(self.name.clone()),
                    classic.instances.clone(),
                    self.since,
                    self.shared.lag,
                );
                in_use.groups = classic.balancer.groups.clone();
                Some(Existing::Classic(classic.clone()))
            }
            (Some(BalancerKind::Network), _, Some(network)) => {
                let state = self.observe_network(network).await?;
                for group in state.groups_in_use() {
                    in_use.add_target_group(group);
                }
                in_use.subnets = state
                    .network
                    .balancer
                    .ranges(&self.shared.inventory.subnets(self.vpc()?, self.since).await?)
                    .collect();
                Some(Existing::Network(state))
            }
            // Another one would get another DNS name, or even be of another kind.
            _ if !self.sees(self.record.balancer_created) => {
                return Err(Failure::Waiting("AWS to list the new load balancer".into()));
            }
            _ => {
                self.record.pools.clear();
                None
            }
        };
        self.claim(found, kind, &in_use);
        Ok(existing)
    }

    fn warn_of_spec(&self, spec: &Spec, existing: Option<&Balancer>) {
        for warning in &spec.warnings {
            self.warn(warning);
        }
        if let Some(warning) = existing.and_then(|balancer| spec.scheme_warning(balancer)) {
            self.warn(&warning);
        }
    }

    async fn publish(&mut self, balancer: &Balancer) -> Result<(), Failure> {
        if self.service.has_only_hostname(&balancer.dns_name) {
            return Ok(());
        }
        self.write(ServiceWrite::SetHostname(balancer.dns_name.clone())).await
    }

    /// The rules, target groups and security groups that the load balancer has stopped using.
    async fn remove_what_is_left(&mut self, balancer: &Balancer) -> Result<(), Failure> {
        let uid = self.service.uid.clone();
        let failures_before = self.failures.len();
        self.shared.claims.edit(&uid, |claim| claim.in_use = InUse::default());
        self.prune_node_groups().await?;
        if !self.service.leftovers.is_empty() {
            let listed = self.shared.inventory.target_groups(self.since).await?;
            self.delete_spare_target_groups(&listed).await?;
        }
        let own_groups = self.shared.claims.edit(&uid, |claim| claim.own_groups.clone());
        self.delete_own_groups(own_groups.difference(&balancer.groups).cloned()).await;
        if self.failures.len() > failures_before {
            return Ok(());
        }
        self.shared.claims.edit(&uid, |claim| claim.forget_all_but(&balancer.groups));
        if !self.service.leftovers.is_empty() {
            self.write(ServiceWrite::SetLeftovers(BTreeSet::new())).await?;
        }
        self.drop_spent_names().await
    }

    /// One for each zone: those that the Service names, or else discovered ones.
    pub async fn choose_subnets<'s>(
        &self,
        spec: &Spec,
        existing: Option<&Balancer>,
        all: &'s [Subnet],
    ) -> Result<Vec<&'s Subnet>, Failure> {
        if !spec.subnets.is_empty() {
            return Ok(subnets::annotated(&spec.subnets, all)?);
        }
        let Balancers { inventory, cluster, policy, .. } = self.shared;
        let layout = inventory.layout(self.vpc()?, self.since).await?;
        let discovery = Discovery { layout: &layout, cluster, fallback: policy.fallback_subnet.as_ref() };
        let chosen = match existing {
            Some(balancer) => discovery.choose(all, balancer.is_internal, &balancer.subnets),
            None => discovery.choose(all, spec.is_internal, &BTreeSet::new()),
        };
        Ok(chosen?)
    }

    /// Creates the group as `new` unless it exists, and gives it exactly the rules for the Service's clients.
    pub async fn ensure_own_group(
        &mut self,
        spec: &Spec,
        existing: Option<&SecurityGroup>,
        new: SecurityGroup,
    ) -> Result<SecurityGroupId, Failure> {
        let Balancers { groups, cluster, .. } = self.shared;
        let group = match existing {
            Some(group) => groups.certain().get(&group.id).unwrap_or(group).clone(),
            None => {
                let tags = own_groups::missing_tags(&new, spec, cluster)?;
                self.record.created = Some(Instant::now());
                groups.create(self.vpc()?, SecurityGroup { tags, ..new }).await?
            }
        };
        let tags = own_groups::missing_tags(&group, spec, cluster)?;
        if !tags.is_empty() {
            self.attempt(groups.change(GroupChange::AddTags(group.id.clone(), tags)).await);
        }
        let wanted = own_groups::rules(spec);
        let surplus = || own_groups::surplus_rules(groups.latest().get(&group.id), &wanted);
        let mut missing = wanted.clone();
        missing.retain(|rule, _| !group.rules.contains_key(rule));
        groups.authorize(&group.id, missing, surplus()).await?;
        for rule in surplus() {
            self.attempt(groups.change(GroupChange::Revoke(group.id.clone(), rule)).await);
        }
        Ok(group.id)
    }

    pub fn tags(&self, spec: &Spec) -> Tags {
        identity::balancer_tags(&self.service, &self.shared.cluster, &spec.extra_tags)
    }

    /// Whether a resource lacks some of the extra tags. Where IAM does not let us `read` them, only an edit that we
    /// have seen says so.
    pub async fn lacks_tags(
        &self,
        spec: &Spec,
        read: impl Future<Output = Result<Tags, AwsError>>,
    ) -> Result<bool, AwsError> {
        if spec.extra_tags.is_empty() || self.record.tagged.as_ref() == Some(&spec.extra_tags) {
            return Ok(false);
        }
        match read.await {
            Ok(tags) => Ok(!includes(&tags, &spec.extra_tags)),
            Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(self.record.tagged.is_some()),
            Err(error) => Err(error),
        }
    }

    pub fn new_balancer(&self, spec: &Spec, groups: BTreeSet<SecurityGroupId>) -> NewBalancer {
        NewBalancer { name: self.name.clone(), is_internal: spec.is_internal, groups, tags: self.tags(spec) }
    }

    /// Takes the `outcome` of creating the load balancer. A call that got no answer may have created it too.
    pub fn note_creation<T>(&mut self, spec: &Spec, outcome: Result<T, AwsError>) -> Result<T, AwsError> {
        let may_exist = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unavailable);
        if may_exist {
            self.record.created = Some(Instant::now());
            self.record.balancer_created = self.record.created;
            self.record.tagged = Some(spec.extra_tags.clone());
        }
        outcome
    }
}
