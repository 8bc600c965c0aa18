//! `service-lb-controller`: a Classic or a Network Load Balancer for each Service that wants one.
//!
//! ```text
//!             CLB                                       NLB
//!   client ─▶ own group: the source ranges    client ─▶ managed group, if any: the source ranges
//!             listener, for each port                   listener, for each port
//!             pool: the CLB itself                      pool: a target group for each listener
//!               │                                         │
//!               ▼                                         ▼
//!             Node group: all traffic                   Node group: each nodePort from the source ranges,
//!             from the own group                        and each checked port from the NLB's subnets
//! ```
//!
//! | Word | Meaning |
//! |---|---|
//! | host | A Node that can be a target of some load balancer |
//! | target | A host that one Service selects |
//! | pool | What instances are registered with |
//! | member | An instance that is registered with a pool |
//! | own group | A security group that was made for one load balancer |
//! | Node group | A security group on a target. All Services share it |
//!
//! Every decision is a pure function of the Services, the `hosts` and the `account`, which is a `mirror` of AWS's
//! listings:
//!
//! - `spec` says what a Service asks for, and `assessment` whether it can have that.
//! - `families` says whether an NLB has IPv6, and in which family it reaches its targets.
//! - `need` says which rules one Service needs, and `rules` which rules a group may lose.
//! - `members` gives the next change to a load balancer's pools.
//! - `ownership` says what AWS proves to be a Service's.
//! - `schedule` says which listing is fresh enough, and when to try again.
//!
//! `reconcile` carries the decisions out, through `aws` and `services`. A Service says only what is wanted, since
//! anybody who may edit one can write anything on it. What may be deleted is decided by what AWS shows.

mod account;
mod assessment;
#[cfg(feature = "controller")]
pub mod aws;
pub mod families;
pub mod hosts;
mod members;
mod mirror;
pub mod model;
mod need;
mod ownership;
pub mod quotas;
#[cfg(feature = "controller")]
mod reconcile;
mod rules;
pub mod schedule;
pub mod services;
pub mod spec;
#[cfg(test)]
mod testing;

#[cfg(feature = "controller")]
pub use reconcile::run;
