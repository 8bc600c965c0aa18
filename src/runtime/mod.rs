//! What any controller is made of, whatever it controls.
//!
//! A controller hears of its objects in an `inbox`, and its `workers` take them in turn from a `work_queue`. Work that
//! needs the same listing of AWS gets it through a `shared_read`. All ask the `authority` before every change.

pub mod authority;
pub mod change_log;
pub mod failure_log;
pub mod inbox;
pub mod observed;
pub mod owner;
pub mod pacer;
pub mod shared_read;
pub mod work_queue;
pub mod workers;
