//! Reaching AWS wherever the Go CCM does: private CAs, proxies, moved endpoints and a slow STS.

use std::time::Duration;

use crate::{
    prelude::*,
    sandbox::{forward_proxy::ForwardProxy, pki::Authority},
};

const ROLE: &str = "RoleARN = arn:aws:iam::111122223333:role/ccm";

fn config_with_ec2_at(sandbox: &Sandbox, url: &str) -> String {
    sandbox.raw_config(format!(
        "[Global]\nRegion = us-west-2\nKubernetesClusterID = demo\n\
         [ServiceOverride \"1\"]\nService = EC2\nRegion = us-west-2\nURL = {url}\nSigningRegion = us-west-2\n"
    ))
}

#[test]
fn a_private_ca_is_trusted_only_if_it_is_in_the_bundle() {
    let sandbox = Sandbox::default();
    let ca = Authority::default();
    let (port, _https) = ca.serve("127.0.0.1", sandbox.ec2.url.trim_start_matches("http://"));
    let config = config_with_ec2_at(&sandbox, &format!("https://127.0.0.1:{port}"));
    let with_bundle = |text: &str| {
        let mut command = sandbox.controller(&[&config]);
        command.env("AWS_CA_BUNDLE", sandbox.plane.scratch.write("bundle.pem", text));
        command
    };
    assert_has(&last_words(&mut with_bundle("no PEM")), &["AWS_CA_BUNDLE", "holds no certificate"]);

    let name = sandbox.join(M5).dns;
    let ccm = sandbox.spawn(&mut with_bundle(&Authority::default().pem));
    assert_has(&sandbox.reported(&name, BLOCKED, "True EC2Error"), &["Unreachable"]);
    drop(ccm);
    let _ccm = sandbox.spawn(&mut with_bundle(&ca.pem));
    sandbox.released(&name);
}

#[test]
fn ec2_is_reached_through_a_proxy_that_loopback_bypasses() {
    let sandbox = Sandbox::default();
    let ca = Authority::default();
    let proxy = ForwardProxy::start();
    let (port, _https) = ca.serve("ec2.invalid", sandbox.ec2.url.trim_start_matches("http://"));
    let through_proxy = |config: &str| {
        let mut command = sandbox.controller(&[config]);
        command.env("AWS_CA_BUNDLE", sandbox.plane.scratch.write("bundle.pem", &ca.pem));
        command.envs([("HTTPS_PROXY", &*proxy.address), ("HTTP_PROXY", &proxy.address)]);
        sandbox.spawn(command.env("NO_PROXY", "127.0.0.1:1,ec2.invalid:1"))
    };
    let ccm = through_proxy(&sandbox.config(""));
    sandbox.see_one_through();
    assert_eq!(proxy.asked_for(), [""; 0]);

    drop(ccm);
    let _ccm = through_proxy(&config_with_ec2_at(&sandbox, &format!("https://ec2.invalid:{port}")));
    sandbox.see_one_through();
    assert_eq!(proxy.asked_for()[0], format!("ec2.invalid:{port}"));
}

#[test]
fn a_moved_endpoint_wins_over_the_fips_and_dual_stack_variables() {
    let sandbox = Sandbox::default();
    let moved_by_the_environment = sandbox.raw_config("[Global]\nRegion = us-west-2\nKubernetesClusterID = demo");
    for config in [sandbox.config(ROLE), moved_by_the_environment] {
        let mut command = sandbox.controller(&[&config]);
        let _ccm =
            sandbox.spawn(command.envs([("AWS_USE_FIPS_ENDPOINT", "true"), ("AWS_USE_DUALSTACK_ENDPOINT", "true")]));
        sandbox.see_one_through();
    }
}

#[test]
fn a_slow_sts_is_waited_for_and_a_silent_one_is_a_problem_with_credentials() {
    let sandbox = Sandbox::default();
    sandbox.ec2.fail("AssumeRole", HANG);
    let name = sandbox.join(M5).dns;
    let ccm = sandbox.start(&[&sandbox.config(ROLE)]);
    assert_has(&sandbox.reported(&name, BLOCKED, "True EC2Error"), &["NoCredentials", "STS"]);

    drop(ccm);
    sandbox.ec2.heal();
    sandbox.ec2.cloud().sts_latency = Duration::from_secs(8);
    let _ccm = sandbox.start(&[&sandbox.config(ROLE)]);
    sandbox.released(&name);
}

#[test]
fn a_roles_credentials_are_renewed_minutes_early_and_a_failed_renewal_stops_nothing() {
    let sandbox = Sandbox::default();
    sandbox.ec2.cloud().role_lifetime = Duration::from_mins(4);
    let _ccm = sandbox.start(&[&sandbox.config(ROLE)]);
    sandbox.see_one_through();
    sandbox.ec2.fail("AssumeRole", "InternalError");
    sandbox.see_one_through();
    assert!(sandbox.ec2.calls("AssumeRole").iter().any(|call| call.outcome == "InternalError"));
}
