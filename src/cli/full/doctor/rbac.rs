//! The Kubernetes permissions that a set of flags needs, and asking the API server about one.

use std::{collections::BTreeSet, fmt};

use serde_json::{Value, json};

use crate::{
    config::{controllers::Controller, flags::given, settings::Settings},
    k8s::{ApiError, Connection},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// The ServiceAccount in `kube-system` that needs it, if not the process itself.
    pub account: Option<&'static str>,
    group: &'static str,
    resource: &'static str,
    verb: &'static str,
    namespace: String,
    name: String,
}

pub fn needed(settings: &Settings) -> BTreeSet<Permission> {
    let flags = &settings.flags;
    let may = |verb, resource| Permission { verb, resource, ..Permission::default() };
    let on = |name: &str, namespace: &str, permission| Permission {
        name: name.into(),
        namespace: namespace.into(),
        ..permission
    };
    let mut needed = BTreeSet::from([may("list", "nodes"), may("watch", "nodes")]);
    for &controller in settings.controllers.iter().filter(|_| !flags.dry_run) {
        let writes = match controller {
            Controller::Lifecycle => vec![may("patch", "nodes"), may("delete", "nodes")],
            Controller::Route => vec![may("patch", "nodes/status")],
            Controller::Tagging => vec![may("patch", "nodes")],
            _ => vec![may("patch", "nodes"), may("patch", "nodes/status")],
        };
        let account = flags.kube.use_service_account_credentials.then_some(controller.service_account());
        let events = on("", "default", may("create", "events"));
        needed.extend(writes.into_iter().chain([events]).map(|permission| Permission { account, ..permission }));
        needed.extend(account.map(|account| on(account, "kube-system", may("create", "serviceaccounts/token"))));
    }
    if let Some(election) = &settings.election {
        let lease = |verb, name| Permission {
            group: "coordination.k8s.io",
            ..on(name, &election.namespace, may(verb, "leases"))
        };
        needed.extend([lease("get", &election.name), lease("update", &election.name), lease("create", "")]);
    }
    let serving = &flags.serving;
    if serving.secure_port != 0 && given(&serving.authentication_kubeconfig).is_none() {
        needed.insert(Permission { group: "authentication.k8s.io", ..may("create", "tokenreviews") });
        if !serving.authentication_skip_lookup
            && !serving.authentication_tolerate_lookup_failure
            && given(&serving.client_ca_file).is_none()
        {
            needed.insert(on("extension-apiserver-authentication", "kube-system", may("get", "configmaps")));
        }
    }
    if serving.secure_port != 0 && given(&serving.authorization_kubeconfig).is_none() {
        needed.insert(Permission { group: "authorization.k8s.io", ..may("create", "subjectaccessreviews") });
    }
    needed
}

impl Permission {
    /// Without it `/metrics` is closed, and nothing else suffers.
    pub fn is_only_for_metrics(&self) -> bool {
        self.resource.ends_with("reviews")
    }

    /// Asks about `user`, or else about whoever is asking.
    pub async fn is_granted(&self, connection: &Connection, user: Option<&str>) -> Result<bool, ApiError> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let mut spec = json!({ "resourceAttributes": {
            "group": self.group, "resource": resource, "subresource": subresource,
            "verb": self.verb, "namespace": self.namespace, "name": self.name,
        } });
        let account = self.account.map(|account| format!("system:serviceaccount:kube-system:{account}"));
        let mut review = "selfsubjectaccessreviews";
        if let Some(user) = account.as_deref().or(user) {
            (review, spec["user"], spec["groups"]) =
                ("subjectaccessreviews", json!(user), json!(["system:authenticated"]));
        }
        let answer: Value =
            connection.post(&format!("/apis/authorization.k8s.io/v1/{review}"), &json!({ "spec": spec })).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        }
        self.account.map_or(Ok(()), |account| write!(f, " (as {account})"))
    }
}
