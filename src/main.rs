//! A Kubernetes cloud-controller-manager for AWS. `docs/architecture.md` is the map of this code.

mod app;
mod aws;
mod cli;
mod config;
mod controllers;
mod fleet;
mod k8s;
mod metrics;
mod model;
mod plan;
mod runtime;
mod serve;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::run(std::env::args_os())
}
