//! Everything that talks to the API server.

mod client;
mod events;
mod freshness;
mod lease;
mod nodes;
mod services;
mod watch;

pub use client::{
    connection::Connection,
    error::ApiError,
    kubeconfig::{for_controller, for_tool, for_user},
    session::{ClientMaker, over_the_network},
};
pub use events::Events;
pub use freshness::Freshness;
pub use lease::{Elector, lease_status, lease_statuses};
pub use nodes::{
    cache::{CacheEvent, NodeCache},
    list_nodes,
    writer::{NodeWriter, WriteError, write_failed},
};
pub use services::{
    cache::ServiceCache,
    list_load_balancers,
    marks::{MarkedService, marked_services},
    writer::ServiceWriter,
};
pub use watch::follow;
