//! The one writer of the Nodes' security groups. Jobs take turns at it, and it goes by the claims of all Services.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::{
    Balancers,
    failure::Failure,
    job::{Found, Job},
};
use crate::{
    model::{
        aws_error::AwsError,
        balancer::{
            BalancerKind,
            security_group::{GroupChange, Origin, Rule, Rules, SecurityGroup},
        },
        ids::{BalancerName, SecurityGroupId, Uid},
        service::{Duty, ServiceWrite},
    },
    plan::load_balancer::{
        classic, identity,
        node_groups::{InUse, NodeGroups, RuleClaim, is_mtu_rule, named_after},
    },
};

#[derive(Default)]
pub struct Claims {
    claims: Mutex<BTreeMap<Uid, RuleClaim>>,
    /// Those who are waiting for their turn to add rules. Whoever comes first adds them for all, in one call.
    waiting: Mutex<BTreeSet<Uid>>,
    turn: tokio::sync::Mutex<()>,
}

impl Claims {
    pub fn edit<T>(&self, uid: &Uid, edit: impl FnOnce(&mut RuleClaim) -> T) -> T {
        edit(self.claims.lock().entry(uid.clone()).or_default())
    }

    pub fn remove(&self, uid: &Uid) {
        self.claims.lock().remove(uid);
    }
}

/// A rule that no Service needs.
struct Surplus {
    group: SecurityGroupId,
    rule: Rule,
    /// Whether it is this job's to remove, and not just met on the way.
    is_ours: bool,
}

impl Job<'_> {
    /// Says which rules are the Service's, and which its load balancer goes by. Any load balancer of another kind
    /// than the `served` one keeps its rules.
    pub fn claim(&self, found: &Found, served: Option<BalancerKind>, in_use: &InUse) {
        let mut own_groups = found.own_groups.ids();
        let noted = self.service.leftovers.iter().filter(|name| name.starts_with("sg-"));
        let mut given_groups: BTreeSet<_> = noted.map(|id| SecurityGroupId::from(id.as_str())).collect();
        let mut names = self.service.inherited.clone();
        match &found.classic {
            Some(other) if served == Some(BalancerKind::Network) => {
                own_groups.retain(|id| !other.balancer.groups.contains(id))
            }
            Some(found) => given_groups.extend(classic::likely_primary_group(
                &self.service,
                &found.balancer.groups,
                &self.shared.policy,
            )),
            None => {}
        }
        match &found.network {
            Some(other) if served == Some(BalancerKind::Classic) => {
                own_groups.retain(|id| !other.balancer.groups.contains(id))
            }
            _ => {
                names.insert(self.name.clone());
            }
        }
        self.shared.claims.edit(&self.service.uid, |claim| {
            claim.names.extend(names);
            claim.given_groups.extend(given_groups.difference(&own_groups).cloned());
            claim.own_groups = own_groups;
            claim.in_use.traffic.extend(in_use.traffic.iter().cloned());
            claim.in_use.subnets.extend(&in_use.subnets);
            claim.in_use.groups.extend(in_use.groups.iter().cloned());
            claim.expect(&self.targets);
        });
    }

    /// Adds the rules that the Service's claim lacks. Returns whether they are there now.
    pub async fn open_node_groups(&mut self) -> bool {
        if !self.shared.policy.edits_node_groups {
            return true;
        }
        let outcome = self.add_missing_rules().await;
        self.attempt(outcome).is_some()
    }

    async fn add_missing_rules(&self) -> Result<(), Failure> {
        let Balancers { claims, groups, cluster, .. } = self.shared;
        let own = BTreeSet::from([self.service.uid.clone()]);
        let listed = groups.read(self.vpc()?, self.since).await?;
        for warning in claims.edit(&self.service.uid, |claim| NodeGroups { groups: &listed, cluster }.warnings(claim)) {
            self.warn(&warning);
        }
        claims.waiting.lock().extend(own.clone());
        let _turn = claims.turn.lock().await;
        let waiting = std::mem::take(&mut *claims.waiting.lock());
        if waiting.len() > 1 {
            for (group, rules) in self.missing_rules(&waiting) {
                // If this fails, each tries for its own rules, and learns its own cause.
                let _ = groups.change(GroupChange::Authorize(group, rules)).await;
            }
        }
        let mut outcome = Ok(());
        for (group, rules) in self.missing_rules(&own) {
            let added = groups.authorize(&group, rules, self.replaced_rules(&group)).await;
            outcome = outcome.and(added);
        }
        outcome?;
        self.carry_rules_over().await?;
        match self.targets.group_sets.iter().flatten().find(|id| !listed.contains_key(*id)) {
            Some(unlisted) => Err(Failure::Waiting(format!(
                "EC2 to list {unlisted}, the security group of a Node, in {}",
                self.vpc()?
            ))),
            None => Ok(()),
        }
    }

    /// A group with no room for them goes without. What the Service asks for comes first.
    async fn carry_rules_over(&self) -> Result<(), AwsError> {
        let Balancers { claims, groups, cluster, .. } = self.shared;
        let node_groups = NodeGroups { groups: &groups.certain(), cluster };
        for (group, rules) in claims.edit(&self.service.uid, |claim| node_groups.to_carry_over(claim)) {
            match groups.authorize(&group, rules, Vec::new()).await {
                Err(error) if error.is_for_lack_of_room() => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn missing_rules(&self, services: &BTreeSet<Uid>) -> BTreeMap<SecurityGroupId, Rules> {
        let claims = self.shared.claims.claims.lock();
        let groups = NodeGroups { groups: &self.shared.groups.certain(), cluster: &self.shared.cluster };
        groups.missing(services.iter().filter_map(|uid| claims.get(uid)))
    }

    /// The rules on `group` that will go once this Service's load balancer has been switched over.
    fn replaced_rules(&self, group: &SecurityGroupId) -> Vec<Rule> {
        if self.check_all_have_claimed().is_err() {
            return Vec::new();
        }
        let in_use = self.shared.claims.edit(&self.service.uid, |claim| std::mem::take(&mut claim.in_use));
        let surplus = self.surplus(&BTreeSet::new());
        self.shared.claims.edit(&self.service.uid, |claim| claim.in_use = in_use);
        let is_replaced =
            |surplus: &Surplus| surplus.group == *group && matches!(surplus.rule.source, Origin::Range(_));
        surplus.into_iter().filter(is_replaced).map(|surplus| surplus.rule).collect()
    }

    /// Revokes the rules that no Service needs, one source at a time.
    pub async fn prune_node_groups(&self) -> Result<(), Failure> {
        let Balancers { claims, groups, policy, .. } = self.shared;
        let candidates = self.surplus(&self.hosts.groups);
        if !policy.edits_node_groups || candidates.is_empty() {
            return Ok(());
        }
        let spared = match self.spared_groups(&candidates).await {
            Ok(spared) => spared,
            Err(failure) if candidates.iter().any(|surplus| surplus.is_ours) => return Err(failure),
            Err(_) => return Ok(()),
        };
        groups.read(self.vpc()?, self.since).await?;
        let _turn = claims.turn.lock().await;
        for Surplus { group, rule, is_ours } in self.surplus(&spared) {
            match groups.change(GroupChange::Revoke(group, rule)).await {
                Err(error) if is_ours => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    fn surplus(&self, spared: &BTreeSet<SecurityGroupId>) -> Vec<Surplus> {
        let claims = self.shared.claims.claims.lock();
        let own = claims.get(&self.service.uid);
        let groups = NodeGroups { groups: &self.shared.groups.latest(), cluster: &self.shared.cluster };
        let rules = groups.surplus(&Vec::from_iter(claims.values()), spared);
        let surplus = |(group, rule): (&SecurityGroup, &Rule)| {
            let description = group.rules.get(rule).map_or("", String::as_str);
            let is_ours = is_mtu_rule(description) || own.is_some_and(|claim| claim.owns(rule, description));
            Surplus { group: group.id.clone(), rule: rule.clone(), is_ours }
        };
        rules.into_iter().map(surplus).collect()
    }

    /// The groups of Nodes and of others' load balancers. An `Err` says why it is too early to revoke anything.
    async fn spared_groups(&self, candidates: &[Surplus]) -> Result<BTreeSet<SecurityGroupId>, Failure> {
        self.check_all_have_claimed()?;
        let Balancers { claims, context, inventory, .. } = self.shared;
        let given: BTreeSet<_> = claims.claims.lock().values().flat_map(|claim| claim.given_groups.clone()).collect();
        if !candidates.iter().any(|surplus| matches!(&surplus.rule.source, Origin::Group(id) if given.contains(id))) {
            return Ok(given);
        }
        if self.hosts.is_pending {
            return Err(Failure::Waiting("EC2 to tell the security groups of all Nodes".into()));
        }
        let (classics, networks) = tokio::try_join!(inventory.classics(self.since), inventory.networks(self.since))?;
        let claimed = context.services.all().into_iter().filter(|service| service.duty() != Duty::HandOver);
        let ours: BTreeSet<_> = claimed.map(|service| identity::balancer_name(&service)).collect();
        let balancers =
            classics.iter().map(|classic| &classic.balancer).chain(networks.iter().map(|network| &network.balancer));
        let of_others =
            balancers.filter(|balancer| !ours.contains(&balancer.name)).flat_map(|balancer| &balancer.groups);
        Ok(of_others.chain(&self.hosts.groups).cloned().collect())
    }

    /// Until then, a rule that looks unneeded may be one that a Service has yet to claim.
    fn check_all_have_claimed(&self) -> Result<(), Failure> {
        let context = self.shared.context;
        if !context.services.freshness.is_current() || !context.nodes.freshness.is_current() {
            return Err(Failure::Waiting("the API server to list Services and Nodes".into()));
        }
        let claims = self.shared.claims.claims.lock();
        match context.services.all().iter().find(|service| service.has_finalizer && !claims.contains_key(&service.uid))
        {
            Some(service) => {
                Err(Failure::Waiting(format!("the first sync of {service}, which may need the same rules")))
            }
            None => Ok(()),
        }
    }

    /// A rule that stays for another Service keeps its name. That Service takes the name over, to remove the rule
    /// later.
    pub async fn pass_names_on(&self) -> Result<(), Failure> {
        let Balancers { claims, context, writer, .. } = self.shared;
        let _turn = claims.turn.lock().await;
        for (uid, name) in self.heirs() {
            claims.edit(&uid, |claim| claim.names.insert(name.clone()));
            if let Some((heir, _)) = context.services.get(&uid)
                && !heir.inherited.contains(&name)
            {
                writer.apply(&heir, &ServiceWrite::Inherit(name)).await?;
            }
        }
        Ok(())
    }

    fn heirs(&self) -> BTreeSet<(Uid, BalancerName)> {
        let claims = self.shared.claims.claims.lock();
        let Some(own) = claims.get(&self.service.uid) else { return BTreeSet::new() };
        let mut heirs = BTreeSet::new();
        for group in self.shared.groups.latest().values() {
            for (rule, description) in &group.rules {
                let Some(name) = named_after(description).filter(|name| own.names.contains(name)) else { continue };
                let keepers = claims.iter().filter(|(_, claim)| claim.keeps(group, rule, &self.shared.cluster));
                heirs.extend(keepers.map(|(uid, _)| (uid.clone(), name.clone())));
            }
        }
        heirs
    }

    /// Forgets the inherited names that no rule has any more.
    pub async fn drop_spent_names(&mut self) -> Result<(), Failure> {
        let groups = self.shared.groups.latest();
        let descriptions = groups.values().flat_map(|group| group.rules.values());
        let in_use: BTreeSet<_> = descriptions.filter_map(|description| named_after(description)).collect();
        for name in self.service.inherited.clone().difference(&in_use) {
            self.write(ServiceWrite::Disinherit(name.clone())).await?;
            self.shared.claims.edit(&self.service.uid, |claim| claim.names.remove(name));
        }
        Ok(())
    }
}
