//! What the subcommands print, as pure functions to text.

pub mod explain;
pub mod svg;
#[cfg(test)]
mod tests;
pub mod tree;

/// "1 Node", "2 Nodes".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}
