//! Removing all that was made for a Service. Each thing is found by itself, so a cleanup can start over at any step.

use super::{Balancers, failure::Failure, job::Job};
use crate::{
    model::{
        balancer::{classic::ClassicChange, network::NetworkChange},
        service::{Duty, Service, ServiceWrite},
    },
    plan::load_balancer::{
        node_groups::{InUse, RuleClaim},
        spec::{KindSpec, Spec},
    },
};

impl Job<'_> {
    pub async fn clean_up(&mut self) -> Result<(), Failure> {
        let Balancers { context, writer, .. } = self.shared;
        self.record.pools.clear();
        // What is not listed yet would leak.
        if !self.sees(self.record.worked) {
            return Err(Failure::Waiting("AWS to list all that was made lately".into()));
        }
        match self.delete_everything().await {
            // A cluster that hands all load balancers over may grant no right to look for ours.
            Err(Failure::Aws(error)) if self.service.is_handed_over() && error.is_a_denied_read() => {}
            outcome => outcome?,
        }
        if !self.failures.is_empty() {
            return Ok(());
        }
        // The latest copy has the names that it has inherited meanwhile.
        if let Some((latest, _)) = context.services.get(&self.service.uid) {
            if latest.duty() != Duty::CleanUp {
                return Ok(());
            }
            self.service = Service::clone(&latest);
        }
        self.write(ServiceWrite::Release).await?;
        writer.report(&self.service, "DeletedLoadBalancer", "Deleted load balancer");
        context.services.forget_if_gone(&self.service.uid);
        Ok(())
    }

    async fn delete_everything(&mut self) -> Result<(), Failure> {
        let Balancers { claims, elb, inventory, .. } = self.shared;
        let found = self.find().await?;
        let target_groups = inventory.target_groups(self.since).await?;
        let attached: Vec<_> = target_groups.iter().filter(|group| group.balancers.contains(&self.name)).collect();
        let mut in_use = InUse::default();
        for group in &attached {
            in_use.add_target_group(group);
        }
        if let Some(classic) = &found.classic {
            in_use.groups = classic.balancer.groups.clone();
        }
        self.claim(&found, None, &in_use);

        if found.classic.is_some() || found.network.is_some() {
            self.announce("DeletingLoadBalancer", "Deleting load balancer");
            let given_groups = claims.edit(&self.service.uid, |claim| claim.given_groups.clone());
            let groups = given_groups.iter().chain(found.own_groups.managed.iter().map(|group| &group.id));
            let names: Vec<_> =
                attached.iter().map(|group| group.name.to_string()).chain(groups.map(ToString::to_string)).collect();
            self.note_leftovers(names).await?;
        }
        if found.classic.is_some() {
            elb.change_classic(&self.name, &ClassicChange::Delete).await?;
        }
        if let Some(network) = &found.network {
            elb.change_network(network, &NetworkChange::Delete).await?;
        }
        self.record.balancer_created = None;
        claims.edit(&self.service.uid, RuleClaim::give_up);

        self.service.leftovers.extend(self.computed_group_names());
        self.delete_spare_target_groups(&target_groups).await?;
        self.prune_node_groups().await?;
        self.pass_names_on().await?;
        self.delete_own_groups(found.own_groups.ids()).await;
        Ok(())
    }

    /// The Go CCM notes no leftovers, so a target group whose listener it never made is known only by these.
    fn computed_group_names(&self) -> Vec<String> {
        match Spec::parse(&self.service, &self.shared.cluster, &self.shared.policy) {
            Ok(Spec { kind: KindSpec::Network(network), .. }) => {
                network.ports.iter().map(|port| port.group_name.to_string()).collect()
            }
            _ => Vec::new(),
        }
    }
}
