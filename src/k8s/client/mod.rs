//! Reaching the API server. A `kubeconfig` gives the address and the user, and `credentials` turns that user into a
//! token or a certificate for a `session`. A `connection` says when each `request` may be sent. `paging` and
//! `service_account` are built on a connection. Each module uses only those that this paragraph names before it.

pub mod connection;
mod credentials;
pub mod error;
pub mod kubeconfig;
mod kubeconfig_file;
mod paging;
pub mod request;
mod service_account;
pub mod session;
