//! The Kubernetes permissions that some settings need, and asking the API server about one.

use std::{collections::BTreeSet, fmt};

use serde_json::{Value, json};

use crate::{
    config::settings::{ClientCaSource, ServingSettings, Settings},
    k8s::{ApiError, Connection},
    model::controller::Descriptor,
    plan::lease::Election,
};

/// One thing that RBAC must allow.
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
    let mut needed = BTreeSet::from([Permission::to("list", "nodes"), Permission::to("watch", "nodes")]);
    if settings.balancers.is_some() {
        needed.extend([Permission::to("list", "services"), Permission::to("watch", "services")]);
    }
    if !settings.dry_run {
        for controller in &settings.controllers {
            needed.extend(for_controller(controller.descriptor(), settings.api_server.uses_service_accounts));
        }
    }
    if let Some(election) = &settings.election {
        needed.extend(for_lease(election));
    }
    if let Some(serving) = &settings.serving {
        needed.extend(for_serving(serving));
    }
    needed
}

fn for_controller(descriptor: &Descriptor, uses_service_account: bool) -> Vec<Permission> {
    let mut needed: Vec<_> = descriptor.rbac.iter().map(|right| Permission::to(right.verb, right.resource)).collect();
    needed.push(Permission::to("create", "events").in_namespace("default"));
    if uses_service_account {
        let account = descriptor.service_account;
        for permission in &mut needed {
            permission.account = Some(account);
        }
        needed.push(Permission::to("create", "serviceaccounts/token").in_namespace("kube-system").named(account));
    }
    needed
}

fn for_lease(election: &Election) -> [Permission; 3] {
    let to = |verb| Permission::to(verb, "leases").in_group("coordination.k8s.io").in_namespace(&election.namespace);
    [to("get").named(&election.name), to("update").named(&election.name), to("create")]
}

/// A kubeconfig of its own for the reviews names another user, whom we cannot check.
fn for_serving(serving: &ServingSettings) -> Vec<Permission> {
    let mut needed = Vec::new();
    if serving.authentication_kubeconfig.is_none() {
        needed.push(Permission::to("create", "tokenreviews").in_group("authentication.k8s.io"));
        if serving.client_ca == (ClientCaSource::Cluster { is_required: true }) {
            let get = Permission::to("get", "configmaps");
            needed.push(get.in_namespace("kube-system").named("extension-apiserver-authentication"));
        }
    }
    if serving.authorization_kubeconfig.is_none() {
        needed.push(Permission::to("create", "subjectaccessreviews").in_group("authorization.k8s.io"));
    }
    needed
}

impl Permission {
    fn to(verb: &'static str, resource: &'static str) -> Self {
        Self { verb, resource, ..Self::default() }
    }

    fn in_group(self, group: &'static str) -> Self {
        Self { group, ..self }
    }

    fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Without it `/metrics` is closed, and nothing else suffers.
    pub fn is_only_for_metrics(&self) -> bool {
        self.resource.ends_with("reviews")
    }

    /// Asks about `user`, or else about whoever is asking.
    pub async fn is_granted(&self, connection: &Connection, user: Option<&str>) -> Result<bool, ApiError> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = json!({
            "group": self.group, "resource": resource, "subresource": subresource,
            "verb": self.verb, "namespace": self.namespace, "name": self.name,
        });
        let account = self.account.map(|account| format!("system:serviceaccount:kube-system:{account}"));
        let (review, spec) = match account.as_deref().or(user) {
            Some(user) => (
                "subjectaccessreviews",
                json!({ "resourceAttributes": attributes, "user": user, "groups": ["system:authenticated"] }),
            ),
            None => ("selfsubjectaccessreviews", json!({ "resourceAttributes": attributes })),
        };
        let path = format!("/apis/authorization.k8s.io/v1/{review}");
        let answer: Value = connection.post(&path, &json!({ "spec": spec })).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        }
        if let Some(account) = self.account {
            write!(f, " (as {account})")?;
        }
        Ok(())
    }
}
