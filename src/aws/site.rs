//! What the controllers see of EC2: facts to read and questions to leave, neither of which ever blocks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Ec2, Environment, Tagger,
    call::Token,
    ec2::{
        instances::{Instances, Witnesses},
        topology::Topologies,
    },
    lookup_queue::LookupQueue,
};
use crate::{
    config::settings::Settings,
    model::{
        aws_error::{Action, ErrorKind},
        label::Label,
        lookup::{Ask, Facts, Finding, Lookup, Query, Urgency, ZoneIds},
        node::{Node, NodeRef},
    },
    runtime::inbox::Subscribers,
};

pub struct Resolvers {
    pub ec2: Arc<Ec2>,
    /// Names the Nodes for which there is news.
    pub answered: Arc<Subscribers>,
    pub tagger: Option<Tagger>,
    instances: Instances,
    topologies: Topologies,
    zones: LookupQueue<(), (), ZoneIds>,
    denied_ttl: Duration,
}

impl Resolvers {
    pub fn new(environment: &Environment, settings: &Settings, witnesses: Witnesses) -> Self {
        let answered = Arc::<Subscribers>::default();
        Self {
            ec2: environment.ec2.clone(),
            tagger: settings.tagging.as_ref().map(|tagging| Tagger::new(tagging, answered.clone())),
            instances: Instances::new(environment.cluster(), witnesses, &answered),
            topologies: Topologies::new(&settings.topology, answered.clone()),
            zones: LookupQueue::new(answered.clone()),
            denied_ttl: settings.topology.denied_ttl,
            answered,
        }
    }

    pub fn instance(&self, node: &Node) -> Lookup<Finding> {
        match node.query() {
            Some(Query::Id(id, _)) => self.instances.by_id.peek(&id),
            Some(Query::Search(search)) => self.instances.by_name.peek(&search),
            None => Lookup::default(),
        }
    }

    pub fn facts(&self, node: &Node) -> Facts {
        let mut facts = Facts { instance: self.instance(node), zones: self.zones.peek(&()), ..Facts::default() };
        if let Some(instance) = facts.instance.found() {
            facts.topology = self.topologies.ledger.peek(&instance.id);
            facts.type_unsupported = self.topologies.is_unsupported(&instance.instance_type);
            facts.refusal = self.topologies.refusal();
        }
        facts
    }

    pub fn ask(&self, ask: Ask, asker: NodeRef) {
        match ask {
            Ask::Instance(Query::Id(id, zone), urgency) => self.instances.by_id.ask(id, zone, urgency, asker),
            Ask::Instance(Query::Search(search), urgency) => self.instances.by_name.ask(search, (), urgency, asker),
            Ask::Topology(id, probe, urgency) => self.topologies.ledger.ask(id, probe, urgency, asker),
            Ask::Zones => self.zones.ask((), (), Urgency::Lacking, asker),
            Ask::Tags(id, urgency) => {
                self.tagger.iter().for_each(|tagger| tagger.ledger.ask(id.clone(), (), urgency, asker.clone()))
            }
        }
    }

    /// Layers on a Node show that its type has a topology, as well as any answer does, unless they date from another type.
    pub fn learn_from(&self, node: &Node) {
        if let Some(instance_type) =
            node.label(Label::InstanceType).filter(|_| node.is_ours() && node.has_layers() && !node.resized)
        {
            self.topologies.prove(instance_type.into());
        }
    }

    pub fn sweep(&self, exists: impl Fn(&NodeRef) -> bool) {
        self.instances.by_id.sweep(&exists);
        self.instances.by_name.sweep(&exists);
        self.topologies.ledger.sweep(&exists);
        self.zones.sweep(&exists);
        self.tagger.iter().for_each(|tagger| tagger.sweep(&exists));
    }

    /// Answers questions, for ever.
    pub async fn run(&self) {
        let zones = self.zones.serve(&self.ec2, Action::DescribeAvailabilityZones, 1, |token| self.list_zones(token));
        tokio::join!(self.instances.run(&self.ec2), self.topologies.run(&self.ec2), zones);
    }

    async fn list_zones(&self, token: Token) {
        let (question, at) = (self.zones.take(1), Instant::now());
        match self.ec2.call(token, self.ec2.sdk.describe_availability_zones().all_availability_zones(true).send()).await
        {
            Ok(output) => {
                let zones = output.availability_zones().iter();
                let ids =
                    zones.filter_map(|zone| Some((zone.zone_name()?.into(), zone.zone_id()?.to_owned()))).collect();
                self.zones.answer(&(), at, |(), _| Arc::new(ids));
            }
            Err(error) => {
                if error.kind() == ErrorKind::Unauthorized {
                    self.zones.pause_until(Instant::now() + self.denied_ttl);
                }
                self.zones.fail(&question, at, &error);
            }
        }
    }
}
