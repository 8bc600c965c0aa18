//! What the operator gives us: flags and the cloud config file, and the validated settings made of both.

pub mod cloud;
pub mod controllers;
pub mod flags;
mod gcfg;
pub mod go_values;
mod network;
pub mod proxy;
pub mod settings;
