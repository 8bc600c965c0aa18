//! The history: which Nodes have left and why, and which have had a fault. It outlives Nodes, events and leaders.
//!
//! ```text
//!  Node cache ──▶ journal ──▶ keeper ──▶ the ConfigMap aws-ccm-history ──▶ aws-ccm history, aws-ccm explain
//!                 (every      (only the   (`store` reads and writes it,
//!                 replica)    leader)     in the `format`)
//! ```
//!
//! Say that the leader deletes the Node `gpu-7`. The leader and the standby each note a `record` in their `journal`,
//! with the same ID, since that is made from the Node's UID. The leader's `keeper` merges its record into the ConfigMap
//! within a minute. If the leader crashes before that, the standby takes over and merges its own. Either way the
//! departure is there once.

pub mod format;
pub mod journal;
#[cfg(feature = "controller")]
pub mod keeper;
pub mod record;
pub mod store;
pub mod tally;

/// The name of the ConfigMap, which is in the Lease's namespace.
pub const NAME: &str = "aws-ccm-history";
