//! What any controller is made of, whatever it controls.
//!
//! A controller of Kubernetes objects hears of them in an `inbox`, and takes them in turn from a `work_queue`. One that
//! keeps a set of things in AWS as they should be runs a `sync_loop`. One whose work on an object
//! is many calls has `workers`, which learn about AWS through a `shared_read`. All ask the `authority` before every
//! change.

pub mod authority;
pub mod change_log;
pub mod failure_log;
pub mod inbox;
pub mod observed;
pub mod owner;
pub mod pacer;
pub mod queue_metrics;
pub mod shared_read;
pub mod sync_loop;
pub mod work_queue;
pub mod workers;
