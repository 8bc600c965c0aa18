//! Gives `--version` the commit that is being built.

use std::{env, process::Command};

/// The variable that names the commit, in a build from sources without their repository.
const COMMIT_VARIABLE: &str = "AWS_CCM_COMMIT";

fn main() {
    println!("cargo::rerun-if-env-changed={COMMIT_VARIABLE}");
    // Git appends to this log with every commit and checkout.
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]) {
        println!("cargo::rerun-if-changed={log}");
    }
    let given = env::var(COMMIT_VARIABLE).ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(|| git(&["rev-parse", "--short=7", "HEAD"]));
    println!("cargo::rustc-env={COMMIT_VARIABLE}={}", commit.as_deref().unwrap_or("unknown"));
}

/// Asks the repository in this directory, and never one that merely lies above it.
fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--git-dir=.git").args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
