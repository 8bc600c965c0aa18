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
    assert_has(&format!("{:#}", tools::unpack(&format!("{url}.gone"), &sha512, &dir).unwrap_err()), &["404"]);
    assert!(!dir.join("controller-tools").exists());
    let programs = tools::unpack(&url, &sha512, &dir).unwrap();
    assert_eq!(std::fs::read_to_string(programs.join("etcd")).unwrap(), "a program");
    server.abort();
    assert_eq!(tools::unpack(&format!("{url}.gone"), &sha512, &dir).unwrap(), programs);
}

#[test]
#[cfg(target_os = "linux")]
fn a_released_program_is_installed_only_if_it_has_its_published_checksum() {
    use sha2::{Digest, Sha256};
    let scratch = Scratch::default();
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let script = "#!/bin/sh\necho it runs";
    let pack = format!(
        "install -D {} linux-{architecture}/helm && tar -czf - linux-{architecture}",
        scratch.write("helm", script)
    );
    let archive = Command::new("sh").args(["-c", &pack]).current_dir(scratch.path()).output().unwrap().stdout;
    let sum = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    let programs = format!("/v1/bin/linux/{architecture}");
    let helm = format!("/helm-v3-linux-{architecture}.tar.gz");
    let files: [(String, Vec<u8>); 6] = [
        (format!("{helm}.sha256sum"), format!("{}  helm.tar.gz\n", sum(&archive)).into()),
        (helm, archive),
        (format!("{programs}/kube-scheduler"), script.into()),
        (format!("{programs}/kube-scheduler.sha256"), sum(script.as_bytes()).into()),
        (format!("{programs}/kube-controller-manager"), script.into()),
        (format!("{programs}/kube-controller-manager.sha256"), sum(b"another program").into()),
    ];
    let site = files
        .into_iter()
        .fold(axum::Router::new(), |site, (path, content)| site.route(&path, axum::routing::get(content)));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = RUNTIME.spawn(async { axum::serve(listener, site).await });
    let install =
        |name| tools::Release::of(name, &format!("{url}/v1"), &format!("{url}/helm-v3"))?.install(scratch.path());

    assert_has(&install("kube-controller-manager").unwrap_err().to_string(), &["published SHA-256"]);
    for name in ["helm", "kube-scheduler"] {
        assert_eq!(stdout_of(&mut Command::new(install(name).unwrap())), "it runs\n");
    }
    server.abort();
    assert!(install("helm").unwrap().exists());
}

#[test]
fn the_demo_runs_can_be_played_in_and_leaves_nothing_behind_even_when_it_is_killed() {
    let scratch = Scratch::default();
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/sandbox");
    assert!(program.exists(), "build it first: cargo build --examples");
    let mut demo = Process::spawn(Command::new(program).args(["demo", "--stay"]), &scratch);
    wait::within(180, "the demo to finish", || demo.log().contains("sandbox --help") || demo.exit_status().is_some());
    let log = demo.log();
    assert_has(&log, &["6 m5 Nodes, 0 GPU Nodes", THROTTLED, "← best fit", "1 impaired (accelerator)", "1 ends in 5d"]);

    let env = log.split("  source ").nth(1).unwrap().lines().next().unwrap();
    play(env);
    let dir = Path::new(env).parent().unwrap();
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

/// What a second terminal can do, after it has sourced `env`.
fn play(env: &str) {
    let shell = |line: &str| {
        let output = Command::new("sh").args(["-c", &format!(". {env} && {line}")]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let shows =
        |line: &str, wanted: &str| wait::until(&format!("{line} to show {wanted}"), || shell(line).contains(wanted));
    assert_has(&shell("aws-ccm doctor; echo status $?"), &["ec2:DescribeInstanceStatus", "status 0"]);
    assert_has(&shell("aws-ccm capacity"), &["cr-0"]);
    shell("kubectl run job --image=job");
    shows("kubectl get pod job -o wide", "compute.internal");

    shell("sandbox throttle");
    let node = shell("sandbox launch p5.48xlarge").split(' ').next().unwrap().to_owned();
    let explain = format!("aws-ccm explain {node}");
    shows(&explain, THROTTLED);
    shell("sandbox heal");
    for (command, outcome) in [
        ("impair", "EC2SystemImpaired"),
        ("maintenance", "MaintenancePlanned"),
        ("stop", SHUTDOWN),
        ("move", "nn-moved"),
    ] {
        shell(&format!("sandbox {command} {node}"));
        shows(&format!("kubectl get node {node} -o yaml"), outcome);
    }
    shell(&format!("sandbox terminate {node}"));
    shows("sandbox log --no-follow", "deleted Node");
    shell("sandbox deny DescribeInstanceStatus");
    shows("aws-ccm doctor", "denied");
    assert_has(&shell("sandbox stop nowhere; echo status $?"), &["there is no instance", "status 1"]);
}
