//! The commands that need the AWS SDK. `light` stands in for this module in a build without it.

mod capacity;
mod doctor;
mod logging;

use std::process::ExitCode;

use anyhow::ensure;
use tracing::info;

use super::{AccountOptions, DoctorOptions, TextFormat, note, print, render};
use crate::{
    app,
    config::{flags::Flags, settings::Settings},
    controllers::preview::Preview,
};

/// Every command and flag is on offer.
pub fn adapt_help(command: clap::Command) -> clap::Command {
    command
}

/// `ignored` are the flags on the command line that have no effect. `output` is the format of a preview.
pub async fn run_controllers(flags: Flags, ignored: &[&str], output: TextFormat) -> anyhow::Result<()> {
    logging::init(flags.v, flags.logging_format);
    if !ignored.is_empty() {
        info!(flags = ignored.join(","), "these flags are accepted and have no effect");
    }
    let settings = Settings::load(&flags)?;
    if settings.once { preview(settings, output).await } else { app::run(settings).await }
}

async fn preview(settings: Settings, output: TextFormat) -> anyhow::Result<()> {
    let Preview { changes, failures, remarks } = app::preview(settings).await?;
    print(&match output {
        TextFormat::Text => render::preview::render(&changes),
        TextFormat::Json => serde_json::to_string_pretty(&render::preview::json(&changes, &failures))? + "\n",
    })?;
    for remark in remarks {
        note(&format!("Node health would be incomplete: {remark}"));
    }
    ensure!(failures.is_empty(), "the preview is incomplete: {}", failures.join(" "));
    Ok(())
}

pub async fn run_doctor(options: DoctorOptions) -> anyhow::Result<ExitCode> {
    doctor::run(options).await
}

pub async fn run_capacity(options: &AccountOptions) -> anyhow::Result<()> {
    capacity::run(options).await
}
