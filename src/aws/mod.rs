//! The only user of the AWS SDK.
//!
//! A [`Site`] is one account in one region, and [`Sites`] finds the one that a Node is in. Every call of a site,
//! whatever the service, goes through its `caller`, which has a pacer for each action. Controllers leave their
//! questions in a `lookup_queue`, which turns many of them into one call. `ec2` and `elb` hold the calls themselves.

mod caller;
mod credentials;
mod discovery;
mod ec2;
mod elb;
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
mod trouble;

pub use caller::Token;
pub use discovery::{allowlist_warning, discover};
pub use ec2::{Ec2, capacity::Reservations, dry_run::SampleResources, routes::TableSelector};
pub use elb::{Elb, NewBalancer};
pub use retrying::placeholder;
pub use sdk::Access;
pub use site::Site;
pub use sites::Sites;
