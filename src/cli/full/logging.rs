//! Logs, on standard error.

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::flags::LogFormat;

pub fn init(verbosity: i64, format: LogFormat) {
    // Deployments of the Go CCM pass `--v=2` as their normal level.
    let ours = if verbosity >= 3 { Level::DEBUG } else { Level::INFO };
    // The libraries' errors reach us as values and are logged once, with a remedy. Their traces can hold secrets.
    let filter = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), ours)
        .with_default((verbosity >= 5).then_some(Level::DEBUG));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(verbosity >= 5).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_current_span(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
