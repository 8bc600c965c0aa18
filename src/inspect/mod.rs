//! Turning Nodes and their labels into something to read or to hand to a scheduler. Nothing here does I/O.

pub mod explain;
pub mod exports;
pub mod fit;
pub mod fleet;
pub mod pods;
pub mod svg;
#[cfg(test)]
mod tests;
pub mod tree;

/// "1 Node", "2 Nodes".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}
