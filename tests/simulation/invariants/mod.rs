//! What must hold after every write of the controller, whatever has gone wrong around it.
//!
//! `network` checks two more invariants as a request leaves: that its sender holds the Lease, and that the shipped
//! rights allow it.

pub mod aws;
pub mod history;
pub mod nodes;
pub mod pods;
