//! The commands that need the AWS SDK. `light` stands in for this module in a build without it.

mod capacity;
mod doctor;
mod logging;

use std::process::ExitCode;

use anyhow::ensure;
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{AccountOptions, DoctorOptions, TextFormat, note, print, render};
use crate::{
    app,
    config::{flags::Flags, settings::Settings},
    controllers::preview::Preview,
    outside::Outside,
};

/// Leaves the help as it is, since the full build offers every command and flag.
pub fn adapt_help(command: clap::Command) -> clap::Command {
    command
}

/// Runs the controllers. `ignored` are the flags on the command line that have no effect, and `output` is the format of
/// a preview.
pub async fn run_controllers(flags: Flags, ignored: &[&str], output: TextFormat) -> anyhow::Result<()> {
    logging::init(flags.v, flags.logging_format);
    if !ignored.is_empty() {
        info!(flags = ignored.join(","), "these flags are accepted and have no effect");
    }
    let settings = Settings::load(&flags)?;
    if settings.once { preview(settings, output).await } else { app::run(settings, Outside::real()?, signals()?).await }
}

/// Runs the controllers as the program does for these arguments, but on another `outside`, and until it is told
/// to `stop`. It sets up no logging. Must be called within a `LocalSet`.
pub fn run_controllers_on(
    outside: Outside,
    args: Vec<String>,
    stop: CancellationToken,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async move {
        let (cli, _) = super::parse(args.into_iter().map(Into::into))?;
        app::run(Settings::load(&cli.flags)?, outside, stop.cancelled()).await
    })
}

/// A future that ends with the first SIGTERM or SIGINT.
fn signals() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn preview(settings: Settings, output: TextFormat) -> anyhow::Result<()> {
    let Preview { changes, failures, remarks } = app::preview(settings, Outside::real()?).await?;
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
