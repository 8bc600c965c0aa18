//! Leader election.

use std::{
    io::{BufRead, BufReader, Write},
    time::Duration,
};

use crate::{
    prelude::*,
    sandbox::{Ccm, process::Process},
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const QUICK: [&str; 4] = [
    "--leader-elect",
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
];

fn leader_and_standby(sandbox: &Sandbox, flags: &[&str]) -> (Ccm, Ccm) {
    let leader = sandbox.start(flags);
    sandbox.see_one_through();
    let standby = sandbox.start(flags);
    wait::until("the standby's warm cache", || standby.log().contains("waiting for the Lease"));
    (leader, standby)
}

#[test]
fn sigterm_releases_the_lease_so_that_nobody_waits_for_it() {
    let sandbox = Sandbox::default();
    let (mut leader, _standby) = leader_and_standby(&sandbox, &["--leader-elect", "--leader-elect-lease-duration=1h"]);
    leader.signal(Signal::TERM);
    assert!(wait::some("the leader to exit", || leader.exit_status()).success());
    sandbox.see_one_through();
}

#[test]
fn a_standby_that_may_watch_the_lease_does_not_wait_for_its_next_try() {
    let sandbox = Sandbox::default();
    sandbox.plane.grant_shipped_rights();
    let timings = ["lease-duration=3h", "renew-deadline=2h", "retry-period=1h"];
    let timings = timings.map(|timing| format!("--leader-elect-{timing}"));
    let (leader, standby) = leader_and_standby(&sandbox, &["--leader-elect", &timings[0], &timings[1], &timings[2]]);
    wait::holds(1, "it stands by", || !standby.log().contains("leading"));
    leader.signal(Signal::TERM);
    wait::until("the takeover", || standby.log().contains("leading"));
}

/// The pause comes between two calls of one batch: the first is logged, and the log is a pipe that has filled up. On
/// waking, the second leaves before any timer can fire, so only the clock check in `Authority` can stop it.
#[test]
fn a_leader_paused_past_its_lease_writes_nothing_when_it_wakes() {
    let sandbox = Sandbox::default();
    // The batch fails for the second instance, and is tried again by halves.
    let [first, second] = [sandbox.join(M5), sandbox.join(M5)];
    sandbox.ec2.fail_next("CreateTags", "InvalidInstanceID.NotFound", 1);
    sandbox.ec2.cloud().latency = Duration::from_secs(1);
    let (log, mut filler) = std::io::pipe().unwrap();
    let mut command = sandbox.controller(&[&QUICK[..], &["--controllers=tagging", "--tags=a=b"]].concat());
    let mut leader = Process::spawn_logging_to(&mut command, filler.try_clone().unwrap(), &sandbox.plane.scratch);
    wait::until("the first half", || sandbox.ec2.current(&first).tags.contains_key("a"));
    std::thread::spawn(move || filler.write_all(&vec![b' '; 4 << 20]));
    let is_untouched = || sandbox.ec2.current(&second).tags == second.tags;
    wait::holds(8, "the pause outlasts the Lease", is_untouched);

    let before = writes(&sandbox);
    assert!(BufReader::new(log).lines().any(|line| line.unwrap().contains("lost the Lease")));
    assert_eq!(wait::some("the leader to exit", || leader.exit_status()).code(), Some(1));
    wait::holds(2, "nothing is written", || is_untouched() && writes(&sandbox) == before);
}

#[test]
fn a_go_replicas_lease_is_respected_whatever_its_clock_says() {
    let sandbox = Sandbox::default();
    let renewal = |second: u32| {
        json!({
            "spec": { "renewTime": format!("2001-01-01T00:{:02}:{:02}.000000Z", second / 60, second % 60) },
        })
    };
    let mut go_lease = renewal(0);
    go_lease["metadata"] = json!({ "name": "cloud-controller-manager", "labels": { "kept": "yes" } });
    (go_lease["spec"]["holderIdentity"], go_lease["spec"]["leaseDurationSeconds"]) = (json!("go_1"), json!(4));
    sandbox.api.must("POST", LEASES, &go_lease);
    let name = sandbox.join(M5).dns;
    let mut ccm = sandbox.start(&QUICK);
    let path = format!("{LEASES}/cloud-controller-manager");
    let mut renewals = 0;
    wait::holds(7, "the Go replica leads", || {
        renewals += 1;
        sandbox.api.must("PATCH", &path, &renewal(renewals))["spec"]["holderIdentity"] == "go_1"
            && sandbox.release(&name).is_none()
    });
    sandbox.released(&name);
    assert_eq!(sandbox.api.get(&path).unwrap()["metadata"]["labels"]["kept"], "yes");

    sandbox.api.must("PATCH", &path, &json!({ "spec": { "holderIdentity": "go_2" } }));
    assert_eq!(wait::some("the deposed leader to exit", || ccm.exit_status()).code(), Some(1));
}
