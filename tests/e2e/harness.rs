//! The sandbox's own promises.

use std::{path::Path, process::Command};

use crate::{
    prelude::*,
    sandbox::{
        RUNTIME,
        process::{Process, Scratch},
        tools,
    },
};

#[test]
fn the_archive_is_unpacked_only_if_its_checksum_is_right() {
    let scratch = Scratch::default();
    std::fs::create_dir_all(scratch.path().join("controller-tools/envtest")).unwrap();
    std::fs::write(scratch.path().join("controller-tools/envtest/etcd"), "a program").unwrap();
    let archive = Command::new("tar")
        .args(["-czf", "-", "controller-tools"])
        .current_dir(scratch.path())
        .output()
        .unwrap()
        .stdout;
    let sha512 = tools::digest(&archive);
    let dir = scratch.fresh("cache");
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());
    let server = RUNTIME.spawn(async {
        axum::serve(listener, axum::Router::new().route("/envtest.tar.gz", axum::routing::get(archive))).await
    });

    assert_has(&tools::unpack(&url, &tools::digest(b"other"), &dir).unwrap_err().to_string(), &["SHA-512"]);
    assert_has(&tools::unpack(&format!("{url}.gone"), &sha512, &dir).unwrap_err().to_string(), &["404"]);
    assert!(!dir.join("controller-tools").exists());
    let programs = tools::unpack(&url, &sha512, &dir).unwrap();
    assert_eq!(std::fs::read_to_string(programs.join("etcd")).unwrap(), "a program");
    server.abort();
    assert_eq!(tools::unpack(&format!("{url}.gone"), &sha512, &dir).unwrap(), programs);
}

#[test]
fn the_demo_runs_and_leaves_nothing_behind_even_when_it_is_killed() {
    let scratch = Scratch::default();
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/sandbox");
    assert!(program.exists(), "build it first: cargo build --examples");
    let mut demo = Process::spawn(Command::new(program).args(["demo", "--stay"]), &scratch);
    wait::within(180, "the demo to finish", || demo.log().contains("topology --nodes") || demo.exit_status().is_some());
    let log = demo.log();
    assert_has(
        &log,
        &[
            "6 m5 Nodes, 0 GPU Nodes",
            THROTTLED,
            "← best fit",
            "1 impaired (accelerator)",
            "1 ends in 5d",
            "KUBECONFIG=",
        ],
    );

    let kubeconfig = log.split("KUBECONFIG=").nth(1).unwrap().lines().next().unwrap();
    let dir = Path::new(kubeconfig).parent().unwrap();
    let processes = || {
        stdout_of(Command::new("ps").args(["-A", "-ww", "-o", "args"]))
            .lines()
            .filter(|line| line.contains(dir.to_str().unwrap()))
            .count()
    };
    assert!(processes() >= 3);
    demo.signal(Signal::KILL);
    wait::until("its processes and files to go", || processes() == 0 && !dir.exists());
}
