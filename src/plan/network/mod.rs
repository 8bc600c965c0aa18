//! The pod network. `ipam` gives a Node its pod CIDRs, `routes` leads those to its instance, and `condition` tells the
//! Node how far that has come.

pub mod change_queue;
pub mod condition;
pub mod ipam;
pub mod need;
pub mod routes;
pub mod view;
