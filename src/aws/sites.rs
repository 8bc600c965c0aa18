//! All sites of the cluster. This takes each question about a Node to the sites that it could be in.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::Site;
use crate::{
    clock,
    model::{
        ids::{NodeName, Region},
        lookup::{Ask, Facts, Finding, Lookup, Query, SoughtIn},
        node::Node,
    },
    plan::lookup::{
        sites::{self, Merged, SiteLookup},
        witnesses,
    },
    runtime::inbox::Subscribers,
};

/// Every account and region that the cluster has Nodes in.
pub struct Sites {
    pub home: Site,
    others: Vec<Site>,
    /// The inboxes that get the name of each Node for which there is an answer, or a new failure.
    pub answered: Arc<Subscribers<NodeName>>,
}

impl Sites {
    pub(super) fn new(home: Site, others: Vec<Site>, answered: Arc<Subscribers<NodeName>>) -> Self {
        Self { home, others, answered }
    }

    /// Every site, with the home site first.
    pub fn all(&self) -> impl Iterator<Item = &Site> {
        std::iter::once(&self.home).chain(&self.others)
    }

    pub fn regions(&self) -> BTreeSet<Region> {
        self.all().map(|site| site.location.region.value.clone()).collect()
    }

    /// The sites that the Node could be in.
    pub fn candidates(&self, node: &Node) -> Vec<&Site> {
        self.all().filter(|site| node.may_be_in(&site.location.region.value)).collect()
    }

    /// The Node's site, once that is known.
    pub fn site_of(&self, node: &Node) -> Option<&Site> {
        self.find(node).0
    }

    pub fn instance(&self, node: &Node) -> Lookup<Finding> {
        self.find(node).1
    }

    fn find(&self, node: &Node) -> (Option<&Site>, Lookup<Finding>) {
        let candidates = self.candidates(node);
        if let [only] = candidates[..] {
            return (Some(only), only.instance(node));
        }
        let lookups: Vec<_> = candidates.iter().map(|site| lookup_in(site, node)).collect();
        let Merged { owner, lookup } = sites::merge(&lookups, node.kubelet_reports(clock::wall()), Instant::now());
        if let Some(owner) = owner {
            // A site that keeps failing would otherwise go on asking about Nodes that have been found. The answers to
            // a search stay, since the owner's match is the best only beside them.
            let is_by_id = matches!(node.query(), Some(Query::Id(..)));
            for (index, site) in candidates.iter().enumerate() {
                if index != owner && (is_by_id || lookups[index].lookup.answer.is_none()) {
                    site.forget(node);
                }
            }
        }
        (owner.map(|owner| candidates[owner]), lookup)
    }

    pub fn facts(&self, node: &Node) -> Facts {
        let (site, instance) = self.find(node);
        let is_unfound = instance.found().is_none();
        let mut facts = match site {
            Some(site) => site.facts(instance),
            None => Facts { instance, ..Facts::default() },
        };
        if is_unfound && !self.others.is_empty() {
            let sought_in =
                |site: &Site| SoughtIn { site: site.location.name.clone(), absence: lookup_in(site, node).absence() };
            facts.sought_in = self.candidates(node).into_iter().map(sought_in).collect();
        }
        facts
    }

    pub fn ask(&self, ask: &Ask, node: &Node) {
        let sites = self.site_of(node).map_or_else(|| self.candidates(node), |site| vec![site]);
        for site in sites {
            // A site that has answered is not asked again and again while another keeps us waiting.
            let has_answered =
                matches!(ask, &Ask::Instance { fresh, .. } if site.instance(node).since(fresh).is_some());
            if !has_answered {
                site.ask(ask.clone(), node.reference());
            }
        }
    }

    /// Answers questions, for ever. Each site finds its witnesses among the Nodes that `nodes_after` gives.
    pub async fn run(&self, nodes_after: &dyn Fn(&NodeName, usize) -> Vec<Arc<Node>>) {
        let run = async |site: &Site| {
            let window = Mutex::new(witnesses::Window::default());
            let may_be_the_sites = |node: &Node| {
                node.may_be_in(&site.location.region.value)
                    && self.site_of(node).is_none_or(|own| std::ptr::eq(own, site))
            };
            let is_missing = |node: &Node| site.instance(node).absence().is_some();
            let choose_witnesses = || {
                let mut window = window.lock();
                let nodes = nodes_after(&window.after, witnesses::WINDOW);
                window.choose(nodes, may_be_the_sites, is_missing, &mut fastrand::Rng::new())
            };
            site.run(&choose_witnesses).instrument(site.span()).await;
        };
        join_all(self.all().map(run)).await;
    }
}

fn lookup_in<'a>(site: &'a Site, node: &Node) -> SiteLookup<'a> {
    let region = &site.location.region.value;
    SiteLookup {
        name: &site.location.name,
        lookup: site.instance(node),
        names_its_account: site.location.names_its_account,
        has_the_domain: matches!(node.query(), Some(Query::Search(search)) if search.points_to(region)),
    }
}
