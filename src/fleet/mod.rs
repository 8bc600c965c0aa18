//! Where the Nodes lie in EC2's network, which of them are free, and how to tell a scheduler. Nothing here does I/O.

pub mod capacity;
pub mod exports;
pub mod fit;
pub mod pods;
#[cfg(test)]
mod properties;
pub mod tree;
