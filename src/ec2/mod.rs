//! The only user of the AWS SDK: batching, pacing, caches and errors.

mod client;
mod convert;
mod discovery;
mod instances;
mod lanes;
mod ledger;
mod listing;
mod pacer;
mod permissions;
mod reply;
mod resolvers;
mod role;
mod routes;
mod sdk;
mod tags;
mod topology;
mod transport;

pub use client::{Ec2, Token};
pub use discovery::{Environment, allowlist_warning, discover};
pub use permissions::Props;
pub use resolvers::Resolvers;
pub use routes::TableSelector;
pub use tags::Tagger;
