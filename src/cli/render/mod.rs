//! What the subcommands print, as pure functions to text.

pub mod capacity;
pub mod explain;
mod health;
pub mod svg;
pub mod table;
#[cfg(test)]
mod tests;
pub mod tree;
