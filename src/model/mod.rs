//! The vocabulary of every other layer. Nothing here does I/O or reads a clock.

pub mod action;
pub mod allowlist;
pub mod aws_error;
pub mod backlog;
pub mod census;
pub mod change;
pub mod controller;
pub mod family;
pub mod ids;
pub mod instance;
pub mod label;
pub mod lookup;
pub mod node;
pub mod object;
pub mod problem;
pub mod provider_id;
pub mod quota;
pub mod route;
pub mod scope;
pub mod search;
pub mod selector;
pub mod time;
pub mod topology;
pub mod wire;
pub mod write;
