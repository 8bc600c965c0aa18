//! The command line: parsing it, and the subcommands.

mod at_risk;
mod cleanup;
mod explain;
#[cfg(feature = "controller")]
mod full;
mod go_style;
mod history;
#[cfg(not(feature = "controller"))]
mod light;
mod read;
#[cfg(test)]
mod reference;
mod render;
#[cfg(test)]
mod tests;
mod topology;

use std::{
    ffi::OsString,
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::error;

#[cfg(feature = "controller")]
use self::full as build;
#[cfg(feature = "controller")]
pub use self::full::run_controllers_on;
#[cfg(not(feature = "controller"))]
use self::light as build;
use crate::{
    config::{
        flags::{Flags, given},
        go_values,
    },
    k8s::{self, ApiError, Connection},
    model::{allowlist::Allowlist, leader::LeaseStatus},
    plan::lease,
    text::printable,
};

/// A Kubernetes cloud-controller-manager for AWS. With no command, it runs the controllers.
#[derive(Parser)]
#[command(name = "aws-ccm", bin_name = "aws-ccm", args_conflicts_with_subcommands = true, max_term_width = 120)]
#[command(after_help = "Every other flag of kubernetes/cloud-provider-aws is accepted and has no effect.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the version
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    version: Option<String>,
    /// With --dry-run --once: the format of the preview
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Draw the fleet's place in EC2's network, find free Nodes close together, or export it for a scheduler
    Topology(topology::Options),
    /// Say what state a Node or a Service's load balancer is in, why, and what to do
    Explain(explain::Options),
    /// List the workloads on Nodes that are impaired or end soon, and the Nodes among those that can be repaired now
    AtRisk(at_risk::Options),
    /// Show which Nodes have left and why, and which have had faults, or count the faults by switch
    History(history::Options),
    /// Check the configuration, the permissions and the cluster, changing nothing. Takes the controller's flags
    Doctor(Box<DoctorOptions>),
    /// List the reservations and Capacity Blocks behind the Nodes, and what runs in them. Takes the controller's flags
    Capacity(Box<AccountOptions>),
    /// List all that only aws-ccm has written in the cluster, and with --yes remove it: for a rollback or an uninstall
    Cleanup(cleanup::Options),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct DoctorOptions {
    /// Check the RBAC of this user, such as system:serviceaccount:kube-system:aws-ccm [default: your own]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    #[command(flatten)]
    account: AccountOptions,
}

/// The flags of the commands that read AWS as the controller would.
#[derive(Args)]
struct AccountOptions {
    /// The format
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: TextFormat,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TextFormat {
    Text,
    Json,
}

/// The flags of the commands that only read the cluster.
#[derive(Args)]
struct ClusterOptions {
    #[command(flatten)]
    kubeconfig: KubeconfigOptions,
    /// The instance types that should have layers, if the controller has an allowlist of its own
    #[arg(long, value_name = "LIST|REGEX", default_value = Allowlist::DEFAULT, hide_default_value = true)]
    topology_instance_types: Allowlist,
}

/// How a command finds the cluster.
#[derive(Args)]
struct KubeconfigOptions {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubeconfigOptions {
    fn connect(&self) -> anyhow::Result<Connection> {
        k8s::for_user(given(&self.kubeconfig), given(&self.context)).map(Connection::new)
    }
}

/// How a command finds the controller's Lease.
#[derive(Args)]
struct LeaseOptions {
    /// The controller's Lease, if it has none of the default names
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = namespace_name)]
    leader_elect_resource_namespace: String,
}

impl LeaseOptions {
    async fn read(&self, connection: &Connection) -> Result<Vec<LeaseStatus>, ApiError> {
        let names = given(&self.leader_elect_resource_name).map_or(lease::DEFAULT_NAMES.into(), |name| vec![name]);
        k8s::lease_statuses(connection, &self.leader_elect_resource_namespace, &names).await
    }
}

/// Accepts a namespace's name. It goes into the path of a request, so nothing else may pass for one.
fn namespace_name(text: &str) -> Result<String, &'static str> {
    let is_a_name = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_a_name.then(|| text.to_ascii_lowercase()).ok_or("that is no namespace's name; use letters, digits and -")
}

/// Runs the program with these arguments, of which the first is its name.
pub fn run(args: Vec<OsString>) -> ExitCode {
    let outcome = match parse(args) {
        Ok((cli, ignored)) => run_on_one_thread(dispatch(cli, &ignored)),
        Err(help) if !help.use_stderr() => print(&help.render().ansi().to_string()).map(|()| ExitCode::SUCCESS),
        Err(error) => return fail(&go_style::one_line(&error), 2),
    };
    outcome.unwrap_or_else(|error| fail(&format!("{error:#}"), 1))
}

fn command() -> clap::Command {
    go_style::adapt(Cli::command())
        .mut_subcommand("doctor", go_style::adapt)
        .mut_subcommand("capacity", go_style::adapt)
}

/// The command line, and the flags on it that have no effect.
fn parse(args: impl IntoIterator<Item = OsString>) -> Result<(Cli, Vec<&'static str>), clap::Error> {
    let command = build::adapt_help(command());
    let args = go_style::normalize(&command, args);
    let matches = command.try_get_matches_from(args)?;
    Ok((Cli::from_arg_matches(&matches)?, go_style::ignored(&matches)))
}

/// Runs the work on one thread, which is plenty for work that waits on two APIs. One thread also fills batches: a
/// controller has asked all that it has to ask before a look-up queue can run.
fn run_on_one_thread(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    // The generator would seed itself from the clock, and two replicas' identities must never be alike.
    fastrand::seed(getrandom::u64()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(cli: Cli, ignored: &[&str]) -> anyhow::Result<ExitCode> {
    let wants_version = cli.version.is_some_and(|value| value == "raw" || go_values::boolean(&value) == Ok(true));
    match cli.command {
        None if wants_version => print(&format!("aws-ccm {}\n", crate::VERSION))?,
        None => build::run_controllers(cli.flags, ignored, cli.output).await?,
        Some(Command::Topology(options)) => topology::run(options).await?,
        Some(Command::Explain(options)) => explain::run(options).await?,
        Some(Command::AtRisk(options)) => at_risk::run(&options).await?,
        Some(Command::History(options)) => history::run(&options).await?,
        Some(Command::Cleanup(options)) => cleanup::run(&options).await?,
        Some(Command::Doctor(options)) => return build::run_doctor(*options).await,
        Some(Command::Capacity(options)) => build::run_capacity(&options).await?,
        Some(Command::Completions { shell }) => print_completions(shell)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut build::adapt_help(Cli::command()), "aws-ccm", &mut script);
    print(&String::from_utf8_lossy(&script))
}

fn fail(message: &str, code: u8) -> ExitCode {
    if tracing::dispatcher::has_been_set() {
        error!("{}", printable(message));
    } else {
        // If standard error is closed too, the exit code is all that is left.
        let _ = writeln!(std::io::stderr(), "error: {}", printable(message));
    }
    ExitCode::from(code)
}

/// Writes to standard output. It drops colour unless that is wanted, and takes a closed pipe for a reader that has seen
/// enough.
fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes a remark to standard error, which leaves the output fit for a pipe.
fn note(text: &str) {
    // With standard error closed, the output is still worth having.
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}
