//! Asking the API server whether RBAC allows something.

use std::fmt;

use serde_json::{Value, json};

use super::{ApiError, Connection};
use crate::model::controller::Controller;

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

impl Permission {
    pub fn to(verb: &'static str, resource: &'static str) -> Self {
        Self { verb, resource, ..Self::default() }
    }

    pub fn in_group(self, group: &'static str) -> Self {
        Self { group, ..self }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Whether lacking the permission closes `/metrics`, and harms nothing else.
    pub fn is_only_for_metrics(&self) -> bool {
        self.resource.ends_with("reviews")
    }

    pub fn is_only_for_services(&self) -> bool {
        let account = Controller::LoadBalancer.descriptor().service_account;
        self.resource.starts_with("services/")
            || self.resource == "services"
            || self.account == Some(account)
            || self.name == account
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
