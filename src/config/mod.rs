//! What the operator gives us. Flags and the cloud config file go in, and `settings` come out.

mod balancer_keys;
pub mod cloud;
pub mod flags;
mod gcfg;
pub mod go_values;
pub mod keys;
pub mod proxy;
mod selection;
pub mod settings;
pub mod sites;
