//! The calls to EC2, with a module for each kind of resource.

mod convert;
pub mod dry_run;
pub mod instances;
pub mod routes;
pub mod tags;
pub mod topology;
