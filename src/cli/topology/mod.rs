//! `aws-ccm topology`.

mod output;
mod watch;

use std::{num::NonZeroUsize, time::Duration};

use anyhow::ensure;
use jiff::Timestamp;

use super::{ClusterOptions, namespace_name, note, print, read};
use crate::{
    clock,
    config::go_values,
    fleet::{availability::Needs, exports::objects::SplitBy, fit, usage::Usages},
    k8s::Connection,
    model::{
        node::Node,
        scope::{Ignored, Scope},
        selector::Selector,
    },
};

/// The arguments of `aws-ccm topology`.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Pick the N free Nodes of one type that lie closest together
    #[arg(long, value_name = "N", conflicts_with = "pods", required_if_eq("output", "affinity"))]
    fit: Option<NonZeroUsize>,
    /// Take the fit's Nodes from each UltraServer, or else from each last switch, in multiples of N
    #[arg(long, value_name = "N", requires = "fit")]
    segment: Option<NonZeroUsize>,
    /// Want N more free Nodes under the fit's switch, to replace any that fail
    #[arg(long, value_name = "N", requires = "fit", default_value_t = 0, hide_default_value = true)]
    spares: usize,
    /// Let the fit cross zones and VPCs if it must. EFA traffic cannot
    #[arg(long, requires = "fit")]
    spread: bool,
    /// Count a Node as free only if it is known to last this long, such as 72h or 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = go_values::duration_or_days)]
    lasting: Option<Duration>,
    /// The keys of taints that the job tolerates
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    tolerate: Vec<String>,
    /// Only these instance types or families, such as p5.48xlarge or p5
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    instance_types: Vec<String>,
    /// Only Nodes that match this label selector
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: Selector,
    /// Show where the pods that match this label selector lie
    #[arg(long, value_name = "SELECTOR")]
    pods: Option<Selector>,
    /// The namespace of those pods [default: whichever has them]
    #[arg(short, long, requires = "pods", value_parser = namespace_name)]
    namespace: Option<String>,
    /// List the Nodes on each switch
    #[arg(long)]
    nodes: bool,
    /// Draw the tree down to this layer [default: as deep as stays readable]
    #[arg(long, value_name = "LAYER")]
    depth: Option<usize>,
    /// Do not read pods, and count every available Node as free
    #[arg(long)]
    ignore_pods: bool,
    /// Keep drawing the tree as Nodes come and go
    #[arg(short, long, conflicts_with_all = ["output", "pods"])]
    watch: bool,
    /// The format. With --fit or --pods, those from affinity on hold only those Nodes
    #[arg(short, long, value_name = "FORMAT", default_value = "tree", ignore_case = true)]
    output: Format,
    /// With -o kueue: make separate flavors by this
    #[arg(long, value_name = "KEY", ignore_case = true)]
    split_by: Option<SplitBy>,
    /// With -o slurm-yaml: the base size of a block [default: the commonest size of an UltraServer]
    #[arg(long, value_name = "N")]
    block_size: Option<NonZeroUsize>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Tree,
    Json,
    Yaml,
    Svg,
    Affinity,
    Hostfile,
    Slurm,
    SlurmYaml,
    Kueue,
    Kai,
    Volcano,
}

impl Options {
    fn needs(&self, now: Timestamp) -> Needs {
        // As kubectl writes a taint, the key is followed by its value and its effect.
        let key = |taint: &String| taint.trim().split(['=', ':']).next().unwrap_or_default().to_owned();
        Needs { tolerated: self.tolerate.iter().map(key).collect(), start: now, length: self.lasting }
    }

    fn fit_request(&self) -> Option<fit::Request> {
        let plain = fit::Request::of(self.fit?);
        Some(fit::Request {
            segment: self.segment.unwrap_or(plain.segment),
            spares: self.spares,
            may_spread: self.spread,
            ..plain
        })
    }

    /// Refuses flags that do not go together.
    fn check(&self) -> anyhow::Result<()> {
        if let Some(fit::Request { nodes, segment, .. }) = self.fit_request() {
            ensure!(
                nodes.get() % segment == 0,
                "--fit {nodes} is no multiple of --segment {segment}; change one of them"
            );
        }
        ensure!(self.split_by.is_none() || self.output == Format::Kueue, "--split-by is for flavors; add -o kueue");
        let has_blocks = self.output == Format::SlurmYaml;
        ensure!(self.block_size.is_none() || has_blocks, "--block-size is for Slurm's blocks; add -o slurm-yaml");
        Ok(())
    }

    async fn read_usages(&self, connection: &Connection) -> anyhow::Result<Usages> {
        if self.needs_pods() {
            read::usages(connection).await
        } else {
            Ok(read::offers(connection).await?.unwrap_or_default())
        }
    }

    /// Whether the filters let the Node through. A Node that is still waiting may have no type on its labels yet, and
    /// could be of any.
    fn selects(&self, node: &Node) -> bool {
        if node.ignored == Some(Ignored::NotSelected) {
            return false;
        }
        match node.instance_type() {
            _ if self.instance_types.is_empty() => true,
            Some(instance_type) => self.instance_types.iter().any(|wanted| is_of_type(instance_type, wanted)),
            None => node.is_uninitialized(),
        }
    }

    fn scope(&self) -> Scope {
        Scope { selector: self.selector.clone(), ..Scope::default() }
    }

    fn needs_pods(&self) -> bool {
        let shows_use =
            self.fit.is_some() || matches!(self.output, Format::Tree | Format::Json | Format::Yaml | Format::Svg);
        // A job's tree shows its own pods.
        let shows_only_a_job = self.pods.is_some() && self.output == Format::Tree;
        shows_use && !shows_only_a_job && !self.ignore_pods
    }
}

/// Whether the instance type is the `wanted` type, or of that family. `p6` is the family of `p6-b200.48xlarge` too.
fn is_of_type(instance_type: &str, wanted: &str) -> bool {
    let wanted = wanted.trim().to_ascii_lowercase();
    let rest = instance_type.strip_prefix(wanted.trim_start_matches("ml."));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    options.check()?;
    let connection = options.cluster.kubeconfig.connect()?;
    let nodes = read::nodes(&connection, &options.scope()).await?;
    let usages = options.read_usages(&connection).await?;
    if options.watch {
        return watch::run(&connection, &options, usages).await;
    }

    let pods = match &options.pods {
        Some(selector) => Some(read::job(&connection, selector, options.namespace.as_deref()).await?),
        None => None,
    };
    let view = output::View::new(&options, nodes, &usages, pods.as_ref(), clock::wall());
    let text = view.render();
    for line in view.notes() {
        note(&line);
    }
    print(&text?)
}
