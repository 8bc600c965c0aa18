//! The rights that the project ships. Every run enforces them, and the `tours` show that each of them is needed.

mod tours;

use std::{
    collections::BTreeSet,
    path::Path,
    process::Command,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use crate::sandbox::{
    ec2::{exchange, wire::glob},
    memory_api, stdout_of,
    tools::tool,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What ELB calls with its caller's rights when it creates a load balancer.
const CALLED_BY_ELB: [&str; 6] = [
    "iam:CreateServiceLinkedRole",
    "ec2:DescribeAccountAttributes",
    "ec2:DescribeAddresses",
    "ec2:DescribeInternetGateways",
    "ec2:DescribeVpcs",
    "ec2:GetSecurityGroupsForVpc",
];

/// What a ServiceAccount may do. Each right is a verb and a resource, and then a name if it is limited to one.
#[derive(Clone)]
pub struct Role(Arc<BTreeSet<String>>);

/// What an IAM identity may do. Each entry is an action, and the pattern of the resources that it is allowed on.
#[derive(Clone)]
pub struct Policy(Arc<BTreeSet<(String, String)>>);

/// The objects that kustomize makes of a directory under `manifests`.
fn kustomized(path: &str) -> Vec<Value> {
    let mut kubectl = Command::new(tool("kubectl"));
    serde_saphyr::from_multiple(&stdout_of(kubectl.args(["kustomize", &format!("{ROOT}/manifests/{path}")]))).unwrap()
}

/// The entries of a list of texts, or the one text.
fn texts(value: &Value) -> Vec<&str> {
    let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    entries.iter().filter_map(Value::as_str).collect()
}

impl Role {
    pub fn of_full_install() -> Self {
        static ROLE: LazyLock<Role> = LazyLock::new(|| Role::among(&kustomized("overlays/pod-info")));
        ROLE.clone()
    }

    pub fn of_labeler() -> Self {
        static ROLE: LazyLock<Role> = LazyLock::new(|| Role::among(&kustomized("overlays/health-and-topology")));
        ROLE.clone()
    }

    /// All that the roles among these objects allow.
    fn among(objects: &[Value]) -> Self {
        let mut rights = BTreeSet::new();
        for rule in objects.iter().filter_map(|object| object["rules"].as_array()).flatten() {
            let names = texts(&rule["resourceNames"]);
            for verb in texts(&rule["verbs"]) {
                for resource in texts(&rule["resources"]) {
                    rights.extend(names.is_empty().then(|| format!("{verb} {resource}")));
                    rights.extend(names.iter().map(|name| format!("{verb} {resource} {name}")));
                }
            }
        }
        Self(Arc::new(rights))
    }

    pub fn has(&self, right: &str) -> bool {
        self.0.contains(right)
    }

    pub fn without(&self, right: &str) -> Self {
        Self(Arc::new(self.0.iter().filter(|other| *other != right).cloned().collect()))
    }

    /// The right that allows the request, if there is one.
    pub fn right_for(&self, request: &memory_api::Request) -> Option<&str> {
        let on_all = format!("{} {}", request.verb, request.rbac_resource());
        self.0.get(&on_all).or_else(|| self.0.get(&format!("{on_all} {}", request.name))).map(String::as_str)
    }
}

impl Policy {
    pub fn of_all_controllers() -> Self {
        static POLICY: LazyLock<Policy> = LazyLock::new(|| {
            let all = Policy::shipped().into_iter().flat_map(|(_, policy)| BTreeSet::clone(&policy.0));
            Policy(Arc::new(all.collect()))
        });
        POLICY.clone()
    }

    /// Each file of `config/iam`, with the name of its controller.
    fn shipped() -> Vec<(String, Self)> {
        let files = std::fs::read_dir(format!("{ROOT}/config/iam")).unwrap().map(|entry| entry.unwrap().path());
        files.map(|path| (path.file_stem().unwrap().display().to_string(), Self::read(&path))).collect()
    }

    fn read(path: &Path) -> Self {
        let document: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let mut allowed = BTreeSet::new();
        for statement in document["Statement"].as_array().unwrap() {
            for action in texts(&statement["Action"]) {
                allowed
                    .extend(texts(&statement["Resource"]).into_iter().map(|pattern| (action.into(), pattern.into())));
            }
        }
        Self(Arc::new(allowed))
    }

    /// The actions that the request takes, or the first of them that is not allowed.
    pub fn actions_for(&self, request: &exchange::Request) -> Result<Vec<String>, String> {
        let resource = match request.query.get("ResourceId.1") {
            Some(id) if id.starts_with("i-") => format!("arn:aws:ec2:region:account:instance/{id}"),
            _ => "another resource".into(),
        };
        let is_allowed = |action: &String| {
            self.0.iter().any(|(allowed, pattern)| allowed == action && glob(pattern.as_bytes(), resource.as_bytes()))
        };
        let actions = actions_of(request);
        actions.iter().find(|action| !is_allowed(action)).cloned().map_or(Ok(actions), Err)
    }
}

/// The request's own action, and those that AWS checks along with it. Assuming a site's role is for its user to allow.
fn actions_of(request: &exchange::Request) -> Vec<String> {
    let (action, query) = (request.action(), &request.query);
    let service = if query.is_for_elb() { "elasticloadbalancing" } else { "ec2" };
    let actions = [
        (action != "AssumeRole", format!("{service}:{action}")),
        (query.get("TagSpecification.1.ResourceType").is_some(), "ec2:CreateTags".into()),
        (query.get("Tags.member.1.Key").is_some(), "elasticloadbalancing:AddTags".into()),
    ];
    let by_elb = CALLED_BY_ELB.map(|called| (action == "CreateLoadBalancer", called.into()));
    actions.into_iter().chain(by_elb).filter_map(|(applies, action)| applies.then_some(action)).collect()
}
