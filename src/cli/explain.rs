//! `aws-ccm explain`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1;
use strum::IntoEnumIterator;

use super::{ClusterOptions, LeaseOptions, TextFormat, note, print, read, render};
use crate::{
    clock,
    fleet::{
        availability::{Availability, Needs, Obstacle},
        diagnosis::{Diagnosis, Evidence, RecordedEvent, directory::Directory, names, service::ServiceDiagnosis},
        ultra_server::UltraServers,
    },
    history::{record::Record, store},
    k8s::{self, Connection},
    load_balancer::model::service::Service,
    model::{controller::Controller, leader::Leader, problem::DELETING_NODE, scope::Scope},
    text,
};

/// How many unknown names get the closest ones suggested. Each takes a comparison with every Node.
const NAMES_WITH_SUGGESTIONS: usize = 3;

/// The arguments of `aws-ccm explain`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Each Node's name, with or without its domain, or its instance ID or IP address. Or service/NAME for a Service
    #[arg(required = true, value_name = "NODE")]
    names: Vec<String>,
    /// The namespace of the Services [default: any]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    #[command(flatten)]
    lease: LeaseOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let connection = options.cluster.kubeconfig.connect()?;
    let leases = options.lease.read(&connection).await.ok();
    let now = clock::wall();
    // Only the leader knows which Nodes it ignores.
    let leader = leases.iter().flatten().find_map(|lease| lease.live_leader(now));
    let keeps_all_labels = options.names.iter().any(|name| service_name(name).is_some());
    let scope = Scope { keeps_all_labels, ..leader.map(Leader::scope).unwrap_or_default() };
    let nodes = read::nodes(&connection, &scope).await?;
    let mut reader = Reader::new(&connection, &options.lease.leader_elect_resource_namespace);
    let offers = reader.keep("DRA's devices", read::offers(&connection).await).flatten();
    let (knows_dra, usages, needs) = (offers.is_some(), offers.unwrap_or_default(), Needs::starting(now));
    let evidence = Evidence {
        nodes: Directory::new(&nodes),
        leases: leases.as_deref(),
        allowlist: &options.cluster.topology_instance_types,
        availability: &Availability::new(&nodes, &usages, &needs),
        servers: UltraServers::new(&nodes),
        now,
    };

    let mut diagnoses = Vec::new();
    let mut services = Vec::new();
    let mut errors = Vec::new();
    for name in &options.names {
        let outcome = match service_name(name) {
            Some(name) => diagnose_services(&mut reader, name, options.namespace.as_deref(), &evidence)
                .await
                .map(|found| services.extend(found)),
            None => diagnose(&mut reader, name, &evidence, errors.len() < NAMES_WITH_SUGGESTIONS)
                .await
                .map(|found| diagnoses.extend(found)),
        };
        errors.extend(outcome.err().map(|error| format!("{error:#}")));
    }
    if !knows_dra && diagnoses.iter().any(|diagnosis| diagnosis.obstacles.contains(&Obstacle::NoAccelerators)) {
        reader.unread.entry("DRA's devices").or_insert("you may not list ResourceSlices".into());
    }
    for (what, error) in &reader.unread {
        note(&format!("This leaves out {what}: {error}"));
    }
    print(&match options.output {
        TextFormat::Text => {
            let of_nodes = diagnoses.iter().map(|diagnosis| render::explain::render(diagnosis, now));
            let of_services = services.iter().map(|service| render::explain::render_service(service, now));
            of_nodes.chain(of_services).collect::<Vec<_>>().join("\n")
        }
        TextFormat::Json => {
            serde_json::to_string_pretty(&serde_json::json!({ "nodes": diagnoses, "services": services }))? + "\n"
        }
    })?;
    ensure!(errors.is_empty(), errors.join("; "));
    Ok(())
}

/// The name after `service/`, or after one of kubectl's other words for that.
fn service_name(argument: &str) -> Option<&str> {
    let (kind, name) = argument.split_once('/')?;
    ["service", "services", "svc"].contains(&&*kind.to_ascii_lowercase()).then_some(name)
}

/// Diagnoses the Service of that name in the `namespace`, or in every namespace if none is given.
async fn diagnose_services(
    reader: &mut Reader<'_>,
    name: &str,
    namespace: Option<&str>,
    evidence: &Evidence<'_>,
) -> anyhow::Result<Vec<ServiceDiagnosis>> {
    let is_a_name = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!(
        is_a_name(name) && namespace.is_none_or(is_a_name),
        "{name:?} or its namespace is no name of a Service; write service/NAME, and -n NAMESPACE"
    );
    let path = namespace.map_or(k8s::SERVICES.into(), |namespace| format!("/api/v1/namespaces/{namespace}/services"));
    let mut found = Vec::new();
    let keep = |service: v1::Service| found.push(Service::from(service));
    let selector = format!("metadata.name={}", name.to_ascii_lowercase());
    let listed = reader.connection.list(&path, &[("fieldSelector", &selector)], keep).await;
    listed
        .with_context(|| format!("cannot look for the Service {name:?}; if you may read only one namespace, add -n"))?;
    ensure!(!found.is_empty(), "there is no Service {name:?} in {}", namespace.unwrap_or("any namespace"));

    let mut diagnoses = Vec::new();
    for service in found {
        let events = reader.events(&service.namespace, &format!("involvedObject.uid={}", service.uid)).await;
        diagnoses.push(ServiceDiagnosis::of(&service, events, evidence));
    }
    Ok(diagnoses)
}

async fn diagnose(
    reader: &mut Reader<'_>,
    name: &str,
    evidence: &Evidence<'_>,
    may_suggest: bool,
) -> anyhow::Result<Vec<Diagnosis>> {
    let mut diagnoses = Vec::new();
    for node in evidence.nodes.find(name) {
        let events = reader.events("default", &format!("involvedObject.uid={}", node.uid)).await;
        let pods = k8s::pods_on(reader.connection, &node.name).await;
        let pods = reader.keep("the pods", pods);
        diagnoses.push(Diagnosis::of(node, pods.as_deref(), events, evidence));
    }
    if diagnoses.is_empty() {
        diagnoses.extend(diagnose_gone(reader, name).await);
    }
    if diagnoses.is_empty() {
        ensure!(!evidence.nodes.all.is_empty(), "the cluster has no Nodes");
        ensure!(may_suggest, "there is no Node {name:?}");
        let closest = text::list(names::closest(name, evidence.nodes.all));
        bail!("there is no Node {name:?}; the closest names are {closest}");
    }
    Ok(diagnoses)
}

/// Diagnoses a Node that is gone, if one is on record. The history can be a minute behind, so an event may know of a
/// later Node of the name.
async fn diagnose_gone(reader: &mut Reader<'_>, name: &str) -> Option<Diagnosis> {
    let Past { history, deletions } = reader.past().await;
    let deletion = names::find_deleted(name, deletions);
    let departure = names::find_departed(name, history);
    match departure.filter(|departure| deletion.is_none_or(|deletion| !deletion.is_later_than(departure))) {
        Some(departure) => Some(Diagnosis::of_departed(departure)),
        None => deletion.cloned().map(Diagnosis::of_deleted),
    }
}

/// What is on record about Nodes that are gone.
#[derive(Default)]
struct Past {
    history: Vec<Record>,
    /// The events by which we have said that we deleted a Node.
    deletions: Vec<RecordedEvent>,
}

/// Reads what a diagnosis can do without. A Node's conditions say the most, so a user who may read nothing else still
/// gets an answer, and is told what it lacks.
struct Reader<'a> {
    connection: &'a Connection,
    history_namespace: &'a str,
    /// What is on record about Nodes that are gone. It is read when the first such Node is asked about.
    past: Option<Past>,
    /// What could not be read, and why.
    unread: BTreeMap<&'static str, String>,
}

impl<'a> Reader<'a> {
    fn new(connection: &'a Connection, history_namespace: &'a str) -> Self {
        Self { connection, history_namespace, past: None, unread: BTreeMap::new() }
    }

    /// Returns the value, or else notes `what` is missing.
    fn keep<T>(&mut self, what: &'static str, outcome: Result<T, impl ToString>) -> Option<T> {
        outcome.map_err(|error| self.unread.insert(what, error.to_string())).ok()
    }

    async fn past(&mut self) -> &Past {
        if self.past.is_none() {
            let deletions = self.events("default", &format!("reason={DELETING_NODE}")).await;
            let stored = store::read(self.connection, self.history_namespace).await;
            let history = self.keep("the history", stored).flatten().unwrap_or_default();
            self.past = Some(Past { history, deletions });
        }
        self.past.get_or_insert_default()
    }

    /// Lists those of our own events that match.
    async fn events(&mut self, namespace: &str, field_selector: &str) -> Vec<RecordedEvent> {
        let mut found = Vec::new();
        let path = format!("/api/v1/namespaces/{namespace}/events");
        let selectors = [("fieldSelector", field_selector)];
        let listed = self.connection.list(&path, &selectors, |event| found.extend(record(event))).await;
        self.keep("the events", listed);
        found
    }
}

fn record(event: v1::Event) -> Option<RecordedEvent> {
    let component = event.source?.component?;
    Controller::iter().find(|controller| controller.event_source() == component)?;
    Some(RecordedEvent {
        node: event.involved_object.name?.as_str().into(),
        reason: event.reason?,
        message: event.message?,
        time: event.last_timestamp?.0,
    })
}
