//! What to ask EC2 next, and what to conclude from its answers.
//!
//! `lanes` fills each call from the open questions, `spacing` says when it may leave, and `bisection` saves a call that
//! one ID has spoiled. A miss counts only with `witnesses`, and a `search` finds the instance of a Node that names
//! none. `listing` and `write_off` spare the topology quota. `sites` makes one finding from those of several accounts.
//! `page_size` shrinks the pages of a listing that is too slow or too heavy.

pub mod bisection;
pub mod lanes;
pub mod listing;
pub mod page_size;
pub mod search;
pub mod sites;
pub mod spacing;
pub mod witnesses;
pub mod write_off;
