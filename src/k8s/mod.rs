//! Everything that talks to the API server: the one Node watch, guarded writes, events and the Lease.

mod cache;
mod connection;
mod credentials;
mod error;
mod events;
mod freshness;
mod kubeconfig;
mod lease;
mod paging;
mod services;
mod watch;
mod writer;

pub use cache::{Change, NodeCache};
pub use connection::Connection;
pub use error::ApiError;
pub use events::{Events, NOTICE_CHECK_PERIOD};
pub use freshness::Freshness;
pub use kubeconfig::{for_controller, for_user};
pub use lease::{Elector, holder};
pub use services::unserved_load_balancers;
pub use watch::{list_nodes, watch_nodes};
pub use writer::{NodeWriter, WriteError, write_failed};
