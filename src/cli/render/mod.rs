//! What the subcommands print, as pure functions to text.

pub mod at_risk;
pub mod capacity;
pub mod explain;
mod health;
pub mod history;
pub mod omissions;
pub mod preview;
mod shapes;
pub mod svg;
mod table;
#[cfg(test)]
mod tests;
pub mod tree;

/// Shortens a name to the length of a switch's. An NVIDIA clique has over 40 characters, and differs from others at
/// either end.
fn short_name(name: &str) -> String {
    const LONGEST: usize = 20;
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= LONGEST {
        return name.into();
    }
    letters[..10].iter().chain(&['…']).chain(&letters[letters.len() - 9..]).collect()
}
