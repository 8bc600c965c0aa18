//! The sandbox as a program, behind `make demo`, `make sandbox` and `make bench`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bench;
mod demo;
mod play;
#[path = "../sandbox/mod.rs"]
pub mod sandbox;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

#[derive(Parser)]
enum Command {
    /// Bring a mixed fleet into service while EC2 throttles, and show the result
    Demo(demo::Options),
    /// Time a scale-up, and print the figures as one line of JSON
    Bench(bench::Options),
    /// Act on a running sandbox. Its own `sandbox` command is this one
    Play(play::Options),
}

fn main() {
    match Command::parse() {
        Command::Demo(options) => demo::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Play(options) => play::send(&options),
    }
}

/// Drawn only on a terminal.
fn progress(label: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:>18} {bar:40.green/dim} {pos}/{len} {elapsed}").unwrap();
    ProgressBar::new(total as u64).with_style(style).with_prefix(label)
}
