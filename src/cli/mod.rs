//! The command line: parsing, logging, and the subcommands.

mod doctor;
mod explain;
mod go_style;
mod logging;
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
use tracing::{error, info};

use crate::{
    app,
    config::{
        flags::{Flags, given},
        go_values,
        settings::Settings,
    },
    k8s::{self, Connection},
    model::{allowlist::Allowlist, problem::printable},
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
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Draw the fleet's place in EC2's network, find free Nodes close together, or export it for a scheduler
    Topology(topology::Options),
    /// Say what state a Node is in, why, and what to do
    Explain(explain::Options),
    /// Check the configuration, the permissions and the cluster, changing nothing. Takes the controller's flags
    Doctor(Box<doctor::Options>),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// The flags of the commands that only read the cluster.
#[derive(Args)]
struct Reader {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The instance types that should have layers, if the controller has an allowlist of its own
    #[arg(long, value_name = "LIST|REGEX", default_value = Allowlist::DEFAULT, hide_default_value = true)]
    topology_instance_types: Allowlist,
}

impl Reader {
    fn connect(&self) -> anyhow::Result<Connection> {
        k8s::for_user(given(&self.kubeconfig), given(&self.context)).map(Connection::new)
    }
}

fn command() -> clap::Command {
    go_style::adapt(Cli::command()).mut_subcommand("doctor", go_style::adapt)
}

/// The command line, and the flags on it that have no effect.
fn parse(args: impl IntoIterator<Item = OsString>) -> Result<(Cli, Vec<&'static str>), clap::Error> {
    let command = command();
    let args = go_style::normalize(&command, args);
    let matches = command.try_get_matches_from(args)?;
    Ok((Cli::from_arg_matches(&matches)?, go_style::ignored(&matches)))
}

pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match parse(args) {
        Ok((cli, ignored)) => dispatch(cli, &ignored),
        Err(help) if !help.use_stderr() => print(&help.render().ansi().to_string()).map(|()| ExitCode::SUCCESS),
        Err(error) => return fail(&go_style::one_line(&error), 2),
    };
    outcome.unwrap_or_else(|error| fail(&format!("{error:#}"), 1))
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

fn dispatch(cli: Cli, ignored: &[&str]) -> anyhow::Result<ExitCode> {
    // One thread is plenty for work that waits on two APIs, and it makes batches full: a controller has asked all
    // that it has to ask before a resolver can run.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let wants_version = cli.version.is_some_and(|value| value == "raw" || go_values::boolean(&value) == Ok(true));
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, async {
        match cli.command {
            None if wants_version => print(concat!("aws-ccm ", env!("CARGO_PKG_VERSION"), "\n")),
            None => {
                logging::init(&cli.flags);
                if !ignored.is_empty() {
                    info!("these flags are accepted and have no effect: --{}", ignored.join(", --"));
                }
                app::run(Settings::load(cli.flags)?).await
            }
            Some(Command::Topology(options)) => topology::run(options).await,
            Some(Command::Explain(options)) => explain::run(options).await,
            Some(Command::Doctor(options)) => return doctor::run(*options).await,
            Some(Command::Completions { shell }) => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "aws-ccm", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        }
        .map(|()| ExitCode::SUCCESS)
    });
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Drops colour unless it is wanted, and takes a closed pipe for a reader that has seen enough.
fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
