//! Reading and writing Nodes. The watch fills the `cache`, and so do the replies to the `writer`.

pub mod cache;
pub mod writer;
