//! The simulation's API server in memory must answer as the real one does. Both get one table of requests.

use http_body_util::BodyExt;

use crate::{
    prelude::*,
    sandbox::{
        RUNTIME,
        memory_api::{MemoryApi, Request},
    },
};

const NODES: &str = "/api/v1/nodes";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/history";
const PODS: &str = "/api/v1/namespaces/default/pods";
const APPLY: &str = "application/apply-patch+yaml";
const ACTIVE_ON_N: &str = "fieldSelector=spec.nodeName=n,status.phase!=Failed";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const JSON: &str = "application/json";
/// The fields that the controllers read.
const COMPARED: [&str; 15] = [
    "/data",
    "/spec/nodeName",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/labels",
    "/metadata/annotations",
    "/metadata/finalizers",
    "/spec/providerID",
    "/spec/podCIDRs",
    "/spec/taints",
    "/spec/type",
    "/spec/holderIdentity",
    "/status/addresses",
    "/status/conditions",
    "/status/loadBalancer/ingress",
];

/// Sends a request, given as its method, path, content type and body. Returns the reply or the error's status.
type Server<'a> = &'a mut dyn FnMut(&str, &str, &str, Value) -> Result<Value, u16>;

/// The method, the path, the content type and the body. In a body, `$first` stands for the first version that the
/// object had, `$version` for its present one, and `$uid` for its UID.
fn table() -> Vec<(&'static str, String, &'static str, Value)> {
    let node = |rest: &str| format!("{NODES}/a{rest}");
    let service = |rest: &str| format!("{SERVICES}/web{rest}");
    let named = |name: &str| json!({ "metadata": { "name": name } });
    let taint = |key: &str| json!({ "key": key, "effect": "NoSchedule" });
    let conditions = |condition: Value| json!({ "status": { "conditions": [condition] } });
    let address = |ip: &str| json!({ "type": "InternalIP", "address": ip });
    let lease = |version: &str, holder: &str| {
        let metadata = json!({ "name": "ccm", "resourceVersion": version });
        json!({ "metadata": metadata, "spec": { "holderIdentity": holder } })
    };
    let web = json!({ "metadata": { "name": "web" }, "spec": { "type": "LoadBalancer", "ports": [{ "port": 80 }] } });
    let ingress = json!({ "status": { "loadBalancer": { "ingress": [{ "hostname": "a.example.com" }] } } });
    let finalizer = |uid: &str, name: &str| json!({ "metadata": { "uid": uid, "finalizers": [name] } });
    let release = |name: &str| json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [name] } });
    let event = json!({ "metadata": { "name": "a.1" }, "involvedObject": { "kind": "Node", "name": "a" } });
    let cidr = |cidr: &str| json!({ "spec": { "podCIDR": cidr, "podCIDRs": [cidr] } });
    let preconditions =
        |uid: &str, version: &str| json!({ "preconditions": { "uid": uid, "resourceVersion": version } });
    let apply = format!("{CONFIG_MAP}?fieldManager=aws-ccm");
    let empty_map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "history" } });
    let data =
        |version: &str, value: &str| json!({ "metadata": { "resourceVersion": version }, "data": { "a": value } });
    let annotation = |uid: &str, value: Value| json!({ "metadata": { "uid": uid, "annotations": { "a": value } } });
    vec![
        ("GET", node(""), JSON, Value::Null),
        ("PATCH", node(""), MERGE, json!({})),
        ("POST", NODES.into(), JSON, named("a")),
        ("POST", NODES.into(), JSON, named("a")),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "resourceVersion": "$first", "labels": { "x": "1" } } })),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "resourceVersion": "$first", "labels": { "x": "2" } } })),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "resourceVersion": "$version", "labels": { "x": "1" } } })),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "labels": { "x": null }, "annotations": { "y": null } } })),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "labels": { "x": "not legal" } } })),
        ("PATCH", node(""), MERGE, json!({ "spec": { "taints": [taint("a"), taint("b")] } })),
        ("PATCH", node(""), MERGE, json!({ "spec": { "taints": [taint("a"), taint("a")] } })),
        ("PATCH", node(""), MERGE, json!({ "spec": { "taints": [], "providerID": "aws:///i-1" } })),
        ("PATCH", node(""), MERGE, json!({ "spec": { "providerID": "aws:///i-2" } })),
        ("PATCH", node(""), MERGE, cidr("10.0.0.0/24")),
        ("PATCH", node(""), MERGE, cidr("10.0.1.0/24")),
        ("PATCH", node(""), MERGE, json!({ "status": { "addresses": [address("10.0.0.9")] } })),
        ("PATCH", node("/status"), MERGE, json!({ "spec": { "taints": [taint("c")] } })),
        ("PATCH", node("/status"), MERGE, json!({ "status": { "addresses": [address("::1"), address("10.0.0.1")] } })),
        ("PATCH", node("/status"), STRATEGIC, conditions(json!({ "type": "A", "status": "True", "reason": "R" }))),
        ("PATCH", node("/status"), STRATEGIC, conditions(json!({ "type": "B", "status": "True" }))),
        ("PATCH", node("/status"), STRATEGIC, conditions(json!({ "type": "A", "status": "Unknown" }))),
        ("PATCH", node("/status"), STRATEGIC, conditions(json!({ "type": "B", "$patch": "delete" }))),
        ("PATCH", node("/status"), STRATEGIC, conditions(json!({ "type": "B", "$patch": "delete" }))),
        ("DELETE", node(""), JSON, preconditions("$uid", "$first")),
        ("DELETE", node(""), JSON, preconditions("another", "$version")),
        ("PATCH", node(""), MERGE, finalizer("$uid", "example.com/drain")),
        ("DELETE", node(""), JSON, preconditions("$uid", "$version")),
        ("DELETE", node(""), JSON, Value::Null),
        ("PATCH", node(""), MERGE, json!({ "metadata": { "finalizers": null } })),
        ("DELETE", node(""), JSON, Value::Null),
        ("POST", NODES.into(), JSON, named("a")),
        ("DELETE", node(""), JSON, preconditions("$uid", "$version")),
        ("POST", LEASES.into(), JSON, named("ccm")),
        ("PUT", format!("{LEASES}/ccm"), JSON, lease("$version", "one")),
        ("PUT", format!("{LEASES}/ccm"), JSON, lease("$first", "two")),
        ("PUT", format!("{LEASES}/ccm"), JSON, lease("$version", "")),
        ("POST", EVENTS.into(), JSON, event.clone()),
        ("POST", EVENTS.into(), JSON, event),
        ("POST", SERVICES.into(), JSON, web),
        ("PATCH", service("/status"), STRATEGIC, finalizer("another", "example.com/a")),
        ("PATCH", service("/status"), STRATEGIC, finalizer("$uid", "example.com/a")),
        ("PATCH", service("/status"), STRATEGIC, finalizer("$uid", "example.com/b")),
        ("PATCH", service("/status"), STRATEGIC, json!({ "metadata": { "annotations": { "note": "" } } })),
        ("PATCH", service("/status"), STRATEGIC, ingress.clone()),
        ("PATCH", service(""), MERGE, json!({ "spec": { "type": "ClusterIP" } })),
        ("PATCH", service("/status"), STRATEGIC, ingress),
        ("DELETE", service(""), JSON, Value::Null),
        ("PATCH", service("/status"), STRATEGIC, finalizer("$uid", "example.com/c")),
        ("PATCH", service("/status"), STRATEGIC, release("example.com/a")),
        ("PATCH", service("/status"), STRATEGIC, release("example.com/b")),
        ("PATCH", apply, APPLY, empty_map),
        ("PATCH", CONFIG_MAP.into(), MERGE, data("$version", "1")),
        ("PATCH", CONFIG_MAP.into(), MERGE, data("$first", "2")),
        ("POST", PODS.into(), JSON, pod("a", "n")),
        ("PATCH", format!("{PODS}/a/status"), MERGE, annotation("another", json!("1"))),
        ("PATCH", format!("{PODS}/a/status"), MERGE, annotation("$uid", json!("1"))),
        ("PATCH", format!("{PODS}/a/status"), MERGE, annotation("$uid", Value::Null)),
    ]
}

fn pod(name: &str, node: &str) -> Value {
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "job" }] });
    json!({ "metadata": { "name": name, "labels": { "asks": name } }, "spec": spec })
}

/// The names of the pods that each of some selectors gives. The table has made the pod `a`.
fn list_by_selectors(server: Server<'_>) -> Vec<String> {
    for (name, node) in [("b", "n"), ("c", "other")] {
        server("POST", PODS, JSON, pod(name, node)).unwrap();
    }
    server("PATCH", &format!("{PODS}/b/status"), MERGE, json!({ "status": { "phase": "Failed" } })).unwrap();
    let names = |query: &str| {
        let page = server("GET", &format!("/api/v1/pods?{query}"), JSON, Value::Null).unwrap();
        page["items"].as_array().unwrap().iter().map(|pod| pod["metadata"]["name"].to_string()).collect()
    };
    ["labelSelector=asks=c", "fieldSelector=spec.nodeName=n", ACTIVE_ON_N].map(names).into()
}

/// What the controllers read of an object.
fn compared(object: &Value) -> Value {
    let mut fields = COMPARED.map(|pointer| object.pointer(pointer).cloned().unwrap_or_default());
    for entry in fields.iter_mut().filter_map(Value::as_array_mut).flatten().filter_map(Value::as_object_mut) {
        entry.retain(|_, value| !value.is_null());
    }
    json!([fields, object["metadata"]["deletionTimestamp"].is_string()])
}

/// For each request of the table: its reply, the object afterwards, and whether its version has moved.
fn run_table(server: Server<'_>) -> Vec<String> {
    let mut first_version = Value::Null;
    let mut outcomes = Vec::new();
    for (method, path, content_type, body) in table() {
        let object_path = match body["metadata"]["name"].as_str() {
            Some(name) if method == "POST" => format!("{path}/{name}"),
            _ => path.split('?').next().unwrap().trim_end_matches("/status").into(),
        };
        let before = server("GET", &object_path, JSON, Value::Null).unwrap_or_default()["metadata"].take();
        let text = (body.to_string().replace("\"$first\"", &first_version.to_string()))
            .replace("\"$version\"", &before["resourceVersion"].to_string())
            .replace("\"$uid\"", &before["uid"].to_string());
        let reply = server(method, &path, content_type, serde_json::from_str(&text).unwrap());
        let after = server("GET", &object_path, JSON, Value::Null).unwrap_or_default();
        if method == "POST" || content_type == APPLY {
            first_version = after["metadata"]["resourceVersion"].clone();
        }
        // No controller reads the reply to a deletion.
        let reply = reply.map(|reply| (method != "DELETE").then(|| compared(&reply).to_string()));
        let has_moved = before["resourceVersion"] != after["metadata"]["resourceVersion"];
        outcomes.push(format!("{method} {path} {body}: {reply:?}, leaves {}, moved: {has_moved}", compared(&after)));
    }
    outcomes
}

/// Lists five Nodes in pages of two, while others come and go. Returns the names of each page.
fn list_in_pages(server: Server<'_>) -> Vec<String> {
    for name in ["b", "c", "d", "e", "f"] {
        server("POST", NODES, JSON, json!({ "metadata": { "name": name } })).unwrap();
    }
    let mut query = String::from("limit=2");
    let mut pages = Vec::new();
    for (gone, new) in [("d", "g"), ("f", "h"), ("b", "i")] {
        let page = server("GET", &format!("{NODES}?{query}"), JSON, Value::Null).unwrap();
        let names: Value =
            page["items"].as_array().unwrap().iter().map(|node| node["metadata"]["name"].clone()).collect();
        let token = page["metadata"]["continue"].as_str();
        pages.push(format!("{names}, and more: {}", token.is_some()));
        query = format!("limit=2&continue={}", token.unwrap_or_default());
        server("DELETE", &format!("{NODES}/{gone}"), JSON, Value::Null).unwrap();
        server("POST", NODES, JSON, json!({ "metadata": { "name": new } })).unwrap();
    }
    pages
}

fn describe_event(event: &Value) -> String {
    format!("{} {}", event["type"], compared(&event["object"]))
}

#[test]
fn the_api_server_in_memory_answers_as_the_real_one_does() {
    let sandbox = Sandbox::default();
    let send = |method: &str, path: &str, content_type: &str, body: Value| {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        RUNTIME.block_on(async {
            let (head, body) = sandbox.api.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            if head.status.is_success() { Ok(body) } else { Err(head.status.as_u16()) }
        })
    };
    let mut real = |method: &str, path: &str, content_type: &str, body: Value| {
        send(method, path, content_type, body).map(|body| serde_json::from_slice::<Value>(&body).unwrap())
    };
    let start = real("GET", NODES, JSON, Value::Null).unwrap()["metadata"]["resourceVersion"].take();
    let mut expected = [run_table(&mut real), list_in_pages(&mut real), list_by_selectors(&mut real)].concat();
    let watches = [format!("{NODES}?watch=true"), format!("/api/v1/pods?watch=true&{ACTIVE_ON_N}")];
    for watch in &watches {
        let watch = format!("{watch}&timeoutSeconds=2&resourceVersion={}", start.as_str().unwrap());
        let lines = send("GET", &watch, JSON, Value::Null).unwrap();
        let events = serde_json::Deserializer::from_slice(&lines).into_iter();
        expected.extend(events.map(|event| describe_event(&event.unwrap())));
    }

    let mut api = MemoryApi::default();
    let mut in_memory = |method: &str, path: &str, content_type: &str, body: Value| {
        let reply = api.serve(&Request::new(method, path, content_type, body));
        reply.map(|body| Value::clone(&body)).map_err(|refusal| refusal.0)
    };
    let mut outcomes = [run_table, list_in_pages, list_by_selectors].map(|run| run(&mut in_memory)).concat();
    for watch in watches.map(|watch| Request::new("GET", &watch, JSON, Value::Null)) {
        let changes = api.changes_after(&watch.resource, 0).unwrap();
        outcomes.extend(changes.iter().filter_map(|change| change.event(&watch)).map(|event| describe_event(&event)));
    }

    let differences = outcomes.iter().zip(&expected).filter(|(ours, real)| ours != real);
    let differences: Vec<String> =
        differences.map(|(ours, real)| format!("in memory: {ours}\nreal:      {real}")).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert_eq!(outcomes.len(), expected.len());
}
