//! What to ask EC2 next, and what to conclude from its answers.

pub mod lanes;
pub mod listing;
