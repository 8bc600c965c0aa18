//! Reaching the API server wherever kubectl does: proxies, token files, exec plugins and client certificates.

use crate::{prelude::*, sandbox::forward_proxy::ForwardProxy};

/// The flag for the controller's kubeconfig, with changes to its cluster and its user.
fn kubeconfig(sandbox: &Sandbox, change: impl FnOnce(&mut Value, &mut Value)) -> String {
    let text = std::fs::read(sandbox.plane.kubeconfig_for(sandbox.plane.port, "ccm")).unwrap();
    let mut file: Value = serde_json::from_slice(&text).unwrap();
    let (mut cluster, mut user) = (file["clusters"][0]["cluster"].take(), file["users"][0]["user"].take());
    change(&mut cluster, &mut user);
    (file["clusters"][0]["cluster"], file["users"][0]["user"]) = (cluster, user);
    format!("--kubeconfig={}", sandbox.plane.scratch.write("kubeconfig", file.to_string()))
}

#[test]
fn the_api_server_is_reached_through_the_proxy_of_the_variables_or_of_the_kubeconfig() {
    let sandbox = Sandbox::default();
    let server = format!("api.invalid:{}", sandbox.plane.port);
    for is_in_kubeconfig in [false, true] {
        let proxy = ForwardProxy::start();
        let flag = kubeconfig(&sandbox, |cluster, _| {
            cluster["server"] = json!(format!("https://{server}"));
            cluster["tls-server-name"] = json!("127.0.0.1");
            cluster["proxy-url"] = json!(is_in_kubeconfig.then(|| format!("http://{}", proxy.address)));
        });
        let no_proxy = if is_in_kubeconfig { "*" } else { ",.svc, api.invalid:1," };
        let _ccm = sandbox
            .spawn(sandbox.controller(&[&flag]).envs([("https_proxy", &*proxy.address), ("NO_PROXY", no_proxy)]));
        sandbox.see_one_through();
        assert_eq!(proxy.asked_for()[0], server);
    }
}
