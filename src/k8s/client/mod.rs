//! Reaching the API server. A `kubeconfig` gives the address and the user, `credentials` turns that user into a token
//! or a certificate, and a `connection` sends requests with them.

pub mod connection;
mod credentials;
pub mod error;
pub mod kubeconfig;
mod paging;
