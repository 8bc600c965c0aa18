//! Talking to the API server. The cache of Services is in `load_balancer::services`.

mod client;
mod events;
mod freshness;
mod lease;
mod marked_objects;
mod nodes;
mod permission;
mod pods;
mod watch;
mod write;

pub use client::{
    connection::Connection,
    error::ApiError,
    kubeconfig::{for_controller, for_tool, for_user},
    session::{ClientMaker, over_the_network},
};
pub use events::{EventPoster, Events};
pub use freshness::Freshness;
pub use lease::{Elector, lease_status, lease_statuses};
pub use marked_objects::{MarkedObject, marked_pods, marked_services};
pub use nodes::{
    cache::{CacheEvent, NodeCache},
    list_nodes,
    writer::{NodeWriter, write_failed},
};
pub use permission::Permission;
pub use pods::{AskingPod, PODS, PodCache, pods_on};
pub use watch::{WatchSink, follow};
pub use write::WriteError;

pub const SERVICES: &str = "/api/v1/services";
