//! All that belongs to one account in one region: its client, its quotas and what it has answered.
//!
//! Controllers read facts and leave questions here. Neither ever waits for AWS.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{Span, info_span};

use super::{
    discovery::Location,
    ec2::{
        Ec2,
        instances::{Instances, Witnesses},
        statuses::Statuses,
        tags::Tagger,
        topology::Topologies,
        zones::Zones,
    },
    sdk::Sdk,
};
use crate::{
    config::settings::Settings,
    load_balancer::aws::BalancerClient,
    model::{
        action::{Action, Api},
        aws_error::AwsError,
        health::{MayTaint, Report},
        ids::NodeName,
        lookup::{Ask, Facts, Finding, Lookup, Query, Urgency},
        node::{Node, NodeRef},
    },
    plan::lookup::write_off,
    runtime::inbox::Subscribers,
};

/// One account in one region.
pub struct Site {
    pub location: Location,
    pub ec2: Ec2,
    /// The client for load balancers. Only the home site has one, and only if that controller is on.
    pub balancers: Option<BalancerClient>,
    pub tagger: Option<Tagger>,
    /// What the health polls have found. It stays empty unless that controller runs.
    pub report: Mutex<Arc<Report>>,
    sts: aws_sdk_sts::Client,
    statuses: Statuses,
    instances: Instances,
    topologies: Topologies,
    zones: Zones,
}

impl Site {
    pub(super) fn new(
        location: Location,
        ec2: Ec2,
        sdk: &Sdk<'_>,
        settings: &Settings,
        answered: &Arc<Subscribers<NodeName>>,
    ) -> Self {
        Self {
            balancers: (location.is_home() && settings.balancers.is_some()).then(|| BalancerClient::new(sdk, &ec2)),
            tagger: settings.tagging.as_ref().map(|tagging| Tagger::new(tagging, answered.clone())),
            instances: Instances::new(location.cluster(), answered),
            topologies: Topologies::new(&settings.topology, answered.clone()),
            zones: Zones::new(settings.topology.denied_ttl, answered.clone()),
            statuses: Statuses::new(settings.topology.denied_ttl, answered.clone()),
            report: Mutex::default(),
            location,
            ec2,
            sts: aws_sdk_sts::Client::new(&sdk.config_for(Api::Sts.id())),
        }
    }

    /// The ARN that our calls are made as.
    pub async fn identity(&self) -> Result<String, AwsError> {
        let caller = &self.ec2.caller;
        let reply = caller
            .read_once(caller.token(Action::GetCallerIdentity).await, self.sts.get_caller_identity().send())
            .await?;
        Ok(reply.arn.unwrap_or_default())
    }

    /// How many questions have never had an answer.
    pub fn unanswered(&self) -> usize {
        let tags = self.tagger.as_ref().map_or(0, |tagger| tagger.lookups.unanswered());
        let instances = self.instances.by_id.unanswered() + self.instances.by_name.unanswered();
        instances
            + self.topologies.lookups.unanswered()
            + self.zones.lookups.unanswered()
            + self.statuses.lookups.unanswered()
            + tags
    }

    pub(super) fn instance(&self, node: &Node) -> Lookup<Finding> {
        match node.query() {
            Some(Query::Id(id, _)) => self.instances.by_id.peek(&id),
            Some(Query::Search(search)) => self.instances.searched(&search),
            None => Lookup::default(),
        }
    }

    pub(super) fn forget(&self, node: &Node) {
        match node.query() {
            Some(Query::Id(id, _)) => self.instances.by_id.forget(&id),
            Some(Query::Search(search)) => self.instances.by_name.forget(&search),
            None => {}
        }
    }

    /// Names the site in the log, if there are several.
    pub fn span(&self) -> Span {
        self.ec2.caller.metrics.site.as_ref().map_or(Span::none(), |name| info_span!("site", %name))
    }

    pub(super) fn facts(&self, instance: Lookup<Finding>) -> Facts {
        let found = instance.found();
        Facts {
            region: self.location.region.value.clone(),
            zones: self.zones.lookups.peek(&()),
            topology: found.map(|found| self.topologies.lookups.peek(&found.id)).unwrap_or_default(),
            type_unsupported: found.is_some_and(|found| self.topologies.recall_lack_of_support(&found.instance_type)),
            refusal: found.and_then(|_| self.topologies.recall_refusal()),
            report: self.report.lock().clone(),
            status: found.map(|found| self.statuses.lookups.peek(&found.id)).unwrap_or_default(),
            instance,
            // One site knows nothing of the other sites, or of the other Nodes.
            sought_in: Vec::new(),
            rival: None,
            twin: None,
            may_taint: MayTaint::No,
        }
    }

    pub(super) fn ask(&self, ask: Ask, asker: NodeRef) {
        match ask {
            Ask::Instance { query: Query::Id(id, zone), urgency, .. } => {
                self.instances.by_id.ask(id, zone, urgency, asker)
            }
            Ask::Instance { query: Query::Search(search), urgency, .. } => {
                self.instances.by_name.ask(search, (), urgency, asker)
            }
            Ask::Topology(id, state, urgency) => self.topologies.lookups.ask(id, state, urgency, asker),
            Ask::Zones => self.zones.lookups.ask((), (), Urgency::Lacking, asker),
            Ask::Status(id) => self.statuses.lookups.ask(id, (), Urgency::Lacking, asker),
            Ask::Tags(id, urgency) => {
                if let Some(tagger) = &self.tagger {
                    tagger.lookups.ask(id, (), urgency, asker);
                }
            }
        }
    }

    /// Takes note of what a Node's labels show about its instance type.
    pub fn learn_from(&self, node: &Node) {
        if let Some(instance_type) = write_off::type_proven_by(node) {
            self.topologies.prove(instance_type);
        }
    }

    /// Drops what only Nodes that are gone have asked about.
    pub fn sweep(&self, exists: impl Fn(&NodeRef) -> bool) {
        self.instances.by_id.sweep(&exists);
        self.instances.by_name.sweep(&exists);
        self.topologies.lookups.sweep(&exists);
        self.zones.lookups.sweep(&exists);
        self.statuses.lookups.sweep(&exists);
        if let Some(tagger) = &self.tagger {
            tagger.sweep(&exists);
        }
    }

    /// Answers questions, for ever.
    pub(super) async fn run(&self, witnesses: Witnesses<'_>) {
        let ec2 = &self.ec2;
        tokio::join!(
            self.instances.run(ec2, witnesses),
            self.topologies.run(ec2),
            self.zones.run(ec2),
            self.statuses.run(ec2)
        );
    }
}
