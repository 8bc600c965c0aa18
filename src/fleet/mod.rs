//! Where the Nodes lie in EC2's network, which of them are free, and how to tell a scheduler. Nothing here does I/O.
//!
//! The `usage` of each Node adds up its pods and `dra`. With the `norm` of its type and its `taints`, that gives its
//! `availability`, which every subcommand goes by. From those and its `ultra_server` comes a `member`, and the members
//! form a `tree`. A `fit` chooses among them, a `job` lies on some of them, and the `exports` describe them.
//! `diagnosis`, `risk`, `capacity` and `autoscaler` need no tree.

pub mod autoscaler;
pub mod availability;
pub mod capacity;
pub mod diagnosis;
pub mod dra;
pub mod exports;
pub mod fit;
pub mod job;
pub mod member;
mod norm;
pub mod risk;
mod taints;
pub mod tree;
pub mod ultra_server;
pub mod usage;
