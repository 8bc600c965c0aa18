//! A Kubernetes cloud-controller-manager for AWS. `docs/development/architecture.md` is the map of this code.
//!
//! **This is no public API.** The library exists for the `aws-ccm` program, the simulation, the fuzz targets and
//! `cargo doc --document-private-items`, and any release may change it.
//!
//! The default feature `controller` holds the AWS SDK and the modules that need it. Without it, the decisions and the
//! commands that need only a kubeconfig build and test quickly.

#![deny(missing_docs)]
// Without the controllers, most decisions have no caller but their tests.
#![cfg_attr(not(feature = "controller"), allow(dead_code, unused_imports))]

#[cfg(feature = "controller")]
mod app;
#[cfg(feature = "controller")]
mod aws;
mod cli;
pub mod clock;
mod config;
#[cfg(feature = "controller")]
mod controllers;
mod fleet;
mod history;
mod k8s;
mod load_balancer;
mod metrics;
mod model;
#[cfg(feature = "controller")]
mod outside;
mod plan;
mod runtime;
#[cfg(feature = "controller")]
mod serve;
#[cfg(test)]
mod testing;
mod text;
mod timing;

/// The release, and the commit that it was built from.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("AWS_CCM_COMMIT"), ")");

pub use cli::run;
pub use config::cloud::CloudConfig;
pub use model::provider_id::ProviderId;
#[cfg(feature = "controller")]
pub use {aws::Access as AwsAccess, cli::run_controllers_on, outside::Outside};
