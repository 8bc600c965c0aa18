//! Talking to the API server. The cache of Services is in `load_balancer::services`.

mod client;
mod events;
mod freshness;
mod lease;
mod nodes;
mod permission;
mod service_marks;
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
pub use permission::Permission;
pub use service_marks::{MarkedService, marked_services};
pub use watch::{WatchSink, follow};

pub const SERVICES: &str = "/api/v1/services";
