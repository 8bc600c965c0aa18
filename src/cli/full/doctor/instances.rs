//! Looking up the instance of every Ready Node, just as the controller would.

use std::sync::Arc;

use super::{Checkup, Grade, finding, ok};
use crate::{
    aws::{Site, Sites},
    model::{
        action::Action,
        aws_error::ErrorKind,
        instance::Instance,
        lookup::{Ask, Urgency},
        node::Node,
    },
    text::count,
    timing,
};

/// What the sites have said about the Ready Nodes.
pub struct ReadyNodes<'a> {
    sites: &'a Sites,
    nodes: Vec<&'a Node>,
}

impl<'a> ReadyNodes<'a> {
    pub async fn look_up(sites: &'a Sites, nodes: &'a [Node]) -> Self {
        let nodes: Vec<&Node> = nodes.iter().filter(|node| node.ready && node.query().is_some()).collect();
        for node in &nodes {
            if let Some(query) = node.query() {
                sites.ask(&Ask::Instance { query, urgency: Urgency::Lacking, fresh: node.timeline.first_seen }, node);
            }
        }
        let is_failing = |site: &Site| {
            let errors = site.ec2.caller.failures();
            errors.iter().any(|error| error.action == Action::DescribeInstances && error.kind() != ErrorKind::Throttled)
        };
        let answered = async {
            while sites.all().any(|site| site.unanswered() > 0 && !is_failing(site)) {
                tokio::time::sleep(timing::PREVIEW_TICK).await;
            }
        };
        // A first miss needs no witnesses.
        tokio::select! {
            biased;
            () = sites.run(&|_, _| Vec::new()) => {}
            _ = tokio::time::timeout(timing::DOCTOR_LOOKUP_TIME, answered) => {}
        }
        Self { sites, nodes }
    }

    /// The instances that `site` has found.
    pub fn found_in(&self, site: &Site) -> Vec<Arc<Instance>> {
        let is_there =
            |node: &&&Node| self.sites.site_of(node).is_some_and(|own| own.location.name == site.location.name);
        self.nodes.iter().filter(is_there).filter_map(|node| self.sites.instance(node).found().cloned()).collect()
    }

    /// The check of the home site's account, which also counts the Nodes that no site knows.
    pub fn check_of_all(&self) -> Option<Checkup> {
        const NAME: &str = "account";
        // A Node that has no providerID and matches nothing may not be on EC2 at all.
        let expected = self.nodes.iter().filter(|node| node.provider.is_some() || node.is_uninitialized());
        let mut unknown: Vec<&Node> = Vec::new();
        let mut unanswered = 0;
        for node in expected {
            let lookup = self.sites.instance(node);
            unanswered += usize::from(lookup.answer.is_none());
            unknown.extend(lookup.absence().map(|_| *node));
        }
        let all = count(self.nodes.len(), "Ready Node");
        if let Some(first) = unknown.first() {
            let instance = first.instance_id().map(|id| format!(" ({id})")).unwrap_or_default();
            let detail = format!(
                "EC2 does not know the instances of {} of {all}, such as {}{instance}",
                unknown.len(),
                first.name
            );
            let remedy = "Check the credentials' account and the region, and add a [Site] for each other account.";
            return Some(finding(Grade::Warn, NAME, detail, remedy));
        }
        if unanswered > 0 {
            let detail = format!("{unanswered} of {all} could not be looked up");
            return Some(finding(Grade::Warn, NAME, detail, "See the checks of ec2:DescribeInstances."));
        }
        (!self.nodes.is_empty()).then(|| ok(NAME, format!("looked up {all}, and no instance is missing")))
    }
}
