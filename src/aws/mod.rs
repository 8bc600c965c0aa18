//! Talking to AWS.
//!
//! A [`Site`] is one account in one region, and [`Sites`] finds the one that a Node is in. Every call of a site,
//! whatever the service, goes through its `caller`, which has a pacer for each action. Controllers leave their
//! questions in a `lookup_queue`, which turns many of them into one call. `ec2` holds the calls for Nodes.
//! The calls for load balancers are in `load_balancer::aws`.

mod askers;
mod caller;
mod credentials;
mod discovery;
pub mod ec2;
mod error_log;
mod errors;
mod lookup_queue;
mod paging;
mod quotas;
mod reply;
mod retrying;
mod sdk;
mod signing;
mod site;
mod sites;
mod transport;
mod trimming;

pub use caller::{Caller, Token};
pub use discovery::{allowlist_warning, discover};
pub use ec2::{Ec2, capacity::Reservations, dry_run::SampleResources, routes::TableSelector};
pub use errors::SdkError;
pub use paging::Page;
pub use retrying::{placeholder, unless_done_already};
pub use sdk::{Access, Sdk};
pub use signing::SignedAs;
pub use site::Site;
pub use sites::Sites;
