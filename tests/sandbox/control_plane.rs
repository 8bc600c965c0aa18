//! A real etcd and kube-apiserver on loopback, and on request kube-scheduler and kube-controller-manager.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    api::Api,
    pki::Authority,
    process::{Process, Scratch, free_port},
    tools::tool,
    wait,
};

/// What existing deployments of the Go CCM grant, and so what the user `ccm` has to live with.
const GO_CCM_ROLE: [(&str, &str, &str); 8] = [
    ("", "nodes", "*"),
    ("", "nodes/status services/status", "patch"),
    ("", "events", "create patch update"),
    ("", "services configmaps", "get list watch"),
    ("", "serviceaccounts serviceaccounts/token", "create"),
    ("coordination.k8s.io", "leases", "get create update"),
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
];

pub struct ControlPlane {
    pub api: Api,
    pub port: u16,
    /// The administrator's.
    pub kubeconfig: String,
    /// Issues client certificates that the API server accepts.
    pub client_ca: Authority,
    server_flags: Vec<String>,
    processes: Vec<Process>,
    pub scratch: Scratch,
}

/// A finished request by anyone but the administrator and the API server itself.
#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub verb: String,
    pub resource: String,
    pub code: u64,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list" | "watch") && !self.resource.ends_with("reviews")
    }
}

impl ControlPlane {
    /// Without `managers` nothing would remove the not-ready taint or create ServiceAccounts, so neither is required.
    pub fn start(managers: bool) -> Self {
        let scratch = Scratch::default();
        let dir = scratch.path().display();
        let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = Process::spawn(
            Command::new(tool("etcd")).arg("--unsafe-no-fsync").args([
                format!("--data-dir={dir}/etcd"),
                format!("--listen-client-urls={client}"),
                format!("--advertise-client-urls={client}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster=default={peer}"),
            ]),
            &scratch,
        );
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(scratch.path().join("ca.crt"), serving.cert.pem()).unwrap();
        let signing = rcgen::KeyPair::generate().unwrap();
        let client_ca = Authority::default();
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"],
            "rules": [{ "level": "None", "users": ["admin", "system:apiserver"] }, { "level": "Metadata" }],
        });
        let mut server_flags = vec![
            format!("--etcd-servers={client}"),
            format!("--tls-cert-file={dir}/ca.crt"),
            format!("--tls-private-key-file={}", scratch.write("tls.key", serving.signing_key.serialize_pem())),
            format!(
                "--token-auth-file={}",
                scratch.write("tokens.csv", "admin,admin,1,system:masters\nccm,ccm,2\nnobody,nobody,3\n")
            ),
            format!("--client-ca-file={}", scratch.write("client-ca.crt", &client_ca.pem)),
            format!("--service-account-key-file={}", scratch.write("sa.pub", signing.public_key_pem())),
            format!("--service-account-signing-key-file={}", scratch.write("sa.key", signing.serialize_pem())),
            format!("--audit-policy-file={}", scratch.write("audit.json", audit.to_string())),
            format!("--audit-log-path={dir}/audit.log"),
        ];
        let fixed = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
            --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
            --service-account-issuer=https://kubernetes.default.svc";
        server_flags.extend(fixed.split(' ').map(Into::into));
        server_flags
            .extend((!managers).then(|| "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount".into()));

        let port = free_port();
        let kubeconfig = kubeconfig(&scratch, &cluster(&scratch, port), &json!({ "token": "admin" }));
        let mut plane = Self {
            api: Api::new(&kubeconfig),
            port,
            kubeconfig,
            client_ca,
            server_flags,
            processes: vec![etcd],
            scratch,
        };
        plane.processes.push(plane.api_server(port));
        plane.grant_go_role();
        if managers {
            plane.start_managers();
        }
        plane
    }

    /// Starts an API server on this etcd, and waits until it is ready. A test can start a second one to kill.
    pub fn api_server(&self, port: u16) -> Process {
        let mut command = Command::new(tool("kube-apiserver"));
        let mut server =
            Process::spawn(command.args(&self.server_flags).arg(format!("--secure-port={port}")), &self.scratch);
        let api = Api::new(&self.kubeconfig_for(port, "admin"));
        wait::within(120, "kube-apiserver to start", || {
            assert!(server.exit_status().is_none(), "kube-apiserver exited:\n{}", server.tail());
            let paths = ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"];
            paths.iter().all(|path| api.call("GET", path, &Value::Null).is_ok())
        });
        server
    }

    fn grant_go_role(&self) {
        let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
        let rules = GO_CCM_ROLE.map(|(group, resources, verbs)| {
            json!({
                "apiGroups": [group], "resources": words(resources), "verbs": words(verbs),
            })
        });
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let name = json!({ "name": "ccm" });
        self.api.must("POST", &format!("{rbac}/clusterroles"), &json!({ "metadata": name, "rules": rules }));
        let binding = json!({
            "metadata": name, "roleRef": { "kind": "ClusterRole", "name": "ccm" },
            "subjects": [{ "kind": "User", "name": "ccm" }],
        });
        self.api.must("POST", &format!("{rbac}/clusterrolebindings"), &binding);
    }

    /// Adds to the Go CCM's role, which the user `ccm` has. The `verbs` are separated by spaces.
    pub fn grant_to_ccm(&self, resource: &str, verbs: &str) {
        let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/ccm";
        let mut role = self.api.get(path).unwrap();
        let group = if resource == "leases" { "coordination.k8s.io" } else { "" };
        let rule = json!({ "apiGroups": [group], "resources": [resource], "verbs": Vec::from_iter(verbs.split(' ')) });
        role["rules"].as_array_mut().unwrap().push(rule);
        self.api.must("PUT", path, &role);
    }

    /// Gives the user `ccm` the rights that the shipped roles have and the Go CCM's lacks.
    pub fn grant_shipped_rights(&self) {
        for (resource, verbs) in
            [("pods", "list watch"), ("pods/status", "patch"), ("configmaps", "create patch"), ("leases", "watch")]
        {
            self.grant_to_ccm(resource, verbs);
        }
    }

    /// Without kube-controller-manager, which would mark every Node as unreachable for lack of a kubelet.
    pub fn start_scheduler(&mut self) {
        self.start_component("kube-scheduler", &[]);
    }

    fn start_managers(&mut self) {
        self.start_scheduler();
        let plugins = format!("--flex-volume-plugin-dir={}", self.scratch.fresh("plugins").display());
        self.start_component("kube-controller-manager", &[&plugins]);
        wait::within(120, "the default ServiceAccount", || {
            self.api.get("/api/v1/namespaces/default/serviceaccounts/default").is_some()
        });
    }

    fn start_component(&mut self, name: &str, flags: &[&str]) {
        let mut command = Command::new(tool(name));
        command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig", &self.kubeconfig]).args(flags);
        self.processes.push(Process::spawn(&mut command, &self.scratch));
    }

    pub fn kubeconfig_for(&self, port: u16, token: &str) -> String {
        self.kubeconfig_with(&cluster(&self.scratch, port), &json!({ "token": token }))
    }

    pub fn kubeconfig_with(&self, cluster: &Value, user: &Value) -> String {
        kubeconfig(&self.scratch, cluster, user)
    }

    /// This API server, as a kubeconfig's cluster.
    pub fn cluster(&self) -> Value {
        cluster(&self.scratch, self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        let log = std::fs::read_to_string(self.scratch.path().join("audit.log")).unwrap_or_default();
        let request = |entry: Value| {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            Request {
                user: text(&entry["user"]["username"]),
                verb: text(&entry["verb"]),
                resource: text(&entry["objectRef"]["resource"]),
                code: entry["responseStatus"]["code"].as_u64().unwrap_or_default(),
            }
        };
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).map(request).collect()
    }

    /// Runs kubectl as the administrator, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        super::stdout_of(
            Command::new(tool("kubectl"))
                .env("HOME", self.scratch.path())
                .args(["--kubeconfig", &self.kubeconfig])
                .args(args),
        )
    }
}

fn cluster(scratch: &Scratch, port: u16) -> Value {
    json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": scratch.path().join("ca.crt") })
}

fn kubeconfig(scratch: &Scratch, cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "sandbox",
        "clusters": [{ "name": "sandbox", "cluster": cluster }],
        "users": [{ "name": "user", "user": user }],
        "contexts": [{ "name": "sandbox", "context": { "cluster": "sandbox", "user": "user" } }],
    });
    scratch.write("kubeconfig", config.to_string())
}
