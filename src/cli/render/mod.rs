//! What the subcommands print, as pure functions to text.

pub mod explain;
pub mod svg;
#[cfg(test)]
mod tests;
pub mod tree;
