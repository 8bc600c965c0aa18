//! A Kubernetes cloud-controller-manager for AWS. `docs/architecture.md` is the map of this code.

mod app;
mod authority;
mod cli;
mod config;
mod controllers;
mod ec2;
mod inbox;
mod inspect;
mod k8s;
mod metrics;
mod model;
mod plan;
mod serve;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::run(std::env::args_os())
}
