//! Probes and metrics over HTTPS.

use std::{io::Write, net::TcpStream, process::Command, time::Duration};

use tokio::time::Instant;

use crate::{
    prelude::*,
    sandbox::{
        Ccm,
        ec2::health::{Bought, from_now},
        interposer::{Interposer, Verdict},
        pki::{Authority, Issued},
        proxy::Proxy,
    },
};

/// The status and the body. The status is 0 if there was no answer.
fn get(port: u16, path: &str, options: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--insecure", "--noproxy", "*", "--max-time", "30", "--write-out", "%{http_code}"])
        .args(options);
    let mut body =
        String::from_utf8(curl.arg(format!("https://127.0.0.1:{port}{path}")).output().expect("curl").stdout).unwrap();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

fn serve(sandbox: &Sandbox, flags: &[&str]) -> (Ccm, u16) {
    let port = free_port();
    let kubeconfig = sandbox.plane.kubeconfig_for(sandbox.plane.port, "ccm");
    let delegated = [
        "--secure-port",
        &port.to_string(),
        "--authentication-kubeconfig",
        &kubeconfig,
        "--authorization-kubeconfig",
        &kubeconfig,
    ];
    let ccm = sandbox.start(&[&delegated, flags].concat());
    wait::until("the server", || get(port, "/livez", &[]).0 == 200);
    (ccm, port)
}

#[test]
fn probes_are_open_and_metrics_need_a_permitted_token_or_certificate() {
    let sandbox = Sandbox::default();
    let ca = Authority::default();
    let ca_file = sandbox.plane.scratch.write("ca.crt", &ca.pem);
    let client = sandbox.plane.scratch.write("client.pem", ca.issue("nobody").in_one_file());
    let certs = sandbox.plane.scratch.fresh("certs").display().to_string();
    let flags = [
        "--client-ca-file",
        &ca_file,
        "--cert-dir",
        &certs,
        "--tls-min-version=VersionTLS13",
        "--authorization-webhook-cache-unauthorized-ttl=0",
    ];
    let (_ccm, port) = serve(&sandbox, &flags);

    wait::until("readiness", || get(port, "/readyz", &[]) == (200, "ok".into()));
    assert_eq!(get(port, "/healthz?verbose", &[]), (200, "[+]leaderElection ok\n".into()));
    assert_eq!(get(port, "/healthz", &["--tls-max", "1.2"]).0, 0);
    assert!(std::path::Path::new(&certs).join("cloud-controller-manager.crt").exists());
    let callers: [&[&str]; 5] = [
        &[],
        &["--oauth2-bearer", "forged"],
        &["--oauth2-bearer", "nobody"],
        &["--cert", &client],
        &["--oauth2-bearer", "admin"],
    ];
    let statuses = || callers.map(|caller| get(port, "/metrics", caller).0);
    assert_eq!(statuses(), [403, 401, 403, 403, 200]);
    sandbox.plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "scrape",
        "--clusterrole=system:monitoring",
        "--user=nobody",
    ]);
    wait::until("the grant", || statuses() == [403, 401, 200, 200, 200]);
}

#[test]
fn an_untrusted_certificate_names_nobody_and_does_not_spoil_a_good_token() {
    let sandbox = Sandbox::default();
    let (_ccm, port) = serve(&sandbox, &[]);
    sandbox.plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "all",
        "--clusterrole=system:monitoring",
        "--user=scraper",
    ]);
    let trusted = sandbox.plane.client_ca.issue("scraper");
    let file = |issued: &Issued| sandbox.plane.scratch.write("client.pem", issued.in_one_file());
    wait::until("the grant", || get(port, "/metrics", &["--cert", &file(&trusted)]).0 == 200);
    for (issued, cause) in [(Authority::default().issue("scraper"), "client CA"), (trusted.as_version_1(), "X.509 v1")]
    {
        for version in ["1.2", "1.3"] {
            let options = ["--cert", &file(&issued), "--tls-max", version];
            let (status, body) = get(port, "/metrics", &options);
            assert!(status == 401 && body.contains(cause), "{status}: {body}");
            assert_eq!(get(port, "/metrics", &[&options[..], &["--oauth2-bearer", "admin"]].concat()).0, 200);
        }
    }
}

#[test]
fn bad_tokens_cause_reviews_only_at_a_limited_rate() {
    let sandbox = Sandbox::default();
    // With no cache each request needs a review, as it would if each had a new token.
    let (_ccm, port) = serve(&sandbox, &["--authentication-token-webhook-cache-ttl=0"]);
    let started = Instant::now();
    get(port, "/metrics?try=[1-400]", &["--oauth2-bearer", "forged"]);
    let allowed = 100.0 + 50.0 * started.elapsed().as_secs_f64();
    let reviews = sandbox.plane.requests().iter().filter(|request| request.resource == "tokenreviews").count();
    assert!(reviews > 100 && reviews as f64 <= allowed, "{reviews} reviews, where {allowed:.0} are allowed");
}

#[test]
fn a_replica_is_not_ready_while_it_cannot_follow_nodes() {
    let sandbox = Sandbox::default();
    let hop = Interposer::before(&sandbox.plane);
    let (_ccm, port) = serve(&sandbox, &[&hop.flag]);
    sandbox.see_one_through();
    hop.set_rule(|request| if request.is_watch() { Verdict::Refuse(401) } else { Verdict::Pass });
    hop.break_watches();
    wait::until("the probe to fail", || get(port, "/readyz", &[]).1.contains("[-]nodeCache failed"));
    hop.set_rule(|_| Verdict::Pass);
    wait::until("the probe to pass", || get(port, "/readyz", &[]).0 == 200);
}

#[test]
fn slow_and_oversized_requests_do_not_starve_the_probes_which_tell_the_truth() {
    let sandbox = Sandbox::default();
    let (_ccm, port) = serve(&sandbox, &["--kubeconfig", &sandbox.plane.kubeconfig_for(sandbox.plane.port, "nobody")]);
    let mut idlers: Vec<_> = (0..300).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    for idler in idlers.iter_mut() {
        // The server may have closed it already.
        let _ = idler.write_all(&[0x16]);
    }
    assert_ne!(get(port, "/livez", &["--header", &format!("x: {}", "x".repeat(100_000))]).0, 200);
    assert_eq!(get(port, "/livez", &[]).0, 200);
    assert_eq!(get(port, "/readyz", &[]), (500, "[+]leaderElection ok\n[-]nodeCache failed\n".into()));
}

/// Every series of the query is on the page, and so is every label that it groups by.
#[track_caller]
fn assert_queries_what_exists(query: &str, page: &str) {
    let regex = |pattern| regex::Regex::new(pattern).unwrap();
    let grouping = regex(r"(?:by|without) \(([^)]*)\)");
    let bare = regex(r"\{[^}]*\}|\[[^\]]*\]|\w+\(").replace_all(&grouping.replace_all(query, ""), " ").into_owned();
    let names: Vec<_> = regex(r"\b[a-z]+_\w+").find_iter(&bare).map(|name| name.as_str()).collect();
    let series =
        |name: &str| page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect::<String>();
    assert!(!names.is_empty() && names.iter().all(|name| !series(name).is_empty()), "{query} needs {names:?}");
    for labels in grouping.captures_iter(query) {
        for label in labels[1].split(", ").filter(|label| !["pod", "site"].contains(label)) {
            assert_has(&names.iter().map(|name| series(name)).collect::<String>(), &[&format!("{label}=\"")]);
        }
    }
}

#[test]
fn a_dry_runs_metrics_do_not_pass_for_a_leaders() {
    let sandbox = Sandbox::default();
    sandbox.join(P5);
    let (ccm, port) = serve(&sandbox, &["--dry-run"]);
    wait::until("the dry run to plan", || ccm.log().contains("would update Node"));
    let page = get(port, "/metrics", &["--oauth2-bearer", "admin"]).1;
    assert_has(&page, &["aws_ccm_dry_run 1", "name=\"cloud-node\"} 0", "aws_ccm_node_wait_seconds_count 0"]);
}

#[test]
fn metrics_start_at_zero_and_follow_the_nodes() {
    let sandbox = Sandbox::default();
    let (_ccm, port) = serve(
        &sandbox,
        &[
            "--leader-elect",
            "--controllers=*,nodeipam,node-health,service",
            "--allocate-node-cidrs",
            "--cluster-cidr=10.244.0.0/22",
            "--health-poll-period=1s",
        ],
    );
    let metrics = || get(port, "/metrics", &["--oauth2-bearer", "admin"]).1;
    let await_lines = |lines: &[&str]| {
        lines.iter().for_each(|line| wait::until(line, || metrics().lines().any(|found| found == *line)))
    };
    await_lines(&[
        "leader_election_master_status{name=\"cloud-controller-manager\"} 1",
        "aws_ccm_blocked_nodes{reason=\"Throttled\"} 0",
        "aws_ccm_oldest_wait_seconds 0",
        "aws_ccm_label_repairs_total 0",
        "aws_ccm_withheld_deletions 0",
        "aws_ccm_cache_hits_total{cache=\"denied\"} 0",
        "cloudprovider_aws_api_request_errors{request=\"describe_instance\"} 0",
    ]);
    sandbox.ec2.fail(TOPOLOGY, THROTTLED);
    sandbox.join(P5);
    sandbox.register(Node::of(&sandbox.ec2.launch(P5)).in_service());
    sandbox.register(Node::of(&sandbox.ec2.launch_with(M5, |abroad| abroad.zone = "eu-west-1a".into())));
    let in_block = sandbox.ec2.launch(M5);
    sandbox.ec2.reserve(&[in_block.clone(), sandbox.ec2.launch(M5)], Bought::Block, from_now(Duration::from_hours(24)));
    sandbox.register(Node::of(&in_block).in_service());
    await_lines(&[
        "aws_ccm_blocked_nodes{reason=\"Throttled\"} 1",
        "aws_ccm_nodes_without_layers 1",
        "aws_ccm_managed_nodes 3",
        "aws_ccm_ignored_nodes{reason=\"OtherRegion\"} 1",
        "aws_ccm_ignored_nodes{reason=\"Fargate\"} 0",
        "aws_ccm_ignored_uninitialized_nodes{reason=\"OtherRegion\"} 1",
    ]);
    sandbox.ec2.heal();
    await_lines(&[
        "aws_ccm_blocked_nodes{reason=\"Throttled\"} 0",
        "aws_ccm_label_repairs_total 1",
        "node_controller_cloud_provider_taint_removal_delay_seconds_count 1",
        "node_ipam_controller_cidrset_cidrs_allocations_total{clusterCIDR=\"10.244.0.0/22\"} 3",
        "node_ipam_controller_cidrset_usage_cidrs{clusterCIDR=\"10.244.0.0/22\"} 0.75",
    ]);

    let page =
        wait::some("the block's series", || Some(metrics()).filter(|page| page.matches("{reservation=").count() == 2));
    let dashboard: Value = serde_json::from_str(include_str!("../../manifests/chart/files/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let alerts: Value = serde_saphyr::from_str(include_str!("../../manifests/chart/files/alerts.yaml")).unwrap();
    for query in panels.chain(alerts["groups"][0]["rules"].as_array().unwrap()) {
        assert_queries_what_exists(query["expr"].as_str().unwrap(), &page);
    }
    for family in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_has(include_str!("../../docs/reference/metrics.md"), &[family]);
    }
}

#[test]
fn a_write_that_hangs_shows_in_the_workqueue_gauges_until_it_ends() {
    let sandbox = Sandbox::default();
    let proxy = Proxy::to(sandbox.plane.port);
    let (_ccm, port) = serve(&sandbox, &["--kubeconfig", &sandbox.plane.kubeconfig_for(proxy.port, "ccm")]);
    let gauges = || {
        let page = get(port, "/metrics", &["--oauth2-bearer", "admin"]).1;
        ["unfinished_work", "longest_running_processor"].map(|name| {
            let series = format!("workqueue_{name}_seconds{{name=\"node-topology\"}} ");
            page.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok()).unwrap()
        })
    };
    sandbox.see_one_through();
    // The topology controller has written nothing yet, so it needs a new connection.
    proxy.silence_next_connections(usize::MAX);
    sandbox.register(Node::of(&sandbox.ec2.launch(P5)).in_service());
    wait::until("the gauges to rise", || gauges().iter().all(|&seconds| seconds > 1.0));
    proxy.silence_next_connections(0);
    wait::until("the gauges to fall", || gauges() == [0.0; 2]);
}

#[test]
fn only_affected_nodes_and_blocks_have_a_series_of_their_own() {
    let sandbox = Sandbox::default();
    let gpus = fleet(&sandbox, P5, 3);
    let never_joined = [(); 2].map(|()| sandbox.ec2.launch(P5));
    let end = from_now(Duration::from_hours(72));
    let block = sandbox.ec2.reserve(&[&gpus[..1], &never_joined].concat(), Bought::Block, end);
    sandbox.ec2.impair(&gpus[1], "system-status");
    let (_ccm, port) = serve(&sandbox, &["--health-poll-period=300ms"]);
    let own_series = || {
        let page = get(port, "/metrics", &["--oauth2-bearer", "admin"]).1;
        let is_own = |line: &&str| line.contains("{node=") || line.starts_with("aws_ccm_capacity_block_unjoined");
        Vec::from_iter(page.lines().filter(is_own).map(String::from))
    };
    let date = (end - Duration::from_mins(30)).as_second();
    let expected = [
        format!("aws_ccm_node_impaired{{node=\"{}\",check=\"system\"}} 1", gpus[1].dns),
        format!("aws_ccm_node_available_until_timestamp_seconds{{node=\"{}\"}} {date}", gpus[0].dns),
        format!("aws_ccm_capacity_block_unjoined_instances{{reservation=\"{block}\"}} 2"),
    ];
    wait::until("the three series", || own_series() == expected);
    assert_has(&get(port, "/metrics", &["--oauth2-bearer", "admin"]).1, &["failing_features{feature=\"history\"} 1"]);

    sandbox.ec2.edit(&gpus[1], |gpu| gpu.checks.clear());
    never_joined.iter().for_each(|gpu| drop(sandbox.register(Node::of(gpu))));
    wait::until("only the dates", || own_series().iter().map(|line| line.contains("available_until")).eq([true; 3]));
}
