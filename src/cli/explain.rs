//! `aws-ccm explain`.

use anyhow::{Context, anyhow};
use k8s_openapi::{api::core::v1, jiff::Timestamp};
use strum::IntoEnumIterator;

use super::{ClusterOptions, print, render::explain};
use crate::{
    k8s::{self, Connection},
    model::{controller::Controller, node::Node, problem::Event, scope::Scope},
};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// The Node's name, with or without its domain, or its instance ID
    node: String,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub async fn run(Options { node: name, cluster }: Options) -> anyhow::Result<()> {
    let connection = cluster.connect()?;
    let nodes = k8s::list_nodes(&connection, &Scope::default(), "").await;
    let nodes = nodes.with_context(|| format!("cannot list the Nodes at {}", connection.server()))?;
    let node = explain::find(&name, &nodes).map_err(|closest| match &closest[..] {
        [] => anyhow!("the cluster has no Nodes"),
        _ => anyhow!("there is no Node {name:?}; the closest names are {}", closest.join(", ")),
    })?;
    let warning = latest_warning(&connection, node).await;
    print(&explain::explain(node, &nodes, warning.as_ref(), &cluster.topology_instance_types, Timestamp::now()))
}

async fn latest_warning(connection: &Connection, node: &Node) -> Option<Event> {
    let selector = format!("type=Warning,involvedObject.uid={}", node.uid);
    let mut events = Vec::<v1::Event>::new();
    // The conditions say the most, so a user who may not read events still gets an answer.
    connection
        .list("/api/v1/namespaces/default/events", &[("fieldSelector", &selector)], |event| events.push(event))
        .await
        .ok()?;
    let is_ours = |event: &v1::Event| {
        let component = event.source.as_ref().and_then(|source| source.component.clone());
        Controller::iter().any(|controller| Some(controller.name()) == component.as_deref())
    };
    let dated = |event: v1::Event| Some((Event::warning(&event.reason?, event.message?), event.last_timestamp));
    let warnings = events.into_iter().filter(is_ours).filter_map(dated);
    warnings.max_by_key(|(event, at)| (event.is_about_a_lost_instance(), at.clone())).map(|(event, _)| event)
}
