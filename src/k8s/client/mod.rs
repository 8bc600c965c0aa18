//! Reaching the API server. A `kubeconfig` gives the address and the user, and `credentials` turns that user into a
//! token or a certificate for a `session`. A `connection` says when each `request` may be sent.

pub mod connection;
mod credentials;
pub mod error;
pub mod kubeconfig;
mod kubeconfig_file;
mod paging;
pub mod request;
pub mod session;
