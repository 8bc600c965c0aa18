//! The commands that need the AWS SDK. `light` stands in for this module in a build without it.

mod capacity;
mod doctor;
mod logging;

use std::process::ExitCode;

use anyhow::ensure;
use tracing::info;

use super::{AccountOptions, DoctorOptions, print, render};
use crate::{
    app,
    config::{flags::Flags, settings::Settings},
    controllers::preview::Preview,
    model::aws_error::AwsError,
};

/// Every command and flag is on offer.
pub fn adapt_help(command: clap::Command) -> clap::Command {
    command
}

/// `ignored` are the flags on the command line that have no effect.
pub async fn run_controllers(flags: Flags, ignored: &[&str]) -> anyhow::Result<()> {
    logging::init(flags.v, flags.logging_format);
    if !ignored.is_empty() {
        info!(flags = ignored.join(","), "these flags are accepted and have no effect");
    }
    let settings = Settings::load(&flags)?;
    if settings.once { preview(settings).await } else { app::run(settings).await }
}

async fn preview(settings: Settings) -> anyhow::Result<()> {
    let Preview { changes, failures } = app::preview(settings).await?;
    print(&render::preview::render(&changes))?;
    let failures: Vec<_> = failures.iter().map(AwsError::explanation).collect();
    ensure!(failures.is_empty(), "the preview is incomplete: {}", failures.join(" "));
    Ok(())
}

pub async fn run_doctor(options: DoctorOptions) -> anyhow::Result<ExitCode> {
    doctor::run(options).await
}

pub async fn run_capacity(options: &AccountOptions) -> anyhow::Result<()> {
    capacity::run(options).await
}
