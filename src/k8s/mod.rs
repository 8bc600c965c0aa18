//! Everything that talks to the API server: the one Node watch, guarded writes, events and the Lease.

mod cache;
mod connection;
mod events;
mod kubeconfig;
mod lease;
mod paging;
mod services;
mod watch;
mod writer;

pub use cache::{Change, NodeCache};
pub use connection::{ApiError, Connection};
pub use events::Events;
pub use kubeconfig::{for_controller, for_user};
pub use lease::{Elector, holder};
pub use services::unserved_load_balancers;
pub use watch::{list_nodes, watch_nodes};
pub use writer::{NodeWriter, WriteError};
