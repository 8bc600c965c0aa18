//! The program as it is built without the AWS SDK.

#![cfg(not(feature = "controller"))]
#![allow(clippy::unwrap_used)]

use std::process::Command;

/// Whether it succeeded, and all that it printed.
fn run(args: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_aws-ccm")).env_clear().args(args).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_help_offers_only_what_works() {
    let (succeeded, help) = run(&["--help"]);
    assert!(succeeded, "{help}");
    for offered in ["topology", "explain", "at-risk", "history", "completions", "--version"] {
        assert!(help.contains(offered), "{offered} is not in:\n{help}");
    }
    for hidden in ["doctor", "capacity", "--cloud-config", "Leader election"] {
        assert!(!help.contains(hidden), "{hidden} is in:\n{help}");
    }
    assert!(run(&["completions", "bash"]).1.contains("--fit"));
}

#[test]
fn the_controllers_and_doctor_say_how_to_get_them() {
    for args in [&[][..], &["--cloud-provider=aws"], &["doctor"], &["capacity"]] {
        let (succeeded, error) = run(args);
        assert!(!succeeded && error.contains("without --no-default-features"), "{args:?} gave {error}");
    }
}
