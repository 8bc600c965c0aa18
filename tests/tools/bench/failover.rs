//! A change of leader: the time from the signal until a GPU Node that registers just after it is in service.

use std::{thread, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Options, seconds};
use crate::sandbox::{Sandbox, process::Signal};

const RUNS: u32 = 3;
/// Long enough for a standby to list the Nodes, and for a new leader to look at them.
const SETTLING_TIME: Duration = Duration::from_secs(8);
/// How often a leader renews its Lease by default.
const RETRY_PERIOD: Duration = Duration::from_secs(2);

pub fn measure(sandbox: &Sandbox, options: &Options) -> Value {
    let flags = ["--controllers=*,-route", "--leader-elect"];
    let start = || sandbox.spawn(sandbox.controller(&flags).args(&options.flags));
    let mut leader = start();
    sandbox.see_one_through();

    let mut change_leader = |signal, run| {
        let standby = start();
        // The runs meet the leader at different moments between two renewals.
        thread::sleep(SETTLING_TIME + RETRY_PERIOD * run / RUNS);
        let signalled = Instant::now();
        leader.signal(signal);
        let gpu = sandbox.join("p5.48xlarge");
        sandbox.released(&gpu.dns);
        leader = standby;
        seconds(sandbox.history.read().releases[&gpu.dns].at - signalled)
    };
    let [stopped, killed] =
        [Signal::TERM, Signal::KILL].map(|signal| Vec::from_iter((0..RUNS).map(|run| change_leader(signal, run))));
    json!({ "seconds_after_sigterm": stopped, "seconds_after_sigkill": killed })
}
