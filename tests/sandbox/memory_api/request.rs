//! A request to the API server, taken apart.

use std::collections::BTreeMap;

use serde_json::Value;

/// What a request asks for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// As RBAC names it, such as `list` or `update`.
    pub verb: &'static str,
    /// The kind in the plural, such as `nodes`.
    pub resource: String,
    /// It is empty for a Node, and for a listing across all namespaces.
    pub namespace: String,
    pub name: String,
    pub is_for_status: bool,
    pub is_strategic: bool,
    pub is_apply: bool,
    pub parameters: BTreeMap<String, String>,
    pub body: Value,
}

impl Request {
    pub fn new(method: &str, path_and_query: &str, content_type: &str, body: Value) -> Self {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        let parameters: BTreeMap<String, String> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let segments: Vec<&str> = path.split_once("/v1/").expect("a path of the API").1.split('/').collect();
        let (namespace, rest) = match &segments[..] {
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            rest => ("", rest),
        };
        let name = rest.get(1).copied().unwrap_or_default();
        let verb = match method {
            "GET" if parameters.contains_key("watch") => "watch",
            "GET" if name.is_empty() => "list",
            "GET" => "get",
            "POST" => "create",
            "PUT" => "update",
            "PATCH" => "patch",
            "DELETE" => "delete",
            other => panic!("the API server in memory has no method {other}"),
        };
        // RBAC takes a watch of one name for a request about that object.
        let selected = parameters.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
        let name = selected.filter(|_| verb == "watch").unwrap_or(name).to_owned();
        Self {
            verb,
            resource: rest[0].into(),
            namespace: namespace.into(),
            name,
            is_for_status: rest.get(2) == Some(&"status"),
            is_strategic: content_type.contains("strategic"),
            is_apply: content_type.contains("apply"),
            parameters,
            body,
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, "get" | "list" | "watch")
    }

    /// The resource with its subresource, as a role names it.
    pub fn rbac_resource(&self) -> String {
        format!("{}{}", self.resource, if self.is_for_status { "/status" } else { "" })
    }

    pub fn number(&self, parameter: &str) -> Option<u64> {
        self.parameters.get(parameter)?.parse().ok()
    }
}
