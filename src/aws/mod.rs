//! The only user of the AWS SDK: batching, pacing, caches and errors.

mod call;
mod discovery;
mod ec2;
mod lookup_queue;
mod pacer;
mod reply;
mod role;
mod sdk;
mod site;
mod transport;

pub use call::{Ec2, Token};
pub use discovery::{Environment, allowlist_warning, discover};
pub use ec2::{dry_run::SampleResources, routes::TableSelector, tags::Tagger};
pub use site::Resolvers;
