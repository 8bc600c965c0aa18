//! What any controller is made of, whatever it controls. Nothing here knows of Nodes.

pub mod authority;
pub mod inbox;
pub mod work_queue;
