//! What must hold after every write of the controller, whatever has gone wrong around it.
//!
//! Two more are checked as a request leaves, in `network`: that its sender holds the Lease, and that the shipped
//! rights allow it.

pub mod aws;
pub mod balancers;
pub mod nodes;
