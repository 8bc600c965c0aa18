//! What stands in for `full` in a build without the AWS SDK. Its commands still parse, so that they can say why they
//! do not run.

use std::process::ExitCode;

use anyhow::bail;

use super::{AccountOptions, DoctorOptions, TextFormat};
use crate::config::flags::Flags;

const REMEDY: &str = "this build has only the commands topology, explain, at-risk, history, cleanup and completions; \
                      for the controllers, doctor and capacity, install aws-ccm without --no-default-features";

/// Hides what this build cannot do.
pub fn adapt_help(command: clap::Command) -> clap::Command {
    command
        .about("Shows where the Nodes of a Kubernetes cluster lie in EC2's network. This build has no controllers.")
        .after_help(None)
        .mut_args(|arg| if arg.get_id() == "version" { arg } else { arg.hide(true) })
        .mut_subcommand("doctor", |doctor| doctor.hide(true))
        .mut_subcommand("capacity", |capacity| capacity.hide(true))
}

pub async fn run_controllers(_: Flags, _: &[&str], _: TextFormat) -> anyhow::Result<()> {
    bail!(REMEDY)
}

pub async fn run_doctor(_: DoctorOptions) -> anyhow::Result<ExitCode> {
    bail!(REMEDY)
}

pub async fn run_capacity(_: &AccountOptions) -> anyhow::Result<()> {
    bail!(REMEDY)
}
