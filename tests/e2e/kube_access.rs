//! Reaching the API server wherever kubectl does: proxies, token files, exec plugins and client certificates.

use std::{fs, time::Duration};

use crate::{
    prelude::*,
    sandbox::{forward_proxy::ForwardProxy, pki::Issued},
};

/// The flag for a kubeconfig with this user.
fn as_user(sandbox: &Sandbox, user: &Value) -> String {
    format!("--kubeconfig={}", sandbox.plane.kubeconfig_with(&sandbox.plane.cluster(), user))
}

/// A user whose certificate and key are in one file, and that file.
fn with_certificate(sandbox: &Sandbox, issued: &Issued) -> (String, String) {
    let file = sandbox.plane.scratch.write("client.pem", issued.in_one_file());
    (as_user(sandbox, &json!({ "client-certificate": file, "client-key": file })), file)
}

#[test]
fn the_api_server_is_reached_through_the_proxy_of_the_variables_or_of_the_kubeconfig() {
    let sandbox = Sandbox::default();
    let server = format!("api.invalid:{}", sandbox.plane.port);
    for is_in_kubeconfig in [false, true] {
        let proxy = ForwardProxy::start();
        let mut cluster = sandbox.plane.cluster();
        cluster["server"] = json!(format!("https://{server}"));
        cluster["tls-server-name"] = json!("127.0.0.1");
        cluster["proxy-url"] = json!(is_in_kubeconfig.then(|| format!("http://{}", proxy.address)));
        let flag = format!("--kubeconfig={}", sandbox.plane.kubeconfig_with(&cluster, &json!({ "token": "ccm" })));
        let no_proxy = if is_in_kubeconfig { "*" } else { ",.svc, api.invalid:1," };
        let _ccm = sandbox
            .spawn(sandbox.controller(&[&flag]).envs([("https_proxy", &*proxy.address), ("NO_PROXY", no_proxy)]));
        sandbox.see_one_through();
        assert_eq!(proxy.asked_for()[0], server);
    }
}

#[test]
fn a_token_file_may_end_in_a_newline_and_is_read_again_when_its_token_is_refused() {
    let sandbox = Sandbox::default();
    let file = sandbox.plane.scratch.write("token", "two\nlines\n");
    let flag = as_user(&sandbox, &json!({ "tokenFile": file }));
    assert_has(&last_words(&mut sandbox.controller(&[&flag])), &[&file, "one line"]);

    fs::write(&file, "revoked\n").unwrap();
    let ccm = sandbox.start(&[&flag]);
    wait::until("the refusal", || ccm.log().contains("answered 401"));
    fs::write(&file, "\u{feff}ccm\r\n").unwrap();
    sandbox.see_one_through();
}

#[test]
fn an_exec_plugin_runs_once_for_all_connections_and_again_when_its_answer_is_refused() {
    let sandbox = Sandbox::default();
    let Issued { certificate, key } = sandbox.plane.client_ca.issue("ccm");
    let good_answers = [
        json!({ "token": "ccm", "expirationTimestamp": "2999-01-01T00:00:00Z" }),
        json!({ "clientCertificateData": certificate.trim(), "clientKeyData": key.trim() }),
    ];
    let reply = |status: &Value| json!({ "kind": "ExecCredential", "status": status }).to_string();
    for good in good_answers {
        let scratch = &sandbox.plane.scratch;
        let answer = scratch.write("answer", reply(&good));
        let runs = scratch.write("runs", "");
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/sh",
            "args": ["-c", r#"echo "$KUBERNETES_EXEC_INFO" >>"$RUNS"; /bin/cat "$0""#, answer],
            "env": [{ "name": "RUNS", "value": runs }],
        });
        let flag = as_user(&sandbox, &json!({ "exec": plugin }));
        let delegated = ["authentication", "authorization"].map(|what| flag.replacen("--", &format!("--{what}-"), 1));
        let ccm = sandbox.start(&[&flag, &delegated[0], &delegated[1], "--secure-port", &free_port().to_string()]);
        sandbox.see_one_through();
        let requests = fs::read_to_string(&runs).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&requests).unwrap()["apiVersion"], plugin["apiVersion"]);

        drop(ccm);
        fs::write(&answer, reply(&json!({ "token": "revoked" }))).unwrap();
        let ccm = sandbox.start(&[&flag]);
        wait::until("the refusal", || ccm.log().contains("answered 401"));
        fs::write(&answer, reply(&good)).unwrap();
        sandbox.see_one_through();
    }
}

#[test]
fn a_rotated_client_certificate_is_picked_up_when_the_watch_is_refused() {
    let sandbox = Sandbox::default();
    let ca = &sandbox.plane.client_ca;
    // It expires during the first watch, which lasts 35 s.
    let (flag, file) = with_certificate(&sandbox, &ca.issue_for("ccm", Duration::from_secs(25)));
    let ccm = sandbox.start(&[&flag]);
    sandbox.see_one_through();
    fs::write(file, ca.issue("ccm").in_one_file()).unwrap();
    wait::until("the refusal", || ccm.log().contains("answered 401"));
    sandbox.see_one_through();
}

#[test]
fn a_version_1_client_certificate_is_named_as_the_cause() {
    let sandbox = Sandbox::default();
    let (flag, _) = with_certificate(&sandbox, &sandbox.plane.client_ca.issue("ccm").as_version_1());
    assert_has(&last_words(&mut sandbox.controller(&[&flag])), &["X.509 v1", "issued again"]);
}
