//! Where the Nodes lie in EC2's network, which of them are free, and how to tell a scheduler. Nothing here does I/O.
//!
//! From the `usage` of each Node and its `availability` comes a `member`, and the members form a `tree`. A `fit`
//! chooses among them, a `job` lies on some of them, and the `exports` describe them. `diagnosis`, `risk` and
//! `capacity` stand alone.

pub mod availability;
pub mod capacity;
pub mod diagnosis;
pub mod exports;
pub mod fit;
pub mod job;
pub mod member;
#[cfg(test)]
mod properties;
pub mod risk;
pub mod tree;
pub mod usage;
