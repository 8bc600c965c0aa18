//! The whole controller in one process, on a paused clock, with its default timings. One seed fixes everything.
//!
//! ```text
//!   a script ──▶ world: machines, Services, faults ◀── invariants, after every write
//!                   │ the API server in memory  │ the AWS simulator
//!                   └────────── network ────────┘      rights, delays and faults
//!                                  ▲ kube's client, and the AWS SDK
//!                          replicas: the program's own `app::run`
//! ```
//!
//! A script is a random `storm`, a fixed one with `crash_points`, a tour of the shipped `rights`, or one of the
//! `scenarios`. When its faults stop, the `ending` checks that all comes to rest. `docs/development/simulation.md` says
//! more.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../sandbox/mod.rs"]
pub mod sandbox;

mod crash_points;
mod ending;
mod invariants;
mod network;
mod replicas;
mod rights;
mod run;
mod scenarios;
mod seeds;
mod storm;
mod trace;
mod world;
