//! The invariants of load balancers, by name, so that a script can tolerate those that the controller breaks.

use crate::world::World;

/// Something that must hold of load balancers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum BalancerInvariant {
    /// No write cuts a working port.
    NoPortCut,
    /// No write opens a port wider than its Service asks.
    NoneWiderThanAsked,
    /// No write changes a group or a rule of another owner.
    NothingForeignTouched,
    /// In the end each Service has its listeners, its targets and its source ranges.
    EveryServiceServed,
    /// In the end nothing is left of a Service that is gone.
    NothingLeftBehind,
    /// In the end the writes stop, and a fresh start makes none.
    NoWriteAtRest,
}

impl World {
    /// Fails the run, unless its script tolerates breaches of this invariant. Then the breach is only noted.
    pub fn breach(&mut self, invariant: BalancerInvariant, cause: String) {
        if !self.tolerated.contains(&invariant) {
            self.fail(format!("{invariant}: {cause}"));
        } else if self.breached.insert(invariant) {
            self.trace.step(format_args!("TOLERATED {invariant}: {cause}"));
        }
    }
}
