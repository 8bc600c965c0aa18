//! `aws-ccm topology`.

use std::{
    collections::{HashMap, HashSet},
    num::NonZeroUsize,
    time::Duration,
};

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{
    ClusterOptions, print,
    render::{svg, tree},
};
use crate::{
    config::go_values,
    fleet::{
        exports,
        fit::{self, Fit},
        pods::Pod,
        tree::Fleet,
    },
    k8s,
    model::{label::Label, node::Node, scope::Scope},
    text::count,
};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Pick the N free Nodes that lie closest together
    #[arg(long, value_name = "N", required_if_eq("output", "affinity"))]
    fit: Option<NonZeroUsize>,
    /// Count a Node as free only if EC2 leaves it to you for this long, such as 72h
    #[arg(long = "for", value_name = "DURATION", value_parser = go_values::duration)]
    lasting: Option<Duration>,
    /// Only these instance types or families, such as p5.48xlarge or p5
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    instance_types: Vec<String>,
    /// Only Nodes that match this label selector
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// List the Nodes on each switch
    #[arg(long)]
    nodes: bool,
    /// Draw the tree down to this layer [default: as deep as stays readable]
    #[arg(long, value_name = "LAYER")]
    depth: Option<usize>,
    /// Do not read pods, and count every available Node as free
    #[arg(long)]
    ignore_pods: bool,
    /// The format. With --fit, those from affinity on hold only the chosen Nodes
    #[arg(short, long, value_name = "FORMAT", default_value = "tree", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Tree,
    Json,
    Yaml,
    Svg,
    Affinity,
    Hostfile,
    Slurm,
    Kueue,
    Kai,
    Volcano,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    fleet: &'a Fleet,
    fit: Option<&'a Fit>,
}

impl Options {
    fn needed_until(&self, now: Timestamp) -> Option<Timestamp> {
        Some(now.saturating_add(self.lasting?).unwrap_or(Timestamp::MAX))
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let connection = options.cluster.connect()?;
    let nodes = k8s::list_nodes(&connection, &Scope::default(), &options.selector).await;
    let mut nodes = nodes.with_context(|| format!("cannot list the Nodes at {}", connection.server()))?;
    nodes.retain(|node| {
        options.instance_types.is_empty()
            || options.instance_types.iter().any(|instance_type| is_of_type(node, instance_type))
    });

    let mut usage = HashMap::new();
    let shows_use =
        options.fit.is_some() || matches!(options.output, Format::Tree | Format::Json | Format::Yaml | Format::Svg);
    if shows_use && !options.ignore_pods {
        let listed =
            connection.list("/api/v1/pods", &[("fieldSelector", Pod::ACTIVE)], |pod: Pod| pod.add_to(&mut usage)).await;
        listed.context("cannot list pods to see which Nodes are free; --ignore-pods does without")?;
    }
    let now = Timestamp::now();
    let fleet = Fleet::new(&nodes, &usage, &options.cluster.topology_instance_types, options.needed_until(now));
    let fit = options.fit.map(|wanted| {
        let free = fleet.totals().free_nodes;
        fit::best(&fleet, wanted.get())
            .with_context(|| format!("no room for {}: at most {free} would fit", count(wanted.get(), "Node")))
    });
    print(&render(&fleet, fit.transpose()?.as_ref(), &options, now)?)
}

fn is_of_type(node: &Node, wanted: &str) -> bool {
    let instance_type = node.label(Label::InstanceType).unwrap_or_default();
    [instance_type, instance_type.split('.').next().unwrap_or(instance_type)]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(wanted.trim()))
}

fn render(fleet: &Fleet, fit: Option<&Fit>, options: &Options, now: Timestamp) -> anyhow::Result<String> {
    let exported = || {
        let chosen: Option<HashSet<_>> = fit.map(|fit| fit.nodes.iter().collect());
        let members =
            fleet.members().filter(|member| chosen.as_ref().is_none_or(|chosen| chosen.contains(&member.name)));
        let exported = Fleet::of(members.cloned().collect());
        ensure!(!exported.zones.is_empty(), "nothing to export: no selected Node has topology labels");
        Ok(exported)
    };
    Ok(match options.output {
        Format::Tree => tree::render(fleet, fit, tree::Options { nodes: options.nodes, depth: options.depth }, now),
        Format::Json => serde_json::to_string_pretty(&Report { fleet, fit })? + "\n",
        Format::Yaml => serde_saphyr::to_string(&Report { fleet, fit })?,
        Format::Svg => svg::render(fleet, fit, now),
        Format::Affinity => {
            serde_saphyr::to_string(&exports::affinity(&exported()?, fleet, options.needed_until(now)))?
        }
        Format::Hostfile => exports::hostfile(&exported()?),
        Format::Slurm => exports::slurm(&exported()?),
        Format::Kueue => serde_saphyr::to_string_multiple(&exports::kueue(&exported()?))?,
        Format::Kai => serde_saphyr::to_string_multiple(&exports::kai(&exported()?))?,
        Format::Volcano => serde_saphyr::to_string_multiple(&exports::volcano(&exported()?))?,
    })
}
